"""The store against a simple model of it."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from fleets import Fleet
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from stores import set_clock, state_bytes
from support import accept

from kvmemory import Memory, file_stamp

pytestmark = pytest.mark.conformance

BUDGET = 40_000
TASKS = ["Add 1 and 2.", "Add 3 and 4.", "Name a bird."]
spaces, tasks, versions = st.sampled_from(["ann", "bob"]), st.sampled_from(TASKS), st.sampled_from("12")
rows, picks = st.sampled_from(["rows/a", "rows/b"]), st.integers(0, 20)


@dataclass
class Kept:
    task: str
    solution: str
    stamps: dict
    ttl: float | None
    at: float
    is_barred: bool = False


class Space:
    """What one namespace should hold."""

    def __init__(self, machine):
        self.machine, self.entries, self.document = machine, {}, None
        self.versions = {"rows/a": "1", "rows/b": "1"}

    def current(self, key):
        return (self.versions | file_stamp(self.machine.file)).get(key)

    def is_fresh(self, entry_id):
        kept = self.entries.get(entry_id)
        if not kept or kept.is_barred or (kept.ttl and kept.at + kept.ttl <= self.machine.now):
            return False
        parents = [key.removeprefix("entry/") for key in kept.stamps if key.startswith("entry/")]
        return all(self.current(key) == each for key, each in kept.stamps.items()) and all(map(self.is_fresh, parents))

    def put(self, entry_id, kept):
        self.entries[entry_id] = kept
        for other_id, other in self.entries.items() if self.is_fresh(entry_id) else ():
            if other_id != entry_id and other.task == kept.task and f"entry/{other_id}" not in kept.stamps:
                other.is_barred |= other.stamps.items() <= kept.stamps.items()

    def forget_all_with(self, key):
        for entry_id in [each for each, kept in self.entries.items() if key in kept.stamps]:
            self.entries.pop(entry_id, None)
            self.forget_all_with(f"entry/{entry_id}")

    def pick(self, number):
        return [*self.entries][number % len(self.entries)]


class Machine(RuleBasedStateMachine):
    def __init__(self, engine, fleet, monkeypatch):
        super().__init__()
        self.folder, self.engine, self.now, self.count = tempfile.TemporaryDirectory(), engine, time.time(), 0
        self.file, self.store = Path(self.folder.name, "file"), fleet or Path(self.folder.name, "store")
        self.monkeypatch = monkeypatch
        if fleet:
            fleet.empty()
        self.file.write_text("1")
        self.spaces = {name: Space(self) for name in ("ann", "bob")}
        self.memory = Memory(self.store, engine, disk_budget=BUDGET)
        self.memory.set_version("begun", "yes")
        self.advance(0)
        for name in self.spaces:
            self.publish(name)

    def publish(self, name):
        """A key goes with its last entry. Versions that are only named have tests of their own."""
        for key in "rows/a", "rows/b":
            self.memory.using(name).set_version(key, self.spaces[name].versions[key])

    def advance(self, seconds):
        self.now += seconds
        set_clock(self.store, self.monkeypatch, self.now)

    def teardown(self):
        problems = self.memory.check(repair=False).problems
        self.memory.close()
        self.folder.cleanup()
        assert problems == []

    def filled(self, name):
        name = name if self.spaces[name].entries else next(each for each in self.spaces if self.spaces[each].entries)
        return self.spaces[name], self.memory.using(name)

    def has_entries(self):
        return any(each.entries for each in self.spaces.values())

    @rule(
        name=spaces,
        task=tasks,
        stamps=st.dictionaries(rows, versions),
        more=st.sets(st.sampled_from("fedt")),
        pick=picks,
    )
    def deposit(self, name, task, stamps, more, pick):
        space, self.count = self.spaces[name], self.count + 1
        self.advance(1)
        stamps |= file_stamp(self.file) if "f" in more else {}
        stamps |= {f"entry/{space.pick(pick)}": "1"} if "e" in more and space.entries else {}
        stamps |= space.document if "d" in more and space.document else {}
        kept = Kept(task, f"Solution {self.count}", stamps, 500 if "t" in more else None, self.now)
        done = self.memory.using(name).deposit(task, kept.solution, verifier=accept, depends_on=stamps, ttl=kept.ttl)
        space.versions = stamps | space.versions
        space.put(done.entry_id, kept)

    @rule(name=spaces, task=tasks)
    def fail(self, name, task):
        assert self.memory.using(name).deposit(task, "Wrong", verifier=lambda *_: False).entry_id is None

    @rule(name=spaces, key=rows, version=versions)
    def set_version(self, name, key, version):
        self.memory.using(name).set_version(key, version)
        self.spaces[name].versions[key] = version

    @rule(version=versions)
    def edit_the_file(self, version):
        self.file.write_text(version)

    @rule()
    def wait(self):
        self.advance(300)

    @rule(name=spaces, version=versions)
    def add_document(self, name, version):
        self.spaces[name].document = self.memory.using(name).add_document("birds", f"Bird {version} {name}.").stamp
        self.spaces[name].versions |= self.spaces[name].document

    @rule(name=spaces)
    def forget_document(self, name):
        self.memory.using(name).forget_document("birds")
        self.spaces[name].forget_all_with("document/birds")
        self.spaces[name].document = None
        self.publish(name)

    @precondition(has_entries)
    @rule(name=spaces, pick=picks, passes=st.booleans())
    def recertify(self, name, pick, passes):
        space, memory = self.filled(name)
        self.advance(1)
        old = space.entries[entry_id := space.pick(pick)]
        memory.recertify(entry_id, verifier=lambda *_: passes)
        old.is_barred = True
        if passes:
            space.put(
                entry_id, Kept(old.task, old.solution, {k: space.current(k) for k in old.stamps}, old.ttl, self.now)
            )

    @precondition(has_entries)
    @rule(name=spaces, pick=picks)
    def forget(self, name, pick):
        space, memory = self.filled(name)
        before = {*space.entries}
        del space.entries[entry_id := space.pick(pick)]
        space.forget_all_with(f"entry/{entry_id}")
        assert {*memory.forget(entry_id)} == before - {*space.entries}
        self.publish(memory._namespace)

    @rule(name=spaces)
    def erase(self, name):
        self.memory.using(name).erase_namespace()
        self.spaces[name] = Space(self)
        self.publish(name)

    @rule(name=spaces, chore=st.sampled_from(["gc", "warm", "close"]))
    def change_nothing(self, name, chore):
        getattr(self.memory if chore == "close" else self.memory.using(name), chore)()

    @rule(name=spaces)
    def move_out_and_back(self, name):
        memory, archive = self.memory.using(name), Path(self.folder.name, "export.zip")
        archive.unlink(missing_ok=True)
        memory.export_archive(archive, state=True)
        memory.erase_namespace()
        memory.import_archive(archive)

    @invariant()
    def it_serves_what_the_model_does(self):
        assert state_bytes(self.store) <= BUDGET
        for name, space in self.spaces.items():
            memory, fresh = self.memory.using(name), set(filter(space.is_fresh, space.entries))
            assert {each.id: not each.withheld for each in memory.entries()} == {e: e in fresh for e in space.entries}
            for task in TASKS:
                found, alike = memory.recall(task), {each for each in fresh if space.entries[each].task[:3] == task[:3]}
                exact = [space.entries[each] for each in alike if space.entries[each].task == task]
                assert found.answer == (max(exact, key=lambda kept: kept.at).solution if exact else None)
                assert {each.id for each in found.examples} <= alike and len(found.examples) == bool(alike)
            assert [each.stamp for each in found.passages] == [space.document] * bool(space.document)


def test_the_store_behaves_as_its_model(tiny, store, monkeypatch):
    fleet = store if isinstance(store, Fleet) else None
    run_state_machine_as_test(
        lambda: Machine(tiny, fleet, monkeypatch),
        settings=settings(max_examples=6 if fleet else 25, stateful_step_count=40),
    )
