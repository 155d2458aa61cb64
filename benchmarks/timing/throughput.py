"""Prefill, decoding, guessing and a whole task.

Decoding is 24 greedy tokens after 128. To make guesses fail, the reply is forced to be the prompt's tokens in random
order, so there is always a match and it misleads.

The whole task is a new instance of each of four of the demo's kinds, and the run reports how many pass their verifier.
Our time includes recall, running the program, and the deposit with its state. Stock only generates.
"""

import random
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain
from statistics import median
from unittest.mock import patch

import numpy as np
import torch
from common import timed

from kvmemory import Memory
from kvmemory.demo.steps import verifier_for
from kvmemory.demo.tasks import KINDS, SYSTEM
from kvmemory.engine import base

from .bandwidth import Reader
from .rig import Rig, Row, duration, faster, medians, rate, target, times

_CONTEXT, _DECODED, _UNGUESSABLE, _REQUESTS = 128, 24, 96, 8


def decode(rig: Rig) -> Iterator[Row]:
    engine, prompt = rig.engine, rig.tokens(_CONTEXT)

    def greedy(forward: Callable[..., np.ndarray], state: object) -> float:
        def run(logits: np.ndarray) -> None:
            for _ in range(_DECODED):
                logits = forward([int(logits.argmax())], state)

        return timed(run, forward(prompt, state))

    sides = {
        "ours": lambda: greedy(engine.forward, engine.new_state()),
        "read": Reader(rig.weight_bytes, rig.options.threads).seconds,
    }
    found = medians(rig.options.rounds, sides | rig.with_stocks(lambda stock: greedy(stock.forward, stock.new_cache())))
    yield faster("decode without guessing, against stock", found, must=3, show=rate(_DECODED))
    yield against_reading(rig.weight_bytes, found["ours"] / _DECODED, found["read"], goal=0.8)


def against_reading(size: int, seconds: float, limit: float, goal: float) -> Row:
    rates, share = [f"{size / taken / 1e9:.1f} GB/s" for taken in (seconds, limit)], limit / seconds
    met = target(f"{goal:.0%}", share >= goal)
    return Row("the same, against the memory-read limit", *rates, f"{share:.0%}", goal=met)


def together(rig: Rig, must: float = 3, goal: float = 4) -> Iterator[Row]:
    """Each request has its own thread and its own prompt, and must get the bits that it gets alone."""
    engine, text = rig.engine, rig.tokens(_CONTEXT + _REQUESTS)
    states, found = [engine.new_state() for _ in range(_REQUESTS)], defaultdict(set)
    firsts = [engine.forward(text[index:][:_CONTEXT], state) for index, state in enumerate(states)]

    def reply(index: int) -> None:
        logits = firsts[index]
        states[index].truncate(_CONTEXT)
        for _ in range(_DECODED):
            logits = engine.forward([int(logits.argmax())], states[index])
        found[index].add(base.logits_sha256(logits))

    with ThreadPoolExecutor(_REQUESTS) as pool:
        sides = {
            "ours": partial(timed, lambda: list(pool.map(reply, range(_REQUESTS)))),
            "peer": lambda: _REQUESTS * timed(reply, 0),
        }
        seconds = medians(rig.options.rounds, sides)
    assert len(found[0]) == 1, "sharing a pass changed the logits"
    yield faster(f"{_REQUESTS} requests at once, against one", seconds, must, goal, rate(_REQUESTS * _DECODED))


def prefill(rig: Rig, length: int) -> Iterator[Row]:
    engine, prompt = rig.engine, rig.tokens(length)
    sides = {"ours": lambda: timed(engine.forward, prompt, engine.new_state())}
    sides |= rig.with_stocks(lambda stock: timed(stock.forward, prompt, stock.new_cache()))
    # A run of a minute varies less than one of a second.
    found = medians(rig.options.rounds + 2 if length < 1000 else max(rig.options.rounds - 1, 1), sides)
    yield faster(f"prefill of {length:,} tokens, against stock", found, 1.4, 2, rate(length))


def closeness(rig: Rig) -> Iterator[Row]:
    prompt, stock = rig.tokens(512), rig.stocks["float32"]
    expected = stock.forward(prompt, stock.new_cache(), len(prompt))
    found = rig.engine.score(prompt, rig.engine.new_state(), len(prompt))
    rig.notes.append(
        f"Over {len(prompt)} positions, the mean KL divergence from stock is {divergence(expected, found):.1e}, and "
        f"the top token is the same at {(expected.argmax(-1) == found.argmax(-1)).sum()}."
    )
    yield from ()


def divergence(*logits: np.ndarray) -> float:
    expected, found = (torch.from_numpy(rows).double().log_softmax(-1) for rows in logits)
    return float((expected.exp() * (expected - found)).sum(-1).mean())


def task(rig: Rig) -> Iterator[Row]:
    found = new_instances(
        rig, lambda _, prompt, count: rig.with_stocks(lambda stock: timed(stock.generate, prompt, count))
    )
    yield faster("a new instance of a remembered task, against stock", found, 5, 10)


def new_instances(rig: Rig, peers: Callable[[list[int], list[int], int], dict]) -> dict[str, float]:
    """Each side's median. `peers` gives the other sides, from the example, the prompt and our reply's length."""
    engine, seconds, passed = rig.engine, [], 0
    with tempfile.TemporaryDirectory() as store, Memory(store, engine) as memory:
        for kind in KINDS[: rig.options.rounds + 1]:
            first, new = kind.instances[:2]
            memory.deposit(first.task, kind.solution, verifier=verifier_for(first), system=SYSTEM)
            turns = ("system", SYSTEM), ("user", first.task), ("assistant", kind.solution), ("user", new.task)
            messages = [{"role": role, "content": text} for role, text in turns]
            prefix, prompt = engine.chat.encode(messages[:-1], reply=False), engine.chat.encode(messages)
            solve = partial(memory.solve, new.task, system=SYSTEM, attempts=1)
            unverified, began = timed(solve), time.perf_counter()
            kept = solve(verifier=verifier_for(new))
            found = {"ours": time.perf_counter() - began, "reply": unverified}
            seconds.append(found | medians(1, peers(prefix, prompt, kept.usage.generated_tokens)))
            cold = base.logits_sha256(engine.forward(prompt, engine.new_state()))
            assert (kept.route, kept.logits_sha256) == ("graft", cold), "the prompts differ"
            passed += bool(kept.verdict)
    rig.notes.append(f"{passed} of the {len(seconds)} new instances passed their verifier.")
    return {side: median(instance[side] for instance in seconds) for side in seconds[0]}


def draft(rig: Rig) -> Iterator[Row]:
    """Only decoding is timed. Both sides have the example to guess from, and one has the filled program too."""
    engine, seconds, passes, as_drafted = rig.engine, Counter(), Counter(), 0
    state, replies = engine.new_state(), {}

    def decoding(side: str, prompt: list[int], draft_tokens: list[int]) -> float:
        state.truncate(min(len(state), len(prompt) - 1))
        logits = engine.forward(prompt[len(state) :], state)
        state.draft_tokens, replies[side] = draft_tokens, []
        return timed(replies[side].extend, engine.generate(logits, state, 512))

    for kind in KINDS:
        first, new = kind.instances[:2]
        turns = ("system", SYSTEM), ("user", first.task), ("assistant", kind.solution), ("user", new.task)
        prompt = engine.chat.encode([{"role": role, "content": text} for role, text in turns])
        filled = replace(kind, numbers=kind.numbers[1:]).solution
        drafts = {"with": engine.chat.encode_reply(filled), "without": []}
        sides = {side: partial(decoding, side, prompt, tokens) for side, tokens in drafts.items()}
        state.truncate(0)
        seconds.update(medians(rig.options.rounds, sides))
        passes.update({side: len(reply) - 1 for side, reply in replies.items()})
        drafted, plain = (list(chain.from_iterable(replies[side])) for side in drafts)
        assert drafted == plain, "the draft changed the reply"
        as_drafted += engine.chat.decode(plain) == filled
    rig.notes.append(
        f"The {len(KINDS)} replies took {passes['with']} passes with a draft, and {passes['without']} without. "
        f"{as_drafted} of them equal their draft."
    )
    on, off = (duration(seconds[side] / len(KINDS)) for side in drafts)
    yield Row(
        "decoding a new instance with a draft, against none", on, off, times(seconds["without"] / seconds["with"])
    )


def guessing(rig: Rig) -> Iterator[Row]:
    """The reply is made to be the prompt's tokens in random order, so there is always a match and it misleads."""
    engine, prompt = rig.engine, rig.tokens(512)
    words = sorted(set(prompt) - engine.chat.stop_tokens)
    script = prompt + random.Random(0).choices(words, k=_UNGUESSABLE)
    states, rounds = {guess: engine.new_state() for guess in (True, False)}, []
    with patch.object(base, "choose", lambda logits, seed, position: script[position]):
        for _ in range(rig.options.rounds):
            replies, seconds = {}, Counter()
            for guess, state in states.items():
                state.truncate(len(prompt) - 1)
                logits = engine.forward(prompt[len(state) :], state)
                replies[guess] = engine.generate(logits, state, _UNGUESSABLE, guess=guess)
            for _ in range(_UNGUESSABLE):  # They take turns by the pass, as the difference is small beside the drift.
                for guess, reply in replies.items():
                    seconds[guess] += timed(next, reply, None)
            rounds.append(seconds)
    on, off = (median(each[guess] for each in rounds) for guess in (True, False))
    change = round(100 * (median(each[True] / each[False] for each in rounds) - 1), 1)
    row = Row("guessing where guesses fail, against no guessing", duration(on), duration(off))
    yield replace(
        row,
        result=f"{abs(change)}% {'slower' if change > 0 else 'faster'}",
        must=target("5% slower", change <= 5),
        goal=target("no slower", change <= 0),
    )
