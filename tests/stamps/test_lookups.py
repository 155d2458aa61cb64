"""Stamps of files and packages, which are looked up on every read."""

import os
import sys

import pytest
from kvmemory.adapters.agent import Agent
from support import Scripted, accept, turns

from kvmemory import InputError, Memory, file_stamp, package_stamp, read_only, report

pytestmark = pytest.mark.conformance


@pytest.fixture
def file(tmp_path):
    (file := tmp_path / "prices.txt").write_text("tea 3")
    return file


def test_an_entry_follows_its_files_contents_there_and_back(memory, file, monkeypatch):
    monkeypatch.chdir(file.parent)
    memory.deposit("Tea?", "3", verifier=accept, depends_on=file_stamp(file.name))
    memory.deposit("Coffee?", "4", verifier=accept)
    monkeypatch.chdir("/")
    times = file.stat()
    for contents, answer in ("tea 4", None), ("tea 3", "3"), (None, None), ("tea 3", "3"):
        if contents is None:
            file.unlink()
        else:
            file.write_text(contents)
            os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
        found = memory.recall("Tea?")
        assert (found.answer, bool(found.examples), str(file) in found.reason) == (answer, bool(answer), not answer)
        assert memory.recall("Coffee?").answer == "4"


def test_a_file_is_stamped_before_the_episode_edits_it(store, roomy, file):
    @read_only  # It is not, which is what makes the entry replayable here.
    def fix() -> str:
        """Fixes the file."""
        report({"nothing": "1"})
        return str(file.write_text("tea 5"))

    model = Scripted(roomy, '<tool_call>{"name": "fix", "arguments": {}}</tool_call>', "Fixed.")
    with Memory(store, model) as memory:
        agent = Agent(memory, tools=[fix], verifier=accept, depends_on=file_stamp(file))
        assert "stale on arrival" in agent.run("Fix it.").reason
        file.write_text("tea 3")
        assert agent.run("Fix it.").route == "replay"


def test_a_stamp_that_is_kept_is_taken_anew_by_each_episode_but_not_by_its_later_steps(store, tiny, file):
    stamp = file_stamp(file)
    with Memory(store, Scripted(tiny, "3", "4", "Done.")) as memory:
        assert memory.solve("Tea?", verifier=accept, depends_on=stamp).text == "3"
        file.write_text("tea 4")
        assert [memory.solve("Tea?", verifier=accept, depends_on=stamp).text for _ in range(2)] == ["4", "4"]
        call = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "edit", "arguments": {}}}]}
        later = [*turns("Edit it."), call, {"role": "tool", "tool_call_id": "a", "content": "ok"}]
        assert memory.entry(memory.solve(later, verifier=accept, depends_on=stamp).entry_id).stamps == stamp
        file.write_text("tea 3")
        assert memory.solve("Tea?").text == "3"


def test_a_packages_version_is_looked_up_without_importing_it(memory, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (record := tmp_path / "some_lib-1.0.dist-info").mkdir()
    for version, answer in ("1.0", "Like so."), ("2.0", None), ("1.0", "Like so."):
        (record / "METADATA").write_text(f"Name: Some.Lib\nVersion: {version}\n")
        if not memory.stats().entries:
            assert package_stamp("Some.Lib") == {"package-version/some-lib": "1.0"}
            memory.deposit("How?", "Like so.", verifier=accept, depends_on=package_stamp("some_lib"))
        assert memory.recall("How?").answer == answer
    assert "some_lib" not in sys.modules


def test_absence_can_be_stamped_if_it_is_meant(memory, tmp_path):
    memory.deposit("Locked?", "No", verifier=accept, depends_on=file_stamp(tmp_path / "lock", missing_ok=True))
    assert memory.recall("Locked?").answer == "No"
    (tmp_path / "lock").mkdir()
    assert memory.recall("Locked?").answer is None


@pytest.mark.parametrize(
    ("refused", "message"),
    [
        (lambda memory: file_stamp("no-such-file"), "no file no-such-file"),
        (lambda memory: file_stamp("."), "not a regular file"),
        (lambda memory: file_stamp(os.devnull), "not a regular file"),
        (lambda memory: file_stamp(["a"]), "Give a path"),
        (lambda memory: package_stamp("no-such-package"), "is installed"),
        (lambda memory: memory.set_version(*package_stamp("numpy"), "1"), "cannot be set"),
    ],
)
def test_what_cannot_be_stamped_is_named(memory, refused, message):
    with pytest.raises(InputError, match=message):
        refused(memory)
