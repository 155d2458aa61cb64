"""Writers of different namespaces go on side by side, and whatever needs the whole store still gets it."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest
from fleets import Fleet
from support import Scripted, accept

from kvmemory import Memory, StoreError
from kvmemory.store.fleet import connections, database, locks

TASK, SOLUTION, NEW = "Add 1 and 2.", "Three. " * 30, "Add 3 and 4."
EARLIER_RELEASE = "LOCK TABLE kvmemory_store IN EXCLUSIVE MODE"
HELD = "another (worker|thread) holds it"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.2)


@contextmanager
def holding(fleet, lock):
    with fleet.connect() as db, db.transaction():
        db.execute(lock)
        yield


def wait_until_one_waits(fleet):
    deadline = time.monotonic() + 30
    while not fleet.sql("SELECT 1 FROM pg_locks WHERE NOT granted"):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_no_ordinary_write_waits_for_another_namespace(fleet, first, worker, tiny, tmp_path, impatient, caplog):
    first.export_archive(tmp_path / "all.zip")
    script = Scripted(tiny, "Seven.", "Wren.", "Oak.")
    memory = worker(script, namespace="other", review=True, disk_budget=10**9)
    with first._store.writing("default"):
        entry_id = memory.deposit(TASK, SOLUTION, verifier=accept, depends_on={"row": "1"}).entry_id
        assert memory.solve(NEW, verifier=accept).usage.grafted_tokens and memory.entry(entry_id).passes == 1
        assert memory.approve(memory.solve("Name a bird.").answer_id, by="Ann").status == "approved"
        assert memory.reject(memory.solve("Which tree?").answer_id, by="Ann", correction="Elm.").entry_id
        assert memory.revoke("Ann").approvals == 2
        memory.pin(entry_id)
        memory.set_version("row", "2")
        memory.add_document("birds", "The wren nests low.")
        memory.forget_document("birds")
        assert memory.forget(entry_id) and memory.using("third").import_archive(tmp_path / "all.zip").entries == 1
        assert memory.erase_namespace().entries == 3
        assert not caplog.records
        with pytest.raises(StoreError, match=HELD):
            memory.using("default").deposit(NEW, "Seven.", verifier=accept)
    assert first.check(repair=False).problems == [] and len(fleet.objects()) == 4


def test_one_memorys_threads_write_to_different_namespaces_at_once(first, impatient):
    with first._store.writing("default"), ThreadPoolExecutor(1) as thread:
        assert thread.submit(first.using("other").deposit, NEW, "7", verifier=accept).result().entry_id
        with pytest.raises(StoreError, match=HELD):
            thread.submit(first.deposit, NEW, "7", verifier=accept).result()


def test_a_version_that_a_tenant_sets_takes_the_shared_namespace_too(first, worker, impatient):
    other = worker(None)
    with first._store.writing("default"), pytest.raises(StoreError, match=HELD):
        other._store.versions.publish("default", "row", "2")
    with first._store.writing("default"), pytest.raises(StoreError, match=HELD), other._store.writing("tenant"):
        other._store.versions.publish("default", "row", "2")
    assert first.solve(TASK).route == "replay"


def test_writers_of_the_earlier_release_and_of_this_one_exclude_each_other(fleet, first, impatient):
    from psycopg.errors import LockNotAvailable

    with holding(fleet, EARLIER_RELEASE), pytest.raises(StoreError, match=HELD):
        first.using("other").deposit(NEW, "7", verifier=accept)
    with first._store.writing("other"), pytest.raises(LockNotAvailable), holding(fleet, f"{EARLIER_RELEASE} NOWAIT"):
        pass


def test_gc_and_the_rebuilding_of_an_index_wait_for_every_namespace(first, worker, impatient):
    other = worker(namespace="other")
    with first._store.writing("default"):
        with pytest.raises(StoreError, match=HELD):
            other.gc()
        with pytest.raises(StoreError, match=HELD), other._store.writing("other"):
            other._store.shapes.index.rebuild([])
    assert first.check(repair=False).problems == []


def test_no_lock_is_held_while_a_block_is_uploaded(fleet, worker, monkeypatch):
    memory, held = worker(), []
    bucket, put = memory._store.blocks._bucket, memory._store.blocks._bucket.put
    locks = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' OR relation = 'kvmemory_store'::regclass"
    monkeypatch.setattr(bucket, "put", lambda *given: (held.append(fleet.sql(locks)), put(*given)))
    memory.deposit(TASK, SOLUTION, verifier=accept)
    assert held == [[]] * 4
    with memory._store.writing("default"):
        assert fleet.sql(locks)


def test_a_busy_namespace_is_left_to_tidy_up_after_itself(fleet, first, worker, tiny, impatient):
    memory = worker(Scripted(tiny, "Wren.", "Oak.", "Elm."), review=True)
    memory.solve("Name a bird.")
    fleet.sql("UPDATE answers SET expires_at = 0; UPDATE shapes SET prompt = ''")
    untidy = """
        SELECT (SELECT count(*) FROM answers WHERE expires_at = 0), (SELECT count(*) FROM shapes WHERE prompt = '')
    """
    with first._store.writing("default"):
        memory.using("other").solve("Name a tree.")
        memory.using("other").deposit(NEW, "7", verifier=accept)
        assert fleet.sql(untidy) == [(1, 1)]
    memory.using("other").solve("Name another tree.")
    memory.using("other").deposit(TASK, "3", verifier=accept)
    assert fleet.sql(untidy) == [(0, 0)]


def test_state_that_is_pinned_while_it_waits_to_be_evicted_stays(fleet, first, worker):
    size = first.stats().state_bytes
    other = worker(namespace="other", disk_budget=size)
    with ThreadPoolExecutor(1) as thread:
        with first._store.writing("default"):
            first._store.entries.pin("default", first.entry_id, True)
            done = thread.submit(other.deposit, TASK, SOLUTION, verifier=accept)
            wait_until_one_waits(fleet)
        assert done.result().entry_id and "disk budget" in done.result().reason
    assert first.solve(NEW, max_new_tokens=1).usage.grafted_tokens > 200 and first.stats().state_bytes == size


def test_room_that_another_namespace_takes_during_an_upload_is_made_again(fleet, first, worker, monkeypatch):
    size = first.stats().state_bytes
    memory, rival = (worker(namespace=name, disk_budget=2 * size) for name in ("one", "two"))
    fleet.sql(f"ALTER TABLE disk ADD CHECK (used <= {2 * size})")
    bucket, put, puts = memory._store.blocks._bucket, memory._store.blocks._bucket.put, count()

    def overtaken(*given):
        put(*given)
        if next(puts) == 0:
            rival.deposit("Add 2 and 1.", SOLUTION, verifier=accept)

    monkeypatch.setattr(bucket, "put", overtaken)
    assert "not stored" not in memory.deposit(TASK, SOLUTION, verifier=accept).reason
    assert memory.stats().state_bytes == sum(stored.size for stored in fleet.objects()) == 2 * size


def test_a_long_erasure_is_awaited_and_is_not_taken_for_an_outage(fleet, first, worker, monkeypatch):
    monkeypatch.setattr(connections, "SILENT_SECONDS", 4)
    with ThreadPoolExecutor(1) as thread:
        with worker(None)._store.eraser._erasing("other"):
            done = thread.submit(first.deposit, "Name a bird.", "Wren.", verifier=accept)
            wait_until_one_waits(fleet)
            time.sleep(4.2)
            assert not done.done()
        assert "not stored" not in done.result().reason and len(fleet.objects()) == 5


def test_namespaces_that_evict_and_erase_at_once_keep_the_budget_and_the_count(fleet, first, worker):
    budget = 3 * first.stats().state_bytes
    memories = [worker(namespace=f"tenant {number % 3}", disk_budget=budget) for number in range(4)]
    memories[0]._store.require_writable()
    fleet.sql(f"ALTER TABLE disk ADD CHECK (used <= {budget})")

    def work(memory):
        for number in range(3):
            done = memory.deposit(f"Task {id(memory)} {number}", SOLUTION, verifier=accept)
            assert done.entry_id and ("not stored" not in done.reason or "evicted" in done.reason), done.reason
            if number == 1:  # Not the last, which may have evicted all the others.
                assert memory.forget(done.entry_id)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, memories))
    assert first.check(repair=False).problems == [] and fleet.sql("SELECT count(*) FROM entries") == [(9,)]
    assert first.stats().state_bytes == sum(stored.size for stored in fleet.objects()) > 0


def test_a_named_schema_works_through_pgbouncer_in_transaction_mode(servers, pooled_url, tiny, tmp_path, monkeypatch):
    with Fleet.new(servers, tmp_path, monkeypatch, pooled_url) as fleet, Memory(fleet, tiny) as one:
        monkeypatch.setenv("PGOPTIONS", f"-c search_path={fleet.schema}")
        with Memory(pooled_url) as two:
            entry_id = one.deposit(TASK, SOLUTION, verifier=accept).entry_id
            # The pooler now has two connections, and goes round them. A statement is prepared on its sixth use.
            with one._store.writing("other"):
                assert two.solve(TASK).text == SOLUTION
            assert [memory.solve(TASK).text for memory in (one, two, two) * 8] == [SOLUTION] * 24
            assert one.solve(NEW, max_new_tokens=1).usage.grafted_tokens > 200
            assert fleet.sql("SELECT id FROM entries") == [(entry_id,)] and two.forget(entry_id)
            assert one.gc() and one.check().problems == []


def test_a_writer_that_comes_back_at_once_does_not_pass_one_that_waits(monkeypatch):
    monkeypatch.setattr(locks, "_WRITERS", 1)
    turns, deadline, order = locks.Turns("the store"), time.monotonic() + 60, []

    def write(namespace):
        with turns.taking([namespace], deadline):
            order.append(namespace)

    with ThreadPoolExecutor(1) as thread:
        with turns.taking(["eager"], deadline):
            waiting = thread.submit(write, "patient")
            while not (turns._next.locked() or waiting.done()):
                time.sleep(0.01)
        write("eager")
    assert order == ["patient", "eager"]
