"""The properties that MathCheck tests, in a worker."""

import pickle
from collections.abc import Iterator
from typing import Any

import sympy

from .algebra import Expr, build, equal, is_defined
from .equations import Equations
from .errors import Undecided
from .nodes import Node, is_expression
from .problems import Problem, read
from .shapes import assignment, has_both_signs, members, named_values


def flaw(settings: list[Any], text: str) -> str:
    """What is wrong with the answer, to finish the sentence "the final answer ...", or ""."""
    problem = Problem(*settings)
    answer = problem.parse_answer(text)
    if problem.kind == "predicate":
        return _predicate(problem, answer)
    given = read(problem.kind, problem.given)
    if problem.kind == "solves":
        return Equations(given, problem).flaw(answer)
    if answer[0] == "rel" and set(answer[1].split()) == {"="}:
        answer = answer[-1]
    if not is_expression(answer) or has_both_signs(answer):
        return "is not a single expression"
    names = {name: sympy.Symbol(name, real=True) for name in problem.variables}
    expression, value = build(given[0], names), build(answer, names)
    if problem.kind == "derivative_of":
        return "" if equal(_derivative(expression, *names.values()), value) else "is not the derivative"
    if problem.kind == "antiderivative_of":
        others = {each.name[0] for each in value.free_symbols - expression.free_symbols - {*names.values()}}
        is_right = others <= set("CcKk") and is_defined(value)
        is_right = is_right and not value.has(sympy.oo, -sympy.oo, sympy.floor, sympy.ceiling)
        return "" if is_right and equal(_derivative(value, *names.values()), expression) else "is not an antiderivative"
    if not equal(expression, value):
        return "does not equal the expression"
    return _unfactored(answer, expression.is_Integer) if problem.kind == "factorisation_of" else ""


def _derivative(expression: Expr, variable: Expr) -> Expr:
    # log|u| and log(u) have one derivative, and sympy finds it only for the second.
    bare = expression.replace(lambda each: each.func is sympy.log and each.args[0].has(sympy.Abs), _without_bars)
    return sympy.diff(bare, variable)


def _without_bars(logarithm: Expr) -> Expr:
    factors = (each.as_base_exp() for each in sympy.Mul.make_args(logarithm.args[0]))
    return sympy.log(
        sympy.Mul(*((base.args[0] if base.func is sympy.Abs else base) ** power for base, power in factors))
    )


def _factors(node: Node) -> Iterator[Node]:
    """As they are written, since sympy would multiply some of them out."""
    if node[0] in ("mul", "neg"):
        for each in node[1:]:
            yield from _factors(each)
    elif node[0] == "pow" and node[2][0] == "num" and node[2][1].denominator == 1:
        yield from _factors(node[1])
    else:
        yield node


def _unfactored(answer: Node, is_integer: bool) -> str:
    for node in _factors(answer):
        factor = sympy.expand(build(node))
        if is_integer:
            if node[0] != "num" or not (factor == 1 or (factor.is_Integer and sympy.isprime(factor))):
                return "has a factor that is not prime"
        elif factor.free_symbols:
            if not factor.is_polynomial():
                return "has a factor that is not a polynomial"
            content, factors = sympy.factor_list(factor)
            if sum(power for _, power in factors) > 1 or (content.is_Integer and abs(content) > 1):
                return "is not fully factorised"
    return ""


def _predicate(problem: Problem, answer: Node) -> str:
    result = pickle.loads(bytes.fromhex(problem.given))(_value(answer))  # The caller's own function, never a reply's.
    if any(result is each for each in (True, False, sympy.true, sympy.false)):
        return "" if result else "does not satisfy the predicate"
    raise Undecided(f"the predicate returned {str(result)[:100]}, not True or False")


def _value(node: Node) -> Any:
    if values := named_values(node):
        return {name: _value(each) for name, each in values.items()}
    if named := assignment(node):
        return _value(named[1])
    if node[0] in ("list", "set") or has_both_signs(node):
        return (frozenset if node[0] == "set" else tuple)(map(_value, members(node)))
    if node[0] == "seq":
        return tuple(map(_value, node[2:]))
    if node[0] == "matrix":
        return sympy.ImmutableMatrix(len(node[2:]) // node[1], node[1], list(map(_value, node[2:])))
    if not is_defined(value := build(node)):
        raise Undecided("the answer is undefined")
    return value
