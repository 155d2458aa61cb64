"""sympy's part, which runs only in a worker. Expressions are built from the tree, and never from text."""

import sys
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

import sympy
from sympy.core.evalf import PrecisionExhausted

from .comparison import Context
from .errors import Undecided
from .nodes import Node, is_expression
from .rational import bits, require_small

Expr = Any

_CONSTANTS = {"pi": sympy.pi, "e": sympy.E, "i": sympy.I, "inf": sympy.oo}
_FUNCTIONS = {"abs": sympy.Abs, "binom": sympy.binomial}
_POINTS = [sympy.Rational(*each) for each in [(7, 13), (-17, 11), (29, 9), (-3, 19), (47, 7), (-41, 5), (11, 8)]]
_DIGITS = 30

sys.set_int_max_str_digits(0)


def build(node: Node, names: Mapping[str, Expr] | None = None) -> Expr:
    """Variables are real, unless `names` says otherwise."""
    if not is_expression(node) or node[0] == "pm":
        raise Undecided("the answer is not a single expression")
    kind = node[0]
    if kind == "num":
        return sympy.Rational(node[1].numerator, node[1].denominator)
    if kind == "sym":
        return {**_CONSTANTS, **(names or {})}.get(node[1], sympy.Symbol(node[1], real=True))
    parts = [build(each, names) for each in node[1:] if isinstance(each, tuple)]
    if kind in ("add", "mul"):
        return (sympy.Add if kind == "add" else sympy.Mul)(*parts)
    if kind in ("neg", "inv"):
        return -parts[0] if kind == "neg" else 1 / parts[0]
    if kind == "pow":
        return _power(*parts)
    if node[1] == "root":
        radicand, index = parts
        is_odd = index.is_odd and radicand.is_negative
        return -_power(-radicand, 1 / index) if is_odd else _power(radicand, 1 / index)
    if node[1] == "factorial2" and parts[0].is_number and not (parts[0].is_Integer and parts[0] >= -1):
        raise Undecided("only a whole number has a double factorial")
    if node[1] in ("factorial", "factorial2", "binom") and parts[-1].is_Rational:
        require_small(abs(int(parts[-1])) * _size(parts[0]))
    return (_FUNCTIONS.get(node[1]) or getattr(sympy, node[1]))(*parts)


def _size(value: Expr) -> int:
    return max((bits(Fraction(each.p, each.q)) for each in value.atoms(sympy.Rational)), default=1)


def _power(base: Expr, exponent: Expr) -> Expr:
    if exponent.is_Rational and base not in (0, 1, -1):
        require_small(abs(int(exponent)) * max(_size(base) - 1, 1))
    return base**exponent


def is_defined(value: Expr) -> bool:
    return not value.has(sympy.nan, sympy.zoo, sympy.AccumBounds)


def equal(one: Expr, other: Expr) -> bool:
    """True needs a proof. False needs a point where both are defined and their digits are sure to differ."""
    if not is_defined(one) or not is_defined(other):
        return False
    if one == other:
        return True
    if any(each in (sympy.oo, -sympy.oo) for each in (one, other)) or (difference := one - other).is_Rational:
        return bool(one - other == 0)
    if any(_differs_at(one, other, point) for point in _points(one.free_symbols | other.free_symbols)):
        return False
    if any(each == 0 for each in _simplifications(difference)):
        return True
    raise Undecided("sympy could neither prove nor refute the equality")


def _points(symbols: set[Expr]) -> Iterator[dict[Expr, Expr]]:
    for shift in range(len(_POINTS) if symbols else 1):
        yield {
            symbol: _POINTS[(shift + 2 * place) % len(_POINTS)] + sympy.Rational(place, 23)
            for place, symbol in enumerate(sorted(symbols, key=str))
        }


def _differs_at(one: Expr, other: Expr, point: dict[Expr, Expr]) -> bool:
    try:
        values = [each.xreplace(point) for each in (one, other)]
    except ValueError:  # A function of whole numbers alone.
        return False
    if not all(map(is_defined, values)):
        return False
    # Where a root or a logarithm leaves the real numbers, a school identity makes no claim.
    if point and not (one.has(sympy.I) or other.has(sympy.I) or all(each.evalf(_DIGITS).is_real for each in values)):
        return False
    try:
        gap = (values[0] - values[1]).evalf(_DIGITS, strict=True, maxn=1000)
    except PrecisionExhausted:
        return False
    return any(each.is_Float and each.is_comparable and each != 0 and not each.is_zero for each in gap.as_real_imag())


def _simplifications(difference: Expr) -> Iterator[Expr]:
    yield sympy.expand(difference)
    yield sympy.cancel(difference)
    if difference.is_number and difference.is_algebraic:
        yield 0 if sympy.minimal_polynomial(difference).is_Symbol else difference
    yield sympy.simplify(difference)
    yield sympy.simplify(sympy.expand_log(sympy.expand_func(difference), factor=True).rewrite(sympy.exp))


class Algebra:
    def __init__(self, context: Context) -> None:
        self._slack = [
            sympy.Rational(*Fraction(each).as_integer_ratio())
            for each in (context.tolerance, context.relative_tolerance)
        ]

    def same(self, key: Node, answer: Node) -> bool:
        given, wanted = build(answer), build(key)
        if any(self._slack) and all(each.is_number and each.is_finite for each in (wanted, given)):
            margin = sympy.Max(self._slack[0], self._slack[1] * abs(wanted)) - abs(given - wanted)
            if (within := margin.is_nonnegative) is not None:
                return bool(within)
        return equal(wanted, given)

    def proportional(self, key: Node, answer: Node, positive: bool) -> bool:
        ratio = sympy.simplify(build(answer) / build(key))
        if ratio.free_symbols and not ratio.is_rational_function():
            raise Undecided("sympy could not tell whether the two relations are the same")
        return bool(ratio.is_number and ratio.is_finite and (ratio.is_positive if positive else ratio.is_zero is False))
