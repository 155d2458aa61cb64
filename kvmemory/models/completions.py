"""Reads an endpoint's chat completion."""

import json
import re
from dataclasses import replace
from typing import Any

from ..domain.causes import Why
from ..domain.messages import Json
from ..text.normalising import repaired
from ..text.thinking import answer_start, unopened_thought
from ..text.tool_calls import call_of, split_calls
from . import providers
from .protocol import Ask, Reply, with_new_ids

# The fields of a message and of a call that OpenAI itself has. The rest are the provider's own.
COMMON_FIELDS = {
    "role",
    "content",
    "refusal",
    "annotations",
    "audio",
    "tool_calls",
    "function_call",
    "id",
    "type",
    "index",
}


def content_of(completion: Any) -> str:
    """With any thinking that the endpoint has left in it."""
    text = completion.choices[0].message.content or ""
    if isinstance(text, list):
        text = "".join(part.get("text", "") for part in text)
    if not isinstance(text, str):
        raise TypeError("its content is no text")
    return text


def reply_of(ask: Ask, completion: Any) -> Reply:
    """Raises AttributeError, LookupError or TypeError for what is no chat completion."""
    choice = completion.choices[0]
    message = choice.message
    flaw = (
        Why.TOKEN_LIMIT(limit=ask.max_new_tokens) if choice.finish_reason == "length" else providers.unfinished(choice)
    )
    content = content_of(completion)
    start = unopened_thought(content) or answer_start(content, is_whole=not flaw)
    text = "" if start is None else content[start:]
    asked = message.tool_calls or ()
    calls = [call_of(call.function.name, _arguments(call.function.arguments)) for call in asked]
    if ask.callable_tools and not calls:  # A server that cannot parse its model's calls leaves them in the text.
        text, calls = split_calls(text, ask.callable_schemas)
    counts = completion.usage
    prompt_tokens = _count(counts, "prompt_tokens")
    reply = Reply.of(
        ask,
        text,
        [] if flaw else with_new_ids(calls),
        flaw=flaw,
        prompt_tokens=prompt_tokens,
        cached_tokens=min(_count(getattr(counts, "prompt_tokens_details", None), "cached_tokens"), prompt_tokens),
        generated_tokens=_count(counts, "completion_tokens"),
    )
    own_fields = [_own_fields(message, call, is_first=not number) for number, call in enumerate(asked)]
    return replace(reply, provider_fields=own_fields, unsafe=providers.unseen(providers.provider_tool(completion)))


def _own_fields(message: Any, call: Any, is_first: bool) -> Json:
    """Those of the message travel with its first call."""
    found = {}
    for name, part in ("message", message if is_first else None), ("call", call), ("function", call.function):
        extra = getattr(part, "model_extra", None) or {}
        if own := {key: value for key, value in extra.items() if key not in COMMON_FIELDS and value not in (None, [])}:
            found[name] = own
    return found and repaired({**found, "id": call.id})


def _arguments(written: Any) -> Any:
    """Half an emoji in them is no reason to refuse a call."""
    try:
        return repaired(json.loads(written)) if re.search(r"\\ud|[\ud800-\udfff]", written, re.I) else written
    except (ValueError, TypeError, RecursionError):
        return written


def _count(counts: object, name: str) -> int:
    return value if isinstance(value := getattr(counts, name, 0), int) else 0
