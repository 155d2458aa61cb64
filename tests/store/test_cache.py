"""Blocks kept in RAM are only ever a copy of what the store would give."""

import time

import numpy as np
import pytest
from support import accept, block_files, cold_hash, python, random_tokens, save_model, turns

from kvmemory import InputError, Memory, load_engine
from kvmemory.engine.base import logits_sha256
from kvmemory.models.graft import StoredStates
from kvmemory.store.folder import blocks
from kvmemory.store.ram_cache import CAP_VARIABLE
from kvmemory.util.buffers import borrow

TASK, SOLUTION = "Add 1 and 2.", "One and two make three. " * 9


class Stocked:
    def __init__(self, store, engine, monkeypatch):
        self.memory = Memory(store, engine)
        self.entry_id = self.memory.deposit(TASK, SOLUTION, verifier=accept).entry_id
        self.tokens = engine.chat.encode(turns(TASK, SOLUTION), reply=False)
        self.shelf, self.cache = StoredStates(self.memory._store, engine, "default"), self.memory._store.blocks.cache
        self.read, read = [], blocks.read_tensors
        monkeypatch.setattr(blocks, "read_tensors", lambda path, *rest: self.read.append(path) or read(path, *rest))
        time.sleep(0.03)  # A file is not cached in the tick in which it was written.

    def restore(self, **options):
        """The state, and how many files it took."""
        self.read.clear()
        return self.shelf.restore(self.tokens, **options).state, len(self.read)


@pytest.fixture
def stocked(store, tiny, monkeypatch):
    return Stocked(store, tiny, monkeypatch)


def test_a_second_graft_reads_no_file_unless_it_is_told_to(stocked, store, tiny):
    files, cold = len(block_files(store)), cold_hash(tiny, [*stocked.tokens, 5])
    for options, reads in ({}, files), ({}, 0), ({"from_disk": True}, files):
        state, found = stocked.restore(**options)
        assert (found, logits_sha256(tiny.forward([5], state))) == (reads, cold)


def test_a_state_that_is_cut_back_and_continued_leaves_shared_blocks_alone(store, tmp_path, monkeypatch):
    engine = load_engine(save_model(tmp_path / "model", head_dim=64))  # At this size, a block is used as it is.
    stocked = Stocked(store, engine, monkeypatch)
    (first, _), (second, _) = stocked.restore(), stocked.restore()
    assert np.shares_memory(first._pages[0][0], second._pages[0][0])
    first.truncate(10)
    other = random_tokens(200)
    assert logits_sha256(engine.forward(other, first)) == cold_hash(engine, stocked.tokens[:10] + other)
    for state in second, stocked.restore()[0]:
        assert logits_sha256(engine.forward([5], state)) == cold_hash(engine, [*stocked.tokens, 5])


def test_blocks_that_another_process_forgot_are_not_served(stocked, store):
    assert len(stocked.restore()[0]) == len(stocked.tokens)
    python("import sys, kvmemory; kvmemory.Memory(sys.argv[1]).forget(sys.argv[2])", store, stocked.entry_id)
    assert stocked.cache.size > 0
    assert (len(stocked.restore()[0]), stocked.cache.size) == (0, 0)


def test_a_new_entry_shares_cached_blocks_without_reading_them_and_keeps_them_alive(stocked, tiny):
    state, _ = stocked.restore()
    other = stocked.memory.deposit("Name a bird.", "Wren", verifier=accept).entry_id
    stocked.read.clear()
    assert (stocked.shelf.save(other, state, 0), stocked.read) == (None, [])
    stocked.memory.forget(stocked.entry_id)
    assert logits_sha256(tiny.forward([5], stocked.restore(from_disk=True)[0])) == cold_hash(tiny, [*stocked.tokens, 5])


def test_forgetting_empties_the_cache(stocked):
    stocked.restore()
    assert stocked.cache.size > 0
    stocked.memory.forget(stocked.entry_id)
    assert stocked.cache.size == 0


def test_a_file_damaged_after_it_was_cached_is_noticed_and_a_live_state_is_not_affected(stocked, store, tiny):
    state, _ = stocked.restore()
    for path in block_files(store):
        path.write_bytes(bytes(path.stat().st_size))
    assert "damaged" in stocked.shelf.restore(stocked.tokens).gap
    assert logits_sha256(tiny.forward([5], state)) == cold_hash(tiny, [*stocked.tokens, 5])


@pytest.mark.parametrize(("cap", "kept"), [(0, 0), (40_000, 2)])
def test_under_a_cap_the_first_blocks_stay(store, tiny, monkeypatch, cap, kept):
    monkeypatch.setenv(CAP_VARIABLE, str(cap))
    stocked = Stocked(store, tiny, monkeypatch)
    files, order = stocked.restore()[1], list(stocked.read)
    for _ in range(2):
        stocked.restore()
        assert stocked.read == order[kept:] and files > kept
        assert stocked.cache.size <= cap


def test_several_readers_give_the_same_state_and_stop_at_damage(stocked, tiny, monkeypatch):
    monkeypatch.setattr(blocks, "_BYTES_A_READER", 1)
    state, _ = stocked.restore()
    assert logits_sha256(tiny.forward([5], state)) == cold_hash(tiny, [*stocked.tokens, 5])
    names = [name for name, _ in stocked.shelf._chain(stocked.tokens)]
    next(path for path in stocked.read if path.stem == names[2]).write_bytes(b"")
    assert len(stocked.restore(from_disk=True)[0]) == 128


def test_a_cap_that_is_no_number_is_refused(store, monkeypatch):
    monkeypatch.setenv(CAP_VARIABLE, "1GB")
    with pytest.raises(InputError, match=CAP_VARIABLE):
        Memory(store)


def test_a_buffer_is_reused_only_when_no_view_of_it_is_left():
    view = borrow(777_777)[64:128].view(np.float16)
    address = view.ctypes.data - 64
    other = borrow(777_777)
    assert other.ctypes.data != address
    del view
    assert borrow(777_777).ctypes.data == address
