"""Verifiers: each is a callable `(task, solution) -> Verdict`."""

from .answer_key import AnswerKey
from .math_check import MathCheck
from .program import Program
from .unit_tests import UnitTests

__all__ = ["AnswerKey", "MathCheck", "Program", "UnitTests"]
