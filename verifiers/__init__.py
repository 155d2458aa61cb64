"""Verifiers: each is a callable `(task, solution) -> Verdict`."""

from .answer_key import AnswerKey
from .program import Program
from .unit_tests import UnitTests

__all__ = ["AnswerKey", "Program", "UnitTests"]
