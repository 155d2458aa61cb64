import os
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from safetensors.numpy import load, save
from support import ROOT, accept, block_files, linux, snapshot
from xxhash import xxh3_128_hexdigest

from kvmemory.cli import cli

pytestmark = pytest.mark.conformance


def test_an_entry_from_deposit_to_forget(run, store):
    run = partial(run, process=isinstance(store, Path))  # Once as a user does, with nothing imported beforehand.
    verify = "--expected", "4", "--program"
    assert run("deposit", "2 + 2?", "print(5)", *verify, "--json", status=1)["entry_id"] is None
    entry_id = run("deposit", "2 + 2?", "print(4)", *verify, "--depends-on", "k=a=b", "--json")["entry_id"]
    result = run("solve", "2 + 2?", *verify, "--json")
    assert (result["route"], result["output"], result["verdict"]["status"]) == ("replay", "4\n", "pass")
    assert run("solve", "2 + 2?").startswith("print(4)\n")
    assert run("recall", "3 + 3?", "--json")["examples"][0]["id"] == entry_id
    assert run("show", entry_id, "--json")["stamps"] == {"k": "a=b"}
    assert run("stats", "--json")["routes"]["replay"]["calls"] == 2
    assert "2 replays of supplied solutions" in run("stats")
    assert run("list", "--namespace", "other", "--json") == []
    run("set-version", "k", "c")
    assert "withheld" in run("list") and "withheld" in run("recall", "2 + 2?")
    assert run("forget", entry_id, "--json") == {"forgotten": [entry_id]}
    assert "no entries" in run("list")


def test_a_solve_that_does_not_pass_exits_with_1(run, tiny_folder):
    shown = run("solve", "Hi", "--model", tiny_folder, "--expected", "4", "--max-new-tokens", "3", status=1)
    assert "cut off by the token limit" in shown


def test_stored_text_is_shown_as_text(run, memory):
    entry_id = memory.deposit("[bold]x[/red] :smile: \x1b[2J", "[/]", verifier=accept).entry_id
    for shown in run("list"), run("show", entry_id):
        assert "[bold]x[/red] :smile: \\x1b[2J" in shown


@pytest.mark.parametrize(("encoding", "flags"), [("utf-8-sig", []), ("utf-16", ["--encoding", "utf-16"])])
def test_standard_input_is_utf_8_unless_another_encoding_is_given(run, memory, encoding, flags):
    memory.deposit("Café\nprice?", "4", verifier=accept)
    assert run("recall", "-", "--json", *flags, stdin="Café\r\nprice?\r\n".encode(encoding))["answer"] == "4"


@pytest.mark.folder_only
def test_bad_input_gets_one_line_and_changes_nothing(run, memory, store, tiny_folder):
    memory.deposit("2 + 2?", "4", verifier=accept)
    before = snapshot(store)
    for arguments, message in [
        (["solve", "Hi", "--model", "nobody/no-such-model"], "Check the name"),
        (["solve", " ", "--model", tiny_folder], "task is empty"),
        (["solve", "x" * 2000, "--model", tiny_folder], "Shorten the task"),
        (["solve", "Hi", "--model", tiny_folder, "--store", store / "memory.db" / "x"], "Choose a folder"),
        (["solve", "Hi"], "--model"),
        (["solve", "Hi", "--program"], "--expected"),
        (["deposit", "Hi", "Hello"], "--expected"),
        (["recall", "Hi", "--depends-on", "k"], "KEY=VERSION"),
        (["recall", "-"], "not UTF-8"),
        (["show", "nothing"], "kvmemory list"),
        (["forget", "nothing"], "kvmemory list"),
        (["audit"], "--model"),
        (["demo"], "already has entries"),
    ]:
        # Only in a process would the warning of a model's library be seen.
        (line,) = run(*arguments, status=2, stdin=b"caf\xe9", process="--model" in arguments).splitlines()
        assert line.startswith("Error: ") and message in line
    assert snapshot(store) == before


def test_audit_fails_when_nothing_was_grafted_and_builds_nothing(run, memory, store, tiny_folder):
    assert "Nothing was grafted" in run("audit", "--model", tiny_folder, status=1)
    memory.deposit("2 + 2?", "4", verifier=accept)
    before = snapshot(store)
    assert "not stored for this model" in run("audit", "--model", tiny_folder, status=1)
    assert snapshot(store) == before


@pytest.mark.folder_only
def test_audit_passes_sound_state_and_catches_wrong_state_with_a_right_checksum(run, store, tiny_folder):
    run("deposit", "2 + 2?", "4", "--expected", "4", "--model", tiny_folder)
    (found,) = run("audit", "3 + 3?", "--model", tiny_folder, "--json")["comparisons"]
    solved = run("solve", "3 + 3?", "--model", tiny_folder, "--max-new-tokens", "1", "--json")
    assert found["graft_sha256"] == found["cold_sha256"] == solved["logits_sha256"]
    assert "1 of 1 grafts equal" in run("audit", "--model", tiny_folder)

    (path,) = block_files(store)
    tensors = load(path.read_bytes())
    tensors["values"][0, 0, 0, 0] += 0.01
    path.write_bytes(save(tensors))
    with closing(sqlite3.connect(store / "memory.db")) as db, db:
        db.execute("UPDATE blocks SET checksum = ?", [xxh3_128_hexdigest(path.read_bytes())])
    assert "DIFFERENT" in run("audit", "--model", tiny_folder, status=1)


@linux
def test_long_work_shows_progress_on_a_terminal(run, tiny_folder):
    screen, terminal = os.openpty()
    arguments = "solve", "Hi", "--model", tiny_folder, "--max-new-tokens", "3", "--json"
    assert run(*arguments, stderr=terminal, env=os.environ | {"TERM": "xterm"})["route"] == "cold"
    os.set_blocking(screen, False)
    assert b"Loading weights" in os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)


COMMANDS = cli.commands | {f"docs {name}": each for name, each in cli.commands["docs"].commands.items()}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_takes_store_and_json_and_is_documented(name):
    flags = {flag for parameter in COMMANDS[name].params for flag in parameter.opts if flag.startswith("--")}
    manual = (ROOT / "docs" / "command.md").read_text("utf-8")
    assert {"--store", "--json"} <= flags
    assert f"`{name}" in manual
    assert [flag for flag in flags if flag not in manual] == []
