"""The flags that choose a verifier."""

import functools
import inspect
import json as jsonlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from ..batch.task_files import Row
from ..domain.errors import InputError
from ..domain.verdict import Verifier
from ..domain.verifier import registered, require_verifier
from . import options


@dataclass(frozen=True)
class Choice:
    """What the flags say. A row's own key or tests take the place of theirs."""

    expected: object
    tests: object
    name: str | None
    program: bool
    settings: Mapping[str, str]

    @functools.cached_property
    def verifier(self) -> Verifier | None:
        if self.expected is not None and self.tests is not None:
            raise InputError("There is both a key and tests. Give one of them.")
        given = [flag for flag in (self.expected, self.tests) if flag is not None]
        if not given and not self.name:
            if self.program or self.settings:
                raise InputError("--program and --set have no verifier to apply to. Add --expected KEY, say.")
            return None
        kind = self.name or ("answer-key" if self.tests is None else "unit-tests")
        factory = registered(kind)
        signature = inspect.signature(factory)
        settings = {name: _setting(text, signature.parameters.get(name)) for name, text in self.settings.items()}
        if self.expected is not None and "expected" in list(signature.parameters)[1:]:  # As in Sql(database, expected).
            key = given.pop()
            settings["expected"] = _setting(key, signature.parameters["expected"]) if isinstance(key, str) else key
        try:
            signature.bind(*given, **settings)
        except TypeError as error:
            raise InputError(f"The verifier {kind} cannot be made: {error}. Give its arguments with --set.") from None
        require_verifier(verifier := factory(*given, **settings))
        built: Verifier = registered("program")(verifier) if self.program else verifier
        return built

    def require(self) -> Verifier:
        if self.verifier is None:
            raise InputError("There is no verifier. Give a key (--expected), tests (--tests) or a --verifier.")
        return self.verifier

    def for_row(self, row: Row) -> Verifier:
        expected, tests = row.values.get("expected"), row.values.get("tests")
        if row.has_decimal_commas and re.fullmatch(
            r"\D{0,3}\d[\d .]*,\d+\D*|-?[1-9]\d{0,2}(?:\.\d{3})+", str(expected).strip()
        ):
            raise InputError(
                f"The key {expected!r} is ambiguous in a file with semicolons. Write 1234.5, or a list as 1, 2."
            )
        if expected is None and tests is None:
            if not (self.name or self.expected is not None or self.tests is not None):
                raise InputError("There is no verifier. Fill in expected or tests, or name their --column.")
            return self.require()
        named = {"entry_point": str(row.values["entry_point"]).strip()} if tests and "entry_point" in row.values else {}
        expected = str(expected) if isinstance(expected, bool) else expected
        # As a list, so that a cell is never taken for the path of a file.
        tests = [tests] if isinstance(tests, str) else tests
        return replace(self, expected=expected, tests=tests, settings={**self.settings, **named}).require()


def _setting(text: str, parameter: inspect.Parameter | None) -> Any:
    """Where a string is welcome, a number stays as it was typed, and so stays exact."""
    try:
        value = jsonlib.loads(text)
    except (ValueError, RecursionError):
        return text
    takes_text = parameter and re.search(r"(?:^|\| |')str(?:$| \||')", str(parameter.annotation))
    return text if takes_text and isinstance(value, int | float) else value


def with_choice(command: options.Command) -> options.Command:
    @click.option("--expected", metavar="KEY", help="Verify that the final answer equals this key.")
    @click.option("--tests", metavar="FILE", type=Path, help="Verify the reply's code with these tests.")
    @click.option(
        "--verifier", "name", metavar="NAME", help="A registered verifier, such as math-check, command or sql."
    )
    @click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="NAME=VALUE",
        callback=options.pairs,
        help="An argument of the verifier, as JSON or as text. May be repeated.",
    )
    @click.option("--program", is_flag=True, help="Run the reply's Python program, and verify what it prints.")
    @functools.wraps(command)
    def chosen(*args: Any, settings: dict[str, str], **rest: Any) -> None:
        flags = [rest.pop(flag) for flag in ("expected", "tests", "name", "program")]
        values = {name.replace("-", "_"): value for name, value in settings.items()}
        command(*args, choice=Choice(*flags, values), **rest)  # type: ignore[call-arg]

    return chosen
