"""Times the ordered engine on a hybrid of Qwen3.5-0.8B's shape, and prints a Markdown table.

The weights are random, in bfloat16, and the tokenizer is SmolLM2's. The model is built in `--folder` unless it is
there, and takes 1.5 GB. The run wants nothing else running. Sides take turns, and a figure is the rounds' median.

Stock is transformers with the delta rule in plain torch, since its fused kernels are for GPUs. Decoding is 24 greedy
tokens after 128. The graft reads from disk, with checksums on, a warm page cache and no block in the RAM cache, and its
logits must have the cold run's hash. Our cold run is the prefix alone, and is timed once.
"""

import sys
from dataclasses import astuple
from pathlib import Path

import torch
from common import machine, parser
from timing import grafts, throughput
from timing.rig import Rig
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3_5TextConfig

from kvmemory import KVMemoryError

_SHAPE = {
    "vocab_size": 248320,
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 24,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "tie_word_embeddings": True,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
}
ROWS = {"decode": throughput.decode, "graft": grafts.snapshot}


def build(folder: Path, tokenizer: str) -> None:
    words = AutoTokenizer.from_pretrained(tokenizer)
    words.save_pretrained(folder)
    torch.manual_seed(0)
    config = Qwen3_5TextConfig(**_SHAPE, eos_token_id=words.eos_token_id)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


def main() -> None:
    arguments = parser(__doc__, model="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments.add_argument(
        "--folder", type=Path, required=True, help="where the model is kept, with --model's tokenizer"
    )
    arguments.add_argument("--rows", nargs="*", choices=ROWS, default=list(ROWS), help="run only these")
    arguments.add_argument("--rounds", type=int, default=3, help="how often each side runs (default: 3)")
    arguments.add_argument("--bfloat16", action="store_true", help="time stock in bfloat16 too")
    arguments.add_argument("--scratch", help="a folder on the disk that the store should be on")
    options = arguments.parse_args()
    if not (options.folder / "model.safetensors").exists():
        build(options.folder, options.model)
    options.model = str(options.folder)
    rig = Rig(options)
    print(f"Qwen3.5-0.8B's shape, {options.threads} threads, {machine('numba', 'torch', 'transformers')}\n")
    print("| measure | ours | against | result | stock in bfloat16 | must | goal |\n|---|---|---|---|---|---|---|")
    for name in options.rows:
        for row in ROWS[name](rig):
            print("| " + " | ".join(astuple(row)) + " |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except KVMemoryError as error:
        sys.exit(str(error))
