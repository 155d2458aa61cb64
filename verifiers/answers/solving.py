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
        self._problem, self._is_real = problem, problem.domain != "complex"
        self._unknowns = {name: sympy.Symbol(name, real=self._is_real or None) for name in problem.variables}
        self._parts = [
            (sign, *sides)
            for each in relations
            for sign, sides in zip(each[1].split(), pairwise(each[2:]), strict=True)
        ]

    def flaw(self, answer: Node) -> str:
        is_range = answer[0] != "seq" or len(self._unknowns) == 1
        if is_range and any(sign != "=" for sign, *_ in self._parts) and (ranges := intervals(answer)):
            return self._range_flaw(*ranges)
        if (points := self._points(answer)) is None:
            return f"does not give a value for each of {', '.join(self._unknowns)}"
        if not all(map(self._holds, points)):
            return "is not a solution"
        if points and not self._problem.all_solutions:
            return ""
        for solution in self._solutions():
            if self._holds(solution) and not any(all(map(equal, solution, each)) for each in points):
                return "leaves out a solution"
        return ""

    def _points(self, answer: Node) -> list[Point] | None:
        names = list(self._unknowns)
        if answer[:2] in (("rel", "∈"), ("rel", "=")) and answer[-1][0] == "set":
            subject = [each[1] for each in (answer[2][2:] if answer[2][0] == "seq" else [answer[2]])]
            if subject not in (names, ["S"]):
                return None
            answer = answer[-1]
        items = members(answer)
        if len(names) > 1 and all(map(assignment, items)) and not len(items) % len(names):
            items = [("list", ",", *items[start : start + len(names)]) for start in range(0, len(items), len(names))]
        elif len(names) == 1 and answer[:2] == ("seq", "[]"):
            items = list(answer[2:])
        points = []
        for each in items:
            named = named_values(each) or dict(filter(None, [assignment(each)]))
            if len(names) == len(named) == 1:  # As in x_1 = 2, x_2 = 3.
                named = {name if name in names else name.partition("_")[0]: value for name, value in named.items()}
            values = [named.get(name) for name in names] if named else list(each[2:]) if each[0] == "seq" else [each]
            if len(values) != len(names) or len(named) > len(names) or not all(v and is_expression(v) for v in values):
                return None
            points.append(tuple(build(value, self._unknowns) for value in values if value))
        return points

    def _holds(self, point: Point) -> bool:
        if any(each.has(*self._unknowns.values(), sympy.oo, -sympy.oo) or not is_defined(each) for each in point):
            return False
        if self._is_real and not all(each.free_symbols or equal(sympy.im(each), sympy.S.Zero) for each in point):
            return False
        if self._problem.domain == "integer" and not all(equal(each, sympy.floor(each)) for each in point):
            return False
        values = dict(zip(self._unknowns, point, strict=True))
        return all(self._part_holds(sign, sides, values) for sign, *sides in self._parts)

    def _part_holds(self, sign: str, sides: list[Node], values: dict[str, Expr]) -> bool:
        # Built with the values in place, so that a zero denominator is not cancelled away first.
        if not all(self._is_in_domain(each, values) for each in sides):
            return False
        left, right = (build(each, values) for each in sides)
        if (same := equal(left, right)) or sign in ("=", "≠"):
            return same == (sign in ("=", "<=", ">="))
        if (holds := _RELATIONS[sign](left, right)) not in (sympy.true, sympy.false):
            raise Undecided("sympy could not settle the inequality")
        return bool(holds)

    def _is_in_domain(self, node: Node, values: dict[str, Expr]) -> bool:
        """Every step must be defined, and real if the unknowns are: log(-1) + log(-1) solves nothing."""
        if not all(self._is_in_domain(each, values) for each in node[1:] if isinstance(each, tuple)):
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
        powers = {
            each for difference in differences for each in difference.atoms(sympy.Pow) if each.base.has(*unknowns)
        }
        if any(each.exp.is_Rational and each.exp.q & (each.exp.q - 1) for each in powers):
            raise Undecided(_UNSOLVED)  # sympy takes no odd root of a negative number.
        if len(unknowns) > 1:
            numerators = [sympy.together(each).as_numer_denom()[0] for each in differences]
            if not numerators or not all(each.is_polynomial(*unknowns) for each in numerators):
                raise Undecided(_UNSOLVED)
            free = [sympy.Dummy() for _ in unknowns]
            system = [each.xreplace(dict(zip(unknowns, free, strict=True))) for each in numerators]
            if (basis := sympy.groebner(system, *free)).exprs == [1]:
                return []
            if not basis.is_zero_dimensional:
                raise Undecided(_UNSOLVED)
            return sympy.solve_poly_system(system, *free, strict=True) or []
        found = self._solution_set()
        while isinstance(found, sympy.Complement | sympy.Intersection | sympy.ConditionSet):
            found = found.base_set if isinstance(found, sympy.ConditionSet) else min(found.args, key=_is_infinite)
        if _is_infinite(found):
            raise Undecided("there are infinitely many solutions, or sympy could not list them")
        return [(each,) for each in found]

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
        if not all(each.replace(sympy.Abs, lambda inside: inside).is_rational_function(unknown) for each in sides):
            raise Undecided(_UNSOLVED)
        gaps = [sympy.solveset(build(each, self._unknowns), unknown, sympy.S.Reals) for each in self._denominators()]
        wanted, given = self._solution_set() - sympy.Union(*gaps), sympy.Union(*map(_as_set, pieces))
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
        return [each[1] for _, *sides in self._parts for side in sides for each in walk(side) if each[0] == "inv"]


def _is_infinite(found: Expr) -> bool:
    is_listed = isinstance(found, sympy.FiniteSet | sympy.Range) or found is sympy.S.EmptySet
    return not is_listed or found.is_finite_set is False


def _as_set(piece: Node) -> Expr:
    if piece[0] == "set":
        return sympy.FiniteSet(*map(build, piece[1:]))
    return sympy.Interval(build(piece[2]), build(piece[3]), piece[1][0] == "(", piece[1][1] == ")")
