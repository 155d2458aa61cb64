"""Whether an answer of the right value is in the form that the task asks for. `17 * 23` is not yet 391."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress

from .errors import Undecided, WrongForm
from .grammar import parse
from .nodes import Node, is_expression, variables, walk
from .tidying import tidy

_OF_TASK = 5_000
_PROSE = re.compile(r"(?<![\\\w])(?!sqrt|sin\b|cos\b|tan\b|log\b)[A-Za-z]{2,}+(?: an?\b)?|[?:=]|[.,] ")
_FRACTION = r"(?:\d+ ?/ ?\d+|\\frac ?\{-?\d+\} ?\{\d+\})"
# How each is spelled. A whole number is a fraction and a decimal too.
_NOTATIONS = {
    "mixed number": rf"[\d,]+|\d+ ?{_FRACTION}",
    "fraction": rf"[\d,]+|{_FRACTION}",
    "decimal": r"[\d,]*(?:\.\d*(?:\\overline ?\{?\d+\}?)?)?",
    "integer": r"[\d,]+(?:\.0*)?",
    "scientific notation": r"[1-9](?:\.\d+)? ?(?:\* ?10 ?(?:\^|\*\*) ?[{(]?[-+]?\d+[})]?|[eE][-+]?\d+)",
}
_NOTATION = re.compile(
    r"\b(?:as|in|to|into|using|give) (?:an? )?(?:(?:common|simplified|reduced|improper|single|exact) )*"
    rf"({'|'.join(_NOTATIONS)})\b(?! place)"
)
_COMMAND = re.compile(r"\b(?:express|write|give|convert|enter|state|leave|answer|what is)\b(?:[^.?]|\.\d)*$")
_PLACES = {"whole": 0, "integer": 0, "tenth": 1, "hundredth": 2, "thousandth": 3, "one": 1, "two": 2, "three": 3}
_PRECISION = re.compile(r"nearest (\w+)|(\w+) decimal place")
_FACTORISE = re.compile(r"(?:^|[.:?] |and |fully )factor(?:i[sz]e)?\b|factored|factori[sz]ation|as a product")
_EXPAND = re.compile(r"\bexpand\b|expanded form|multiply out")
_SIMPLIFY = re.compile(r"simplif|simplest|\breduce|irreducible|lowest terms|common fraction|rationali[sz]|like terms")
_NAMES_FORM = re.compile(r"\bform\b|notation|rationali[sz]|exponents?\b|as a (?:power|single)|complet\w+ the square")


def asks_to_round(task: str) -> bool:
    return bool(re.search(r"(?i)\b(?:round|nearest|approximate|estimate|decimal places?|significant)", task))


def require_form(text: str, node: Node, task: str, key_text: str = "", key: Node = ()) -> None:
    """Where there is a key, it shows what the task's words for a form mean."""
    if not task:
        return
    task = task[-_OF_TASK:]
    asked = " ".join(task.lower().split()).replace("mixed fraction", "mixed number")
    if key[:1] != ("rel",) or not variables(key[-1]) | (variables(key[2]) if key[2][0] != "sym" else set()):
        node, key = _value(node), _value(key)
    if is_expression(node) and _is_number(key or node):
        _require_notation(_figures(text), _figures(key_text), asked)
    is_longer = bool(key) and _size(node) > _size(key) and not _is_number(node)
    if _FACTORISE.search(asked):
        if _factors(node) < _factors(key) or (node[0] == "add" and _unordered(node) in _expressions(task)):
            raise WrongForm("fully factorised")
    elif _EXPAND.search(asked) and (is_longer or not _is_expanded(node)):
        raise WrongForm("expanded")
    if _SIMPLIFY.search(asked) and (node != key or _is_number(key)) and (is_longer or _is_reducible(text, node)):
        raise WrongForm("in its simplest form")
    if _unordered(node) == _unordered(key):
        return
    names_shape = key and _NAMES_FORM.search(asked) and not _NOTATION.search(asked)
    if names_shape and (is_longer or _outline(node) != _outline(key)):
        raise WrongForm("in the form that the task names")
    if _is_unworked(node, key, task):
        raise WrongForm("worked out")


def _value(node: Node) -> Node:
    node = node[-1] if node[:1] == ("rel",) and set(node[1].split()) == {"="} else node
    return node[1] if node[:1] == ("unit",) else node


def _figures(text: str) -> str:
    """The last side, without its sign, currency or unit."""
    return re.sub(r"^[-$€£ ]+| ?°.*| (?!percent)[A-Za-z].*", "", text.rpartition("=")[2])


def _is_number(node: Node) -> bool:
    """A literal, a fraction of two, or one in scientific notation."""
    parts = [part for part in walk(node) if part and part[0] != "neg"]
    kinds = " ".join(part[0] for part in parts)
    return kinds in ("num", "mul inv num num") or (kinds == "mul pow num num num" and parts[3][1] == 10)


def _require_notation(figures: str, key_figures: str, asked: str) -> None:
    wanted = ""
    for named in _NOTATION.finditer(asked):
        # A task may only speak of a notation. It asks for one if it gives an order, or if the key is in it.
        if re.fullmatch(_NOTATIONS[named[1]], key_figures or "?") or _COMMAND.search(asked[: named.start() + 4]):
            wanted = named[1]
    if not wanted and re.search("simplest|lowest terms|reduce", asked) and re.fullmatch(_FRACTION, key_figures):
        wanted = "fraction"
    if key_figures.endswith("%") or "percent" in asked:
        figures = re.sub(r" ?(?:%|percent)$", "", figures)
    if wanted and not re.fullmatch(_NOTATIONS[wanted], figures):
        raise WrongForm(f"in the notation that the task asks for ({wanted})")
    for precision in map("".join, _PRECISION.findall(asked)[-1:]):
        places = int(precision) if re.fullmatch(r"[0-9]", precision) else _PLACES.get(precision)
        is_rounded = re.fullmatch(rf"[\d,]*(?:\.\d{{0,{places}}}0*)?", figures)
        if places is not None and not wanted and not is_rounded and figures != key_figures:
            raise WrongForm("rounded as the task asks")


def _size(node: Node) -> int:
    """How much is written. A variable counts double, so that x + x is more than 2x."""
    return sum(2 if part[0] == "sym" else part[0] == "num" and part[1] != 1 for part in walk(node))


def _factors(node: Node) -> int:
    if node[:1] in (("mul",), ("neg",)):
        return sum(map(_factors, node[1:]))
    if node[:1] == ("pow",) and node[2][0] == "num":
        return _factors(node[1]) * int(node[2][1])
    return int(node not in ((), ("num", 1)))


def _is_expanded(node: Node) -> bool:
    operands = (part[1:2] if part[0] == "pow" else part[1:] for part in walk(node) if part[0] in ("mul", "pow", "neg"))
    return not any(operand[0] == "add" for group in operands for operand in group)


def _outline(node: Node) -> tuple[object, ...]:
    """What tells vertex form from standard form, an interval from an inequality, or 1/√2 from √2/2."""
    below = [inner for part in walk(node) if part[0] == "inv" for inner in walk(part)]
    is_rational = not any(part[0] == "call" or part == ("sym", "i") for part in below)
    powers = {part[2][0] == "neg" for part in walk(node) if part[0] == "pow" and part[2] != ("num", 2)}
    sides = [(side[0] == "sym", not variables(side)) for side in node[2:]] if node[0] == "rel" else []
    return sides, is_rational, powers, not variables(node) or _is_expanded(node)


def _content(node: Node) -> int:
    """The whole number that plainly divides it."""
    if node[0] in ("add", "neg", "mul"):
        return math.prod(map(_content, node[1:])) if node[0] == "mul" else math.gcd(*map(_content, node[1:]))
    return int(node[1]) if node[0] == "num" and node[1].denominator == 1 else 1


def _is_reducible(text: str, node: Node) -> bool:
    mixed = re.search(r"\d ?(?: |\\frac\{)(\d{1,99})(?:/|\}\{)(\d{1,99})", text.rpartition("=")[2])
    if mixed and node[0] == "num":
        return math.gcd(int(mixed[1]), int(mixed[2])) > 1
    for part in walk(node):
        divisors = [factor[1] for factor in part[1:] if factor[0] == "inv"] if part[0] == "mul" else []
        if any(divisor == ("num", 1) or math.gcd(_content(part), _content(divisor)) > 1 for divisor in divisors):
            return True
        is_square_root = part[:2] == ("call", "root") and part[3] == ("num", 2)
        if is_square_root and any(_content(part[2]) % base**2 == 0 for base in range(2, 100)):
            return True
    return False


def _is_unworked(node: Node, key: Node, task: str) -> bool:
    """Whether it is a sum that is still to be done, or the task's own expression."""
    if _is_number(node):
        return key[:1] == ("num",) and key[1].denominator == 1 and any(part[0] == "inv" for part in walk(node))
    # A count may be left as one power or factorial.
    is_count = node[0] in ("pow", "call") and "how many" in task.lower()
    if _is_number(key) and is_expression(node) and not is_count:
        return True
    return node[0] in ("add", "mul", "pow", "call", "neg") and _unordered(node) in _expressions(task)


def _expressions(task: str) -> Iterator[Node]:
    for piece in _PROSE.split(tidy(task)):
        with suppress(Undecided):
            yield _unordered(parse(piece.strip(" ,."), "never"))


def _unordered(node: Node) -> Node:
    parts = [_unordered(part) if isinstance(part, tuple) else part for part in node]
    return (parts[0], *sorted(parts[1:], key=hash)) if node[:1] in (("add",), ("mul",)) else tuple(parts)
