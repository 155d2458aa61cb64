import time

import pytest
from stores import set_clock
from support import Scripted, accept, block_files

from kvmemory import Memory, Verdict

pytestmark = pytest.mark.conformance


def served(memory, task, **options):
    found = memory.recall(task, **options)
    return found.answer, [example.solution for example in found.examples]


def test_a_version_change_withholds_only_what_depends_on_it(memory):
    memory.deposit("Price of tea?", "3", verifier=accept, depends_on={"prices/tea": "v1"})
    memory.deposit("Cost of jam?", "4", verifier=accept, depends_on={"prices/jam": "v1"})
    memory.set_version("prices/tea", "v2")
    assert (served(memory, "Price of tea?"), served(memory, "Cost of jam?")) == ((None, []), ("4", ["4"]))
    assert "prices/tea is 'v1'" in memory.recall("Price of tea?").reason
    memory.set_version("prices/tea", "v1")
    assert memory.recall("Price of tea?").answer == "3"


@pytest.mark.parametrize("call", ["recall", "solve"])
@pytest.mark.parametrize("task", ["Price of tea?", "Name a bird."])
def test_naming_a_new_version_is_enough(store, tiny, call, task):
    with Memory(store, Scripted(tiny, "9")) as memory:
        memory.deposit("Price of tea?", "3", verifier=accept, depends_on={"prices": "v1"})
        assert "'3'" not in repr(getattr(memory, call)(task, depends_on={"prices": "v2"}))
        assert served(memory, "Price of tea?") == (None, [])


def test_a_late_caller_does_not_bring_an_old_version_back(memory):
    memory.set_version("prices", "v1")
    memory.set_version("prices", "v2")
    memory.deposit("Price of tea?", "4", verifier=accept, depends_on={"prices": "v2"})
    assert served(memory, "Price of tea?", depends_on={"prices": "v1"}) == (None, [])
    late = memory.deposit("Price of tea?", "3", verifier=accept, depends_on={"prices": "v1"})
    assert late.entry_id and "stale on arrival" in late.reason
    assert memory.recall("Price of tea?").answer == "4"


def test_an_example_that_goes_stale_between_attempts_is_dropped(store, tiny):
    engine = Scripted(tiny, "1", "2", "3")
    with Memory(store, engine) as memory:
        memory.deposit("Add 1 and 1.", "two", verifier=accept, depends_on={"k": "v1"})
        memory.solve("Add 3 and 4.", verifier=lambda task, solution: bool(memory.set_version("k", "v2")))
    assert ["two" in engine.prompt_text(index) for index in range(3)] == [True, False, False]


def test_an_episode_overtaken_by_a_version_is_stale_on_arrival(store, tiny):
    with Memory(store, Scripted(tiny, "3")) as memory:

        def slow(task, solution):
            memory.set_version("prices", "v2")
            return True

        assert "stale on arrival" in memory.solve("Price?", verifier=slow, depends_on={"prices": "v1"}).reason
        assert served(memory, "Price?") == (None, [])


def test_a_replay_must_carry_the_calls_stamps_and_an_example_need_not(memory):
    memory.deposit("Price of tea?", "3", verifier=accept)
    assert served(memory, "Price of tea?", depends_on={"prices": "v1"}) == (None, ["3"])


def test_an_answer_without_stamps_does_not_return_when_its_successor_goes_stale(memory):
    memory.deposit("Price of tea?", "3", verifier=accept)
    memory.deposit("Price of tea?", "3", verifier=accept, depends_on={"prices": "v1"})
    memory.set_version("prices", "v2")
    assert served(memory, "Price of tea?") == (None, [])


def test_a_verdict_adds_the_stamps_that_it_discovered(memory):
    def discovering(task, solution):
        return Verdict("pass", depends_on={"schema": "v1"})

    clash = memory.deposit("Query?", "SELECT 1", verifier=discovering, depends_on={"schema": "v0"})
    assert clash.entry_id is None and "schema=v0" in clash.reason
    memory.deposit("Query?", "SELECT 1", verifier=discovering)
    assert memory.recall("Query?").answer == "SELECT 1"
    memory.set_version("schema", "v2")
    assert memory.recall("Query?").answer is None


def test_a_ttl_runs_out(memory, store, monkeypatch):
    memory.deposit("Weather?", "Rain", verifier=accept, ttl=600)
    assert memory.recall("Weather?").answer == "Rain"
    later = time.time() + 601
    set_clock(store, monkeypatch, later)
    assert served(memory, "Weather?") == (None, [])
    assert "ttl" in memory.recall("Weather?").reason


def test_staleness_and_forgetting_reach_derived_entries(memory):
    root = memory.deposit("Root", "r", verifier=accept, depends_on={"k": "v1"}).entry_id
    child = memory.deposit("Child", "c", verifier=accept, depends_on={f"entry/{root}": "1"}).entry_id
    leaf = memory.deposit("Leaf", "l", verifier=accept, depends_on={f"entry/{child}": "1"}).entry_id
    other = memory.deposit("Other", "o", verifier=accept).entry_id
    assert memory.recall("Leaf").answer == "l"
    memory.set_version("k", "v2")
    assert memory.recall("Leaf").answer is None
    assert memory.forget(root) == [root, child, leaf]
    assert [entry.id for entry in memory.entries()] == [other]
    assert memory.forget(root) == []


def test_forgetting_erases_state_but_spares_blocks_that_others_share(store, tiny):
    system = "Be brief. " * 20
    with Memory(store, tiny) as memory:
        first = memory.deposit("Add 1 and 2.", "3", verifier=accept, system=system).entry_id
        alone = block_files(store)
        second = memory.deposit("Name a bird.", "Wren", verifier=accept, system=system).entry_id
        assert len(alone) < len(block_files(store)) < 2 * len(alone)
        memory.forget(second)
        assert block_files(store) == alone
        assert served(memory, "Name a bird.", system=system) == (None, [])
        memory.forget(first)
        assert block_files(store) == {}
