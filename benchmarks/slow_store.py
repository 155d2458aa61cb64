"""The first token after a graft from a store that is slowed to a given rate, with no block kept in RAM.

A memory's first grafts only read, and so measure the store. The later ones compute while they read, if that pays.
"""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from common import parser, print_setting, timed

from kvmemory import Memory, load_engine
from kvmemory.engine.base import Engine, logits_sha256
from kvmemory.models.pace import LEAST_READS
from kvmemory.store.blocks import Block, Blocks

TASK, NEW = "Add 1 and 2.", "Add 30 and 4."


def slow_down(blocks: Blocks, megabytes_a_second: float) -> None:
    read = blocks.read

    def slowed(names: Sequence[str], *arguments: Any, **options: Any) -> Iterator[Block]:
        found = list(read(names, *arguments, **options))
        time.sleep(sum(part.nbytes for block in found for part in block.tensors.values()) / 1e6 / megabytes_a_second)
        return iter(found)

    blocks.read = slowed


def measure(engine: Engine, folder: str, prompt: list[int], rate: float, rounds: int) -> None:
    with Memory(folder, engine, examples=1) as memory:
        slow_down(memory.resources.store.blocks, rate)
        results = [memory.solve(NEW, max_new_tokens=1) for _ in range(LEAST_READS + rounds)]
    cold = logits_sha256(engine.forward(prompt, engine.new_state()))
    assert {result.logits_sha256 for result in results} == {cold}
    computing = median(timed(engine.forward, prompt, engine.new_state()) for _ in range(rounds))
    stored = results[0].usage.grafted_tokens
    read = [result for result in results[:LEAST_READS] if result.usage.grafted_tokens == stored]
    reading, both = (median(result.usage.seconds for result in part) for part in (read, results[-rounds:]))
    times = " | ".join(f"{1000 * seconds:,.0f}" for seconds in (reading, computing, both))
    grafted = f"{results[-1].usage.grafted_tokens} of {stored}"
    print(f"| {rate:g} MB/s | {times} | {grafted} |", flush=True)


def main() -> None:
    arguments = parser(__doc__, "openai-community/gpt2")
    arguments.add_argument("--sentences", type=int, default=56, help="the length of the example")
    arguments.add_argument("--rates", type=float, nargs="+", default=[25], help="in MB a second")
    arguments.add_argument("--rounds", type=int, default=3)
    options = arguments.parse_args()
    os.environ.update(KVMEMORY_CACHE_BYTES="0", KVMEMORY_EMBEDDINGS="off")
    engine, solution = (
        load_engine(options.model, threads=options.threads),
        "One and two make three. " * options.sentences,
    )
    turns = zip(("user", "assistant", "user"), (TASK, solution, NEW), strict=True)
    prompt = engine.chat.encode([{"role": role, "content": text} for role, text in turns])
    print_setting(options)
    print("| store; ms to first token | reading alone | computing alone | both | tokens read |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        with Memory(folder, engine) as memory:
            memory.deposit(TASK, solution, verifier=lambda task, answer: True)
        for rate in options.rates:
            measure(engine, folder, prompt, rate, options.rounds)


if __name__ == "__main__":
    main()
