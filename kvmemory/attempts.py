"""What each attempt is made with, and how it is judged."""

import logging
import reprlib
from collections.abc import Sequence
from typing import TypeVar

from . import inputs
from .digest import digest
from .results import Transcript
from .settings import Settings
from .verdict import Verdict, check

logger = logging.getLogger("kvmemory")

T = TypeVar("T")


def plan(number: int, examples: Sequence[T], seed: int) -> tuple[T | None, int | None]:
    """An attempt's example and seed: the best example, then the next or none, then sampling with the best."""
    greedy = [*examples, None][:2]
    if number <= len(greedy):
        return greedy[number - 1], None
    return greedy[0], int(digest(seed, number)[:15], 16)


def judge(settings: Settings, transcript: Transcript, flaw: str) -> tuple[str, str, Verdict | None]:
    """What stands as the solution, why that is not a whole one or "", and its verdict."""
    solution = transcript.text
    if not flaw and settings.extract is not None:
        try:
            picked = settings.extract(transcript)
            if isinstance(picked, str) and picked.strip():
                solution = inputs.text("What extract returned", picked)
            else:
                flaw = f"extract found nothing to verify (it returned {reprlib.repr(picked)})"
        except Exception as error:
            logger.warning("extract raised %r", error, exc_info=True)
            flaw = f"extract raised {repr(error)[:500]}"
    if settings.verifier is None:
        return solution, flaw, None
    return solution, flaw, Verdict("undecided", flaw) if flaw else check(settings.verifier, transcript.task, solution)
