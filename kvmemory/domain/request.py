"""A task as the memory sees it: checked, and keyed."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ..text.normalising import normalise
from ..util.digest import digest
from . import inputs
from .errors import InputError
from .messages import Json, call_number, checked_messages, last_asked, plain, provider_fields, split_work

Task = str | Sequence[Json]
# In a form: the hash of an HTTP request's other fields, such as its temperature. They part keys, but not examples.
FIELDS = "fields"


@dataclass(frozen=True, kw_only=True)
class Request:
    namespace: str
    system: str | None = None
    tools: tuple[Json, ...] = ()
    messages: tuple[Json, ...] = ()
    stamps: Mapping[str, str] = field(default_factory=dict)
    # What shapes the answer: a JSON `schema`, `stop` words, and the `settings` of a framework's model.
    form: Json = field(default_factory=dict)
    # The task, where the last user message holds more than that, such as retrieved text.
    question: str | None = None
    # Stands for the system prompt in the key.
    system_key: str | None = None

    @classmethod
    def of(
        cls,
        namespace: str,
        task: Task,
        system: str | None,
        tools: object,
        depends_on: object,
        system_key: object = None,
    ) -> "Request":
        messages = _messages(task)
        systems = [] if system is None else [inputs.text("The system prompt", system, blank=True)]
        while messages[0]["role"] == "system":
            systems.append(messages.pop(0)["content"])
        is_list = isinstance(tools, list | tuple) and all(isinstance(tool, Mapping) for tool in tools)
        if tools is not None and not is_list:
            raise InputError(f"tools is {reprlib.repr(tools)}. Give a list of JSON schemas.")
        return cls(
            namespace=namespace,
            system=normalise("\n\n".join(systems)) or None,
            tools=tuple(plain("tools", tools)) if tools else (),
            messages=tuple(messages),
            stamps=inputs.stamps(depends_on),
            system_key=None if system_key is None else inputs.name("system_key", system_key),
        )

    def checked(self) -> "Request":
        """One that was made without `of`, after the same checks."""
        namespace = inputs.name("The namespace", self.namespace)
        plain("The response format", self.form)
        checked = Request.of(namespace, self.messages, self.system, self.tools, self.stamps, self.system_key)
        return replace(checked, form=self.form, question=self.question)

    @property
    def task(self) -> str:
        """The last user message, which is what a verifier sees."""
        return self.question or str(last_asked(self.messages) or "")

    @cached_property
    def scope(self) -> str:
        """Entries can serve as each other's examples only within one scope."""
        system = self.system if self.system_key is None else {"key": self.system_key}
        return digest(self.namespace, system, self.tools, *([self.form] if self.form else []))

    @cached_property
    def key(self) -> str:
        return digest(self.scope, self.normal_messages)

    @cached_property
    def opening_key(self) -> str:
        """The key of its task without the tool calls that have been made for that."""
        opening, work = split_work(self.messages)
        return replace(self, messages=tuple(opening)).key if work else self.key

    @property
    def normal_messages(self) -> list[Json]:
        return [{**message, "content": normalise(message["content"])} for message in self.messages]


def with_own_ids(request: Request, task: Task) -> list[Json]:
    """The request's messages with the caller's ids for their tool calls, and with the providers' fields."""
    if isinstance(task, str):
        return list(request.messages)
    own_ids: dict[str, str] = {}
    fields: dict[str, Json] = {}
    calls = (call for message in task for call in message.get("tool_calls") or ())
    for number, call in enumerate(calls):
        fields[call_number(number)] = provider_fields(call)
        if isinstance(call.get("id"), str) and call["id"].strip():
            own_ids[call_number(number)] = call["id"]
    messages: list[Any] = [dict(message) for message in request.messages]
    for message in messages:
        if "tool_calls" in message:
            message["tool_calls"] = [
                {**call, "id": own_ids.get(call["id"], call["id"]), **fields[call["id"]]}
                for call in message["tool_calls"]
            ]
        if "tool_call_id" in message:
            message["tool_call_id"] = own_ids.get(message["tool_call_id"], message["tool_call_id"])
    return messages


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
