"""Whether an answer says the same as the key. This file knows their shapes, and leaves numbers to an arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

from .errors import Undecided
from .nodes import Node, is_expression, number, variables, walk
from .rational import NeedsAlgebra, Rationals, Undefined
from .shapes import assignment, has_both_signs, intervals, members, named_values, rows
from .units import DEGREES, PERCENT, Unit, known

_SAME_WAY = {"<": (1, "<"), "<=": (1, "<="), ">": (-1, "<"), ">=": (-1, "<="), "=": (0, "="), "≠": (0, "≠")}
_USUAL_ORDER = "abcdefghijklmnopqrstuvwxyz 0123456789"


@dataclass(frozen=True)
class Context:
    """What the user and the task have said about the answer."""

    tolerance: str = "0"
    relative_tolerance: str = "0"
    asks_for_percent: bool = False
    order_is_free: bool = False
    # The units that the task asks for its answer in.
    asked_units: Sequence[str] = ()
    # The variable that it asks for, or those of the tuple that it asks for.
    asked_names: Sequence[str] = ()


class Arithmetic(Protocol):
    def same(self, key: Node, answer: Node) -> bool: ...

    def proportional(self, key: Node, answer: Node, positive: bool) -> bool: ...


class Fractions:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._rationals = Rationals()

    def same(self, key: Node, answer: Node) -> bool:
        try:
            given = self._rationals.value(answer)
            wanted = self._rationals.value(key)
        except Undefined:
            return False
        if given == wanted or self._context.tolerance == self._context.relative_tolerance == "0":
            return given == wanted
        slack = max(Fraction(self._context.tolerance), Fraction(self._context.relative_tolerance) * abs(wanted))
        return abs(given - wanted) <= slack

    def proportional(self, key: Node, answer: Node, positive: bool) -> bool:
        raise NeedsAlgebra


class Comparison:
    def __init__(self, arithmetic: Arithmetic, context: Context) -> None:
        self._arithmetic = arithmetic
        self._context = context

    def same(self, key: Node, answer: Node) -> bool:
        if key == answer:
            return True
        kinds = key[0], answer[0]
        if kinds == ("num", "num"):
            return self._arithmetic.same(key, answer)
        if "union" in kinds or _is_inequality(key) or _is_inequality(answer):
            return self._ranges(key, answer)
        if named_values(key) or named_values(answer):
            return self._named(key, answer)
        if {"list", "set"} & set(kinds) or has_both_signs(key) or has_both_signs(answer):
            return self._collections(key, answer)
        if "rel" in kinds:
            return self._equations(key, answer)
        if "matrix" in kinds:
            return self._matrices(key, answer)
        if kinds == ("seq", "seq"):
            # With two items the brackets could be an interval's. With any other number they only enclose.
            return (key[1] == answer[1] or len(key) != 4) and self._in_order(key[2:], answer[2:])
        if kinds == ("based", "num"):
            return str(key[1]) == str(answer[1]) if answer[1] < 10**100 else False
        return self._quantities(key, answer)

    def _ranges(self, key: Node, answer: Node) -> bool:
        wanted = intervals(key)
        given = intervals(answer) if wanted else None
        if wanted and given:
            names_agree = wanted[0] == given[0] or None in (wanted[0], given[0])
            return names_agree and self._in_any_order(wanted[1], given[1])
        return key[0] == answer[0] == "rel" and self._relations(key, answer)

    def _quantities(self, key: Node, answer: Node) -> bool:
        wanted, unit = key[1:] if key[0] == "unit" else (key, None)
        given, other = answer[1:] if answer[0] == "unit" else (answer, None)
        if not is_expression(wanted) or not is_expression(given):
            return False
        if PERCENT in (unit, other) and unit != other:
            if unit and other:
                return False
            if self._context.asks_for_percent:
                return self._arithmetic.same(wanted, given)
            return self._arithmetic.same(_scaled(wanted, unit), _scaled(given, other))
        if other and other != unit and self._is_not_asked_for(other):
            return False
        if unit and other:
            return _alike(unit, other) and self._arithmetic.same(wanted, ("mul", given, number(other.size / unit.size)))
        if DEGREES in (unit, other) and ("sym", "pi") in walk(wanted):
            return False
        return wanted == given or self._arithmetic.same(wanted, given)

    def _is_not_asked_for(self, unit: Unit) -> bool:
        asked = [named for named in map(known, self._context.asked_units) if named and named[0] == unit.measure]
        return bool(asked) and (unit.measure, unit.size) not in asked

    def _collections(self, key: Node, answer: Node) -> bool:
        if key[:2] == ("rel", "∈"):
            key = key[3]
        if answer[:2] == ("rel", "∈"):
            answer = answer[3]
        named = assignment(answer)
        if named and named[1][0] == "set":
            answer = named[1]
        if key[0] == "list" and answer[:2] == ("seq", "[]"):
            answer = ("list", ",", *answer[2:])
        if key[0] == "seq" and answer[:2] == ("list", ",") and (key[1] == "()" or len(key) != 4):
            return self._in_order(key[2:], answer[2:])
        wanted, given = members(key), members(answer)
        if key[0] == "set" and is_expression(answer) and len(wanted) != len(given):
            return False
        if self._in_order(wanted, given):
            return True
        if not self._in_any_order(wanted, given):
            return False
        solves = any(node[0] == "set" or node[1] == "or" or has_both_signs(node) for node in (key, answer))
        if key[0] == "list" and not (solves or self._context.order_is_free or all(map(assignment, given))):
            raise Undecided("the answer has the key's items in another order: write the key as a set if that is right")
        return True

    def _named(self, key: Node, answer: Node) -> bool:
        wanted, given = named_values(key), named_values(answer)
        if wanted and given:
            return wanted.keys() == given.keys() and all(self.same(wanted[name], given[name]) for name in wanted)
        if wanted:
            return self._is_tuple(answer) and self._in_order(list(wanted.values()), answer[2:])
        assert given
        if not self._is_tuple(key):
            return False
        names = self._context.asked_names
        if set(names) != given.keys():
            names = list(given) if answer[0] == "rel" else sorted(given)
            if names != list(given) and "".join(name[-1] for name in names) not in _USUAL_ORDER:
                raise Undecided("nothing says in which order the named values stand in the key")
        return self._in_order(key[2:], [given[name] for name in names])

    def _is_tuple(self, node: Node) -> bool:
        return node[:2] in (("seq", "()"), ("list", ","))

    def _equations(self, key: Node, answer: Node) -> bool:
        wanted, given = assignment(key), assignment(answer)
        if key[0] != "rel":
            asked = self._context.asked_names
            named = variables(answer[2]) - variables(key)
            if len(asked) == 1 and named and {name.partition("_")[0] for name in named} != set(asked):
                raise Undecided("the answer names another quantity than the task does")
            measured = [side for side in answer[2:] if side[0] == answer[-1][0] == "unit"]
            if not all(self.same(side, answer[-1]) for side in measured if _alike(side[2], answer[-1][2])):
                return False
            if given or answer[1] == "∈":
                return self.same(key, given[1] if given else answer[-1])
            if set(answer[1].split()) != {"="}:
                return False
            is_value = _is_label(answer[2]) or (bool(variables(key)) and self.same(key, answer[2]))
            return is_value and self.same(key, answer[-1])
        if answer[0] != "rel":
            return self.same(wanted[1], answer) if wanted else key[1] == "∈" and self.same(key[-1], answer)
        if wanted and given and (wanted[0] == given[0] or {wanted[0], given[0]} == {"y", "f(x)"}):
            return self.same(wanted[1], given[1])
        # An equation that is still to be solved is not its solution.
        return not (wanted and not variables(wanted[1])) and self._relations(key, answer)

    def _relations(self, key: Node, answer: Node) -> bool:
        if key[1] not in _SAME_WAY or answer[1] not in _SAME_WAY or not all(map(is_expression, key[2:] + answer[2:])):
            return key[1] == answer[1] and self._in_order(key[2:], answer[2:])
        way, sign = _SAME_WAY[key[1]]
        other_way, other_sign = _SAME_WAY[answer[1]]
        wanted = "add", key[2], ("neg", key[3])
        given = "add", answer[2], ("neg", answer[3])
        if sign != other_sign or (intervals(key) and not intervals(answer)):
            return False
        return self._arithmetic.proportional(wanted, given if way == other_way else ("neg", given), bool(way))

    def _matrices(self, key: Node, answer: Node) -> bool:
        if key[0] == answer[0]:
            return key[1] == answer[1] and self._in_order(key[2:], answer[2:])
        wanted, given = _as_matrix(key), _as_matrix(answer)
        return wanted[0] == given[0] == "seq" and self.same(wanted, given)

    def _in_order(self, wanted: Sequence[Node], given: Sequence[Node]) -> bool:
        return len(wanted) == len(given) and all(map(self.same, wanted, given))

    def _in_any_order(self, wanted: Sequence[Node], given: Sequence[Node]) -> bool:
        if len(wanted) != len(given):
            return False
        left = list(given)
        unmatched = []
        for item in wanted:
            if item in left:
                left.remove(item)
            else:
                unmatched.append(item)
        for item in unmatched:
            doubt = None
            for other in left:
                try:
                    if self.same(item, other):
                        break
                except Undecided as error:
                    doubt = error
            else:
                if doubt:
                    raise doubt
                return False
            left.remove(other)
        return True


def _is_inequality(node: Node) -> bool:
    if node[0] == "list":
        return all(map(_is_inequality, node[2:])) and intervals(node) is not None
    return node[0] == "rel" and (not set(node[1].split()) <= {"=", "∈"} or node[-1][0] == "union")


def _is_label(node: Node) -> bool:
    """As in `17 * 23 = 391` or `m + n = 73`, but not `2x = 6`."""
    names = variables(node)
    return not names or (len(names) > 1 and not any(part[0] == "num" for part in walk(node)))


def _scaled(value: Node, unit: Unit | None) -> Node:
    return ("mul", value, number(Fraction(1, 100))) if unit else value


def _alike(unit: Unit, other: Unit) -> bool:
    temperatures = {unit.measure, other.measure} - {"celsius", "fahrenheit"}
    if temperatures == {"°"} or unit.measure == other.measure:
        return True
    # "5 apples" and "5 red apples".
    return not unit.is_known and not other.is_known and f" {other.measure}".endswith(f" {unit.measure}")


def _as_matrix(node: Node) -> Node:
    if node[0] == "matrix":
        return rows(node)
    if node[0] != "seq" or node[1] not in ("()", "[]"):
        return node
    items = node[2:]
    if not all(item[0] == "seq" for item in items):
        return "seq", "()", *items
    is_column = all(len(row) == 3 for row in items)
    return rows(("matrix", 1, *(row[2] for row in items))) if is_column else node
