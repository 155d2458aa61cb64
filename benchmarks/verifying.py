"""False accepts, false rejects and times of AnswerKey and UnitTests, beside math-verify and pytest.

math-verify is given each key as LaTeX. pytest runs one file, with no plug-ins and no isolation. Ours and the peer take
turns, and a time includes making the verifier. Code gets 5 seconds and 512 MiB, and undecided counts as a reject. Every
row where our verdict differs from the label is listed. With no answer declared, AnswerKey passes only a plain last
sentence, and the rest are undecided.

The hard sets are in tests/verifiers, and are model-written and model-labelled. DATA holds four files of OpenAI's.
gsm8k_train.jsonl and gsm8k_test.jsonl are the two splits of grade-school-math, unchanged. gsm8k_model_outputs.jsonl has
the four replies to each of the first 660 questions in its example_model_solutions.jsonl, with OpenAI's labels, as rows
of question, expected, output and is_correct. humaneval.jsonl is HumanEval, unpacked. Each of its solutions also gets up
to three seeded edits, which plain pytest labels, and the first 20 are run with a fixture too.
"""

import argparse
import json
import logging
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import math_verify
from common import machine
from kvmemory.verifiers import AnswerKey, UnitTests
from wrong_edits import wrong_edits

SECONDS = 5
MEMORY_BYTES = 512 * 2**20
ENDINGS = {
    "as published": "\n#### KEY",
    "with a box": "\nSo we get $\\boxed{KEY}$.",
    "with a sentence": "\nThe answer is KEY.",
    "with no answer declared": "",
}


@dataclass(frozen=True)
class Case:
    name: str
    task: str
    solution: str
    # A key, or tests.
    expected: str
    # None if the peer's verdict is the label.
    is_right: bool | None


Checker = Callable[[Case], bool]


def answer_key(case: Case) -> bool:
    return bool(AnswerKey(case.expected)(case.task, case.solution))


def with_math_verify(case: Case) -> bool:
    """Between dollar signs the key is read as LaTeX, which halves its false rejects on the hard answers."""
    return bool(math_verify.verify(math_verify.parse(f"${case.expected}$"), math_verify.parse(case.solution)))


def unit_tests(case: Case) -> bool:
    return bool(UnitTests(case.expected, timeout=SECONDS, memory_bytes=MEMORY_BYTES)(case.task, case.solution))


def with_pytest(case: Case) -> bool:
    """The exit status of pytest on one file, with no plug-ins to slow its start. It is not isolated."""

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_FSIZE, (MEMORY_BYTES, MEMORY_BYTES))

    with tempfile.TemporaryDirectory() as folder:
        text = f"{case.solution}\n\ndef test_it():\n{textwrap.indent(case.expected, '    ')}\n"
        if "def test_it(" in case.expected:
            text = f"{case.solution}\n\n{case.expected}"
        Path(folder, "test_it.py").write_text(text, "utf-8")
        command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-p", "no:cacheprovider"]
        options: dict[str, Any] = {"env": os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, "preexec_fn": limit}
        try:
            done = subprocess.run(command, input=b"", capture_output=True, cwd=folder, timeout=SECONDS, **options)
        except subprocess.TimeoutExpired:
            return False
    return done.returncode == 0


def rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]


def hard(path: Path, solution: str, expected: str) -> list[Case]:
    return [
        Case(row["id"], row.get("task", ""), row[solution], row[expected], row["verdict"] == "accept")
        for row in rows(path)
    ]


def published(folder: Path, ending: str) -> list[Case]:
    """GSM8K's own solutions, with this in place of the last line."""
    found = []
    for split in "train", "test":
        for line, row in enumerate(rows(folder / f"gsm8k_{split}.jsonl"), 1):
            working, key = row["answer"].rsplit("\n#### ", 1)
            found.append(Case(f"{split} line {line}", row["question"], working + ending.replace("KEY", key), key, True))
    return found


def gsm8k(path: Path) -> list[Case]:
    return [
        Case(f"line {line}", row["question"], row["output"], row["expected"], row["is_correct"])
        for line, row in enumerate(rows(path), 1)
    ]


def humaneval(path: Path, edits: int) -> tuple[list[Case], list[Case]]:
    written, edited = [], []
    for row in rows(path):
        name, code = row["task_id"], row["prompt"] + row["canonical_solution"]
        # Some of the tests draw random inputs, and both checkers must get the same.
        tests = f"import random\nrandom.seed(0)\n{row['test']}\ncheck({row['entry_point']})\n"
        written.append(Case(name, row["prompt"], code, tests, True))
        for number, each in enumerate(wrong_edits(code, edits, name), 1):
            edited.append(Case(f"{name}, edit {number}", row["prompt"], each, tests, None))
    return written, edited


def with_fixture(case: Case) -> Case:
    """A fixture makes UnitTests start pytest, which bare asserts and plain test functions do not."""
    tests, call = case.expected.rstrip().rsplit("\n", 1)
    return replace(case, expected=f"{tests}\ndef test_it(request):\n    {call}\n")


def compare(title: str, cases: list[Case], checkers: dict[str, Checker], turn: int) -> list[str]:
    """Prints a row for ours and for the peer, which take turns. Returns the cases where ours and the label differ."""
    passed: dict[str, list[bool]] = {name: [] for name in checkers}
    seconds: dict[str, list[float]] = {name: [] for name in checkers}
    for start in range(0, len(cases), turn):
        for name, checker in checkers.items():
            for case in cases[start : start + turn]:
                began = time.perf_counter()
                passed[name].append(checker(case))
                seconds[name].append(time.perf_counter() - began)
    ours, peer = checkers
    labels = [said if case.is_right is None else case.is_right for case, said in zip(cases, passed[peer], strict=True)]
    for name in checkers:
        pairs = list(zip(passed[name], labels, strict=True))
        accepts = f"{pairs.count((True, False)):,} of {labels.count(False):,}"
        rejects = f"{pairs.count((False, True)):,} of {labels.count(True):,}"
        median = statistics.median(seconds[name])
        times = f"{1000 * median:,.3f} | {statistics.median(seconds[peer]) / median:.1f} | {sum(seconds[name]):.2f}"
        print(f"| {title} | {name} | {accepts} | {rejects} | {times} |", flush=True)
    return [
        f"{title}, {case.name}: labelled {'right' if label else 'wrong'}, ends in {case.solution[-60:]!r}"
        for case, said, label in zip(cases, passed[ours], labels, strict=True)
        if said != label
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the GSM8K and HumanEval files")
    parser.add_argument("--only", choices=["AnswerKey", "UnitTests"], help="run the sets of one verifier")
    parser.add_argument("--cases", type=Path, default=Path(__file__).parent.parent / "tests" / "verifiers")
    parser.add_argument("--edits", type=int, default=3, help="wrong edits of each HumanEval solution")
    parser.add_argument("--turn", type=int, default=50, help="rows that one checker does before the other has its turn")
    options = parser.parse_args()
    logging.getLogger("math_verify").setLevel(logging.CRITICAL)
    answers = {"AnswerKey": answer_key, "math-verify": with_math_verify}
    code = {"UnitTests": unit_tests, "pytest": with_pytest}
    try:
        written, edited = humaneval(options.data / "humaneval.jsonl", options.edits)
        sets = [
            ("hard answers", hard(options.cases / "answers.jsonl", "output", "expected"), answers),
            (
                "right answers with remarks",
                hard(options.cases / "answers_refused.jsonl", "output", "expected"),
                answers,
            ),
            ("answers by kind", hard(options.cases / "answers_by_kind.jsonl", "output", "expected"), answers),
            *((f"GSM8K solutions, {name}", published(options.data, end), answers) for name, end in ENDINGS.items()),
            ("GSM8K replies", gsm8k(options.data / "gsm8k_model_outputs.jsonl"), answers),
            ("hard code", hard(options.cases / "code.jsonl", "code", "tests"), code),
            ("HumanEval", written, code),
            ("HumanEval, edited", edited, code),
            ("HumanEval, as pytest tests", [with_fixture(each) for each in written[:20]], code),
        ]
    except OSError as error:
        parser.error(str(error))

    print(machine("math-verify", "sympy", "pytest"), end="\n\n")
    print("| set | checker | false accepts | false rejects | median ms | times as fast | seconds in all |")
    print("|---|---|---|---|---|---|---|")
    chosen = [(title, cases, checkers) for title, cases, checkers in sets if options.only in (None, *checkers)]
    disputed = [line for each in chosen if each[1] for line in compare(*each, options.turn)]
    print("\nWhere our verdict and the label differ, so that one of them is wrong:", *disputed or ["nowhere"], sep="\n")


if __name__ == "__main__":
    main()
