"""Whether an answer solves equations or inequalities, and whether it leaves any solution out."""

from itertools import pairwise

import sympy

from .algebra import Expr, build, equal, is_defined
from .errors import Undecided
from .nodes import Node, is_expression, walk
from .problems import Problem
from .shapes import assignment, intervals, members, named_values

Point = tuple[Expr, ...]

_RELATIONS = {"=": sympy.Eq, "≠": sympy.Ne, "<": sympy.Lt, "<=": sympy.Le, ">": sympy.Gt, ">=": sympy.Ge}
_UNSOLVED = "sympy could not find all the solutions"


class Equations:
    def __init__(self, relations: list[Node], problem: Problem) -> None:
        self._problem = problem
        self._is_real = problem.domain != "complex"
        self._unknowns = {name: sympy.Symbol(name, real=self._is_real or None) for name in problem.variables}
        self._parts = [
            (sign, *sides)
            for relation in relations
            for sign, sides in zip(relation[1].split(), pairwise(relation[2:]), strict=True)
        ]

    def flaw(self, answer: Node) -> str:
        is_range = answer[0] != "seq" or len(self._unknowns) == 1
        has_inequality = any(sign != "=" for sign, *_ in self._parts)
        ranges = intervals(answer) if is_range and has_inequality else None
        if ranges:
            return self._range_flaw(*ranges)
        points = self._points(answer)
        if points is None:
            return f"does not give a value for each of {', '.join(self._unknowns)}"
        if not all(map(self._holds, points)):
            return "is not a solution"
        if points and not self._problem.all_solutions:
            return ""
        for solution in self._solutions():
            if self._holds(solution) and not any(all(map(equal, solution, point)) for point in points):
                return "leaves out a solution"
        return ""

    def _points(self, answer: Node) -> list[Point] | None:
        names = list(self._unknowns)
        if answer[:2] in (("rel", "∈"), ("rel", "=")) and answer[-1][0] == "set":
            symbols = answer[2][2:] if answer[2][0] == "seq" else [answer[2]]
            subject = [symbol[1] for symbol in symbols]
            if subject not in (names, ["S"]):
                return None
            answer = answer[-1]
        items = members(answer)
        if len(names) > 1 and all(map(assignment, items)) and not len(items) % len(names):
            items = [("list", ",", *items[start : start + len(names)]) for start in range(0, len(items), len(names))]
        elif len(names) == 1 and answer[:2] == ("seq", "[]"):
            items = list(answer[2:])
        points = []
        for item in items:
            named = named_values(item) or dict(filter(None, [assignment(item)]))
            if len(names) == len(named) == 1:  # As in x_1 = 2, x_2 = 3.
                named = {name if name in names else name.partition("_")[0]: value for name, value in named.items()}
            if named:
                values = [named.get(name) for name in names]
            elif item[0] == "seq":
                values = list(item[2:])
            else:
                values = [item]
            if len(values) != len(names) or len(named) > len(names):
                return None
            if not all(value and is_expression(value) for value in values):
                return None
            points.append(tuple(build(value, self._unknowns) for value in values if value))
        return points

    def _holds(self, point: Point) -> bool:
        if any(value.has(*self._unknowns.values(), sympy.oo, -sympy.oo) or not is_defined(value) for value in point):
            return False
        if self._is_real and not all(value.free_symbols or equal(sympy.im(value), sympy.S.Zero) for value in point):
            return False
        if self._problem.domain == "integer" and not all(equal(value, sympy.floor(value)) for value in point):
            return False
        values = dict(zip(self._unknowns, point, strict=True))
        return all(self._part_holds(sign, sides, values) for sign, *sides in self._parts)

    def _part_holds(self, sign: str, sides: list[Node], values: dict[str, Expr]) -> bool:
        # Built with the values in place, so that a zero denominator is not cancelled away first.
        if not all(self._is_in_domain(side, values) for side in sides):
            return False
        left, right = (build(side, values) for side in sides)
        same = equal(left, right)
        if same or sign in ("=", "≠"):
            return same == (sign in ("=", "<=", ">="))
        holds = _RELATIONS[sign](left, right)
        if holds not in (sympy.true, sympy.false):
            raise Undecided("sympy could not settle the inequality")
        return bool(holds)

    def _is_in_domain(self, node: Node, values: dict[str, Expr]) -> bool:
        """Every step must be defined, and real if the unknowns are: log(-1) + log(-1) solves nothing."""
        if not all(self._is_in_domain(part, values) for part in node[1:] if isinstance(part, tuple)):
            return False
        value = build(node, values)
        leaves_reals = self._is_real and node[0] in ("call", "pow") and value.is_number and value.is_real is False
        return is_defined(value) and not leaves_reals

    def _sides(self) -> list[tuple[str, Expr, Expr]]:
        return [(sign, build(left, self._unknowns), build(right, self._unknowns)) for sign, left, right in self._parts]

    def _solutions(self) -> list[Point]:
        """Every solution, and perhaps some that are none. Only from methods that cannot miss any."""
        unknowns = list(self._unknowns.values())
        differences = [left - right for sign, left, right in self._sides() if sign == "="]
        for difference in differences:
            exponents = [power.exp for power in difference.atoms(sympy.Pow) if power.base.has(*unknowns)]
            if any(exponent.is_Rational and exponent.q & (exponent.q - 1) for exponent in exponents):
                raise Undecided(_UNSOLVED)  # sympy takes no odd root of a negative number.
        if len(unknowns) > 1:
            return _solve_system(differences, unknowns)
        found = self._solution_set()
        while isinstance(found, sympy.Complement | sympy.Intersection | sympy.ConditionSet):
            found = found.base_set if isinstance(found, sympy.ConditionSet) else min(found.args, key=_is_infinite)
        if _is_infinite(found):
            raise Undecided("there are infinitely many solutions, or sympy could not list them")
        return [(value,) for value in found]

    def _solution_set(self) -> Expr:
        (unknown,) = self._unknowns.values()
        domain = sympy.S.Reals if self._is_real else sympy.S.Complexes
        found = [sympy.solveset(_RELATIONS[sign](left, right), unknown, domain) for sign, left, right in self._sides()]
        return sympy.Intersection(*found, *([sympy.S.Integers] if self._problem.domain == "integer" else []))

    def _range_flaw(self, name: str | None, pieces: list[Node]) -> str:
        if len(self._unknowns) > 1 or name not in (None, *self._unknowns):
            return f"does not give a value for each of {', '.join(self._unknowns)}"
        # sympy gives one period of a periodic solution, and cancels the factors that make a gap.
        (unknown,) = self._unknowns.values()
        sides = [side for _, *both in self._sides() for side in both]
        if not all(side.replace(sympy.Abs, lambda inside: inside).is_rational_function(unknown) for side in sides):
            raise Undecided(_UNSOLVED)
        gaps = [sympy.solveset(build(node, self._unknowns), unknown, sympy.S.Reals) for node in self._denominators()]
        wanted = self._solution_set() - sympy.Union(*gaps)
        given = sympy.Union(*map(_as_set, pieces))
        if (given - wanted).is_empty is False:
            return "includes values that are not solutions"
        if self._problem.all_solutions and (wanted - given).is_empty is False:
            return "leaves out a solution"
        if (
            given.is_empty
            or not (given - wanted).is_empty
            or (self._problem.all_solutions and not (wanted - given).is_empty)
        ):
            raise Undecided(_UNSOLVED)
        return ""

    def _denominators(self) -> list[Node]:
        sides = [side for _, *both in self._parts for side in both]
        return [node[1] for side in sides for node in walk(side) if node[0] == "inv"]


def _solve_system(differences: list[Expr], unknowns: list[Expr]) -> list[Point]:
    numerators = [sympy.together(difference).as_numer_denom()[0] for difference in differences]
    if not numerators or not all(numerator.is_polynomial(*unknowns) for numerator in numerators):
        raise Undecided(_UNSOLVED)
    free = [sympy.Dummy() for _ in unknowns]
    renamed = dict(zip(unknowns, free, strict=True))
    system = [numerator.xreplace(renamed) for numerator in numerators]
    basis = sympy.groebner(system, *free)
    if basis.exprs == [1]:
        return []
    if not basis.is_zero_dimensional:
        raise Undecided(_UNSOLVED)
    return sympy.solve_poly_system(system, *free, strict=True) or []


def _is_infinite(found: Expr) -> bool:
    is_listed = isinstance(found, sympy.FiniteSet | sympy.Range) or found is sympy.S.EmptySet
    return not is_listed or found.is_finite_set is False


def _as_set(piece: Node) -> Expr:
    if piece[0] == "set":
        return sympy.FiniteSet(*map(build, piece[1:]))
    return sympy.Interval(build(piece[2]), build(piece[3]), piece[1][0] == "(", piece[1][1] == ")")
