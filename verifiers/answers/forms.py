"""Whether an answer of the right value is in the form that the task asks for. `17 * 23` is not yet 391."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress

from .errors import Undecided, WrongForm
from .grammar import parse
from .markup import tidy
from .nodes import Node, is_expression, variables, walk

_PARSED_OF_TASK = 5_000
_PROSE = re.compile(r"(?<![\\\w])(?!sqrt|sin\b|cos\b|tan\b|log\b)[A-Za-z]{2,}+(?: an?\b)?|[?:=]|[.,] ")
_FRACTION = r"(?:\d+ ?/ ?\d+|\\frac ?\{-?\d+\} ?\{\d+\})"
# How each is spelled. A whole number is a fraction and a decimal too.
_NOTATIONS = {
    "mixed number": rf"[\d,]+|\d+(?: |(?=\\)){_FRACTION}",
    "fraction": rf"[\d,]+(?:\.0+)?|{_FRACTION}",
    "decimal": r"[\d,]*(?:\.\d*(?:\\overline ?\{?\d+\}?)?)?",
    "integer": r"[\d,]+(?:\.0*)?",
    "scientific notation": r"[1-9](?:\.\d+)? ?(?:\* ?10 ?(?:\^|\*\*) ?[{(]?[-+]?\d+[})]?|[eE][-+]?\d+)",
}
_NOTATION = re.compile(
    r"\b(?:as|in|to|into|using|with|give) (?:an? )?(?:(?:common|simplified|reduced|improper|single|exact) )*"
    rf"({'|'.join(_NOTATIONS)})\b(?! place)"
)
_COMMAND = re.compile(r"\b(?:express|write|give|convert|enter|state|leave|answer|what is)\b(?:[^.?]|\.\d)*$")
_PLACES = {"whole": 0, "integer": 0, "tenth": 1, "hundredth": 2, "thousandth": 3, "one": 1, "two": 2, "three": 3}
_PRECISION = re.compile(r"nearest (\w+)|(\w+) decimal place")
_FACTORISE = re.compile(r"(?:^|[.:?] |and |fully )factor(?:i[sz]e)?\b|factored|factori[sz]ation|as a product")
_EXPAND = re.compile(r"\bexpand\b|expanded form|multiply out")
_SIMPLIFY = re.compile(
    r"simplif|simplest|reduc(?:ible|ed?\b(?! by))|lowest terms|common fraction|rationali[sz]|like terms"
)
_NAMES_FORM = re.compile(
    rf"{_SIMPLIFY.pattern}|{_EXPAND.pattern}|\b(?:in|of) (?:[\w-]+ ){{0,3}}form\b|notation|exponents?\b"
    r"|as a (?:power|single)|complete the square"
)


def asks_to_round(task: str) -> bool:
    return bool(re.search(r"(?i)\b(?:round|nearest|approximate|estimate|decimal places?|significant)", task))


def require_form(text: str, node: Node, task: str, key_text: str = "", key: Node = (), may_quote: bool = False) -> None:
    """A key shows what the task's words for a form mean. With `may_quote`, the task may hold its own answer."""
    if not task:
        return
    asked = " ".join(task.lower().split()).replace("mixed fraction", "mixed number")
    if key[:1] != ("rel",) or (key[2][0] == "sym" and not variables(key[-1])):
        node, key = _value(node), _value(key)
    if is_expression(node) and _is_number(key or node):
        _require_notation(_figures(text), _figures(key_text), asked)
    is_work = node[0] != "num" and (not _is_number(node) or _is_reducible(text, node))
    is_quoted = is_work and not may_quote and _shape(node) in _quoted(task)
    if _FACTORISE.search(asked):
        if _factors(node) < _factors(key) or (node[0] == "add" and is_quoted):
            raise WrongForm("fully factorised")
    elif _EXPAND.search(asked) and not _is_expanded(node):
        raise WrongForm("expanded")
    elif _SIMPLIFY.search(asked) and (node != key or _is_number(key)) and _is_reducible(text, node):
        raise WrongForm("in its simplest form")
    elif key and _NAMES_FORM.search(asked) and not _NOTATION.search(asked) and _differs_in_shape(node, key, task):
        raise WrongForm("in the form that the task names")
    if _shape(node) != _shape(key) and (is_quoted or _is_unworked(node, key, asked)):
        raise WrongForm("worked out")


def _differs_in_shape(node: Node, key: Node, task: str) -> bool:
    """A key that is the task's own expression shows no form, and one plain number is as good as another."""
    are_plain = all(_is_number(side) and all(part[0] != "pow" for part in walk(side)) for side in (node, key))
    return _shape(node) != _shape(key) and not are_plain and _shape(key) not in _quoted(task)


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
        is_ordered = _COMMAND.search(asked, max(named.start() - 300, 0), named.start() + 4)
        if is_ordered or re.fullmatch(_NOTATIONS[named[1]], key_figures or "?"):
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
        if places is not None and wanted in ("", "decimal") and not is_rounded and figures != key_figures:
            raise WrongForm("rounded as the task asks")


def _factors(node: Node) -> int:
    if node[:1] in (("mul",), ("neg",)):
        return sum(map(_factors, node[1:]))
    if node[:1] == ("pow",) and node[2][0] == "num":
        return _factors(node[1]) * int(node[2][1])
    return int(node not in ((), ("num", 1)))


def _is_expanded(node: Node) -> bool:
    operands = (part[1:2] if part[0] == "pow" else part[1:] for part in walk(node) if part[0] in ("mul", "pow", "neg"))
    return not any(operand[0] == "add" for group in operands for operand in group)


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


def _is_unworked(node: Node, key: Node, asked: str) -> bool:
    """Whether it is a sum that is still to be done. A count may be left as one power or factorial."""
    if _is_number(node):
        return key[:1] == ("num",) and key[1].denominator == 1 and any(part[0] == "inv" for part in walk(node))
    is_sum = all(part[0] in ("num", "add", "neg", "mul", "inv") for part in walk(node))
    is_count = node[0] in ("pow", "call") and "how many" in asked
    return (_is_number(key) if key else is_sum) and is_expression(node) and not is_count


def _quoted(task: str) -> Iterator[Node]:
    for piece in _PROSE.split(tidy(task[-_PARSED_OF_TASK:])):
        with suppress(Undecided):
            yield _shape(parse(piece.strip(" ,."), "never"))


def _shape(node: Node) -> Node:
    """What is left without signs, factors of 1, and the order of terms. It is for nodes that have the same value."""
    parts = [_shape(part) if isinstance(part, tuple) else part for part in node[1:]]
    if node[:1] == ("mul",):
        factors = [factor for part in parts for factor in (part[1:] if part[0] == "mul" else [part])]
        parts = [factor for factor in factors if factor != ("num", 1)] or factors[:1]
    if node[:1] in (("neg",), ("mul",)) and len(parts) == 1:
        return tuple(parts[0])
    is_unordered = bool(node) and node[0] in ("add", "mul", "set", "list", "union")
    return (*node[:1], *(sorted(parts, key=hash) if is_unordered else parts))
