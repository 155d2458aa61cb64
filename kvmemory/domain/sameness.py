"""When two answers are the same one. These hashes are part of the stored format."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from ..text import sql
from ..text.code_blocks import json_in
from ..text.normalising import normalise
from ..util.digest import digest
from .entry import Entry
from .messages import Json, calls_in, split_work
from .receipt import Receipt
from .request import Request
from .trace import Trace

_FENCE = re.compile(r"`+\w*")


def gist(text: str, *, with_prose: bool = True) -> str:
    """The same for a query or JSON in another layout. Without `with_prose`, the text around a query does not count."""
    if (value := json_in(text)) is not None:
        with suppress(RecursionError):
            return digest("json", value)
    span = sql.query_in(text)
    if span and (scanned := sql.scan(text[slice(*span)], None)):
        literals, outline = scanned
        prose = _FENCE.sub(" ", f"{text[: span[0]]} {text[span[1] :]}").split() if with_prose else []
        return digest("sql", outline, [(literal.value, literal.is_number) for literal in literals], prose)
    return digest("text", normalise(text))


def call_gist(tool: str, arguments: object) -> str:
    if isinstance(arguments, Mapping):
        arguments = {name: gist(value) if isinstance(value, str) else value for name, value in arguments.items()}
    return digest(tool, arguments)


def task_name(request: Request) -> str:
    return request.opening_key[:16]


def subject_of(answer: Receipt | Entry) -> str:
    """What a rejection holds for: its task, the calls that worked and its solution, whatever the stamps.

    Models reword, so the prose around a query does not count, nor does the last message after a side effect.
    """
    trace = answer.trace if isinstance(answer, Receipt) else Trace.read(answer.trace)
    if trace and trace.calls:
        calls = [call_gist(call.tool, call.arguments) for call in trace.calls if not call.failed]
    else:
        calls = _written([*split_work(answer.request.messages)[1], *answer.steps])
    return subject(answer.request, "" if trace and trace.has_side_effect else answer.solution, calls)


def subject(request: Request, solution: str, calls: Iterable[str] = ()) -> str:
    return digest(task_name(request), gist(solution, with_prose=False), sorted(calls))[:16]


def instance_name(answer: Receipt | Entry) -> str:
    """Of that very text under those stamps, which is what an approval is given to."""
    request = answer.request
    return digest(subject_of(answer), answer.solution, request.key, request.stamps, bool(answer.no_replay))[:16]


def _written(messages: Sequence[Json]) -> list[str]:
    return [call_gist(call["function"]["name"], call["function"]["arguments"]) for call in calls_in(messages)]
