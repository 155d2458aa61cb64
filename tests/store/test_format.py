import gzip
import sqlite3
from contextlib import closing

import pytest
from safetensors.numpy import load_file
from support import ROOT, accept, block_files, snapshot

from kvmemory import Memory, StoreError
from kvmemory.store import migrations


def sql(store, statement):
    with closing(sqlite3.connect(store / "memory.db")) as db, db:
        return db.execute(statement).fetchall()


@pytest.fixture
def closed(memory):
    memory.deposit("2 + 2?", "4", verifier=accept)
    memory.close()


def test_a_store_is_versioned_sqlite_and_plain_safetensors(store, tiny):
    with Memory(store, tiny) as memory:
        memory.deposit("2 + 2?", "4", verifier=accept)
    assert sql(store, "PRAGMA user_version") == [(2,)]
    assert sql(store, "PRAGMA journal_mode") == [("wal",)]
    (path,) = block_files(store)
    assert {name: tensor.dtype.name for name, tensor in load_file(path).items()} == {
        "keys": "float16",
        "values": "float16",
    }


def test_a_store_of_format_1_opens_whole(store):
    """Written by commit 082afb1."""
    store.mkdir()
    (store / "memory.db").write_bytes(gzip.decompress((ROOT / "tests/store/format-1.db.gz").read_bytes()))
    assert sql(store, "PRAGMA user_version") == [(1,)]
    call = {"id": "y", "function": {"name": "add", "arguments": {"a": 1}}}
    adding = [{"role": "user", "content": "Add."}, {"role": "assistant", "tool_calls": [call]}]
    adding.append({"role": "tool", "tool_call_id": "y", "content": "2"})
    with Memory(store) as memory:
        assert memory.stats().routes["replay"].calls == 1
        assert memory.solve("What is 17 * 23?", system="Be brief.", depends_on={"table": "v1"}).text == "391"
        assert memory.using("ann").solve(adding, tools=[{"name": "add"}]).text == "2"
        assert "stale" in memory.recall("Stale?").reason
        (example,) = memory.recall("What is 12 * 12 in all?", system="Be brief.").examples
        assert (
            memory.deposit(
                example.task, "391", verifier=accept, system="Be brief.", depends_on={"table": "v1"}
            ).entry_id
            == example.id
        )
    assert sql(store, "PRAGMA user_version") == [(2,)]


def test_a_new_migration_runs_once_and_keeps_the_entries(closed, store, monkeypatch):
    def add_notes(db):
        db.table("notes").create({"text": str})

    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, add_notes])
    for _ in range(2):
        with Memory(store) as memory:
            assert memory.recall("2 + 2?").answer == "4"
    assert (sql(store, "PRAGMA user_version"), sql(store, "SELECT * FROM notes")) == ([(3,)], [])


def test_a_migration_that_fails_changes_nothing(closed, store, monkeypatch):
    def broken(db):
        db.execute("DELETE FROM entries")
        raise RuntimeError

    before = snapshot(store)
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, broken])
    with pytest.raises(RuntimeError):
        Memory(store).recall("2 + 2?")
    assert (snapshot(store), sql(store, "PRAGMA user_version")) == (before, [(2,)])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda store: sql(store, "PRAGMA user_version = 99"), "format 99.*Upgrade"),
        (lambda store: sql(store, "PRAGMA application_id = 0"), "another program"),
        (lambda store: (store / "memory.db").write_bytes(b"rubbish" * 999), "backup"),
    ],
)
def test_a_database_that_is_not_ours_to_write_is_refused(closed, store, spoil, message):
    spoil(store)
    before = (store / "memory.db").read_bytes()
    with pytest.raises(StoreError, match=message):
        Memory(store).deposit("Hi", "Hello", verifier=accept)
    assert (store / "memory.db").read_bytes() == before
