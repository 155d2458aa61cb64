"""The caller's side of the algebra: a deadline for one whole check, and the workers that can be killed at it."""

import time
from dataclasses import astuple

from kvmemory.sandbox.workers import Unfinished, Workers

from .comparison import Comparison, Context, Fractions
from .errors import Undecided
from .grammar import parse
from .rational import NeedsAlgebra

_workers = Workers(f"{__package__}.worker:answer")


class Solver:
    def __init__(self, timeout: float) -> None:
        self._timeout = self._left = timeout

    def same(self, key: str, text: str, letters: str, context: Context) -> bool:
        """Only what fractions cannot settle goes to a worker."""
        try:
            return Comparison(Fractions(context), context).same(parse(key), parse(text, letters))
        except NeedsAlgebra:
            return self.ask("same", key, text, letters, astuple(context)) is True

    def ask(self, question: str, *arguments: object) -> object:
        """Calls the function of that name in `worker.py`."""
        late = Undecided(f"sympy passed its time limit of {self._timeout:g} seconds")
        if self._left <= 0:
            raise late
        began = time.monotonic()
        try:
            result, doubt, seconds = _workers.call(self._left, question, arguments)
        except Unfinished as error:
            self._left -= time.monotonic() - began
            raise late if self._left <= 0 else Undecided(f"the check {error}") from None
        self._left -= seconds
        if doubt:
            raise Undecided(doubt)
        return result
