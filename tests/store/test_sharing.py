import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from stores import sql
from support import accept, cold_hash, linux, python, turns

from kvmemory import Memory
from kvmemory.store import counters

pytestmark = pytest.mark.conformance

WRITER = """
import sys, kvmemory
from concurrent.futures import ThreadPoolExecutor
memory = kvmemory.Memory(sys.argv[1])

def work(number):
    task = f"Task {number} of {sys.argv[2]}"
    entry_id = memory.deposit(task, task, verifier=lambda *_: True, depends_on={"k": "v"}).entry_id
    assert memory.solve(task).text == task
    if number % 2:
        assert memory.forget(entry_id) == [entry_id]

with ThreadPoolExecutor(4) as pool:
    list(pool.map(work, range(40)))
"""


def test_processes_and_threads_create_and_fill_one_store(memory, store):
    assert memory.stats().entries == 0
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda writer: python(WRITER, store, writer), range(4)))
    assert {entry.task for entry in memory.entries()} == {f"Task {n} of {w}" for n in range(0, 40, 2) for w in range(4)}
    assert memory.stats().routes["replay"].calls == 160


def test_threads_build_and_graft_the_same_state_at_once(memory, store, tiny):
    memory.deposit("Add 1 and 2.", "3 " * 100, verifier=accept)
    tasks = [f"Add {number} and 9." for number in range(16)]
    with Memory(store, tiny) as shared, ThreadPoolExecutor(8) as pool:
        hashes = list(pool.map(lambda task: shared.solve(task, max_new_tokens=3).logits_sha256, tasks))
    assert hashes == [cold_hash(tiny, tiny.chat.encode(turns("Add 1 and 2.", "3 " * 100, task))) for task in tasks]


@linux
def test_a_forked_child_keeps_using_the_memory_and_its_engine(store, tiny_folder):
    code = """
import os, signal, sys, kvmemory
memory = kvmemory.Memory(sys.argv[1], sys.argv[2])
memory.deposit("Add 1 and 2.", "3", verifier=lambda *_: True)
scheduler = memory._model.engine("")._scheduler
scheduler._running = ["a job"]  # As if another thread were in the middle of a pass.
if not (child := os.fork()):
    signal.alarm(60)
    memory.deposit("Add 2 and 2.", "4", verifier=lambda *_: True)
    os._exit(0)
scheduler._running = []
os.waitpid(child, 0)
print(memory.recall("Add 2 and 2.").answer, memory.audit().grafted, memory.audit().passed)
"""
    assert python(code, store, tiny_folder) == "4 2 True"


def test_a_replay_does_not_wait_for_a_long_write_and_is_counted_afterwards(memory, store, monkeypatch):
    monkeypatch.setattr(counters, "_PATIENCE_SECONDS", 0.01)
    memory.deposit("2 + 2?", "4", verifier=accept)
    with Memory(store) as importer, importer._store.writing():
        assert [memory.solve("2 + 2?").text for _ in range(3)] == ["4"] * 3
    memory.close()
    assert Memory(store).stats().routes["replay"].calls == 3


@pytest.mark.folder_only
@pytest.mark.parametrize("lock", ["BEGIN", "BEGIN EXCLUSIVE"])
def test_after_a_write_reads_and_commits_still_wait_for_a_lock(memory, store, lock):
    """Without WAL, as in a database made by VACUUM INTO, a reader holds up a commit and a writer holds up a read."""
    memory.deposit("2 + 2?", "4", verifier=accept)
    memory.close()
    sql(store, "PRAGMA journal_mode = DELETE")
    memory.set_version("row", "1")
    with closing(sqlite3.connect(store / "memory.db", check_same_thread=False)) as other:
        other.execute(lock).execute("SELECT * FROM entries").fetchall()
        threading.Timer(0.1, other.rollback).start()
        assert memory.recall("2 + 2?").answer == "4"
        memory.set_version("row", "2")
    assert sql(store, "SELECT version FROM versions WHERE key = 'row' AND is_current") == [("2",)]
