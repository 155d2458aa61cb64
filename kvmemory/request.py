"""A task as the memory sees it: checked, and keyed."""

import json
import reprlib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from . import inputs
from .digest import digest
from .errors import InputError
from .files import plain_line_ends

Json = Mapping[str, Any]
Task = str | Sequence[Json]

# On a tool call: what its provider wants back with it. It is no part of a key or an entry.
PROVIDER_FIELDS = "provider_fields"

_ROLES = ("system", "user", "assistant", "tool")


@dataclass(frozen=True)
class Request:
    namespace: str
    system: str | None
    tools: tuple[Json, ...]
    messages: tuple[Json, ...]
    stamps: Mapping[str, str]
    # What shapes the answer: a JSON `schema`, `stop` words, and the `settings` of a framework's model.
    form: Json = field(default_factory=dict)
    # The task, where the last user message holds more than that, such as retrieved text.
    question: str | None = None

    @classmethod
    def of(cls, namespace: str, task: Task, system: str | None, tools: object, depends_on: object) -> "Request":
        messages = _messages(task)
        systems = [] if system is None else [inputs.text("The system prompt", system, blank=True)]
        while messages[0]["role"] == "system":
            systems.append(messages.pop(0)["content"])
        if tools is not None and not (isinstance(tools, list | tuple) and all(isinstance(t, Mapping) for t in tools)):
            raise InputError(f"tools is {reprlib.repr(tools)}. Give a list of JSON schemas.")
        system, schemas = normalise("\n\n".join(systems)) or None, plain("tools", tools) if tools else ()
        return cls(namespace, system, tuple(schemas), tuple(messages), inputs.stamps(depends_on))

    def checked(self) -> "Request":
        """One that was made without `of`, after the same checks."""
        namespace = inputs.name("The namespace", self.namespace)
        plain("The response format", self.form)
        checked = Request.of(namespace, self.messages, self.system, self.tools, self.stamps)
        return replace(checked, form=self.form, question=self.question)

    @property
    def task(self) -> str:
        """The last user message, which is what a verifier sees."""
        return self.question or str(last_asked(self.messages) or "")

    @cached_property
    def scope(self) -> str:
        """Entries can serve as each other's examples only within one scope."""
        return digest(self.namespace, self.system, self.tools, *([self.form] if self.form else []))

    @cached_property
    def key(self) -> str:
        return digest(self.scope, [{**each, "content": normalise(each["content"])} for each in self.messages])


def normalise(text: str) -> str:
    """Only what cannot change a meaning: Unicode composition, line ends and outer whitespace."""
    return plain_line_ends(unicodedata.normalize("NFC", text)).strip()


def checked_messages(messages: Sequence[object]) -> list[Json]:
    call_ids: list[object] = []
    return [_message(f"Message {number}", message, call_ids) for number, message in enumerate(messages, 1)]


def with_own_ids(request: Request, task: Task) -> list[Json]:
    """The request's messages with the caller's ids for their tool calls, and with the providers' fields."""
    if isinstance(task, str):
        return list(request.messages)
    calls = [call for message in task for call in message.get("tool_calls") or ()]
    ids = [call.get("id") for call in calls]
    own = {call_number(number): each for number, each in enumerate(ids) if isinstance(each, str) and each.strip()}
    fields = {call_number(number): provider_fields(call) for number, call in enumerate(calls)}
    messages: list[Any] = [dict(each) for each in request.messages]
    for message in messages:
        if "tool_calls" in message:
            message["tool_calls"] = [
                {**call, "id": own.get(call["id"], call["id"]), **fields[call["id"]]} for call in message["tool_calls"]
            ]
        if "tool_call_id" in message:
            message["tool_call_id"] = own.get(message["tool_call_id"], message["tool_call_id"])
    return messages


def provider_fields(call: Json) -> Json:
    """As a part of another spelling of that call."""
    return {PROVIDER_FIELDS: call[PROVIDER_FIELDS]} if isinstance(call.get(PROVIDER_FIELDS), Mapping) else {}


def call_number(number: int) -> str:
    """Nine letters and digits, as the strictest templates and servers demand of an id."""
    return f"call{number:05}"


def _messages(task: Task) -> list[Json]:
    if isinstance(task, str):
        return [{"role": "user", "content": inputs.text("The task", task)}]
    if not isinstance(task, list | tuple):
        raise InputError(f"The task is {reprlib.repr(task)}. Give a string or a list of messages.")
    messages = checked_messages(task)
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
    if message["role"] in ("assistant", "tool"):  # The caller did not write these, and cannot correct them.
        message = inputs.repaired(message)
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
            {"id": call_number(number), "type": "function", "function": function}
            for number, function in enumerate(plain(what, functions), len(call_ids))
        ]
        call_ids += [call.get("id") for call in calls]
    if (answered := message.get("tool_call_id")) is not None:
        # Results of parallel calls arrive in any order, so which call each one answers is part of the task.
        number = next((index for index in reversed(range(len(call_ids))) if call_ids[index] == answered), None)
        kept["tool_call_id"] = (
            inputs.name(f"{what}'s tool_call_id", answered) if number is None else call_number(number)
        )
    return kept


def plain(what: str, value: object) -> Any:
    """A copy in JSON's own types, with sorted keys, so that equal keys also mean equal prompts."""
    try:
        encoded = json.dumps(value, ensure_ascii=False, allow_nan=False, sort_keys=True)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{what} cannot be written as JSON ({error}). Use dicts, lists, strings and numbers."
        ) from None
    return json.loads(inputs.text(what, encoded))


def last_turn_at(messages: Sequence[Json]) -> int:
    """The index of the last user message, or 0 if there is none."""
    return max((index for index, message in enumerate(messages) if message["role"] == "user"), default=0)


def last_asked(messages: Sequence[Json]) -> str | None:
    return next((each["content"] for each in reversed(messages) if each["role"] == "user"), None)
