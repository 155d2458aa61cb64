"""Workers that name different versions of one key, as they do during a deploy."""

import pytest
from kvmemory.adapters.agent import Agent
from support import Scripted, accept
from ways import call

from kvmemory import Identity, Memory, read_only, report

pytestmark = pytest.mark.conformance


class Check:
    def __init__(self, version):
        self.identity = Identity.from_settings("check", version)

    def __call__(self, task, solution):
        return True


def answer(memory, version=None):
    return memory.recall("Price?", depends_on=version and {"prices": version}).answer


NAMINGS = {
    "blue": "blue",
    "blue green": None,
    "blue green green": None,
    "blue green blue": "blue",
    "blue green blue green": "green",
    "blue green red green": None,
    "blue green red blue": "blue",
    "v8 v7 v7 v8": "v8",
    # A late worker, or a rollback: only set_version can tell.
    "v9 v10 v9": None,
    "v9 v10 v9 v10": "v10",
}


def test_a_caller_that_names_no_version_is_served_only_while_one_is_in_use(memory):
    for namings, expected in NAMINGS.items():
        stamped, verified = memory.using(namings), memory.using(f"verifiers {namings}")
        for version in namings.split():
            stamped.deposit("Price?", version, verifier=accept, depends_on={"prices": version})
            verified.deposit(f"Price by {version}?", version, verifier=Check(version))
        assert answer(stamped) == expected, namings
        assert [each.solution for each in verified.entries() if not each.withheld] == [expected] * bool(expected)
        assert all(answer(stamped, version) == version for version in namings.split())


def test_set_version_ends_the_doubt_and_no_late_worker_brings_it_back(memory):
    for version in "blue", "green":
        memory.deposit("Price?", version, verifier=accept, depends_on={"prices": version})
    assert "several versions in use" in memory.recall("Price?").reason
    memory.set_version("prices", "blue")
    assert (answer(memory, "green"), answer(memory)) == (None, "blue")
    assert "stale on arrival" in memory.deposit("Price?", "red", verifier=accept, depends_on={"prices": "red"}).reason
    assert answer(memory) == "blue"


def test_work_that_ends_late_does_not_count_as_naming_its_version_again(store, tiny):
    with Memory(store, Scripted(tiny, "blue")) as memory:

        def overtaken(task, solution):
            return bool(memory.deposit("Price?", "green", verifier=accept, depends_on={"prices": "green"}))

        receipt = memory.solve("Price?", verifier=overtaken, depends_on={"prices": "blue"}).receipt
        memory.certify(receipt, verifier=accept)
        assert answer(memory) is None


def test_a_late_verifier_does_not_take_over_what_the_new_one_certified(memory):
    memory.deposit("Price?", "12", verifier=Check("2"))
    assert memory.solve("Price?", verifier=Check("1")).text == "12"
    memory.deposit("Price?", "10", verifier=Check("1"))
    assert memory.solve("Price?", verifier=Check("2")).text == answer(memory) == "12"


def test_what_a_tool_reads_is_current_at_once_and_a_lagging_read_does_no_lasting_harm(store, roomy):
    read = []

    @read_only
    def price() -> str:
        """The price."""
        report({"prices": read[-1]})
        return read[-1]

    def ask(task, version):
        read.append(version)
        with Memory(store, Scripted(roomy, call("price"), version), families="off") as memory:
            result = Agent(memory, [price], verifier=accept).run(task)
        return result.route == "replay", result.text

    assert [ask("A?", "v7"), ask("B?", "v8"), ask("B?", "")] == [(False, "v7"), (False, "v8"), (True, "v8")]
    ask("C?", "v7")
    assert [ask("A?", "v8"), ask("B?", "")] == [(False, "v8"), (True, "v8")]
    # A number that stays lower is no lagging read.
    assert [ask("D?", "v3"), ask("D?", "v3"), ask("D?", "")] == [(False, "v3"), (False, "v3"), (True, "v3")]
    Memory(store).set_version("prices", "v3")
    ask("E?", "v8")
    assert ask("D?", "v8") == (False, "v8")


def test_forgetting_the_last_entry_of_a_key_does_not_undo_set_version(memory):
    memory.set_version("prices", "v2")
    memory.forget(memory.deposit("Price?", "12", verifier=accept, depends_on={"prices": "v2"}).entry_id)
    assert "stale" in memory.deposit("Price?", "10", verifier=accept, depends_on={"prices": "v1"}).reason
    memory.deposit("Price?", "12", verifier=accept, depends_on={"prices": "v2"})
    assert answer(memory) == "12"


def test_an_export_keeps_the_doubt(memory, tmp_path):
    for version in "blue", "green":
        memory.deposit("Price?", version, verifier=accept, depends_on={"prices": version})
    memory.export_archive(tmp_path / "export.zip")
    other = Memory(tmp_path / "other")
    other.import_archive(tmp_path / "export.zip")
    assert [answer(other), answer(other, "blue"), answer(other)] == [None, "blue", "blue"]
