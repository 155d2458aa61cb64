"""OpenAI's chat completions."""

import json
import secrets
import time
from typing import Any

from ..domain.errors import InputError
from ..domain.messages import Json, tool_call
from ..loop import Ask, Call, Reply, Turn
from ..models.chunks import Chunks
from .bodies import Fields
from .events import Event
from .protocol import Chat, Function, Listener, Message, Protocol, Writer, count, finish_reason, last_usage
from .refusal import Refusal

_DONE = Event((b"data: [DONE]",))
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
# These cannot change an answer.
_NEUTRAL = """stream_options user safety_identifier metadata store service_tier prediction prompt_cache_key
    prompt_cache_options prompt_cache_retention""".split()  # noqa: SIM905
# With any other value, each of these asks for something that a stored answer does not have.
_PLAIN: dict[str, object] = {"n": 1, "logprobs": False, "modalities": ["text"], "functions": [], "moderation": None}


class _Writer(Writer):
    def __init__(self, model: str, body: Json) -> None:
        super().__init__(model, body)
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model}

    def whole(self, turn: Turn) -> Json:
        message: dict[str, Any] = {"role": "assistant", "content": turn.result.shown, "refusal": None}
        if turn.result.tool_calls:
            message |= {"content": turn.result.text or None, "tool_calls": _native_calls(turn.result.tool_calls)}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason(turn)}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(turn)}

    def opening(self) -> list[Event]:
        return [self._delta({"role": "assistant", "content": ""})]

    def text(self, piece: str) -> list[Event]:
        return [self._delta({"content": piece})]

    def calls(self, turn: Turn) -> list[Event]:
        calls = _native_calls(turn.result.tool_calls)
        return [self._delta({"tool_calls": [{"index": index, **call}]}) for index, call in enumerate(calls)]

    def closing(self, turn: Turn) -> list[Event]:
        counts = [self._chunk(choices=[], usage=_usage(turn))] if _wants_usage(self.body) else []
        return [self._delta({}, finish_reason(turn)), *counts, _DONE]

    def _delta(self, delta: Json, reason: str | None = None) -> Event:
        return self._chunk(choices=[{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}])

    def _chunk(self, **fields: object) -> Event:
        return Event.of({**self._head, "object": "chat.completion.chunk", **fields})


class _Listener(Listener):
    def __init__(self) -> None:
        self._chunks = Chunks()

    def hear(self, event: Event) -> Json | None:
        if event.data.startswith(b"[DONE]"):
            self.is_closing = self.is_complete = True
            return None
        chunk: Json = event.value
        if chunk.get("error"):
            return chunk
        self._chunks.add(chunk)
        self.is_closing = self.is_complete = self._chunks.is_finished
        return None

    def whole(self) -> Json:
        return self._chunks.whole()


class OpenAI(Protocol):
    name = "openai"
    path = "/chat/completions"
    limits = "max_completion_tokens", "max_tokens"
    keyed_headers = ("openai-beta",)
    writer = _Writer
    listener = _Listener

    def read(self, fields: Fields) -> Chat:
        for name, plain in _PLAIN.items():
            if fields.value.get(name) not in (None, plain):
                raise InputError(f"{name} asks for more than one answer in text, which is all that the memory holds.")
        fields.skip(*_NEUTRAL, *_PLAIN, "stop")
        choice = fields.value.get("tool_choice")
        if choice == "auto":
            fields.skip("tool_choice")
        return Chat(
            messages=[_message(message) for message in fields.each("messages", apart=True)],
            functions=[_function(tool) for tool in fields.each("tools")],
            tool_choice=choice,
            stop=fields.value.get("stop"),
            schema=_schema(fields.inner("response_format")),
        )

    def native(self, turn: Json) -> Json:
        return {**turn, "tool_calls": _native_calls(turn["tool_calls"])} if turn.get("tool_calls") else turn

    def reply(self, ask: Ask, whole: Json) -> Reply:
        message, usage = whole["choices"][0]["message"], whole.get("usage") or {}
        text = message.get("content") or ""
        calls = message.get("tool_calls") or ()
        prompt_tokens = count(usage, "prompt_tokens")
        return Reply.of(
            ask,
            text if isinstance(text, str) else "".join(part.get("text", "") for part in text),
            [Call.of(call["function"]["name"], call["function"]["arguments"], call.get("id") or "") for call in calls],
            facts=[whole],
            prompt_tokens=prompt_tokens,
            cached_tokens=min(count(usage.get("prompt_tokens_details"), "cached_tokens"), prompt_tokens),
            generated_tokens=count(usage, "completion_tokens"),
        )

    def error(self, refusal: Refusal) -> Json:
        return refusal.for_openai()

    def error_event(self, error: Json) -> Event:
        return Event.of(error)

    def counting(self, body: Json) -> Json:
        return {} if body.get("stream_options") else {"stream_options": {"include_usage": True}}

    def is_only_count(self, event: Event) -> bool:
        return event.data.startswith(b"{") and not event.value.get("choices") and bool(event.value.get("usage"))


def _message(fields: Fields) -> Message:
    role = fields.need("role", str)
    if role not in _ROLES:
        raise InputError(f"{fields.path}.role is {role[:40]!r}. Use one of {', '.join(_ROLES)}.")
    fields.skip("parsed", "cache_control")  # The SDKs' helpers add the first.
    turn: dict[str, Any] = {"role": _ROLES[role], "content": fields.text("content")}
    if name := fields.take("name", str):
        turn["name"] = name
    if role == "tool":
        turn["tool_call_id"] = fields.need("tool_call_id", str)
    if calls := fields.each("tool_calls"):
        turn["tool_calls"] = [_call(call) for call in calls]
    return Message(turn=turn, native=fields.value, rest=fields.rest)


def _call(fields: Fields) -> Json:
    function = _inner_function(fields)
    fields.skip("index")
    function.skip("parsed_arguments")
    call = Call.of(function.need("name", str), function.take("arguments", str) or "")
    return tool_call(fields.need("id", str), call.name, call.arguments)


def _function(tool: Fields) -> Function:
    function = _inner_function(tool)
    tool.skip("cache_control")
    return Function(
        name=function.need("name", str),
        description=function.take("description", str),
        parameters=function.take("parameters", dict),
    )


def _inner_function(fields: Fields) -> Fields:
    if (kind := fields.take("type", str)) not in (None, "function"):
        raise fields.unreadable(kind)
    return fields.inner("function")


def _schema(form: Fields) -> Json | None:
    kind = form.take("type", str)
    if kind == "json_schema":
        return form.inner("json_schema").take("schema", dict) or {"type": "object"}
    if kind not in (None, "text", "json_object"):
        raise form.unreadable(kind)
    return {"type": "object"} if kind == "json_object" else None


def _native_calls(calls: list[Json]) -> list[Json]:
    natives: list[Json] = []
    for call in calls:
        arguments = call["function"]["arguments"]
        written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        natives.append(tool_call(call["id"], call["function"]["name"], written))
    return natives


def _usage(turn: Turn) -> Json:
    prompt, cached, generated = last_usage(turn)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": generated,
        "total_tokens": prompt + generated,
        "prompt_tokens_details": {"cached_tokens": cached},
    }


def _wants_usage(body: Json) -> bool:
    options = body.get("stream_options")
    return isinstance(options, dict) and bool(options.get("include_usage"))
