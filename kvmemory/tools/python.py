"""A tool that runs Python in the sandbox."""

import ast
import re
from collections.abc import Callable
from typing import Unpack

from ..domain.causes import Why
from ..sandbox import Limits, Options, Unavailable, run_python
from .declarations import pure
from .reports import Reading, tell

_STEADY = frozenset(
    """__future__ abc array base64 binascii bisect calendar cmath collections copy csv dataclasses decimal difflib enum
    fractions functools hashlib heapq itertools json math mpmath numbers numpy operator pprint re statistics string
    struct sympy textwrap typing unicodedata""".split()  # noqa: SIM905
)
_UNSTEADY = re.compile(r"\b(?:open|hash|id|eval|exec|__import__|rand\w*|datetime\w*)\b")


class ProgramError(Exception):
    pass


def python_tool(**options: Unpack[Options]) -> Callable[[str], str]:
    """A tool named `python`, which runs a program in the sandbox. `options` are the sandbox's.

    It counts as pure, except for a program that could read the time, chance or files: one that calls `open`, say, or
    imports anything but modules of arithmetic, text and data structures. Without isolation it is undeclared, as it can
    do anything.
    """
    limits = Limits.of(options)

    def python(code: str) -> str:
        """Runs a Python program and returns what it prints."""
        if changing := _changing(code):
            tell(Reading(unrepeatable=Why.UNSTEADY_PROGRAM(name=changing)))
        elif limits.readable:
            tell(Reading(unrepeatable=Why.PROGRAM_READS_FILES()))
        try:
            run = run_python(code, limits)
        except Unavailable as error:
            raise ProgramError(str(error)) from None
        if run.exceeded:
            raise ProgramError(f"the program passed its {run.exceeded} limit")
        if run.exit_code:
            raise ProgramError(run.last_error)
        return run.output.strip() or "The program printed nothing. Use print()."

    return pure(python) if limits.isolated else python


def _changing(code: str) -> str:
    """Something in the program that could make it print otherwise next time, or ""."""
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ""
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    named = [module for module in modules if module.partition(".")[0] not in _STEADY] + _UNSTEADY.findall(code)
    return named[0] if named else ""
