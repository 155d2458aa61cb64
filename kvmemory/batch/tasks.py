"""The tasks of a file, each with its own verifier, as `learn` and `eval` take them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ..domain.causes import Why
from ..domain.errors import InputError, ModelError, PromptRefused
from ..domain.request import Request
from ..domain.verdict import Verifier
from ..models.protocol import Ask, Reply, Session
from ..util.work import Steps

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


def require_room(session: Session, tasks: Iterable[FileTask]) -> None:
    problems = []
    for task in tasks:
        try:
            session.require_room(task.request)
        except InputError as error:
            problems.append((task.line, str(error)))
    refuse(problems)


class GoingOn:
    """A model whose refusal of one prompt does not hold up the rest of the file."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def speak(self, ask: Ask) -> Steps[Reply]:
        try:
            return (yield from self._session.speak(ask))
        except PromptRefused as error:
            if ask.has_additions:  # The loop then asks without them.
                raise
            return Reply.of(ask, "", flaw=Why.PROMPT_REFUSED(error=str(error)))


@contextmanager
def naming_the_line(task: FileTask) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"Stopped at line {task.line}. {error}") from error
