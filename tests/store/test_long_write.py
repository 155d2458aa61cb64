"""A long write goes in by turns. Between any two, others may read and write, or it may be interrupted."""

import itertools
import threading
import time
from dataclasses import replace

import pytest
import shop
from stores import found_in, sql
from support import accept

from kvmemory import Memory, StoreError
from kvmemory.domain.settings import Policy
from kvmemory.store import document_editions, long_write
from kvmemory.store.long_write import LongWrite

pytestmark = pytest.mark.conformance


def text_of(*birds):
    return "".join(f"# {bird}\nThe {bird} nests low.\n" for bird in birds)


OLD, NEW = text_of("wren", "robin", "finch"), text_of("heron", "crane", "robin", "stork", "wren")


class Interrupted(Exception):
    pass


@pytest.fixture
def between_turns(monkeypatch):
    """Makes every turn as short as it can be. The function that it is given runs after each, outside the lock."""
    monkeypatch.setattr(long_write, "_TURN_SECONDS", 0)
    monkeypatch.setattr(document_editions, "_PARTS_AT_ONCE", 1)

    def install(action):
        is_busy = False

        class Clock:
            monotonic = time.monotonic

            def sleep(_):
                nonlocal is_busy
                if not is_busy:
                    is_busy = True
                    try:
                        action()
                    finally:
                        is_busy = False

        monkeypatch.setattr(long_write, "time", Clock)

    return install


def at_turn(number, action):
    count = itertools.count()
    return lambda: next(count) == number and action()


def interrupt():
    raise Interrupted


def seen(memory):
    """All that a reader can tell of the document."""
    passages = {
        (passage.text, passage.line, *passage.stamp.values())
        for bird in ("wren", "finch", "heron", "stork")
        for passage in memory.recall(bird).passages
    }
    versions = [document.version for document in memory.documents()]
    return memory._store.documents.text(memory._namespace, "birds"), versions, memory.stats().documents, passages


def test_a_reader_sees_a_document_whole_or_not_at_all(memory, store, between_turns):
    reader, states = Memory(store), []
    between_turns(lambda: states.append(seen(reader)))
    for text in OLD, NEW, OLD:
        before = seen(reader)
        states.clear()
        memory.add_document("birds", text)
        after = seen(reader)
        assert after[0] == text and [state for state, _ in itertools.groupby(states)] == [before, after]
    assert {line for _, line, _ in after[3]} == {1, 5} and reader.check().parts == 3


def test_hidden_parts_do_not_crowd_out_those_that_are_shown(memory, between_turns):
    memory.add_document("birds", "The wren nests low, among many other small things.")
    between_turns(at_turn(20, interrupt))
    with pytest.raises(Interrupted):
        memory.add_document("more", "".join(f"# wren {number}\nWren, wren, wren.\n" for number in range(30)))
    assert [passage.name for passage in memory.recall("Wren?").passages] == ["birds"]


@pytest.mark.folder_only
@pytest.mark.parametrize("turn", [1, 3, 7])
def test_an_interrupted_replacement_is_sound_and_any_text_may_follow(memory, between_turns, turn):
    for name, text in enumerate([OLD, NEW, text_of("stork", "robin")]):
        view, control = memory.using(f"view {name}"), memory.using(f"control {name}")
        view.add_document("birds", OLD)
        between_turns(at_turn(turn, interrupt))
        with pytest.raises(Interrupted):
            view.add_document("birds", NEW)
        assert seen(view)[0] == (NEW if turn == 7 else OLD) and view.check(repair=False).problems == []
        for each in view, control:
            each.add_document("birds", text)
        assert seen(view) == seen(control)
    assert memory.check().parts == 2 * (3 + 5 + 2)


@pytest.mark.parametrize("erase", [lambda memory: memory.forget_document("birds"), Memory.erase_namespace, Memory.gc])
def test_what_an_interrupted_document_left_is_erased_or_collected(memory, store, between_turns, monkeypatch, erase):
    between_turns(at_turn(1, interrupt))
    with pytest.raises(Interrupted):
        memory.add_document("birds", NEW)
    memory.gc()  # Its writer may still be at work.
    assert found_in(store, "heron") and memory.documents() == []
    monkeypatch.setattr(document_editions, "_ABANDONED_SECONDS", -1)
    erase(memory)
    assert not found_in(store, "heron") and sql(store, "SELECT * FROM documents") == []
    assert memory.check().problems == []


@pytest.mark.parametrize("turn", [1, 3, 7])
def test_two_writers_of_one_document_leave_one_whole_text(memory, store, between_turns, turn):
    memory.add_document("birds", OLD)
    other = text_of("stork", "finch")
    between_turns(at_turn(turn, lambda: Memory(store).add_document("birds", other)))
    memory.add_document("birds", NEW)
    text = other if turn == 7 else NEW  # The one that ends its writing last.
    memory.using("control").add_document("birds", text)
    assert seen(memory) == seen(memory.using("control"))
    assert (memory.check().problems, memory.check().parts) == ([], 2 * text.count("#"))


def test_a_document_that_is_forgotten_while_it_is_added_stays_so(memory, store, between_turns):
    between_turns(at_turn(1, lambda: Memory(store).forget_document("birds")))
    with pytest.raises(StoreError, match="erased while"):
        memory.add_document("birds", NEW)
    assert not found_in(store, "heron|stork")


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    """An earlier and a later export of one memory."""
    folder = tmp_path_factory.mktemp("archives")
    with Memory(folder / "source") as source:
        failed = source.deposit("Failed?", "Wrong", verifier=accept).entry_id
        source.deposit("Stale?", "Wrong", verifier=accept, depends_on={"month": "May"})
        source.deposit("Quoted?", "Wrong", verifier=accept, depends_on=source.add_document("birds", OLD).stamp)
        source.export_archive(folder / "earlier.zip")
        source.deposit("Derived?", "Wrong", verifier=accept, depends_on={f"entry/{failed}": "1"})
        source.recertify(failed, verifier=lambda *_: False)
        source.set_version("month", "June")
        source.add_document("birds", NEW)
        # The sender has both as live, and the receiver finds that the second replaces the first.
        replaced = source.entry(source.deposit("Price?", "Wrong", verifier=accept).entry_id)
        for numbers in shop.CERTIFIED:
            shop.certify(source, *numbers)
        shop.order(source, verifier=shop.keyed(1))
        source.deposit("Price?", "12", verifier=accept)
        source._store.entries.put(replace(replaced, withheld=None))
        assert [family.status for family in source.families()] == ["retired"]
        source.export_archive(folder / "later.zip")
    return folder / "earlier.zip", folder / "later.zip"


def wrong_answers(memory):
    tasks = "Failed?", "Stale?", "Quoted?", "Derived?", "Price?"
    wrong = {task for task in tasks if memory.recall(task).answer == "Wrong"}
    unchecked = memory.using("default")
    unchecked._policy = Policy(families="always")
    return wrong if isinstance(shop.order(unchecked, verifier=None), str) else wrong | {"family"}


def test_an_import_serves_nothing_that_its_rest_withholds(memory, store, archives, between_turns):
    reader, wrong = Memory(store), []
    between_turns(lambda: wrong.append(wrong_answers(reader)))
    memory.import_archive(archives[1])
    assert len(wrong) > 20 and not any(wrong) and reader.recall("Price?").answer == "12"


@pytest.mark.folder_only
def test_an_import_withholds_what_the_store_has_before_it_adds_anything(memory, archives, between_turns):
    memory.import_archive(archives[0])
    states = []
    between_turns(lambda: states.append((memory.stats().entries, wrong_answers(memory))))
    memory.import_archive(archives[1])
    assert states[0] == (3, {"Failed?", "Stale?", "Quoted?"})
    assert {count for count, wrong in states if wrong} == {3} and states[-1] == (9, set())
    assert all("Stale?" in wrong for _, wrong in states if "Failed?" in wrong)  # Even before the versions.


@pytest.mark.folder_only
def test_an_import_that_is_interrupted_anywhere_is_sound_and_completes_when_run_again(
    tmp_path, archives, between_turns
):
    def contents(memory):
        return [*memory.entries()], memory.families(), memory.documents(), seen(memory), memory.check()

    for turn in itertools.count(0, 3):
        with Memory(tmp_path / str(turn)) as memory:
            memory.import_archive(archives[0])
            between_turns(at_turn(turn, interrupt))
            try:
                memory.import_archive(archives[1])
                break
            except Interrupted:
                assert memory.check(repair=False).problems == []
                memory.import_archive(archives[1])
    whole = contents(memory)
    assert turn > 20 and all(contents(Memory(tmp_path / str(each))) == whole for each in range(0, turn, 3))


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_writer_that_has_waited_long_gets_the_next_pause(memory, store, is_shared):
    other = memory if is_shared else Memory(store)
    other.set_version("row", "1")
    writer = threading.Thread(target=other.set_version, args=["row", "2"])
    with LongWrite(memory._store.writing) as long_job:
        writer.start()
        time.sleep(0.25)  # SQLite's own wait would by now look only every 100 ms.
        pauses = 0
        while memory._store.versions.current("default", "row") == "1":
            pauses += long_job.offer()
            time.sleep(0.001)
    writer.join()
    assert 1 <= pauses <= 5
