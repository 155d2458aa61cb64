"""The commands for files of solutions, documents, stamps and the store as a whole."""

import json
import os
from pathlib import Path

import pytest
from support import accept, block_files

from kvmemory import Memory

pytestmark = pytest.mark.conformance

ROWS = """Solutions for March
Question;SOLUTION;Expected;tests
2 + 2?;4;4;

3 + 3?;7;6;
Größe?;"So:
12";12;
;5;5;
Write f.;def f(): return 1;;assert f() == 1
5 + 5?;10;;
"""


def test_a_file_is_certified_row_by_row_and_the_refused_are_named(run, memory, tmp_path):
    (file := tmp_path / "rows.csv").write_text(ROWS, "utf-8-sig", newline="\r\n")
    report = run("deposit", "--file", file, "--column", "task=question", "--depends-on", "k=1", "--json", status=2)
    lines = {each["line"]: each["status"] for each in report["rows"]}
    assert lines == {3: "pass", 5: "fail", 6: "pass", 8: "invalid", 9: "pass", 10: "invalid"}
    assert {each.id: each.stamps for each in memory.entries()} == {
        each["entry_id"]: {"k": "1"} for each in report["rows"] if each["status"] == "pass"
    }
    assert memory.recall("Größe?").answer == "So:\n12" and "no question" in report["rows"][3]["reason"]


def test_a_file_can_be_deposited_twice_and_a_bad_flag_stops_it_at_once(run, memory, tmp_path):
    (file := tmp_path / "rows.jsonl").write_text(json.dumps({"task": "2 + 2?", "solution": "4", "expected": 4}))
    assert "ttl" in run("deposit", "--file", file, "--ttl", "0", status=2) and not memory.stats().entries
    for _ in range(2):
        assert "1 deposited" in run("deposit", "--file", file) and memory.stats().entries == 1


def test_a_stale_entry_is_listed_with_its_stamp_and_certified_again(run, memory, tmp_path):
    (file := tmp_path / "a=b.txt").write_text("3")
    stamps = "--depends-on-file", file, "--depends-on-package", "click"
    entry_id = run("deposit", "Tea?", "3", "--expected", "3", *stamps, "--json")["entry_id"]
    memory.deposit("Coffee?", "4", verifier=accept)
    file.write_text("three")
    shown = run("list", "--stale")
    assert entry_id in shown and f"file-sha256/{file}" in shown and "Coffee" not in shown
    run("recertify", entry_id, "--expected", "3")
    assert run("list", "--stale", "--json") == []


def test_documents_from_files_to_an_answer(run, memory, tmp_path, tiny_folder):
    for name, data in {
        "notes/birds.md": "# Birds\r\n\r\nThe wren nests in the café.".encode("utf-8-sig"),
        "notes/deep/fish.TXT": b"Herring swim.",
        "notes/empty.md": b"",
        "notes/.hidden/secret.md": b"No.",
        "notes/picture.png": b"\x89PNG\0",
        "notes/binary.txt": b"ab\0cd",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    links = ["linked"] if os.name == "posix" else []  # On Windows, making one takes a privilege.
    for name in links:
        (tmp_path / "notes" / name).symlink_to("deep")
    report = run("docs", "add", "notes", "--json", cwd=tmp_path, status=2)
    assert [each["name"] for each in report["added"]] == ["notes/birds.md", "notes/deep/fish.TXT"]
    assert "binary.txt is not UTF-8 text" in report["refused"][0]["reason"]
    skipped = [Path(file["path"]).name for file in report["skipped"]]
    assert skipped == ["empty.md", "picture.png", ".hidden", *links]
    (tmp_path / "notes/deep/fish.TXT").write_text("Herring dive.")
    run("docs", "add", "./fish.TXT", cwd=tmp_path / "notes/deep")
    assert [each.text for each in memory.recall("Herring?").passages] == ["Herring dive."]

    assert run("warm", "--model", tiny_folder, "--json")["built"] == 2
    result = run("ask", "Where does the wren nest?", "--model", tiny_folder, "--max-new-tokens", "2", "--json")
    assert "café" in result["sources"][0]["text"] and result["usage"]["grafted_tokens"] > 0
    run("docs", "forget", "notes/birds.md")
    assert [each["name"] for each in run("docs", "list", "--json")] == ["notes/deep/fish.TXT"]


def test_a_store_is_checked_moved_collected_and_erased(run, store, tiny, tmp_path):
    with Memory(store, tiny, namespace="ann") as memory:
        entry_id = memory.deposit("2 + 2?", "4 " * 60, verifier=accept).entry_id
        assert run("export", tmp_path / "ann.zip", "--namespace", "ann", "--state", "--json")["blocks"] == 3
        min(block_files(store)).write_bytes(b"")
        assert "Damage is left" in run("check", "--dry-run", status=1) and "sound now" in run("check")
        run("pin", entry_id, "--namespace", "ann")
        assert run("gc", "--disk-budget", "1.5kB", "--json")["state_bytes"] > memory.stats().disk_budget == 1500
        run("namespaces", "--erase", "ann")
        assert run("import", tmp_path / "ann.zip", "--json")["namespace"] == "ann"
        run("import", tmp_path / "ann.zip", "--namespace", "default")
        assert [(each["namespace"], each["entries"]) for each in run("namespaces", "--json")] == [
            ("ann", 1),
            ("default", 1),
        ]
