"""A tool that runs Python in the sandbox."""

import re
from collections.abc import Callable
from typing import Unpack

from ..sandbox import Limits, Options, run_python
from .declaring import Reading, pure, tell

_CHANGING = re.compile(r"\b(?:time|datetime|zoneinfo|random|secrets|uuid|urandom|os|pathlib|open)\b")


class ProgramError(Exception):
    pass


def python_tool(**options: Unpack[Options]) -> Callable[[str], str]:
    """A tool named `python`. `options` are the sandbox's. Without isolation it is undeclared, as it can do anything."""
    limits = Limits.of(options)

    def python(code: str) -> str:
        """Runs a Python program and returns what it prints."""
        if changing := _CHANGING.search(code):
            tell(Reading(unrepeatable=f"its program uses {changing[0]}"))
        elif limits.readable:
            tell(Reading(unrepeatable="its program can read files"))
        run = run_python(code, limits)
        if run.exceeded:
            raise ProgramError(f"the program passed its {run.exceeded} limit")
        if run.exit_code:
            raise ProgramError(run.last_error)
        return run.output.strip() or "The program printed nothing. Use print()."

    return pure(python) if limits.isolated else python
