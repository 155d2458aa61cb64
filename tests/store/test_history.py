"""What a task's old answers and a conversation's earlier turns cost."""

import pytest
from stores import alter_text, found_in, sql
from support import accept, turns

from kvmemory import Memory
from kvmemory.store.entries import Entries

pytestmark = pytest.mark.conformance


def deposit_price(memory, number):
    memory.set_version("prices", f"v{number}")
    return memory.deposit(
        "Price?", f"{number} cents", verifier=accept, depends_on={"prices": f"v{number}", "shop": "1"}
    )


def test_a_miss_and_a_deposit_read_no_more_entries_after_many_versions(memory, monkeypatch):
    read, work = [], []
    for name in "_select", "_outlines":

        def counting(*arguments, method=getattr(Entries, name)):  # noqa: B008
            read.extend(found := method(*arguments))
            return found

        monkeypatch.setattr(Entries, name, counting)
    for number in range(41):
        read.clear()
        memory.set_version("prices", f"v{number}")
        assert memory.recall("Price?").answer is None
        deposit_price(memory, number)
        work.append(len(read))
    assert work[40] == work[12] > work[1]


def test_the_oldest_answer_replays_when_its_version_returns_and_is_still_replaced(memory):
    ids = [deposit_price(memory, number).entry_id for number in range(12)]
    memory.set_version("prices", "v0")
    assert memory.solve("Price?").entry_id == ids[0]
    memory.deposit("Price?", "free", verifier=accept, depends_on={"prices": "v0", "shop": "1"})
    assert "replaced" in memory.entry(ids[0]).withheld
    assert deposit_price(memory, 1).entry_id == ids[1]
    assert [each.solution for each in memory.recall("Price?").examples] == ["1 cents"]


def chat(memory, count):
    texts, ids = [], []
    for number in range(count):
        texts += [f"Question qq{number}zz?", f"Reply {number}. " + "Some words. " * 50]
        ids.append(memory.deposit(turns(*texts[:-1]), texts[-1], verifier=accept).entry_id)
    return texts, ids


def test_a_conversation_stores_each_turn_once_and_erases_it_with_its_last_entry(memory, store, tmp_path):
    sizes = []
    for count in 3, 30:
        texts, ids = chat(memory, count)
        sizes.append(sql(store, "SELECT sum(length(body)) FROM texts")[0][0])
    assert sizes[1] < 12 * sizes[0]
    assert memory.entry(ids[-1]).messages == tuple(turns(*texts[:-1]))

    memory.export_archive(tmp_path / "chat.zip")
    assert (tmp_path / "chat.zip").stat().st_size < 3 * sizes[1]
    (moved := Memory(tmp_path / "moved", namespace="ann")).import_archive(tmp_path / "chat.zip")
    assert memory.solve(turns(*texts[:-1])).text == moved.solve(turns(*texts[:-1])).text == texts[-1]

    for entry_id in [ids[3], *ids[5:]]:
        memory.forget(entry_id)
    assert found_in(store, "qq[0-9]+zz") == {f"qq{number}zz" for number in range(5)}
    assert memory.recall(turns(*texts[:9])).answer == texts[9]
    memory.erase_namespace()
    assert (found_in(store, "qq[0-9]+zz"), sql(store, "SELECT * FROM turns")) == (set(), [])


def test_a_damaged_turn_withholds_what_follows_it_until_that_is_deposited_again(memory, store):
    texts, _ = chat(memory, 3)
    alter_text(store, "Reply 0", "Reply X", "number IN (SELECT text FROM turns)")
    assert memory.recall(turns(*texts[:-1])).answer is None and len(memory.check().problems) == 2
    chat(memory, 3)
    assert memory.recall(turns(*texts[:-1])).answer == texts[-1] and memory.check().problems == []
