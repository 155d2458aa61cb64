import json
import os

import pytest


def test_one_solution_is_tried_and_nothing_is_stored(run, store, tmp_path):
    (tests := tmp_path / "test_add.py").write_text("assert add(1, 2) == 3")
    assert "working was not checked" in run("verify", "2 + 2?", "It is 4.", "--expected", "4")
    assert run("verify", "2 + 2?", "5", "--expected", "4", "--json", status=1)["verdict"]["status"] == "fail"
    assert "unit-tests" in run("verify", "Add.", "-", "--tests", tests, stdin=b"def add(a, b): return a + b")
    solves = "--verifier", "math-check", "--set", "solves=x^2 = 4"
    run("verify", "Solve.", "print(2)", *solves, "--program")
    run("verify", "Solve.", "2", *solves, "--set", "all_solutions=true", status=1)
    run("verify", "Solve.", "2", "--verifier", "math-check", "--set", "equals=2")
    assert not store.exists()


def test_an_entry_shows_what_was_checked(run):
    entry_id = run("deposit", "2 + 2?", "1 + 1 = 3, so the answer is 4.", "--expected", "4", "--json")["entry_id"]
    assert "working was not checked" in " ".join(run("show", entry_id).split())


def test_each_row_of_a_file_is_reported_by_its_line(run, tmp_path):
    rows = [
        {"question": "Half?", "solution": "0.1", "expected": 0.1},
        {"question": "Half?", "solution": "0.2", "expected": "1/10"},
        {"question": "Add.", "solution": "def add(a, b): return a + b", "tests": ["assert add(1, 2) == 3"]},
        {"question": "Half?", "solution": "0.1", "expected": "1/"},
        {"question": "Half?", "solution": "0.1"},
    ]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)) + "\n\n{}\n")
    report = run("verify", "--file", file, "--column", "task=question", "--json", status=2)
    statuses = {each["line"]: each["status"] for each in report["rows"]}
    assert statuses == {1: "pass", 2: "fail", 3: "pass", 4: "invalid", 5: "invalid", 7: "invalid"}


@pytest.mark.parametrize("bad", [b'"A 5" table:\napples,3,3\nIn all?",3,3', b"Caf\xe9?,5,5"])
def test_nothing_is_deposited_from_a_file_that_cannot_be_read_whole(run, store, tmp_path, bad):
    (file := tmp_path / "rows.csv").write_bytes(b"task,solution,expected\n2 + 2?,4,4\n" + bad)
    assert "line 3" in run("deposit", "--file", file, status=2)
    assert not store.exists()


def test_a_decimal_comma_is_not_taken_for_a_list_or_for_thousands(run, tmp_path):
    (file := tmp_path / "rows.csv").write_text("task;solution;expected\nHow many?;1234;1,234\n")
    assert "ambiguous" in run("verify", "--file", file, status=2)


def test_another_package_registers_a_verifier(run, tmp_path):
    (tmp_path / "short.py").write_text("def make(most):\n    return lambda task, solution: len(solution) <= most")
    (info := tmp_path / "short-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: short\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[kvmemory.verifiers]\nshort = short:make\n")
    for solution, status in ("abc", 0), ("abcd", 1):
        flags = "--verifier", "short", "--set", "most=3"
        run("verify", "Hi", solution, *flags, status=status, env=os.environ | {"PYTHONPATH": str(tmp_path)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a"], "TASK and SOLUTION"),
        (["a", "b"], "no verifier"),
        (["a", "b", "--expected", "1/0"], "divides by zero"),
        (["a", "b", "--verifier", "other"], "math-check"),
        (["a", "b", "--verifier", "math-check", "--set", "solve=x"], "--set"),
        (["--file", "no/such.csv"], "cannot be read"),
    ],
)
def test_bad_input_gets_one_line(run, arguments, message):
    (line,) = run("verify", *arguments, status=2).splitlines()
    assert message in line
