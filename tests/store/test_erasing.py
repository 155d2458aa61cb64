"""After `forget`, the text is in no file."""

import random
import sqlite3
import threading
from contextlib import closing

import pytest
from fleets import Fleet
from kvmemory.adapters.agent import Agent
from released import price
from stores import found_in, sql
from support import Scripted, accept, block_files
from ways import Script, call

from kvmemory import Memory, StoreError, Verdict
from kvmemory.documents import adding
from kvmemory.documents.cutting import cut
from kvmemory.store.folder import database

pytestmark = pytest.mark.conformance


def word(number):
    """Of letters alone, since the index masks digits."""
    return "qq" + "".join(chr(ord("a") + int(digit)) for digit in f"{number:04}") + "zz"


def test_forget_leaves_no_word_of_any_field_nor_any_state(store, roomy):
    calls = [
        f'<tool_call>{{"name": "price", "arguments": {{"item": "{each}"}}}}</tool_call>' for each in (word(1), "tea")
    ]
    with Memory(store, Scripted(roomy, *calls, word(2))) as memory, Memory(store) as bystander:
        bystander.deposit(word(0), "Stays.", verifier=accept)
        empty = sql(store, "SELECT * FROM shapes_terms")
        verdict = Verdict("pass", word(3), output=word(4))
        entry_id = Agent(memory, tools=[price], system=word(5), verifier=lambda *_: verdict).run(word(6)).entry_id
        memory.recertify(entry_id, verifier=lambda *_: Verdict("pass", word(7)))
        memory.deposit(word(8), "Derived.", verifier=accept, depends_on={f"entry/{entry_id}": "1"})
        # The first verdict's reason has been replaced. A folder's log still has it, but a fleet's rows do not.
        replaced = {word(3)} if isinstance(store, Fleet) else set()
        assert found_in(store, "qq[a-j]+zz") == set(map(word, range(9))) - replaced and block_files(store)
        memory.forget(entry_id)
        assert (found_in(store, "qq[a-j]+zz"), block_files(store)) == ({word(0)}, {})
        assert sql(store, "SELECT * FROM shapes_terms") == empty
        if not isinstance(store, Fleet):
            assert sql(store, "SELECT count(*) FROM shapes_index_data WHERE id > 10") == [(1,)]


@pytest.mark.folder_only
def test_no_copy_stays_in_a_page_after_much_churn(memory, store):
    """With the text in a table that is rebalanced, this leaves some."""
    rng, live = random.Random(1), {}
    with memory._store.writing():
        for number in range(3000):
            text = f"{word(number)} " * rng.choice([1, 3, 10, 30, 60, 400])
            live[number] = memory.deposit(f"Task {number}", text, verifier=accept).entry_id
            if rng.random() < 0.6 and number:
                memory._store.entries.erase([live.pop(rng.choice([*live]))])
    memory.forget(live.popitem()[1])
    assert found_in(store, "qq[a-j]{4}zz") == set(map(word, live))


@pytest.mark.folder_only
def test_forget_waits_for_a_reader_and_can_be_finished_if_it_gives_up(memory, store, monkeypatch):
    entry_id = memory.deposit(word(1), "Secret.", verifier=accept).entry_id
    with closing(sqlite3.connect(store / "memory.db", check_same_thread=False)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM entries").fetchall()
        with monkeypatch.context() as patch, pytest.raises(StoreError, match=r"erased, but traces.*gc"):
            patch.setattr(database, "BUSY_SECONDS", 0)
            memory.forget(entry_id)
        threading.Timer(0.3, reader.rollback).start()
        assert memory.forget(entry_id) == []
        assert found_in(store, "qq[a-j]+zz") == set()


def test_a_namespace_is_erased_whole_and_alone(store, tiny):
    with Memory(store, tiny) as memory:
        for number, view in enumerate([memory, memory.using(word(9))]):
            before = block_files(store)
            view.deposit("The same task", word(number), verifier=accept, depends_on={word(number + 2): "v1"})
            view.add_document(word(number + 4), f"The same text, and {word(number + 6)}.")
            assert memory.warm(all_namespaces=True).built == 1
            view.solve("The same task")
        erased = view.erase_namespace()
        assert (erased.entries, erased.documents, memory.namespaces()) == (1, 1, ["default"])
        assert (found_in(store, "qq[a-j]+zz"), block_files(store)) == (set(map(word, [0, 2, 4, 6])), before)
        found = memory.recall("The same task")
        assert (found.answer, len(found.passages), memory.check().problems) == (word(0), 1, [])
        assert view.recall("The same task").passages == [] and view.stats().routes["replay"].calls == 0


def test_forgetting_takes_names_and_stamps_along_but_brings_no_old_version_back(memory, store, tmp_path):
    memory.deposit("Other", "Stays", verifier=accept, depends_on={"shared": "new"})
    memory.set_version("shared", "new")
    memory.set_version(word(1), word(2))
    document = memory.add_document(word(3), "Some text.")
    stamps = {word(1): word(2), "shared": word(4)}
    entry_id = memory.deposit("Balance?", "5", verifier=accept, depends_on=stamps).entry_id
    memory.set_version(word(1), word(5))
    assert len(found_in(store, "qq[a-j]+zz")) == 5
    memory.forget(entry_id)
    memory.forget_document(word(3))
    memory.export_archive(tmp_path / "export.zip")
    assert found_in(store, "qq[a-j]+zz") == set() and b"qqa" not in (tmp_path / "export.zip").read_bytes()

    assert memory.recall("Other").answer == "Stays"
    assert "stale" in memory.deposit("Late", "5", verifier=accept, depends_on={word(1): word(2)}).reason
    assert "forgotten" in memory.deposit("Derived", "5", verifier=accept, depends_on=document.stamp).reason
    memory.add_document(word(3), "Some text.")
    memory.deposit("Derived", "5", verifier=accept, depends_on=document.stamp)
    assert memory.recall("Derived").answer == "5"


def test_a_forgotten_version_leaves_no_trace_beside_others_that_are_in_use(memory, store):
    ids = [memory.deposit("Mine?", "5", verifier=accept, depends_on={"user": word(n)}).entry_id for n in range(3)]
    memory.forget(ids[0]), memory.forget(ids[2])
    assert found_in(store, "qq[a-j]+zz") == {word(1)}
    assert [memory.recall("Mine?", depends_on=named).answer for named in (None, {"user": word(1)})] == [None, "5"]


def test_a_loop_around_solve_keeps_its_example_and_stores_nothing_after_an_erasure(store, roomy):
    tools, messages = [{"name": "restock"}], [{"role": "user", "content": "Restock shelf 2."}]
    with Memory(store, script := Script(roomy, call("restock"), "Done.", "Done.")) as memory:
        memory.deposit("Restock shelf 1.", "The old way.", verifier=accept, tools=tools, depends_on={"stock": "v1"})
        (made,) = memory.solve(messages, tools=tools).tool_calls
        messages += [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": made["id"]}]
        memory.set_version("stock", "v2")
        assert memory.solve(messages, tools=tools).route == "graft" and "The old way." in script.asked[-1]
        memory.erase_namespace()
        assert "erased" in memory.solve(messages, tools=tools, verifier=accept).reason and not memory.namespaces()


@pytest.mark.folder_only
def test_no_copy_of_a_name_stays_in_a_page_after_much_churn(memory, store):
    """Unless the tables of names are rewritten, this leaves some."""
    rng, live = random.Random(2), {}
    with memory._store.writing():
        for number in rng.sample(range(400), 400):
            stamps = {word(number) + "x" * rng.choice([0, 300, 900]): "v1"}
            live[number] = memory.deposit(f"Task {number}", "Done", verifier=accept, depends_on=stamps).entry_id
            if rng.random() < 0.6:
                memory._store.eraser._erase_entries("default", [live.pop(rng.choice([*live]))])
    memory.forget(live.popitem()[1])
    assert found_in(store, "qq[a-j]{4}zz") == set(map(word, live))


@pytest.mark.parametrize("is_new", [False, True])
def test_work_in_flight_puts_nothing_of_an_erased_namespace_back(store, roomy, is_new):
    def erasing(prompt):
        ann.erase_namespace()
        return call("price", item="tea")

    with Memory(store, Script(roomy, erasing, word(1))) as memory:
        ann = memory.using(word(2))
        (memory if is_new else ann).deposit("Hello", "Hi", verifier=accept)
        assert "erased" in Agent(ann, [price], verifier=accept).run(word(3)).reason
        assert (memory.namespaces(), found_in(store, "qq[a-j]+zz")) == (["default"] * is_new, set())
        assert ann.deposit("Hello", "Hi", verifier=accept).entry_id


def test_work_in_flight_puts_no_forgotten_document_or_task_back(store, roomy):
    with Memory(store, Script(roomy, "At nine.")) as memory:
        memory.add_document("hours", f"The library opens at {word(1)}.")
        memory.ask("When does the library open?", verifier=lambda *_: memory.forget_document("hours") == [])
        entry_id = memory.deposit(word(2), "5", verifier=accept).entry_id
        memory.deposit(word(2), "6", verifier=lambda *_: bool(memory.forget(entry_id)))
        assert (list(memory.entries()), found_in(store, "qq[a-j]+zz")) == ([], set())


@pytest.mark.folder_only
def test_a_gc_that_fails_does_not_say_that_it_erased_anything(memory, monkeypatch):
    def full(self, compact):
        raise StoreError("The disk is full.")

    memory.deposit("Hello", "Hi", verifier=accept)
    monkeypatch.setattr(database.FolderDatabase, "scrub", full)
    with pytest.raises(StoreError, match=r"^Nothing is lost.*disk is full"):
        memory.gc()


@pytest.mark.parametrize("job", ["document", "import"])
def test_a_long_write_stops_when_its_namespace_is_erased(memory, store, tmp_path, monkeypatch, job):
    def erasing(text):
        memory.erase_namespace()
        return cut(text)

    (source := Memory(tmp_path / "source")).add_document("notes", word(1))
    source.export_archive(tmp_path / "export.zip")
    memory.deposit("Hello", "Hi", verifier=accept)
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="erased while"):
        patch.setattr(adding, "cut", erasing)
        memory.add_document("notes", word(1)) if job == "document" else memory.import_archive(tmp_path / "export.zip")
    assert memory.namespaces() == []
