"""Verifiers: each is a callable `(task, solution) -> Verdict`."""

from .answer_key import AnswerKey
from .program import Program

__all__ = ["AnswerKey", "Program"]
