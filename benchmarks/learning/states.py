"""The experiments on state: grafted where it was computed, and moved to where it was not.

exactness: 50 prompts of 118 to 1,400 tokens each begin with an example whose state is read from disk, and are also run
cold. The target is 50 equal hashes, and a KL divergence of 0.

shift: 64 tokens of other text go before 15 stored examples, whose state is used as it is, and with its keys rotated to
the new position. The KL divergence is of the next token, from a cold run of the same tokens. It has no target.
"""

import random
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

from kvmemory import Memory, load_engine
from kvmemory.demo.tasks import SYSTEM
from kvmemory.domain.request import Request
from kvmemory.engine.base import BLOCK_TOKENS, Engine, State, logits_sha256
from kvmemory.engine.checkpoint import Checkpoint
from kvmemory.models.graft import StoredStates
from kvmemory.models.prompts import Prompts

from .scored import TRANSFER


def divergence(expected: np.ndarray, found: np.ndarray) -> float:
    """KL, in nats."""
    one, other = (each - np.logaddexp.reduce(each) for each in (expected.astype(float), found.astype(float)))
    return float(np.exp(one) @ (one - other))


def _prompts(engine: Engine, folder: Path, paddings: list[int]) -> Iterator[tuple[State, list[int]]]:
    """An example's state as it is read from disk, and a prompt that begins with it. Other tasks lengthen each."""
    draw = random.Random(0)
    words = " ".join(each.wording.format(*row) for each in TRANSFER for row in each.rows(8)).split()
    for number, padding in enumerate(paddings):
        pattern, start = TRANSFER[number % len(TRANSFER)], draw.randrange(len(words) - padding)
        system, (first, new) = " ".join([SYSTEM, *words[start : start + padding]]), pattern.rows(2)
        with Memory(folder / "store", engine, namespace=str(number)) as memory:
            task, solution = pattern.instance(first).task, pattern.solution(first)
            entry = memory.entry(memory.deposit(task, solution, verifier=lambda *_: True, system=system).entry_id)
            prompts = Prompts(engine.chat, Request.of(str(number), pattern.instance(new).task, system, None, None))
            restored = StoredStates(memory.resources.store, engine, str(number)).restore(
                prompts.prefix(entry), from_disk=True
            )
            assert len(restored.state) and not restored.gap, restored.gap
            yield restored.state, prompts.prompt(entry)


def exactness(options: Namespace, folder: Path) -> None:
    engine, lengths, equal, divergences = load_engine(options.model, threads=options.threads), [], 0, []
    for state, prompt in _prompts(engine, folder, [round(1000 * (number / 49) ** 4) for number in range(50)]):
        grafted, cold = engine.forward(prompt[len(state) :], state), engine.forward(prompt, engine.new_state())
        equal += logits_sha256(grafted) == logits_sha256(cold)
        divergences.append(divergence(cold, grafted))
        lengths.append(len(prompt))
    print(f"{equal} of {len(lengths)} hashes are equal, at {min(lengths):,} to {max(lengths):,} tokens.")
    print(f"The largest KL is {max(divergences)}.")


def _turned(keys: np.ndarray, positions: int, theta: float) -> np.ndarray:
    """Keys with their rotary encoding moved on. Their shape is (layers, groups, head size, tokens)."""
    first, second = np.split(keys.astype(float), 2, axis=2)
    angles = (positions * theta ** -(np.arange(first.shape[2]) / first.shape[2]))[:, None]
    cos, sin = np.cos(angles), np.sin(angles)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=2).astype(np.float16)


def shift(options: Namespace, folder: Path) -> None:
    """One block of other text goes before the stored state, and a cold run of the same tokens is the truth."""
    engine = load_engine(options.model, threads=options.threads)
    config = Checkpoint.find(options.model).settings("config.json")
    theta = config.get("rope_theta") or config["rope_parameters"]["rope_theta"]
    asked = " ".join(each.instance(each.rows(1)[0]).task for each in TRANSFER)
    before = engine.chat.encode([{"role": "user", "content": asked}], (), reply=False)[:BLOCK_TOKENS]
    found: dict[str, list[tuple[float, bool]]] = {"as it is": [], "with its keys turned to the new position": []}
    for stored, prompt in _prompts(engine, folder, [0] * len(TRANSFER)):
        cold = engine.forward(before + prompt, whole := engine.new_state())
        for is_turned, results in enumerate(found.values()):
            engine.forward(before, state := engine.new_state())
            for index, start in enumerate(range(0, len(stored), BLOCK_TOKENS)):
                block = dict(stored.export_block(index))
                if is_turned:
                    block["keys"] = _turned(block["keys"], BLOCK_TOKENS, theta)
                    # The first layer sees no context, so there the turned keys must be the true ones.
                    true = whole.export_block(index + 1)["keys"][0, ..., : block["keys"].shape[-1]]
                    assert np.allclose(block["keys"][0], true, atol=0.02), "the keys are not turned rightly"
                state.append_block(stored.tokens[start : start + BLOCK_TOKENS], block)
            moved = engine.forward(prompt[len(stored) :], state)
            results.append((divergence(cold, moved), logits_sha256(moved) == logits_sha256(cold)))
    print("| moved state | equal hashes | least KL | median | largest |\n|---|---|---|---|---|")
    for name, results in found.items():
        divergences, equal = zip(*results, strict=True)
        figures = " | ".join(f"{each(divergences):.2g}" for each in (min, median, max))
        print(f"| {name} | {sum(equal)} of {len(equal)} | {figures} |")
