"""Messages in OpenAI's form, which is how a conversation is held on every floor."""

import json
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..text.normalising import repaired
from . import inputs
from .errors import InputError

Json = Mapping[str, Any]
# On a tool call: what its provider wants back with it. It is no part of a key or an entry.
PROVIDER_FIELDS = "provider_fields"
_ROLES = ("system", "user", "assistant", "tool")


def checked_messages(messages: Sequence[object]) -> list[Json]:
    call_ids: list[object] = []
    return [_message(f"Message {number}", message, call_ids) for number, message in enumerate(messages, 1)]


def provider_fields(call: Json) -> Json:
    """As a part of another spelling of that call."""
    return {PROVIDER_FIELDS: call[PROVIDER_FIELDS]} if isinstance(call.get(PROVIDER_FIELDS), Mapping) else {}


def call_number(number: int) -> str:
    """Nine letters and digits, as the strictest templates and servers demand of an id."""
    return f"call{number:05}"


def _message(what: str, message: object, call_ids: list[object]) -> Json:
    """Keeps what can decide an answer, and so no ids or timestamps. Tool calls are numbered in `call_ids` instead."""
    if not isinstance(message, Mapping) or message.get("role") not in _ROLES:
        raise InputError(f"{what} is {reprlib.repr(message)}. Give a dict with content and a role out of {_ROLES}.")
    if message["role"] in ("assistant", "tool"):  # The caller did not write these, and cannot correct them.
        message = repaired(message)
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
    return next((message["content"] for message in reversed(messages) if message["role"] == "user"), None)


def split_work(messages: Sequence[Json]) -> tuple[Sequence[Json], Sequence[Json]]:
    """The messages up to the first tool call after the last user message, and the rest."""
    start = last_turn_at(messages)
    end = next((index for index in range(start, len(messages)) if messages[index].get("tool_calls")), len(messages))
    return messages[:end], messages[end:]


def without_system(messages: Sequence[Json]) -> Sequence[Json]:
    """From the first message on that is no system prompt."""
    first = next((index for index, message in enumerate(messages) if message["role"] != "system"), None)
    return messages[first:]


def calls_in(messages: Iterable[Json]) -> list[Json]:
    return [call for message in messages for call in message.get("tool_calls", ())]


def tool_call(call_id: str, name: str, arguments: object) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
