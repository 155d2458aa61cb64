"""Tiny random models, and other things that tests share."""

import json
import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
from fleets import Fleet

from kvmemory.engine.base import BLOCK_TOKENS, Engine, logits_sha256
from kvmemory.sandbox.limits import obstacle

ROOT = Path(__file__).parent.parent
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER_SMOLLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
NO_MODEL = "the hub does not supply"
CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
STOP = 2
TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
# For `save_family`. Qwen 3.5's value heads are as wide as the delta kernel's bands.
QWEN_3_5 = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 128,
}
GEMMA_4 = {
    "num_hidden_layers": 5,
    "layer_types": [f"{kind}_attention" for kind in ("sliding", "full", "sliding", "sliding", "full")],
    "sliding_window": 40,
    "global_head_dim": 32,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 16,
    "vocab_size_per_layer_input": 259,
    "final_logit_softcapping": 3.0,
}

isolating = pytest.mark.skipif(bool(obstacle()), reason=f"this system cannot isolate: {obstacle()}")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits, forks or terminals")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX forks, signals, terminals, modes or links")


def on_hub(model):
    """Its name. Skips the test if the hub or its mirror says that it lacks the model. Other errors fail."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    try:
        snapshot_download(model, allow_patterns="config.json")
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        answer = error if isinstance(error, HfHubHTTPError) else error.__cause__
        if not isinstance(answer, HfHubHTTPError) or answer.response.status_code not in (403, 404):
            raise
        pytest.skip(f"{NO_MODEL} {model}")
    return model


def cases(name):
    """Written and labelled by a language model."""
    return [json.loads(line) for line in (ROOT / "tests" / "verifiers" / name).read_text("utf-8").splitlines()]


def save_model(folder, *, seed=0, dtype="bfloat16", shard_size="1GB", template=TEMPLATE, **options):
    """A random Llama with one token for each byte. No width is a multiple of the engine's 64."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    vocabulary = {token: i for i, token in enumerate(CONTROLS + sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROLS)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|im_end|>", chat_template=template).save_pretrained(
        folder
    )

    config = {
        "vocab_size": len(vocabulary),
        "hidden_size": 72,
        "intermediate_size": 100,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 1024,
        "initializer_range": 0.1,
        "eos_token_id": STOP,
    }
    torch.manual_seed(seed)
    model = LlamaForCausalLM(LlamaConfig(**config | options))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # Gains start at one and biases at zero, which would hide their being ignored.
                parameter += 0.2 * torch.randn_like(parameter)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard_size)
    return Path(folder)


def save_family(folder, model_type, *, dtype="bfloat16", **options):
    """A random model of any class in transformers, with the sizes and the tokenizer of `save_model`."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    save_model(folder)
    llama = json.loads(Path(folder, "config.json").read_text())
    names = "vocab_size hidden_size intermediate_size num_attention_heads num_key_value_heads head_dim eos_token_id"
    config = {name: llama[name] for name in [*names.split(), "max_position_embeddings", "initializer_range"]}
    config |= {"num_hidden_layers": 3} | options
    if model_type == "gemma3":
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = {"text_config": config, "vision_config": vision | {"image_size": 16, "patch_size": 1}}
    elif model_type == "qwen3_5":
        vision = {"hidden_size": 8, "intermediate_size": 8, "depth": 1, "num_heads": 2, "num_position_embeddings": 4}
        config = {"text_config": config, "vision_config": vision | {"patch_size": 1, "out_hidden_size": 72}}
    elif model_type == "gemma4":
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "position_embedding_size": 4}
        config = {"text_config": config, "vision_config": vision}
    torch.manual_seed(0)
    kind = AutoModelForImageTextToText if model_type == "qwen3_5" else AutoModelForCausalLM
    model = kind.from_config(AutoConfig.for_model(model_type, **config))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter += (0.2 if parameter.ndim == 1 else 0.02) * torch.randn_like(parameter)
            if name.endswith("A_log"):  # As they begin, most heads would forget everything at each token.
                parameter -= 4
        for name, buffer in model.named_buffers():
            if name.endswith("layer_scalar"):
                buffer += 0.2 * torch.randn_like(buffer)
    model.to(getattr(torch, dtype)).save_pretrained(folder)
    return Path(folder)


def edit_config(folder, *dropped, **changes):
    path = folder / "config.json"
    kept = {name: value for name, value in json.loads(path.read_text()).items() if name not in dropped}
    path.write_text(json.dumps(kept | changes))


def mean_divergence(expected, found):
    import torch

    expected, found = (torch.as_tensor(each).double().log_softmax(-1) for each in (expected, found))
    return (expected.exp() * (expected - found)).sum(-1).mean().item()


def stock(model):
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).requires_grad_(False)


def random_tokens(count, seed=0):
    return random.Random(seed).choices(range(len(CONTROLS), 259), k=count)


def hash_in_pieces(engine, tokens, cuts):
    state = engine.new_state()
    for start, end in pairwise([0, *sorted(cuts), len(tokens)]):
        logits = engine.forward(tokens[start:end], state)
    return logits_sha256(logits)


def cold_hash(engine, tokens):
    return logits_sha256(engine.forward(tokens, engine.new_state()))


def state_bytes(state):
    blocks = [state.export_block(index) for index in range(-(-len(state) // BLOCK_TOKENS))]
    if hasattr(state, "export_snapshot"):
        blocks.append(state.export_snapshot(len(state)))
    return [tensor.tobytes() for block in blocks for tensor in block.values()]


def turns(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]


class Scripted(Engine):
    """A real engine's state and logits, with replies taken from a list."""

    def __init__(self, engine, *replies):
        self.engine, self.replies = engine, list(replies)
        self.fingerprint, self.context_length = engine.fingerprint, engine.context_length
        self.recurrent = engine.recurrent
        self.prompts, self.seeds, self.computed = [], [], 0

    @property
    def chat(self):
        return self.engine.chat

    def new_state(self):
        return self.engine.new_state()

    def rewind(self, state, length):
        self.engine.rewind(state, length)

    def score(self, token_ids, state, last):
        self.computed += len(token_ids)
        return self.engine.score(token_ids, state, last)

    def generate(self, logits, state, max_new_tokens, *, seed=None, guess=True, guide=None):
        self.prompts.append(list(state.tokens))
        self.seeds.append(seed)
        tokens = self.chat._tokenizer.encode(self.replies.pop(0)).ids
        yield [*tokens, STOP][:max_new_tokens]

    def prompt_text(self, index):
        return self.chat.decode(self.prompts[index])


def accept(task, solution):
    return True


def python(code, *arguments, env=None, cwd=None):
    """Runs code in a new process, and returns what it prints."""
    # A process spends most of its life importing, and a fifth of that goes to collecting garbage that is not there.
    command = [sys.executable, "-c", f"import gc; gc.set_threshold(100_000)\n{code}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def block_files(store):
    if isinstance(store, Fleet):
        return {each: (each.read_bytes(), each.changed) for each in store.objects()}
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(store).rglob("*.safetensors")}


def snapshot(store):
    """Every row and every block of a store."""
    if isinstance(store, Fleet):
        return store.rows(), block_files(store)
    with closing(sqlite3.connect(Path(store, "memory.db"))) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {name: db.execute(f"SELECT * FROM {name}").fetchall() for name in tables}, block_files(store)
