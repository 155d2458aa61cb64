"""What MathCheck is asked to establish. It is checked when it is made, and travels to the worker as text."""

from dataclasses import dataclass

from .errors import Malformed
from .grammar import parse
from .markup import tidy
from .nodes import Node, is_expression, variables, walk
from .rational import require_defined


@dataclass(frozen=True)
class Problem:
    # The name of MathCheck's argument.
    kind: str
    # An expression or equations, tidied, or a pickled predicate in hexadecimal.
    given: str
    variables: list[str]
    all_solutions: bool
    domain: str

    def parse_answer(self, text: str) -> Node:
        return parse(text, "spaced" if self.kind == "predicate" else "never")


def read(kind: str, text: str) -> list[Node]:
    """The equations and inequalities to be solved, or the one expression of any other kind of problem."""
    node = parse(tidy(text), "never")
    require_defined(node)
    if any(each[0] == "pm" for each in walk(node)):
        raise Malformed("it has a ±")
    if kind != "solves":
        if not is_expression(node):
            raise Malformed("it is not a single expression")
        return [node]
    parts = list(node[2:]) if node[0] == "list" and node[1] != "or" else [node]
    for each in parts:
        if each[0] != "rel" or "∈" in each[1] or not all(map(is_expression, each[2:])):
            raise Malformed("it is not an equation or an inequality")
    return parts


def names_in(nodes: list[Node]) -> list[str]:
    return sorted(set().union(*map(variables, nodes)))
