"""A task as the memory sees it: checked, and keyed."""

import json
import reprlib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from . import inputs
from .digest import digest
from .errors import InputError
from .files import plain_line_ends

Json = Mapping[str, Any]
Task = str | Sequence[Json]

_ROLES = ("system", "user", "assistant", "tool")


@dataclass(frozen=True)
class Request:
    namespace: str
    system: str | None
    tools: tuple[Json, ...]
    messages: tuple[Json, ...]
    stamps: Mapping[str, str]

    @classmethod
    def of(cls, namespace: str, task: Task, system: str | None, tools: object, depends_on: object) -> "Request":
        messages = _messages(task)
        systems = [] if system is None else [inputs.text("The system prompt", system, blank=True)]
        while messages[0]["role"] == "system":
            systems.append(messages.pop(0)["content"])
        if tools is not None and not (isinstance(tools, list | tuple) and all(isinstance(t, Mapping) for t in tools)):
            raise InputError(f"tools is {reprlib.repr(tools)}. Give a list of JSON schemas.")
        system = normalise("\n\n".join(systems)) or None
        return cls(namespace, system, tuple(_plain("tools", tools or [])), tuple(messages), inputs.stamps(depends_on))

    @property
    def task(self) -> str:
        """The last user message, which is what a verifier sees."""
        return next(str(message["content"]) for message in reversed(self.messages) if message["role"] == "user")

    @cached_property
    def scope(self) -> str:
        """Entries can serve as each other's examples only within one scope."""
        return digest(self.namespace, self.system, self.tools)

    @cached_property
    def key(self) -> str:
        return digest(self.scope, [{**each, "content": normalise(each["content"])} for each in self.messages])


def normalise(text: str) -> str:
    """Only what cannot change a meaning: Unicode composition, line ends and outer whitespace."""
    return plain_line_ends(unicodedata.normalize("NFC", text)).strip()


def _messages(task: Task) -> list[Json]:
    if isinstance(task, str):
        return [{"role": "user", "content": inputs.text("The task", task)}]
    if not isinstance(task, list | tuple):
        raise InputError(f"The task is {reprlib.repr(task)}. Give a string or a list of messages.")
    call_ids: list[object] = []
    messages = [_message(f"Message {number}", message, call_ids) for number, message in enumerate(task, 1)]
    asked = [message["content"] for message in messages if message["role"] == "user"]
    if not asked or not asked[-1].strip():
        raise InputError("The task is empty. Give a user message with some text.")
    if (size := sum(len(message["content"]) for message in messages)) > inputs.MAX_TEXT:
        raise InputError(f"The task has {size:,} characters. Shorten it to at most {inputs.MAX_TEXT:,}.")
    return messages


def _message(what: str, message: object, call_ids: list[object]) -> Json:
    """Keeps what can decide an answer, and so no ids or timestamps. Tool calls are numbered in `call_ids` instead."""
    if not isinstance(message, Mapping) or message.get("role") not in _ROLES:
        raise InputError(f"{what} is {reprlib.repr(message)}. Give a dict with content and a role out of {_ROLES}.")
    content = "" if message.get("content") is None else message["content"]
    kept: dict[str, Any] = {"role": message["role"], "content": inputs.text(f"{what}'s content", content, blank=True)}
    if message.get("name") is not None:
        kept["name"] = inputs.name(f"{what}'s name", message["name"])
    if calls := message.get("tool_calls"):
        try:
            functions = [{part: call["function"][part] for part in ("name", "arguments")} for call in calls]
        except (KeyError, TypeError):
            raise InputError(f"{what} has a tool call without a function's name and arguments. Add them.") from None
        kept["tool_calls"] = [
            {"id": f"call{number:05}", "type": "function", "function": function}
            for number, function in enumerate(_plain(what, functions), len(call_ids))
        ]
        call_ids += [call.get("id") for call in calls]
    if (answered := message.get("tool_call_id")) is not None:
        # Results of parallel calls arrive in any order, so which call each one answers is part of the task.
        number = next((index for index in reversed(range(len(call_ids))) if call_ids[index] == answered), None)
        kept["tool_call_id"] = inputs.name(f"{what}'s tool_call_id", answered) if number is None else f"call{number:05}"
    return kept


def _plain(what: str, value: object) -> Any:
    """A copy in JSON's own types, with sorted keys, so that equal keys also mean equal prompts."""
    try:
        encoded = json.dumps(value, ensure_ascii=False, allow_nan=False, sort_keys=True)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{what} cannot be written as JSON ({error}). Use dicts, lists, strings and numbers."
        ) from None
    return json.loads(inputs.text(what, encoded))
