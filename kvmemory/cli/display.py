"""Output for people and for programs. Stored text is shown as text: never as markup, never as terminal codes."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from ..domain.causes import Cause
from ..text.invisible import spelled_out
from ..util.progress import Advance, Watcher

_PIPE_WIDTH = 120


def _console(*, stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, width=None if is_terminal else _PIPE_WIDTH
    )


def _safe(value: object) -> str:
    return spelled_out(str(value))


def say(line: str = "", style: str = "") -> None:
    _console().print(_safe(line), style=style, soft_wrap=True)


def note(line: str) -> None:
    _console(stderr=True).print(_safe(line), soft_wrap=True)


def answer(text: str, end: str = "\n") -> None:
    """A terminal gets it as text. A file or a pipe gets it exactly, and so in UTF-8 whatever the locale."""
    if sys.stdout.isatty():
        click.echo(_safe(text) + end, nl=False)
    else:
        click.echo((text + end).encode(errors="backslashreplace"), nl=False)


def as_json(value: object) -> None:
    click.echo(json.dumps(value, default=_fields, indent=2))


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, Cause):
        return record.as_json()
    return {member.name: getattr(record, member.name) for member in fields(record)}


def brief(text: str, most: int = 60) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most else line[: most - 3] + "..."


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    rows = list(rows)
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, header in enumerate(headers):
        numeric = all(isinstance(row[index], int | float) for row in rows)
        # An id is of no use unless it can be copied whole.
        shown.add_column(header, justify="right" if numeric else "left", overflow="fold", no_wrap=header == "entry")
    for row in rows:
        shown.add_row(*map(_cell, row))
    _console().print(shown)


def facts(pairs: Iterable[tuple[str, object]], *, stderr: bool = False) -> None:
    """Names and values, a line each, without those that have no value."""
    known = [(name, value) for name, value in pairs if value is not None and value != ""]
    width = max(len(name) for name, _ in known) + 2
    for name, value in known:
        line = Text.assemble((name.ljust(width), "bold"), _cell(value).plain.rstrip().replace("\n", "\n" + " " * width))
        _console(stderr=stderr).print(line, soft_wrap=True)


def _cell(value: object) -> Text:
    return Text(
        f"{value:,.2f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else _safe(value)
    )


def progress_bars() -> Watcher:
    """Bars on standard error, if that is a terminal. They are cleared when the work ends."""
    console = _console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bars = Progress(*columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False)

    @contextmanager
    def watch(label: str, total: int | None) -> Iterator[Advance]:
        task = bars.add_task(_safe(label), total=total)
        if console.is_terminal:
            bars.start()
        try:
            yield lambda steps: bars.advance(task, steps)
        finally:
            if console.is_terminal and len(bars.tasks) == 1:
                bars.stop()
            bars.remove_task(task)

    return watch
