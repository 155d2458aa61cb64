"""What each attempt is made with, and how it is judged."""

import logging
import reprlib
from collections.abc import Mapping, Sequence
from typing import TypeVar

from ..domain import inputs
from ..domain.messages import Json, last_asked, split_work
from ..domain.results import Transcript
from ..domain.settings import Settings
from ..domain.verdict import Verdict
from ..domain.verifier import check
from ..models.protocol import Reply
from ..text.normalising import repaired
from ..tools.calls import Issued
from ..tools.schemas import Tool
from ..util.digest import digest
from .episode import Journal

logger = logging.getLogger("kvmemory")

T = TypeVar("T")

_ECHO = "it called no tool, so it may only echo its example"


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


def doubt_about(journal: Journal, messages: Sequence[Json], reply: Reply, tools: Mapping[str, Tool]) -> str:
    """Why an answer is not this task's to keep, whatever its verdict, or ""."""
    if repaired(reply.text) != reply.text:
        return "the answer is not valid Unicode"
    if last_asked(messages) != last_asked(journal.request.messages):
        return "the task was changed or added to during the episode"
    has_worked = any(each.ran for each in journal.made) or split_work(journal.request.messages)[1]
    if has_worked:
        return ""
    if reply.example and (skipped := _called(reply.example.turns, tools, unless=("pure",))):
        return f"{_ECHO}, which called {min(skipped)}"
    # An echo that was edited, or written again after feedback, is still one.
    return journal.answer.doubt if journal.answer and journal.answer.doubt.startswith(_ECHO) else ""


def repeats(journal: Journal, tools: Mapping[str, Tool]) -> str:
    """Why a retry's calls must not be made, or "". The task itself may hold a call that changed something."""
    made = _called(split_work(journal.request.messages)[1], tools, unless=("pure", "read_only"))
    if journal.attempt > 1 and made:
        return f"a retry may call no tool, since {min(made)} was called and is not declared pure or read_only"
    return ""


def has_written(journal: Journal, tools: Mapping[str, Tool]) -> bool:
    """Whether an undeclared tool has run, in the episode or in the steps that its task holds."""
    earlier = _called(split_work(journal.request.messages)[1], tools, unless=("pure", "read_only"))
    return bool(earlier) or any(made.ran and made.effect is None for made in journal.made)


def _called(messages: Sequence[Json], tools: Mapping[str, Tool], unless: Sequence[str]) -> set[str]:
    calls = (Issued.of(call, tools) for each in messages for call in each.get("tool_calls", ()))
    return {each.name for each in calls if each.effect not in unless}
