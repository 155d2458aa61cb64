"""Blocks on the device are only ever a copy of what the store would give. The CPU stands in for the device."""

import time

import pytest
import torch
from grid_support import save_family
from support import accept, block_files, cold_hash, turns

from kvmemory import InputError, Memory, ModelError, load_engine
from kvmemory.engine.grid import hot_blocks
from kvmemory.engine.grid.hot_blocks import CAP_VARIABLE, DeviceBlocks
from kvmemory.engine.grid.passes import BufferPasses
from kvmemory.store.folder import blocks

TASK, SOLUTION, NEW = "Add 1 and 2.", "One and two make three. " * 10, "Add 30 and 4."
BLOCKS = 4


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    return on_a_device(tmp_path_factory.mktemp("hot"), "llama")


def on_a_device(folder, family):
    engine = load_engine(save_family(folder, family), numerics="grid", threads=1)
    assert engine.new_hot_blocks() is None
    engine.new_hot_blocks = lambda: DeviceBlocks(torch.device("cpu"))
    return engine


class Stocked:
    def __init__(self, store, engine, reads):
        self.memory, self._reads = Memory(store, engine), reads
        self.entry_id = self.memory.deposit(TASK, SOLUTION, verifier=accept).entry_id
        self.hot = self.memory._store.blocks.cache.hot
        self._cold = cold_hash(engine, engine.chat.encode(turns(TASK, SOLUTION, NEW)))
        time.sleep(0.03)  # A file is not cached in the tick in which it was written.

    def graft(self):
        """How many files it took."""
        self._reads.clear()
        result = self.memory.solve(NEW, max_new_tokens=1)
        assert (result.usage.grafted_tokens, result.logits_sha256) == (64 * BLOCKS, self._cold)
        return len(self._reads)


@pytest.fixture
def reads(monkeypatch):
    seen, read = [], blocks.read_tensors
    monkeypatch.setenv("KVMEMORY_CACHE_BYTES", "0")
    monkeypatch.setattr(blocks, "read_tensors", lambda path, *rest: seen.append(path) or read(path, *rest))
    yield seen
    hot_blocks.give_way(torch.device("cpu"))


@pytest.fixture
def stocked(store, engine, reads):
    stocked = Stocked(store, engine, reads)
    assert stocked.graft() == BLOCKS == len(stocked.hot.names())
    return stocked


def test_a_second_graft_reads_nothing_but_an_audit_does(stocked, reads):
    assert stocked.graft() == 0
    for kept in stocked.hot.kept.values():
        kept.tensors["0"].zero_()
    with pytest.raises(AssertionError):  # The control: these are what a graft uses.
        stocked.graft()
    assert stocked.memory.audit().passed and len(reads) == BLOCKS


def test_a_snapshot_stays_on_the_device_unchanged(tmp_path, store, reads):
    stocked = Stocked(store, on_a_device(tmp_path / "model", "lfm2"), reads)
    assert [stocked.graft() for _ in range(3)] == [BLOCKS + 1, 0, 0]


def test_forgetting_and_closing_empty_the_device(stocked):
    stocked.memory.close()
    assert (stocked.hot.size, stocked.graft(), stocked.graft()) == (0, BLOCKS, 0)
    stocked.memory.forget(stocked.entry_id)
    assert stocked.hot.size == 0


def test_blocks_that_were_evicted_or_damaged_elsewhere_are_not_served(stocked, store, engine):
    for path in block_files(store):
        path.write_bytes(bytes(path.stat().st_size))
    result = stocked.memory.solve(NEW, max_new_tokens=1)
    assert result.usage.grafted_tokens == 0 and "damaged" in result.reason
    time.sleep(0.03)
    assert (stocked.graft(), stocked.graft()) == (BLOCKS, 0)
    with Memory(store, disk_budget=0) as other:
        other.gc()
    assert stocked.hot.size and not block_files(store)
    assert stocked.memory.solve(NEW, max_new_tokens=1).usage.grafted_tokens == stocked.hot.size == 0


def test_another_namespace_gets_none_of_them(stocked, reads):
    other = stocked.memory.using(namespace="other")
    assert other.deposit(TASK, SOLUTION, verifier=accept).entry_id
    reads.clear()
    assert other.solve(NEW, max_new_tokens=1).usage.grafted_tokens == 64 * BLOCKS == 64 * len(reads)


def test_stores_share_one_budget_and_the_start_of_a_chain_stays(stocked, tmp_path, engine, reads, monkeypatch):
    monkeypatch.setenv(CAP_VARIABLE, str(stocked.hot.size * 3 // 2))
    second = Stocked(tmp_path / "second", engine, reads)
    first_two = list(stocked.hot.kept)[-2:]
    assert (second.graft(), second.graft(), list(stocked.hot.kept), stocked.graft()) == (BLOCKS, 0, first_two, 2)


def test_blocks_take_at_most_half_of_the_free_memory(store, engine, reads, monkeypatch):
    stocked = Stocked(store, engine, reads)
    size = min(block_files(store)).stat().st_size
    monkeypatch.setattr(hot_blocks, "free_bytes", lambda device: 6 * size - stocked.hot.size)
    assert (stocked.graft(), stocked.hot.size, stocked.graft()) == (BLOCKS, 3 * size, 1)
    monkeypatch.setattr(hot_blocks, "free_bytes", lambda device: -stocked.hot.size)
    stocked.memory.audit()
    assert (stocked.hot.size, stocked.graft()) == (0, BLOCKS)


def test_blocks_give_way_to_a_pass_that_runs_out_of_memory(stocked, monkeypatch):
    run, is_full = BufferPasses.run, [False]

    def cramped(*arguments):
        if stocked.hot.size or is_full[0]:
            raise torch.OutOfMemoryError
        return run(*arguments)

    monkeypatch.setattr(BufferPasses, "run", cramped)
    assert (stocked.graft(), stocked.hot.size) == (0, 0)
    is_full[0] = True
    with pytest.raises(ModelError, match="ran out of memory"):
        stocked.graft()


def test_a_budget_of_zero_keeps_none_and_a_bad_one_is_named(store, engine, reads, monkeypatch):
    monkeypatch.setenv(CAP_VARIABLE, "0")
    stocked = Stocked(store, engine, reads)
    assert (stocked.graft(), stocked.graft(), stocked.hot.size) == (BLOCKS, BLOCKS, 0)
    monkeypatch.setenv(CAP_VARIABLE, "2 GB")
    with pytest.raises(InputError, match=CAP_VARIABLE):
        engine.new_hot_blocks()
