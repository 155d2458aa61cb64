"""What a solution took from its task, and what is left of it without that: its method."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..text import masking, similarity
from ..util.digest import digest
from .entry import Entry
from .messages import Json, calls_in, last_turn_at

_MOST_STRINGS = 200
# A solution of so few words is an answer, such as "Yes", and shows no method.
_BARE_ANSWER = 3


def values_of(entry: Entry, task_shape: str) -> set[str]:
    """The parts of its task that it quotes, or gives to a tool."""
    arguments = [text for call in _calls(entry) for text in _strings(call["arguments"])]
    return masking.values_taken(task_shape, [*arguments[:_MOST_STRINGS], *_quoting(entry.solution)])


def method_of(entry: Entry) -> str:
    """Equal for solutions that differ only in their values. Where there are calls, those are the solution."""
    task_shape = similarity.shape(entry.task)
    if calls := _calls(entry):
        # One call for each item of a list is one method, however long the list.
        return digest(list(dict.fromkeys(_call_without_values(call, task_shape) for call in calls)))
    solution = masking.without_values(entry.solution, task_shape)
    is_bare = len(similarity.shape(entry.solution[:200]).split()) <= _BARE_ANSWER and "(" not in solution
    return digest(solution, masking.masked(task_shape, values_of(entry, task_shape)) if is_bare else "")


def _quoting(solution: str) -> list[str]:
    """A bare answer that repeats a word of the task, as in "Tea or coffee?", has taken no value."""
    return [solution] if "'" in solution or '"' in solution else []


def _calls(entry: Entry) -> list[Json]:
    return [call["function"] for call in calls_in([*entry.messages[last_turn_at(entry.messages) :], *entry.steps])]


def _call_without_values(call: Json, task_shape: str) -> str:
    """An argument of one word, or one that is in the task, is a value as a whole."""
    longer = [text for text in _strings(call["arguments"]) if len(text.split(maxsplit=1)) > 1]
    own = [text for text in longer[:_MOST_STRINGS] if len(text) > 200 or similarity.shape(text) not in task_shape]
    arguments = _parsed(call["arguments"])
    names = sorted(arguments) if isinstance(arguments, Mapping) else []
    return digest(call["name"], names, [masking.without_values(text, task_shape) for text in own])


def _parsed(arguments: Any) -> Any:
    """A call's arguments may have been given as the text of JSON."""
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            return json.loads(arguments)
    return arguments


def _strings(arguments: Any) -> Iterator[str]:
    waiting = [_parsed(arguments)]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, Mapping):
            waiting += [value[name] for name in sorted(value)]
        elif isinstance(value, list | tuple):
            waiting += value
