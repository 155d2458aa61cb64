"""Certifies a final answer by a property that sympy can check, with no key."""

import re
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from typing import Any, Literal

import cloudpickle

from kvmemory.domain import inputs
from kvmemory.domain.errors import InputError
from kvmemory.domain.verdict import Identity, Verdict

from .answers import problems
from .answers.errors import Undecided, Unreadable
from .answers.forms import require_form
from .answers.markup import tidy
from .answers.solver import Solver
from .answers.tokens import MAX_LENGTH
from .answers.verdicts import final_answer_verdict

_CERTIFIED = {
    "solves": "solves {}",
    "derivative_of": "is the derivative of {}",
    "antiderivative_of": "is an antiderivative of {}",
    "equals": "equals {}",
    "factorisation_of": "is the full factorisation of {}",
    "predicate": "satisfies the predicate",
}
_OPERATION = re.compile(r"^(?:\\int|∫|\\frac\{d\w?\}\{d\w\}|d\w?/d\w)[^=]*+= ?")


class MathCheck:
    """Passes a final answer that has a property. Give exactly one of these, in the notation of `AnswerKey`'s keys.

    solves: An equation or inequality, or a list of them. The answer must satisfy them, with every step defined. With
        `all_solutions` it must leave none out. `domain` is "real", "complex" or "integer".
    derivative_of: The answer must be its derivative.
    antiderivative_of: The answer must have it as its derivative. "+ C" is optional.
    equals: The answer must equal it, for real values of the variables.
    factorisation_of: The answer must equal it, as a product that cannot be split further over the rationals. For an
        integer, it must be a product of primes.
    predicate: A function that must return True. It gets a sympy value, or a tuple, frozenset, matrix or dict of them.
        It is pickled, and runs in sympy's process.

    `variables`, such as "x, y", names the unknowns and their order in a tuple. The default is every letter, in
    alphabetical order. e, i and pi are constants.

    What sympy cannot settle in `timeout` seconds is undecided, such as all the solutions of cos(x) = x, of a system
    that is not polynomial, or of an equation with a cube root.
    """

    def __init__(
        self,
        *,
        solves: str | Sequence[str] | None = None,
        derivative_of: str | None = None,
        antiderivative_of: str | None = None,
        equals: str | None = None,
        factorisation_of: str | int | None = None,
        predicate: Callable[[Any], object] | None = None,
        variables: str | Sequence[str] | None = None,
        all_solutions: bool = False,
        domain: Literal["real", "complex", "integer"] = "real",
        timeout: float = 10,
    ) -> None:
        offered = zip(
            _CERTIFIED, (solves, derivative_of, antiderivative_of, equals, factorisation_of, predicate), strict=True
        )
        if len(asked := [(kind, given) for kind, given in offered if given is not None]) != 1:
            raise InputError(f"MathCheck checks one thing. Give exactly one of {', '.join(_CERTIFIED)}.")
        ((kind, given),) = asked
        if domain not in ("real", "complex", "integer"):
            raise InputError(f"domain is {reprlib.repr(domain)}. Use 'real', 'complex' or 'integer'.")
        if kind != "solves" and (inputs.flag("all_solutions", all_solutions) or domain != "real"):
            raise InputError("all_solutions and domain apply only to solves. Leave them out.")
        self._timeout, self._predicate = inputs.seconds("timeout", timeout), predicate
        text, names = (_pickled(predicate), []) if kind == "predicate" else _read(kind, given, variables)
        self._problem = problems.Problem(kind, text, names, inputs.flag("all_solutions", all_solutions), domain)
        self._certified = ("is every solution of {}" if all_solutions else _CERTIFIED[kind]).format(text[:200])
        identity = Identity.declare(self, MathCheck, "math-check", "2", astuple(self._problem))
        # A function can depend on anything, so it is run again on every replay.
        self.identity = replace(identity, settings=None) if kind == "predicate" else identity

    def __call__(self, task: str, solution: str) -> Verdict:
        problem = replace(self._problem, given=_pickled(self._predicate)) if self._predicate else self._problem
        solver, flaws = Solver(self._timeout), [""]

        def judge(answer: str) -> bool:
            text = _OPERATION.sub("", tidy(answer)) if problem.kind.endswith("derivative_of") else tidy(answer)
            node = problem.parse_answer(text)
            if text.isalpha() and len(text) > 1 and node[0] == "mul" and not set(text) <= set(problem.given):
                raise Unreadable("it is a word")
            if flaw := solver.ask("flaw", astuple(problem), text):
                flaws.append(str(flaw))
            elif problem.kind != "factorisation_of":
                require_form(text, node, task, may_quote=problem.kind != "equals")
            return not flaw

        return final_answer_verdict(task, solution, judge, solver, False, self._certified, lambda: flaws[-1])


def _pickled(predicate: object) -> str:
    if not callable(predicate):
        raise InputError(f"predicate is {reprlib.repr(predicate)}. Give a function of the answer.")
    try:
        return bytes(cloudpickle.dumps(predicate)).hex()
    except Exception as error:
        raise InputError(
            f"The predicate cannot be sent to the process that runs it ({error}). Let it hold only plain values."
        ) from None


def _read(kind: str, given: object, variables: object) -> tuple[str, list[str]]:
    if kind == "factorisation_of" and type(given) is int and given.bit_length() < 10_000:
        given = str(given)
    parts = given if kind == "solves" and isinstance(given, list | tuple) else [given]
    text = ", ".join(tidy(inputs.text(kind, each, limit=MAX_LENGTH)) for each in parts)
    try:
        present = problems.names_in(problems.read(kind, text))
    except Undecided as error:
        raise InputError(f"{kind} is {reprlib.repr(given)}, which cannot be read: {error}. Correct it.") from None
    if variables is None:
        names = present
    elif isinstance(variables, str | list | tuple):
        listed = variables.replace(",", " ").split() if isinstance(variables, str) else variables
        names = [inputs.name("A variable", each).removeprefix("\\") for each in listed]
    else:
        raise InputError(f"variables is {reprlib.repr(variables)}. Give names, such as 'x, y'.")
    if kind.endswith("derivative_of"):
        names = names or ["x"]
        if len(names) > 1:
            raise InputError(f"{kind} needs one variable, and has {', '.join(names)}. Give one, as in variables='x'.")
    if kind == "solves" and (not names or len(set(names)) < len(names) or set(names) - {*present, "e", "i"}):
        raise InputError(f"The unknowns are {names}, and the equations have {present}. Name each unknown once.")
    return text, names
