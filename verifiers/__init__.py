"""Verifiers: each is a callable `(task, solution) -> Verdict`."""

from .answer_key import AnswerKey
from .combinators import AllOf, AnyOf
from .command import Command
from .math_check import MathCheck
from .program import Program
from .schema import Schema
from .sql import Sql
from .unit_tests import UnitTests

__all__ = ["AllOf", "AnswerKey", "AnyOf", "Command", "MathCheck", "Program", "Schema", "Sql", "UnitTests"]
