"""The files whose rows bring their own verifiers, and the command that tries one."""

import functools
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import click

from ..batch.task_files import Row, read_rows
from ..batch.tasks import FileTask, refuse
from ..domain import inputs
from ..domain.errors import InputError
from ..domain.verdict import Identity, Verifier
from ..domain.verifier import check
from ..memory import Memory
from ..util.progress import working
from . import display, options
from .verifier_flags import Choice, with_choice

COLUMNS = ("task", "solution", "expected", "tests", "entry_point")

# Of one row: its status, the reason, and the entry that it became.
Outcome = tuple[str, str, str | None]


def _describing_a_file(command: options.Command) -> options.Command:
    column = click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="OURS=THEIRS",
        callback=options.pairs,
        help="The file's name for a column, as in task=question. May be repeated.",
    )
    return column(options.encoding(command))


def _read(file: str, columns: Mapping[str, str], required: Sequence[str]) -> list[Row]:
    if unknown := columns.keys() - set(COLUMNS):
        raise InputError(f"--column names {min(unknown)!r}. The columns are {', '.join(COLUMNS)}.")
    return read_rows(file, {each: each for each in COLUMNS} | {**columns}, required, options.given_encoding())


def with_file(command: options.Command) -> options.Command:
    """Passes the file's rows, or None."""

    @click.option("--file", metavar="FILE", help="CSV or JSON Lines: task, solution, and expected or tests.")
    @_describing_a_file
    @functools.wraps(command)
    def read(*args: Any, file: str | None, columns: dict[str, str], **rest: Any) -> None:
        if file is None and columns:
            raise InputError("--column describes a file. Add --file.")
        command(*args, rows=None if file is None else _read(file, columns, COLUMNS[:2]), **rest)

    return read


def with_tasks(command: options.Command) -> options.Command:
    """Passes a function that reads a file of tasks for a memory, and refuses it whole if any row is bad."""

    @click.argument("file")
    @with_choice
    @_describing_a_file
    @options.system
    @options.depends_on
    @functools.wraps(command)
    def given(*args: Any, file: str, choice: Choice, columns: dict[str, str], **rest: Any) -> None:
        system, stamps = rest.pop("system"), rest["depends_on"]

        def read_tasks(memory: Memory) -> list[FileTask]:
            memory._request("What would refuse every row is said once.", system, None, stamps)
            tasks, problems = [], []
            for row in _read(file, columns, COLUMNS[:1]):
                try:
                    request, _ = memory._request(_cell(row, "task"), system, None, stamps)
                    tasks.append(FileTask(row.line, request, choice.for_row(row)))
                except InputError as error:
                    problems.append((row.line, str(error)))
            refuse(problems)
            return tasks

        command(*args, read_tasks=read_tasks, **rest)

    return given


def _cell(row: Row, name: str) -> str:
    """As it was typed. Raises InputError for a row that cannot be used."""
    if row.problem:
        raise InputError(row.problem)
    if isinstance(cell := row.values[name], Decimal):
        cell = f"{cell:f}" if abs(cell.adjusted()) < 100 else str(cell)
    return inputs.text(f"The {name}", cell)


@click.command()
@options.text_argument("task", required=False)
@options.text_argument("solution", required=False)
@with_choice
@with_file
@click.option("--store", expose_value=False, help="Accepted as on every subcommand. No store is opened.")
@click.option("--blocks", expose_value=False, help="Accepted beside --store.")
@options.json_flag
def verify(task: str | None, solution: str | None, choice: Choice, rows: list[Row] | None, json: bool) -> None:
    """Try a verifier on TASK and SOLUTION, or on each row of a file. Stores nothing.

    A file is CSV, JSON Lines or one JSON list, of up to 1 GiB. Its columns are task, solution, and either expected, or
    tests with an optional entry_point. Their case is ignored. A row with no key and no tests takes the flags' verifier.
    Each row that does not pass is listed with its line and reason.

    CSV is separated by commas, semicolons, tabs or bars, and has its header in the first 100 lines. A cell that holds
    the separator or a line break, or begins with a quote, is put in quotes, and each quote inside it is doubled. An
    empty cell is written too, even at the end of a row.

    No row is used if the file is broken: it has bytes that are not in its encoding, broken quotes or JSON, a list that
    is not closed, or a row with more or fewer cells than the header. The error names the line and the cure.

    A row is invalid if a required cell is empty, or if its key or tests cannot be parsed. In a file with semicolons, a
    key such as 1,5 or 1.234 is invalid too, since it can be read in two ways. The other rows are still checked.
    """
    if rows is not None and task is None:
        sys.exit(for_each_row(rows, choice, _verify_row, json))
    if rows is not None or task is None or solution is None:
        raise InputError("Give either TASK and SOLUTION, or --file.")
    verifier = choice.require()
    verdict = check(
        verifier, inputs.text("The task", task, blank=True), inputs.text("The solution", solution, blank=True)
    )
    if json:
        display.as_json({"verdict": verdict, "verifier": Identity.of(verifier)})
    else:
        facts = [("verdict", verdict.status), ("reason", verdict.reason), ("feedback", verdict.feedback)]
        display.facts([*facts, ("output", verdict.output), ("verifier", Identity.of(verifier))])
    sys.exit(0 if verdict else 1)


def _verify_row(task: str, solution: str, verifier: Verifier) -> Outcome:
    verdict = check(verifier, task, solution)
    return verdict.status, verdict.reason, None


def for_each_row(
    rows: list[Row], choice: Choice, work: Callable[[str, str, Verifier], Outcome], json: bool, passed: str = "pass"
) -> int:
    """Reports the rows that did not pass, even if it is stopped on the way. Returns the exit status."""
    results: list[dict[str, Any]] = []
    try:
        with working("Verifying", len(rows)) as advance:
            for row in rows:
                try:
                    status, reason, entry_id = work(_cell(row, "task"), _cell(row, "solution"), choice.for_row(row))
                except InputError as error:
                    status, reason, entry_id = "invalid", str(error), None
                results.append(
                    {"line": row.line, "status": status, "reason": reason}
                    | ({"entry_id": entry_id} if entry_id else {})
                )
                advance(1)
    finally:
        tally = Counter(each["status"] for each in results)
        counts = {status: tally[status] for status in ("pass", "fail", "undecided", "invalid")}
        if json:
            display.as_json({"counts": counts, "rows": results})
        elif results:
            if refused := [[*each.values()] for each in results if each["status"] != "pass"]:
                display.table(["line", "verdict", "reason"], refused)
            display.say(
                ", ".join(f"{n:,} {passed if status == 'pass' else status}" for status, n in counts.items()) + "."
            )
        if len(results) < len(rows):
            display.note(f"Stopped at line {rows[len(results)].line}.")
    return 2 if counts["invalid"] else int(counts["pass"] < len(rows))
