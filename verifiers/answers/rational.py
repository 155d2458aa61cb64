"""Exact arithmetic on fractions, which settles most answers without sympy. Its work is bounded."""

import math
from contextlib import suppress
from fractions import Fraction

from .errors import Malformed, Undecided
from .nodes import Node, walk

MAX_BITS = 1_000_000

_BITS_AT_ONCE = 70_000
_BITS_IN_ALL = 1_000_000


class NeedsAlgebra(Exception):
    """This is not a fraction, or it is too much work for a process that cannot be killed."""


class Undefined(Exception):
    """It divides by zero."""


def bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def require_small(estimate: Fraction | int) -> None:
    if estimate > MAX_BITS:
        raise Undecided(f"a number would have over {MAX_BITS:,} bits")


class Rationals:
    def __init__(self) -> None:
        self._budget = _BITS_IN_ALL

    def value(self, node: Node) -> Fraction:
        kind, *parts = node
        if kind == "num":
            return self._spend(parts[0])
        if kind == "neg":
            return -self.value(parts[0])
        if kind in ("add", "mul"):
            total = Fraction(kind == "mul")
            for each in map(self.value, parts):
                total = self._spend(total * each if kind == "mul" else total + each)
            return total
        if kind in ("inv", "pow"):
            return self._power(self.value(parts[0]), self.value(parts[1]) if kind == "pow" else Fraction(-1))
        if kind == "call" and parts[0] == "factorial" and (count := self.value(parts[1])).denominator == 1 <= count:
            self._afford(count * bits(count))
            return self._spend(Fraction(math.factorial(int(count))))
        raise NeedsAlgebra

    def _power(self, base: Fraction, exponent: Fraction) -> Fraction:
        if not base and exponent <= 0:
            raise Undefined
        self._afford(abs(exponent) * (bits(base) - 1))
        if exponent.denominator != 1:
            raise NeedsAlgebra
        return self._spend(base ** int(exponent if bits(base) > 1 else 2 + exponent % 2))

    def _afford(self, estimate: Fraction | int) -> None:
        require_small(estimate)
        if estimate > _BITS_AT_ONCE:
            raise NeedsAlgebra

    def _spend(self, value: Fraction) -> Fraction:
        self._budget -= bits(value) + 16
        if self._budget < 0 or bits(value) > _BITS_AT_ONCE:
            raise NeedsAlgebra
        return value


def require_defined(node: Node) -> None:
    """For what the user gives. Raises Undecided if it divides by zero, or is too large to compute."""
    rationals = Rationals()
    for each in walk(node):
        try:
            with suppress(NeedsAlgebra):
                if each[0] in ("inv", "pow", "call"):
                    rationals.value(each)
        except Undefined:
            raise Malformed("it divides by zero") from None
