"""Certifies a reply whose final answer equals a key."""

import re
import reprlib
import unicodedata
from decimal import Decimal
from fractions import Fraction

from kvmemory import inputs
from kvmemory.errors import InputError
from kvmemory.verdict import Identity, Verdict

from .final_answer import Unclear, final_answers

MAX_REPLY = 1_000_000
MAX_KEY = 10_000

_WRAPPERS = [("**", "**"), ("`", "`"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"), ("\\boxed{", "}"), ("\\text{", "}")]
_DECIMAL = re.compile(r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|0|[1-9]\d*)(?:\.\d+)?|\.\d+)")
_FRACTION = re.compile(r"([-+]?)(?:(\d+) ?/ ?([1-9]\d*)|\\[dt]?frac\{(\d+)\}\{([1-9]\d*)\})")


class AnswerKey:
    """Numbers are compared as exact fractions, and anything else letter for letter, but for a word's first capital."""

    def __init__(self, expected: str | int | Fraction | Decimal) -> None:
        if isinstance(expected, bool) or not isinstance(expected, str | int | Fraction | Decimal):
            raise InputError(f"The answer key is {reprlib.repr(expected)}. Give it as a string, such as '0.1'.")
        spelled = f"{Decimal(expected):f}" if isinstance(expected, int | Decimal) else str(expected)
        self._text = _bare(inputs.text("The answer key", spelled, limit=MAX_KEY))
        if not self._text:
            raise InputError(f"The answer key {expected!r} holds no answer. Give one such as '42'.")
        self._value = _value(self._text)
        self.identity = Identity.declare(self, AnswerKey, "answer-key", "1", self._text)

    def __call__(self, task: str, solution: str) -> Verdict:
        if len(solution) > MAX_REPLY:
            return Verdict("undecided", f"the reply is longer than {MAX_REPLY:,} characters")
        try:
            answers = [solution] if self._matches(solution) else final_answers(solution)
        except Unclear as error:
            return Verdict("undecided", str(error), "End with one line of the form: The answer is ...")
        for answer in answers:
            if not self._matches(answer):
                reason = f"the answer {reprlib.repr(_bare(answer))} is not the key"
                return Verdict("fail", reason, "That answer is not correct. Try again.")
        return Verdict("pass", "the final answer equals the key")

    def _matches(self, answer: str) -> bool:
        if len(answer) > 2 * MAX_KEY:
            return False
        answer = _bare(answer)
        if isinstance(self._value, Fraction):  # A bare number is also the key to that many dollars.
            answer = answer.removeprefix("\\$").removeprefix("$")
        return _value(answer) == self._value


def _bare(answer: str) -> str:
    """Without markup around it, a closing full stop, or uneven spaces."""
    answer = " ".join(unicodedata.normalize("NFC", answer).replace("\u2212", "-").replace("{,}", ",").split())
    for _ in range(8):
        if not answer.endswith(".."):  # An ellipsis says that there is more.
            answer = answer.removesuffix(".")
        for opening, closing in _WRAPPERS:
            if answer.startswith(opening) and answer.endswith(closing) and len(answer) > len(opening + closing):
                answer = answer[len(opening) : -len(closing)].strip()
    return answer


def _value(answer: str) -> Fraction | str:
    # By way of Decimal, because int() refuses long numbers.
    if _DECIMAL.fullmatch(answer):
        return Fraction(Decimal(answer.replace(",", "")))
    if fraction := _FRACTION.fullmatch(answer):
        above, below = (Fraction(Decimal(part)) for part in fraction.groups()[1:] if part)
        return (-above if fraction[1] == "-" else above) / below
    return answer[0].lower() + answer[1:] if answer.replace(" ", "").isalpha() else answer
