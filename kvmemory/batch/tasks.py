"""The tasks of a file, each with its own verifier, as `learn` and `eval` take them."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..domain.errors import InputError, ModelError, PromptRefused
from ..domain.request import Request
from ..domain.verdict import Verifier
from ..models.lazy import Voice
from ..models.protocol import Ask, Reply, Speaker

_MOST_NAMED = 100
_MOST_ALIKE = 20


@dataclass(frozen=True)
class FileTask:
    line: int
    request: Request
    verifier: Verifier


def refuse(problems: Sequence[tuple[int, str]]) -> None:
    """Raises if there are any, with each one's line."""
    if not problems:
        return
    lines, named = list[str](), Counter[str]()
    for line, problem in problems:
        named[problem] += 1
        if named[problem] <= _MOST_ALIKE and len(lines) < _MOST_NAMED:
            lines.append(f"line {line}: {problem}")
    more = [f"and {len(problems) - len(lines):,} more"] * (len(problems) > len(lines))
    opening = "A row cannot be used" if len(problems) == 1 else f"{len(problems):,} rows cannot be used"
    raise InputError("\n".join([f"{opening}, so nothing was run. Correct the file, and run again.", *lines, *more]))


def require_room(voice: Voice, tasks: Iterable[FileTask]) -> None:
    problems = []
    for each in tasks:
        try:
            voice.require_room(each.request)
        except InputError as error:
            problems.append((each.line, str(error)))
    refuse(problems)


def going_on(voice: Voice) -> Speaker:
    """One prompt that an endpoint refuses must not hold up the rest of the file."""

    def speak(ask: Ask) -> Generator[Any, Any, Reply]:
        try:
            return (yield from voice.speak(ask))
        except PromptRefused as error:
            return Reply.by_text(ask, "", flaw=str(error))

    return speak


@contextmanager
def naming_the_line(task: FileTask) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"Stopped at line {task.line}. {error}") from error
