"""Times the ordered engine beside llama.cpp on one GGUF file, and prints a Markdown table.

It wants nothing else running, and needs the peers, which the project does not install:

    CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF" pip install llama-cpp-python ctranslate2

GCC 12 drops the stores to llama.cpp's configuration of AMX, which then crashes on a processor that has it. Build with a
later compiler, or put a compiler barrier before its `_tile_loadconfig`, as was done for the manual's figures.

The sides have the same threads and take turns, and a figure is the median of the rounds. llama.cpp runs with flash
attention and without, and the better counts. The manual's files were made by llama.cpp's own converter and quantiser.

Decoding is 32 greedy tokens after 512. For a new instance of a remembered task, llama.cpp holds the system prompt and
the example in its cache already, and only generates, as many tokens as we did. Our time includes recall, the graft,
running the program, and the deposit with its state. Closeness is the mean KL divergence, over 1,024 positions of prose
and code, from the same file dequantised by transformers and run in float32.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import astuple
from functools import cached_property, partial
from pathlib import Path
from pydoc_data.topics import topics

import torch
from common import machine, parser, timed
from timing import processes, throughput
from timing.bandwidth import Reader
from timing.llama import LlamaCpp
from timing.rig import TEXT, Rig, Row, faster, medians, rate, target
from transformers import AutoModelForCausalLM

from kvmemory import KVMemoryError

_PROMPT, _DECODED, _SCORED = 512, 32, 1024


class GgufRig(Rig):
    @cached_property
    def peers(self) -> dict[str, LlamaCpp]:
        return {f"flash {flash}": LlamaCpp(self.options.model, self.options.threads, flash) for flash in (True, False)}

    def with_peers(self, work: Callable[[LlamaCpp], float]) -> dict[str, Callable[[], float]]:
        return {name: partial(work, peer) for name, peer in self.peers.items()}

    def against_best(self, seconds: dict[str, float]) -> dict[str, float]:
        return {"ours": seconds["ours"], "peer": min(seconds[name] for name in self.peers)}


def decode(rig: GgufRig) -> Iterator[Row]:
    engine, prompt, state = rig.engine, rig.tokens(_PROMPT), rig.engine.new_state()
    engine.forward(prompt, state)
    for peer in rig.peers.values():
        peer.forward(prompt)

    def ours() -> None:
        state.truncate(_PROMPT - 1)
        token = prompt[-1]
        for _ in range(_DECODED):
            token = int(engine.forward([token], state).argmax())

    # A token reads every weight, and the state of the tokens before it.
    size = rig.weight_bytes + engine.new_state().growth(_PROMPT)
    sides = {"ours": partial(timed, ours), "read": Reader(size, rig.options.threads).seconds}
    sides |= rig.with_peers(lambda peer: timed(peer.generate, prompt, _PROMPT - 1, _DECODED))
    found = medians(rig.options.rounds, sides)
    yield faster("decode without guessing, against llama.cpp", rig.against_best(found), 1.15, 1.8, rate(_DECODED))
    yield throughput.against_reading(size, found["ours"] / _DECODED, found["read"], goal=0.85)


def prefill(rig: GgufRig) -> Iterator[Row]:
    engine, prompt = rig.engine, rig.tokens(_PROMPT)
    sides = {"ours": lambda: timed(engine.forward, prompt, engine.new_state())}
    sides |= rig.with_peers(lambda peer: timed(peer.forward, prompt))
    if rig.options.ctranslate2:
        sides["int8"] = _ctranslate2(rig, prompt)
    found = medians(rig.options.rounds, sides)
    yield faster(f"prefill of {_PROMPT} tokens, against llama.cpp", rig.against_best(found), 1.5, 3, rate(_PROMPT))
    if "int8" in found:
        seconds = {"ours": found["ours"], "peer": found["int8"]}
        yield faster("the same, against CTranslate2's int8", seconds, 1, 1.5, rate(_PROMPT))


def _ctranslate2(rig: GgufRig, prompt: list[int]) -> Callable[[], float]:
    from ctranslate2 import Generator
    from ctranslate2.converters import TransformersConverter
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory() as folder:
        TransformersConverter(rig.options.ctranslate2).convert(folder, quantization="int8", force=True)
        generator = Generator(folder, compute_type="int8", intra_threads=rig.options.threads)
    tokens = AutoTokenizer.from_pretrained(rig.options.ctranslate2).convert_ids_to_tokens(prompt)
    once = partial(timed, generator.generate_batch, [tokens], max_length=1, include_prompt_in_result=False)
    once()
    return once


def task(rig: GgufRig) -> Iterator[Row]:
    def theirs(prefix: list[int], prompt: list[int], count: int) -> dict[str, Callable[[], float]]:
        for peer in rig.peers.values():
            peer.forward(prefix)
        return rig.with_peers(lambda peer: timed(peer.generate, prompt, len(prefix), count))

    found = throughput.new_instances(rig, theirs)
    measure = "a new instance of a remembered task, against llama.cpp with its prompt cache"
    yield faster(measure, rig.against_best(found), 3, 6)
    yield faster("the same, with no verifier and no deposit", rig.against_best(found | {"ours": found["reply"]}))


def closeness(rig: GgufRig) -> Iterator[Row]:
    engine, path = rig.engine, Path(rig.options.model)
    text = topics["exceptions"] + topics["objects"][:1000] + TEXT
    tokens = engine.chat.encode([{"role": "user", "content": text}])[:_SCORED]
    reference = AutoModelForCausalLM.from_pretrained(path.parent, gguf_file=path.name, dtype=torch.float32)
    with torch.inference_mode():
        expected = reference(torch.tensor([tokens])).logits[0].numpy()
    del reference
    ours = throughput.divergence(expected, engine.score(tokens, engine.new_state(), len(tokens)))
    peers = (LlamaCpp(str(path), rig.options.threads, flash, all_logits=True) for flash in (True, False))
    theirs = min(throughput.divergence(expected, peer.score(tokens)) for peer in peers)
    cells = f"{ours:.2e}", f"{theirs:.2e}", f"{ours / theirs:.2f} times"
    yield Row("mean KL from float32, against llama.cpp's", *cells, must=target("1.1", ours <= 1.1 * theirs))


ROWS = {
    "decode": decode,
    "prefill": prefill,
    "together": partial(throughput.together, must=0, goal=0),
    "task": task,
    "memory": processes.memory,
    "closeness": closeness,
}


def main() -> None:
    arguments = parser(__doc__, model=None)
    arguments.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="run only these")
    arguments.add_argument("--rounds", type=int, default=3, help="how often each side runs (default: 3)")
    arguments.add_argument("--ctranslate2", metavar="MODEL", help="the same model in safetensors, to convert to int8")
    arguments.set_defaults(bfloat16=False)
    options = arguments.parse_args()
    rig = GgufRig(options)
    print(f"{Path(options.model).name}, {options.threads} threads, {machine('numba')}\n")
    print("| measure | ours | against | result | must | goal |\n|---|---|---|---|---|---|")
    for name in options.rows:
        for row in ROWS[name](rig):
            cells = astuple(row)
            print("| " + " | ".join(cells[:4] + cells[5:]) + " |", flush=True)
    print("\n" + "\n".join(rig.notes))


if __name__ == "__main__":
    try:
        main()
    except KVMemoryError as error:
        sys.exit(str(error))
