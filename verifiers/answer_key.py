"""Certifies a reply whose final answer equals a key."""

import math
import reprlib
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from functools import partial

from kvmemory.domain import inputs
from kvmemory.domain.errors import InputError
from kvmemory.domain.verdict import Identity, Verdict
from kvmemory.text.normalising import normalise

from .answers.comparison import Context
from .answers.errors import Undecided
from .answers.keys import Key, MathKey, Question, TextKey, read_key
from .answers.solver import Solver
from .answers.task_context import context_of
from .answers.verdicts import final_answer_verdict, passed

MAX_KEY = 10_000

Exact = str | int | Fraction | Decimal


class AnswerKey:
    r"""Passes a reply whose final answer equals the key. docs/answers.md says how that answer is found.

    A key is a string in LaTeX or plain text, an int, a Fraction or a Decimal. A float is refused, as it is not exact.
    `expected` may also map tasks to keys, and any other task is then undecided.

    With a tolerance, a number passes if it is within either `tolerance`, or `relative_tolerance` times the key.
    `literal` compares letter for letter, for keys such as the version 1.10. `timeout` is the seconds that sympy gets,
    without those of starting its process.

    Where the task asks for no particular form:

        kind        key               passes                   does not pass
        number      1/3               2/6, 0.\overline{3}      0.333
        thousands   1234              1,234.00                 1.234
        percentage  0.25              25%                      0.25%
        money       $1.50             1.5, 150 cents           €1.50
        unit        5 km              5, 5000 m                5 m
        radical     2\sqrt{3}         sqrt(12)                 3.4641
        expression  (x+1)^2           x**2 + 2x + 1            x^2 + 1
        equation    y = 2x + 1        2x - y + 1 = 0           y = 2x - 1
        tuple       (1, 2)            x = 1, y = 2             (2, 1)
        set         \{1, 2\}          2, 1                     1
        interval    (1, 3]            1 < x <= 3               [1, 3]
        matrix      [[1, 2], [3, 4]]  the same as a pmatrix    [[1, 3], [2, 4]]
        choice      B                 (B) 12, option b         B or C
        text        Paris             paris                    Paris, Texas

    The task counts. If it asks for a percentage, 25 and 25% are the same. If it asks for hours, "5 minutes" is not 5.
    A bare list such as "1, 2" keeps its order, unless the wording speaks of solutions or roots. Write a set to be sure.
    """

    def __init__(
        self,
        expected: Exact | Mapping[str, Exact],
        *,
        tolerance: Exact | float = 0,
        relative_tolerance: Exact | float = 0,
        literal: bool = False,
        timeout: float = 5,
    ) -> None:
        self._slack = _slack("tolerance", tolerance), _slack("relative_tolerance", relative_tolerance)
        self._literal, self._timeout = inputs.flag("literal", literal), inputs.seconds("timeout", timeout)
        self._keys: dict[str | None, Key] = {}
        if not isinstance(expected, Mapping):
            self._keys[None] = self._read("The answer key", expected)
        elif not expected:
            raise InputError("The table of answer keys is empty. Map each task to its key.")
        for task, each in expected.items() if isinstance(expected, Mapping) else ():
            key = self._read(f"The answer key for {reprlib.repr(task)}", each)
            if self._keys.setdefault(normalise(inputs.text("A task of the answer keys", task)), key).text != key.text:
                raise InputError(f"The task {reprlib.repr(task)} has two different answer keys. Keep one.")
        table = sorted((task or "", key.text) for task, key in self._keys.items())
        self.identity = Identity.declare(self, AnswerKey, "answer-key", "2", table, self._slack, literal)

    def __call__(self, task: str, solution: str) -> Verdict:
        if (key := self._keys.get(None) or self._keys.get(normalise(task))) is None:
            return Verdict("undecided", "the table has no key for this task")
        is_exact = self._slack == ("0", "0") or key.is_text
        right = "equals the key" if is_exact else "is within the tolerance of the key"
        if key.is_text and len(solution) <= 2 * MAX_KEY:  # Such a key may be several sentences or lines.
            whole = solution.strip() if self._literal else " ".join(solution.split())
            if whole == key.text:
                return passed(right)
        context = context_of(task, solution, self._slack, key.is_list) if isinstance(key, MathKey) else Context()
        question = Question(task, context, Solver(self._timeout))
        judge = partial(key.judge, question=question)
        return final_answer_verdict(
            task, solution, judge, question.solver, key.is_text, right, lambda: "is not the key"
        )

    def _read(self, what: str, expected: object) -> Key:
        if isinstance(expected, bool) or not isinstance(expected, Exact):
            raise InputError(f"{what} is {reprlib.repr(expected)}. Give it as a string, such as '0.1'.")
        text = inputs.text(what, _spelled(what, expected), limit=MAX_KEY)
        try:
            return TextKey(text.strip(), literal=True) if self._literal else read_key(text)
        except Undecided as error:
            raise InputError(
                f"{what}, {reprlib.repr(text)}, cannot be read: {error}. Correct it, or pass literal=True for text."
            ) from None


def _spelled(what: str, value: Exact) -> str:
    if isinstance(value, Fraction):
        return f"{_spelled(what, value.numerator)}/{_spelled(what, value.denominator)}".removesuffix("/1")
    if isinstance(value, str):
        return value
    is_huge = value.bit_length() > 4 * MAX_KEY if isinstance(value, int) else abs(value.adjusted()) > MAX_KEY
    if is_huge or not Decimal(value).is_finite():
        raise InputError(f"{what} is not a number of up to {MAX_KEY:,} digits. Give one, or an expression as a string.")
    return f"{Decimal(value):f}"


def _slack(what: str, value: object) -> str:
    if value == 0 and not isinstance(value, bool):
        return "0"
    try:
        if isinstance(value, Fraction | Decimal | str | int | float) and 0 <= float(value) < math.inf:
            return str(Fraction(str(value))) if float(value) else "0"
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{what} is {reprlib.repr(value)}. Give a number, 0 or more.")
