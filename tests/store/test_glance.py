import pytest
from support import accept

pytestmark = pytest.mark.conformance


def test_a_glance_has_the_newest_entry_and_the_latest_versions_but_not_inside_a_transaction(memory):
    for version in "1", "2":
        entry_id = memory.deposit("Row?", version, verifier=accept, depends_on={"row": version}).entry_id
    memory.set_version("row", "3")
    store, key = memory._store, memory.entry(entry_id).key
    glance = store.glance("default", key)
    assert (glance.newest.id, glance.newest.stamps, glance.versions["row"].current) == (entry_id, {"row": "2"}, "3")
    assert all(glance.has(name) for name in glance.newest.verifier_stamps)
    assert store.glance("default", "another key").newest is None
    with store.reading():
        assert store.glance("default", key) is None


@pytest.mark.folder_only
def test_a_replay_reads_each_version_once_and_only_a_deposit_is_synced(memory):
    memory.deposit("Row?", "1", verifier=accept, depends_on={"row": "1"})
    db, statements = memory._store._database._db, []
    db.conn.set_trace_callback(statements.append)
    assert memory.solve("Row?", depends_on={"row": "1"}).route == "replay"
    reads = [statement for statement in statements if "FROM versions" in statement]
    assert reads and len(set(reads)) == len(reads)
    normal, full = (1,), (2,)
    assert db.execute("PRAGMA synchronous").fetchone() == normal
    memory.deposit("Column?", "2", verifier=accept)
    assert db.execute("PRAGMA synchronous").fetchone() == full
