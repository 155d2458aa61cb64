"""The first token after a graft from disk: checksums on, and no block in the RAM cache.

The model is loaded and the page cache is warm. The process has held a state before, and reuses its memory. Each graft's
logits must have the cold run's hash. Our cold run is the prefix alone, without the new tokens.

For a cold page cache, the files are dropped with posix_fadvise. A virtual machine's host may still have them. Stock
restores its cache by mapping a safetensors file of the right size, and checks nothing.

Through `solve`, the question's own tokens take most of the time. Each attends to the whole prefix, and so costs about
1.3 times the cold run's average token. With 28 of them, even a free graft would be only about 110 times as fast.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial
from pathlib import Path
from statistics import median

from common import timed

from kvmemory import Memory
from kvmemory.engine.base import State, logits_sha256
from kvmemory.models.graft import StoredStates

from . import processes
from .figure import draw
from .rig import TEXT, Rig, Row, faster, medians
from .stock import Stock

_PREFIX = 4096
_CURVE = 128, 512, 1024, 2048, 4096, 6000, 8000
_TASK = "How many integers from 1 to {} are divisible by {}?"
_QUESTION = _TASK.format(8400, 12)


class _Stored:
    """A store with one entry, whose state is taken from a cold run, and stock's files beside it."""

    def __init__(self, rig: Rig, folder: Path, solution: str = "None.") -> None:
        self._rig, self._folder, self.store = rig, folder, folder / "store"
        with Memory(self.store) as plain:
            self._entry_id = plain.deposit(_TASK.format(500, 4), solution, verifier=lambda *_: True).entry_id
        self.memory = Memory(self.store, rig.engine)
        self._shelf = StoredStates(self.memory.resources.store, rig.engine, "default")

    def keep(self, state: State, stocks: Iterable[Stock]) -> None:
        """The next token's hash is taken from this state, and every graft must give it."""
        assert not self._shelf.save(self._entry_id, state, 0)
        self._tokens = list(state.tokens)
        self._cold = logits_sha256(self._rig.engine.forward(self._tokens[-1:], copy(state)))
        for stock in stocks:
            stock.save_cache(self._tokens[:64], len(state), self._folder / f"{stock.dtype}.safetensors")

    def ours(self, evict: bool = False, cached: bool = False) -> float:
        def run() -> State:
            state = self._shelf.restore(self._tokens).state
            assert logits_sha256(self._rig.engine.forward(self._tokens[-1:], state)) == self._cold
            return state

        if not cached:
            self.memory.resources.store.blocks.cache.clear()
        _set_page_cache(self.store.rglob("*.safetensors"), warm=not evict)
        return timed(run)

    def theirs(self, stock: Stock, evict: bool = False) -> float:
        def run() -> object:
            stock.forward(self._tokens[-1:], cache := stock.restore_cache(path))
            return cache

        _set_page_cache([path := self._folder / f"{stock.dtype}.safetensors"], warm=not evict)
        return timed(run)

    def solve(self, cold: str) -> float:
        def run() -> None:
            result = self.memory.solve(_QUESTION, max_new_tokens=1)
            assert (result.usage.grafted_tokens, result.logits_sha256) == (len(self._tokens), cold)

        self.memory.resources.store.blocks.cache.clear()
        _set_page_cache(self.store.rglob("*.safetensors"), warm=True)
        return timed(run)


def graft(rig: Rig) -> Iterator[Row]:
    engine, solution = rig.engine, _solution(rig)
    prefix, prompt = _encode(rig, solution), _encode(rig, solution, _QUESTION)
    rounds: list[dict[str, float]] = []
    with tempfile.TemporaryDirectory(dir=rig.options.scratch) as folder:
        stored = _Stored(rig, Path(folder), solution)
        for _ in range(rig.options.rounds):
            state = engine.new_state()
            found = {"cold": timed(engine.forward, prefix, state)}
            if not rounds:
                stored.keep(state, rig.stocks.values())
                cold = logits_sha256(engine.forward(prompt[len(prefix) :], state))
            del state
            sides = {"ours": stored.ours, "cached": partial(stored.ours, cached=True)}
            found |= medians(3, sides | {"solve": partial(stored.solve, cold)} | rig.with_stocks(stored.theirs))
            found["new process"] = processes.first_graft(rig, stored.store, prefix)
            if hasattr(os, "posix_fadvise"):
                evicted = {"ours": stored.ours} | rig.with_stocks(stored.theirs)
                sides = {f"evicted {name}": partial(side, evict=True) for name, side in evicted.items()}
                found |= medians(1, sides)
            rounds.append(found)
        stored.memory.close()
    found = {name: median(each[name] for each in rounds) for name in rounds[0]}

    def against_cold(measure: str, side: str, *targets: float) -> Row:
        return faster(measure, {"ours": found[side], "peer": found["cold"]}, *targets)

    yield against_cold(f"one token after a {len(prefix):,}-token graft, against our cold run", "ours", 100, 200)
    yield against_cold("the same, with the blocks in our RAM cache", "cached")
    yield against_cold("the same, as the first graft of a process", "new process")
    evicted = {name.removeprefix("evicted "): seconds for name, seconds in found.items() if name.startswith("evicted")}
    if evicted:
        yield against_cold("the same, with a cold page cache", "evicted ours")
    yield faster("one token after that graft, against stock restoring its cache", found, 2, 4)
    if evicted:
        yield faster("the same, with a cold page cache", evicted)
    question = f"first token through `solve`, with that graft and {len(prompt) - len(prefix)} new tokens"
    yield against_cold(f"{question}, against our cold run", "solve", 90, 150)


def snapshot(rig: Rig) -> Iterator[Row]:
    """For a hybrid, whose cold run is too long to repeat, and whose cache stock cannot restore from a file."""
    engine, solution = rig.engine, _solution(rig)
    prefix, prompt = _encode(rig, solution), _encode(rig, solution, _QUESTION)
    with tempfile.TemporaryDirectory(dir=rig.options.scratch) as folder:
        stored, state = _Stored(rig, Path(folder), solution), engine.new_state()
        seconds = timed(engine.forward, prefix, state)
        stored.keep(state, ())
        cold = logits_sha256(engine.forward(prompt[len(prefix) :], state))
        del state
        found = medians(rig.options.rounds, {"ours": stored.ours, "solve": partial(stored.solve, cold)})
        stored.memory.close()
    measure = f"one token after a {len(prefix):,}-token graft, against our cold run"
    yield faster(measure, {"ours": found["ours"], "peer": seconds}, 60, 100)
    measure = f"first token through `solve`, with that graft and {len(prompt) - len(prefix)} new tokens"
    yield faster(f"{measure}, against our cold run", {"ours": found["solve"], "peer": seconds}, 60, 100)


def curve(rig: Rig) -> Iterator[Row]:
    """A cold run does the same work however it is split, so one run gives the cold time of every length."""
    engine, stock = rig.engine, rig.stocks["float32"]
    lengths = [length for length in _CURVE if length < engine.context_length]
    state, tokens, cold, points = engine.new_state(), rig.tokens(lengths[-1]), 0.0, []
    with tempfile.TemporaryDirectory(dir=rig.options.scratch) as folder:
        stored = _Stored(rig, Path(folder))
        for length in lengths:
            cold += timed(engine.forward, tokens[len(state) : length], state)
            stored.keep(state, [stock])
            sides: dict[str, Callable[[], float]] = {
                "graft from disk": stored.ours,
                "stock restoring its cache": partial(stored.theirs, stock),
            }
            point = {"our cold run": cold} | medians(rig.options.rounds, sides)
            if hasattr(os, "posix_fadvise"):
                point |= medians(rig.options.rounds, {"graft, cold page cache": partial(stored.ours, evict=True)})
            points.append(point)
        stored.memory.close()
    draw(lengths, {name: [point[name] for point in points] for name in points[0]}, rig.options.figure)
    seconds = {"ours": points[-1]["graft from disk"], "peer": cold}
    yield faster(f"one token after a graft of {lengths[-1]:,} tokens, against our cold run", seconds)


def _encode(rig: Rig, solution: str, *question: str) -> list[int]:
    texts = _TASK.format(500, 4), solution, *question
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    return rig.engine.chat.encode(messages, reply=bool(question))


def _solution(rig: Rig) -> str:
    """A text that gives its entry a prefix of the wanted length."""
    chat = rig.engine.chat
    solution = chat.decode(chat.encode([{"role": "user", "content": TEXT * 8}])[64:_PREFIX]).strip()
    return solution + " the" * (_PREFIX - len(_encode(rig, solution)))


def _set_page_cache(paths: Iterable[Path], warm: bool) -> None:
    for path in paths:
        with path.open("rb") as file:
            if warm:
                while file.read(2**16):
                    pass
            else:
                os.fsync(file.fileno())  # Pages that are not yet written would stay.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
