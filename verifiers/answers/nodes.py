"""An answer as a tree: a tuple of a kind and its parts.

    expressions  ("num", Fraction) ("sym", name) ("add", *terms) ("neg", x) ("mul", *factors) ("inv", x)
                 ("pow", base, exponent) ("call", function, *arguments) ("pm", x)
    the rest     ("unit", x, Unit) ("word", text) ("based", digits, base) ("rel", signs, *sides)
                 ("list", joiner, *items) ("seq", brackets, *items) ("set", *items) ("union", *items)
                 ("matrix", width, *items)

pi, e, i and inf are symbols.
"""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

Node = tuple[Any, ...]

EXPRESSIONS = {"num", "sym", "add", "neg", "mul", "inv", "pow", "call", "pm"}
CONSTANTS = {"pi", "e", "i", "inf"}
INFINITY: Node = ("sym", "inf")


def number(value: int | Fraction) -> Node:
    return "num", Fraction(value)


def is_expression(node: Node) -> bool:
    return node[0] in EXPRESSIONS


def walk(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        yield (each := waiting.pop())
        waiting += (part for part in each if isinstance(part, tuple))


def variables(node: Node) -> set[str]:
    return {each[1] for each in walk(node) if each[0] == "sym"} - CONSTANTS


def with_sign(node: Node, negative: bool) -> Node:
    """Takes every ± one way."""
    parts = tuple(with_sign(each, negative) if isinstance(each, tuple) else each for each in node)
    if node[0] != "pm":
        return parts
    return ("neg", parts[1]) if negative else parts[1]
