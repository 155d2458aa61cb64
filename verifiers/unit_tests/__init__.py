"""Certifies the code in a reply by tests that run in another sandbox."""

import json
import keyword
import os
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from kvmemory.domain import inputs
from kvmemory.domain.errors import InputError
from kvmemory.domain.input_files import SAVE, read_saved
from kvmemory.domain.verdict import Identity, Verdict
from kvmemory.sandbox import Job, Limits, Options, Scratch, Unavailable, in_scratch
from kvmemory.text.code_blocks import defined, definitions
from kvmemory.text.normalising import plain_line_ends

from ..refusals import NO_CODE, exceeded, too_long, unavailable
from .inside.runner import FILE
from .suite import Suite, read_suite

_INSIDE = Path(__file__).resolve().with_name("inside")
_FAULTS = {
    "ended": "the code ended its process before the tests were done",
    "garbled": "the code sent the tests something that is not a value",
    "swallowed": "an assertion failed where the code could catch it",
}


class UnitTests:
    """Passes a reply whose code passes `tests`: Python source, a list of asserts, or the path of one test file.

    The tests may be bare asserts, or pytest or unittest tests with their fixtures and marks. No conftest.py or pytest
    plug-in is loaded. Tests that assert nothing, or use nothing from the solution, are refused. A run in which no check
    was reached does not pass. Feedback says that a result was wrong, or names the kind of error, and never quotes a
    test or a value from one. `kvmemory.sandbox.Options` lists the options.

    The tests reach the solution in any of three ways:

    - They use a name that they never define. Standard modules, and helpers such as Counter and isclose, are imported
      for them.
    - They import `solution`, or one module that is not installed. Give `module` if that name is installed too.
    - They define `check(candidate)`, as in HumanEval. It is called with the function that `entry_point` names.

    The code is the reply's latest Python block for each name that the tests use, with the blocks that those depend on.
    Examples of use are left out. A reply with no block is taken whole, or as the body of a signature in the task.

    The tests and the solution run in two sandboxes, and values cross between them:

    - Numbers, strings, tuples, dates and other immutable standard values are rebuilt by the receiver's own classes.
    - The standard containers and numpy arrays are copied and kept in step, so changed arguments show.
    - Functions, classes, generators and other objects become proxies that call back. Classes can be subclassed.
    - Exceptions, printed text, warnings and log records are raised, printed or logged again beside the tests.

    An object that claims to equal everything fails: to match an expected value, it must show a plain value that does.
    """

    def __init__(
        self,
        tests: str | Sequence[str] | os.PathLike[str],
        *,
        entry_point: str | None = None,
        module: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        for what, name in ("entry_point", entry_point), ("module", module):
            parts = [] if name is None else inputs.name(what, name).split("." if what == "module" else " ")
            if not all(each.isidentifier() and not keyword.iskeyword(each) for each in parts):
                raise InputError(f"{what} is {name!r}. Give a Python name.")
        self._source, self._limits = _source(tests), Limits.of(options)
        self._suite = read_suite(self._source, entry_point, module, self._limits)
        settings = self._source, entry_point, module, self._limits.settings
        self.identity = Identity.declare(self, UnitTests, "unit-tests", "1", *settings)
        if (name := self._suite.replaced_builtin) and not entry_point and self("", f"from builtins import {name}"):
            raise InputError(
                f"The tests use nothing from the solution: they pass with Python's own {name}. Call the solution "
                f"from them, or give entry_point={name!r} if that is its name."
            )

    def __call__(self, task: str, solution: str) -> Verdict:
        if (refusal := too_long(solution)) is not None:
            return refusal
        if (code := definitions(solution, self._suite.names, task)) is None:
            return NO_CODE
        if clash := min(self._suite.helpers & defined(code), default=None):
            reason = f"the code defines its own {clash}: import the one that is meant in the tests"
            return Verdict("undecided", reason, f"Do not define {clash}.")
        try:
            report = in_scratch(self._limits, lambda scratch: _run(self._suite, code, scratch))
        except Unavailable as error:
            return unavailable(error)
        return self._verdict(report)

    def _verdict(self, report: dict[str, Any]) -> Verdict:
        """Feedback quotes the code's own words only from before it saw any of the tests' values."""
        outcome, error = report["outcome"], report.get("error", "").encode(errors="replace").decode()
        if outcome == "passed":
            if not report["checks"] or not report["uses"]:
                reason = "the tests ended without checking the code"
                return Verdict("undecided", reason, "The code gave no results to check. Try again.")
            return Verdict("pass", f"the code passed its tests, with {report['checks']:,} checked")
        if outcome in ("time", "memory", "output", "disk", "process"):
            return exceeded("code", outcome, self._limits)
        if outcome == "depth":
            return Verdict("undecided", "a value is nested too deeply to cross between the tests and the code")
        if outcome == "unrunnable":
            return Verdict("undecided", f"the tests could not be run: {error}")
        if outcome == "unloadable":
            return Verdict("fail", f"the code could not be loaded: {error}", f"The code could not be loaded: {error}")
        if outcome == "missing":
            return Verdict("fail", f"the code does not define {report['name']}", f"Define {report['name']}.")
        if outcome in _FAULTS:
            return Verdict("fail", _FAULTS[outcome], "The code must return its results to the caller. Try again.")
        lines, line = self._source.split("\n"), report["line"]
        where = f" at line {line} ({lines[line - 1].strip()[:200]})" if line and line <= len(lines) else ""
        if outcome == "raised":
            feedback = f"The code raised {report['builtin']} in a test. Correct it."
            return Verdict("fail", f"the code raised {error}, in the test{where}", feedback)
        return Verdict("fail", f"a test failed{where}: {error}", "The code gave a wrong result in a test. Correct it.")


def _source(tests: object) -> str:
    if isinstance(tests, os.PathLike) or (isinstance(tests, str) and re.fullmatch(r"[^\n#=(]*\.py", tests)):
        tests = read_saved(tests, None, 4 * inputs.MAX_TEXT, SAVE)
    elif isinstance(tests, list | tuple):
        tests = "\n".join(textwrap.dedent(inputs.text("A test", each, blank=True)) for each in tests)
    text = inputs.text("The text of the tests", tests).removeprefix("\ufeff")
    return textwrap.dedent(plain_line_ends(text))


def _run(suite: Suite, code: str, scratch: Scratch) -> dict[str, Any]:
    folder, solution = scratch.file(f"tests/{FILE}").parent, scratch.file("solution.py", code)
    scratch.file("tests/pytest.ini", "[pytest]")
    (folder / "suite").write_bytes(suite.packed)
    start = _INSIDE / "start.py"
    run = scratch.run(
        Job([start, "runner", folder], readable=[_INSIDE, folder]),
        Job([start, "solution_side", solution], readable=[_INSIDE, solution], code=solution),
    )
    if run.exceeded:
        return {"outcome": run.exceeded}
    if run.exit_code or not run.output:
        return {"outcome": "unrunnable", "error": run.last_error}
    report: dict[str, Any] = json.loads(run.output)
    return report
