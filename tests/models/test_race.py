"""A graft computes what a slow store would give later. The clock is made up, and gates decide where the two meet."""

import threading
import time

import pytest
import support
from grid_support import save_family
from support import accept, block_files, cold_hash, turns

from kvmemory import Memory, load_engine
from kvmemory.domain.causes import Why
from kvmemory.models.pace import LEAST_READS, Pace

TASK, SOLUTION, NEW = "Add 1 and 2.", "One and two make three. " * 21, "Add 30 and 4."
PATIENCE = 60


class Slowed:
    """By its clock, the store takes `read_seconds` for a block and the engine 0.1 for 64 tokens.

    A reading thread is held back until the engine has computed `meet` tokens, and the engine then waits for it.
    """

    def __init__(self, store, engine, monkeypatch):
        self.engine, self.memory = engine, Memory(store, engine)
        self.now, self.read_seconds, self.meet, self.computed = 0.0, 0.1, 128, 0
        self.gate, self.has_read = threading.Event(), threading.Event()
        self.pace, self.blocks = self.memory._model.pace, self.memory._store.blocks
        self.pace.clock = lambda: self.now
        self._read, self._in_order, self._forward = self.blocks.read, self.blocks._in_order, engine.forward
        monkeypatch.setattr(self.blocks, "_in_order", self.in_order)
        monkeypatch.setattr(self.blocks, "read", self.read)
        monkeypatch.setattr(engine, "forward", self.forward)
        self.prompt = engine.chat.encode(turns(TASK, SOLUTION, NEW))
        self.cold = cold_hash(engine, self.prompt)
        assert self.cold != cold_hash(engine, self.prompt[1:])
        self.entry_id = self.memory.deposit(TASK, SOLUTION, verifier=accept).entry_id
        self.stored = len(engine.storable(engine.chat.encode(turns(TASK, SOLUTION), reply=False)))
        time.sleep(0.03)  # A file is not cached in the tick in which it was written.

    def read(self, names, *arguments, **options):
        self.now += self.read_seconds * sum(not self.blocks.cache.has(name) for name in names)
        return self._read(names, *arguments, **options)

    def in_order(self, *arguments):
        """The files have been read by now, and are about to be cached."""
        if threading.current_thread().name == "kvmemory-reader":
            self.has_read.set()
            assert self.gate.wait(PATIENCE)
        return self._in_order(*arguments)

    def forward(self, tokens, state):
        logits = self._forward(tokens, state)
        self.computed += len(tokens)
        if any(reader.is_alive() for reader in self.pace._readers):
            assert self.has_read.wait(PATIENCE)
            if len(state) == self.meet:
                self.release()
        else:
            self.now += 0.1 * len(tokens) / 64
        return logits

    def release(self):
        self.gate.set()
        self.pace.wait_for_readers()
        self.gate.clear()
        self.has_read.clear()

    def solve(self, *, cached=False):
        if not cached:
            self.blocks.cache.clear()
        self.computed = 0
        result = self.memory.solve(NEW, max_new_tokens=1)
        assert (result.route, result.logits_sha256) == ("graft", self.cold)
        assert result.usage.prefilled_tokens == self.computed == len(self.prompt) - result.usage.grafted_tokens
        return result

    def measure(self):
        for _ in range(LEAST_READS):
            assert self.solve().usage.grafted_tokens == self.stored
        return self


@pytest.fixture(scope="module")
def engines(tmp_path_factory, tiny):
    folders = {family: save_family(tmp_path_factory.mktemp(family), family) for family in ("llama", "lfm2")}
    grid = {name: load_engine(path, numerics="grid", threads=1) for name, path in folders.items()}
    hybrid = support.save_family(tmp_path_factory.mktemp("hybrid"), "qwen3_5_text", **support.QWEN_3_5)
    return {"ordered": tiny, "ordered hybrid": load_engine(hybrid, numerics="ordered", threads=1), **grid}


@pytest.fixture(params=["ordered", "ordered hybrid", "llama", "lfm2"])
def slowed(request, engines, store, monkeypatch):
    return Slowed(store, engines[request.param], monkeypatch).measure()


@pytest.fixture
def unmeasured(tiny, store, monkeypatch):
    return Slowed(store, tiny, monkeypatch)


def test_computing_and_reading_meet_and_the_result_says_where(slowed):
    result = slowed.solve()
    assert result.usage.grafted_tokens == slowed.stored - 128
    (cause,) = (cause for cause in result.causes if cause.code is Why.STATE_COMPUTED)
    assert cause.data["computed"] == 128 and cause.because.data["reading_ms"] >= cause.because.data["computing_ms"] > 0
    short = slowed.memory.stats().short_grafts["store_slow"]
    assert (short.calls, short.grafted_tokens) == (1, result.usage.grafted_tokens)
    (comparison,) = slowed.memory.audit().comparisons
    assert comparison.grafted_tokens == slowed.stored and comparison.equal


def test_a_graft_does_not_wait_for_a_store_that_hangs_and_keeps_nothing_that_was_forgotten_meanwhile(slowed):
    slowed.meet = None
    result = slowed.solve()
    assert result.usage.grafted_tokens == 0 and f"{slowed.stored} tokens of its stored state were" in result.reason
    slowed.memory.forget(slowed.entry_id)
    slowed.release()
    assert not slowed.blocks.cache.names()


def test_damage_at_the_far_end_is_repaired(slowed, store):
    for path in block_files(store):
        path.write_bytes(bytes(path.stat().st_size))
    result = slowed.solve()
    assert result.usage.grafted_tokens == 0 and "damaged" in result.reason and slowed.memory.audit().passed


def test_cached_blocks_are_never_computed(unmeasured):
    slowed = unmeasured.measure()
    assert slowed.solve(cached=True).usage.grafted_tokens == slowed.stored
    for name in slowed.blocks.cache._ram.names()[:-2]:  # The start of a chain is the last to be kept.
        slowed.blocks.cache.discard(name)
    slowed.meet = 192
    assert slowed.solve(cached=True).usage.grafted_tokens == slowed.stored - 64


def test_a_store_that_recovers_is_read_again(unmeasured):
    slowed = unmeasured.measure()
    slowed.read_seconds = 0.001
    assert [slowed.stored - slowed.solve().usage.grafted_tokens for _ in range(2)] == [128, 0]


def test_a_stall_now_and_then_changes_nothing(unmeasured):
    for seconds in 0.2, 0.2, 0.001, 9, 9, 9, 9, 0.001, 9:
        unmeasured.read_seconds = seconds
        assert unmeasured.solve().usage.grafted_tokens == unmeasured.stored
    assert not unmeasured.memory.stats().short_grafts


def test_one_read_is_enough_to_know_a_store_that_is_plainly_slow(unmeasured):
    unmeasured.read_seconds, unmeasured.meet = 9, None
    assert [unmeasured.solve().usage.grafted_tokens for _ in range(2)] == [unmeasured.stored, 0]
    unmeasured.release()


@pytest.mark.parametrize(("reading", "computing", "does_both"), [(3, 2, True), (3, 4, False), (1.9, 0.1, False)])
def test_plainly_slow_is_seconds_and_longer_than_computing(reading, computing, does_both):
    pace = Pace()
    pace.note_computing(4096, computing)
    pace.note_read(64, reading)
    assert bool(pace.outlook(64, 4096, 128)) == does_both


def test_closing_waits_for_a_reader_that_was_overtaken(unmeasured):
    slowed = unmeasured.measure()
    slowed.meet = None
    slowed.solve()
    (reader,) = slowed.pace._readers
    join, reader.join = reader.join, lambda: slowed.gate.set() or join()
    slowed.memory.close()
    assert not reader.is_alive() and not slowed.blocks.cache.names()


@pytest.mark.parametrize(
    ("reading", "computing", "does_both"),
    [(0.19, 0.35, True), (1.5, 0.03, True), (0.04, 0.001, False), (0.1, 10, False), (1, 4, False), (1, 2, True)],
)
def test_the_gain_must_be_large_in_milliseconds_and_as_a_share(reading, computing, does_both):
    pace = Pace()
    pace.note_computing(4096, computing)
    for _ in range(LEAST_READS):
        assert pace.outlook(64, 4096, 128) is None
        pace.note_read(64, reading)
    assert bool(pace.outlook(64, 4096, 128)) == does_both
    assert pace.outlook(640, 40960, 128) is None  # Far smaller reads say nothing about this one.
