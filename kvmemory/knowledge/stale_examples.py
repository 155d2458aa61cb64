"""Shows an entry whose tools' data has changed: its calls, and neither their results nor its answer.

The calls of the first turn were made before anything was read, and are shown whole. A later call may have copied from
a result, or computed from it. So it loses the words that an earlier result has and the numbers, apart from those that
the task, the system prompt, the tools or the first calls have too. A query keeps all but its strings and numbers.
"""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from ..domain.entry import Entry
from ..domain.messages import Json, call_number, tool_call
from ..domain.results import Example
from ..domain.trace import Trace, TracedCall
from ..text import masking

_SHOWN_CALLS = 20
# Providers and chat templates demand a result for each call, and a reply before the next user message.
_NO_RESULT = "[This result is out of date, and is left out.]"
_NO_ANSWER = "[The answer came from those results, and is left out.]"
_COPIED = "<from an earlier result>"

_WORD = re.compile(r"[^\W_]+")
_RUN_OF_COPIES = re.compile(r"\0(?:[^\w\0'\"()]{0,3}\0)*")
_NUMBER_IN_QUERY = re.compile(r"(?<!\w)(?<!limit )\d+(?:\.\d+)?", re.IGNORECASE)


def calls_only(entry: Entry, score: float) -> Example | None:
    """None if it has no calls that worked. Its `solution` has a call on each line."""
    trace = Trace.read(entry.trace)
    calls = _without_copies(entry, trace.calls)[-_SHOWN_CALLS:] if trace else []
    if not calls:
        return None
    turns: list[Json] = [entry.turns[0]]
    for _, of_turn in groupby(enumerate(calls), key=lambda numbered: numbered[1][0].turn):
        made = [tool_call(call_number(number), call.tool, arguments) for number, (call, arguments) in of_turn]
        turns.append({"role": "assistant", "content": "", "tool_calls": made})
        turns += [{"role": "tool", "tool_call_id": call["id"], "content": _NO_RESULT} for call in made]
    turns.append({"role": "assistant", "content": _NO_ANSWER})
    solution = "\n".join(f"{call.tool}({_written(arguments)})" for call, arguments in calls)
    return Example(id=entry.id, task=entry.task, solution=solution, score=score, turns=tuple(turns), calls_only=True)


def _without_copies(entry: Entry, calls: Sequence[TracedCall]) -> list[tuple[TracedCall, Json]]:
    """The calls that worked, each with the arguments to show."""
    sieve = _Sieve(entry.task, f"{entry.system or ''} {_written(entry.tools)}")
    shown = []
    for index, (_, grouped) in enumerate(groupby(calls, key=lambda call: call.turn)):
        of_turn = list(grouped)
        for call in of_turn:
            if not call.failed:
                shown.append((call, sieve.arguments(call.arguments) if index else call.arguments))
        for call in of_turn:
            sieve.note(call, is_first=not index)
    return shown


class _Sieve:
    def __init__(self, task: str, setting: str) -> None:
        # A number in a tool's schema or the system prompt may equal one in a result by chance.
        self._given = _words(task) | {word for word in _words(setting) if word.isalpha()}
        # None once a result was too long to keep, so that any word may have been in it.
        self._read: set[str] | None = set()

    def note(self, call: TracedCall, *, is_first: bool) -> None:
        if is_first:
            self._given |= {word for word in _words(_written(call.arguments)) if word.isalpha()}
        if call.result is None or self._read is None:
            self._read = None
        else:
            self._read |= _words(call.result) | _words(_unescaped(call.result))

    def arguments(self, arguments: Json) -> Json:
        return {name: self._value(value) for name, value in arguments.items()}

    def _value(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self._text(name): self._value(inner) for name, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self._value(inner) for inner in value]
        if isinstance(value, str):
            return self._query(value) if masking.is_query(value) else self._text(value)
        return _COPIED if any(map(self._is_copied, _words(_written(value)))) else value

    def _text(self, text: str) -> str:
        marked = _WORD.sub(lambda word: "\0" if self._is_copied(word[0].casefold()) else word[0], text)
        return _RUN_OF_COPIES.sub(_COPIED, marked)

    def _query(self, query: str) -> str:
        """The names of tables and columns may have been read too, but they are the method."""
        pieces = []
        end = 0
        for match in masking.literals(query):
            pieces += [self._numbers(query[end : match.start()]), self._text(match[0])]
            end = match.end()
        return "".join([*pieces, self._numbers(query[end:])])

    def _numbers(self, code: str) -> str:
        return _NUMBER_IN_QUERY.sub(lambda number: self._text(number[0]), code)

    def _is_copied(self, word: str) -> bool:
        if word in self._given:
            return False
        return self._read is None or word in self._read or any(map(str.isdigit, word))


def _words(text: str) -> set[str]:
    return {word.casefold() for word in _WORD.findall(text)}


def _unescaped(text: str) -> str:
    """A result in JSON may spell a letter as an escape, or have one before a word."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), text)
    return re.sub(r"\\[nrt]", " ", text)


def _written(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
