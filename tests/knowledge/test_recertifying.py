"""Verifiers' versions, certifying again, and how exactly staleness falls."""

import random
import time

import pytest
from fleets import Fleet
from kvmemory.verifiers import AllOf, AnswerKey, AnyOf
from stores import set_clock
from support import Scripted, accept, block_files

from kvmemory import Identity, InputError, Memory, Verdict

pytestmark = pytest.mark.conformance


class Checker:
    def __init__(self, version, *right):
        self.identity, self.right, self.calls = Identity.from_settings("checker", version), right, 0

    def __call__(self, task, solution):
        self.calls += 1
        return not self.right or solution in self.right


def withheld(memory):
    return {each.task: each.withheld for each in memory.entries() if each.withheld}


def test_changing_any_keys_withholds_exactly_the_entries_that_depend_on_them(memory, store):
    rng, keys = random.Random(0), [f"rows/{number}" for number in range(200)]
    numbers = range(150 if isinstance(store, Fleet) else 1000)
    needs = {f"Look up {number}.": set(rng.sample(keys, rng.randint(1, 3))) for number in numbers}
    with memory._store.writing():  # One sync for all.
        for task, needed in needs.items():
            memory.deposit(task, "Found.", verifier=accept, depends_on=dict.fromkeys(needed, "v1"))
    for count in 1, 20, 150, 0:
        changed = set(rng.sample(keys, count))
        for key in keys:
            memory.set_version(key, "v2" if key in changed else "v1")
        expected = {task for task, needed in needs.items() if needed & changed}
        assert bool(expected) == bool(count) and withheld(memory).keys() == expected
        assert all(cause.split()[2] in needs[task] & changed for task, cause in withheld(memory).items())
        # A search for examples takes far longer than the rest, so it is made for a tenth of them.
        sample = {*sorted(expected)[:5], *rng.sample(sorted(needs), len(needs) // 10)}
        recalled = {task: memory.recall(task) for task in sample}
        assert {task for task, found in recalled.items() if found.answer is None} == expected & sample
        assert all(
            found.examples and not {each.task for each in found.examples} & expected for found in recalled.values()
        )


def test_a_new_version_of_a_verifier_withholds_its_entries_until_it_has_passed_them(store, tiny):
    with Memory(store, Scripted(tiny, "two")) as memory:
        for task, solution in ("1?", "one"), ("2?", "too"), ("3?", "three"):
            memory.deposit(task, solution, verifier=Checker("1"))
        memory.deposit("Other?", "4", verifier=AnswerKey("4"))
        memory.using("ann").deposit("1?", "one", verifier=Checker("1"))
        stricter = Checker("2", "one", "two")
        assert [memory.solve("1?", verifier=stricter).route for _ in range(2)] == ["replay"] * 2 and stricter.calls == 1
        memory.set_version("verifier/checker", "2")
        assert withheld(memory).keys() == {"2?", "3?"} and "verifier/checker" in withheld(memory)["3?"]
        assert memory.solve("2?", verifier=stricter).text == "two"
        assert memory.using("ann").recall("1?").answer == "one"

        # A worker that still has the old version brings nothing back, and undoes nothing.
        assert "stale on arrival" in memory.deposit("3?", "three", verifier=Checker("1")).reason
        memory.deposit("1?", "one", verifier=Checker("1"))
        assert [memory.recall(task).answer for task in ("1?", "3?")] == ["one", None]


def test_a_verifier_is_stamped_inside_others_too(memory):
    odd = Checker("")
    odd.identity = Identity.from_settings("judge (small), strict", "3, (beta")
    verifier = AllOf(accept, AnyOf(Checker("7"), AnswerKey("4")), odd)
    entry = memory.entry(memory.deposit("2 + 2?", "4", verifier=verifier).entry_id)
    wanted = {
        "verifier/checker": "7",
        "verifier/judge (small), strict": "3, (beta",
        "verifier/answer-key": AnswerKey("4").identity.version,
        "verifier/all-of": "1",
        "verifier/any-of": "1",
        "verifier/support.accept": "",
    }
    assert entry.verifier_stamps == wanted and entry.stamps == {}
    memory.set_version("verifier/checker", "8")
    assert "verifier/checker" in memory.recall("2 + 2?").reason


def test_a_function_takes_the_version_that_is_published_for_it(memory):
    entry_id = memory.deposit("2 + 2?", "4", verifier=accept).entry_id
    for version in "2", "3":
        memory.set_version("verifier/support.accept", version)
        assert memory.recall("2 + 2?").answer is None
        assert memory.deposit("2 + 2?", "4", verifier=accept).entry_id == entry_id
        assert memory.recall("2 + 2?").answer == "4"


def test_certifying_again_generates_nothing_and_frees_what_was_derived(store, tiny):
    with Memory(store, model := Scripted(tiny)) as memory:
        ids = [memory.deposit("Step 0", "Done", verifier=accept, depends_on={"row": "v1"}).entry_id]
        for number in 1, 2:
            ids.append(
                memory.deposit(f"Step {number}", "Done", verifier=accept, depends_on={f"entry/{ids[-1]}": "1"}).entry_id
            )
        memory.set_version("row", "v2")
        assert len(withheld(memory)) == 3 and f"entry {ids[0]}" in withheld(memory)["Step 2"]
        before = model.computed, block_files(store)

        assert memory.recertify(ids[0], verifier=lambda *_: Verdict("undecided")).entry_id is None
        assert "yet it derives" in memory.recertify(ids[1], verifier=accept).reason
        assert memory.recertify(ids[0], verifier=Checker("1")).entry_id == ids[0]
        assert (withheld(memory), memory.entry(ids[0]).stamps) == ({}, {"row": "v2"})
        assert (model.computed, block_files(store)) == before

        assert memory.recertify(ids[0], verifier=Checker("1", "Other")).entry_id is None
        assert len(withheld(memory)) == 3


def test_a_version_that_changes_during_the_check_is_not_certified(memory):
    entry_id = memory.deposit("Price?", "3", verifier=accept, depends_on={"row": "v1"}).entry_id
    memory.set_version("row", "v2")
    memory.recertify(entry_id, verifier=lambda *_: memory.set_version("row", "v3") or True)
    assert "'v2', but the current version is 'v3'" in memory.entry(entry_id).withheld
    assert memory.recertify(entry_id, verifier=lambda *_: bool(memory.forget(entry_id))).entry_id is None
    with pytest.raises(InputError, match="no entry"):
        memory.recertify(entry_id, verifier=accept)


def test_certifying_again_restarts_the_lifetime(memory, store, monkeypatch):
    entry_id, now = memory.deposit("Price?", "3", verifier=accept, ttl=100).entry_id, time.time()
    for later, is_fresh in (150, False), (240, True), (400, False):
        set_clock(store, monkeypatch, now + later)
        assert (memory.recall("Price?").answer == "3") == is_fresh
        memory.recertify(entry_id, verifier=accept)
        assert memory.recall("Price?").answer == "3"


def test_what_a_new_verifier_finds_is_stamped_and_the_lifetime_is_kept(memory, store, monkeypatch):
    def stricter(task, solution):
        return Verdict("pass", depends_on={"row": "v1"})

    stricter.identity, now = Checker("2").identity, time.time()
    entry_id = memory.deposit("Price?", "3", verifier=Checker("1"), ttl=100).entry_id
    set_clock(store, monkeypatch, now + 90)
    assert memory.solve("Price?", verifier=stricter).route == "replay"
    memory.set_version("row", "v2")
    assert memory.recall("Price?").answer is None
    memory.recertify(entry_id, verifier=accept)
    assert round(memory.entry(entry_id).expires_at - now) == 190


def test_one_solution_under_the_same_stamps_is_one_entry(memory):
    def deposit(version):
        return memory.deposit("Price?", "3", verifier=accept, depends_on={"row": version}).entry_id

    first = deposit("v1")
    memory.recertify(first, verifier=accept, depends_on={"row": "v2"})
    assert deposit("v2") == first
    memory.set_version("row", "v3")
    second = deposit("v3")
    memory.recertify(first, verifier=accept)
    assert memory.forget(second) == [second, first]
