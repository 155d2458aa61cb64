"""Anthropic's messages. One of them can hold several tools' results, which are a turn each to the loop."""

import json
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

from ..domain.errors import InputError
from ..domain.messages import Json, tool_call
from ..loop import Ask, Call, Reply, Turn
from .bodies import Fields
from .events import Event
from .protocol import Chat, Function, Listener, Message, Protocol, Writer, count, finish_reason, last_usage
from .refusal import Refusal

_ROLES = "user", "assistant", "system"
# These cannot change an answer.
_NEUTRAL = "metadata", "service_tier", "cache_control", "inference_geo", "speed", "diagnostics"
_THOUGHTS = "thinking", "redacted_thinking"
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


class _Writer(Writer):
    def __init__(self, model: str, body: Json) -> None:
        super().__init__(model, body)
        self._head = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant", "model": model}
        self._has_text = False

    def whole(self, turn: Turn) -> Json:
        content = _blocks(turn.result.shown, turn.result.tool_calls)
        return {**self._head, "content": content, **_ending(turn), "usage": _usage(turn)}

    def opening(self) -> list[Event]:
        nothing_yet: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
        usage = {"input_tokens": 0, "output_tokens": 0}
        return [_event("message_start", message={**self._head, **nothing_yet, "usage": usage})]

    def text(self, piece: str) -> list[Event]:
        events = [_event("content_block_delta", index=0, delta={"type": "text_delta", "text": piece})]
        if not self._has_text:
            self._has_text = True
            events.insert(0, _event("content_block_start", index=0, content_block={"type": "text", "text": ""}))
        return events

    def calls(self, turn: Turn) -> list[Event]:
        events = [_event("content_block_stop", index=0)] if self._has_text else []
        for index, block in enumerate(_blocks("", turn.result.tool_calls), len(events)):
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"], ensure_ascii=False)}
            events += [
                _event("content_block_start", index=index, content_block={**block, "input": {}}),
                _event("content_block_delta", index=index, delta=delta),
                _event("content_block_stop", index=index),
            ]
        return events

    def closing(self, turn: Turn) -> list[Event]:
        return [_event("message_delta", delta=_ending(turn), usage=_usage(turn)), _event("message_stop")]


class _Listener(Listener):
    def __init__(self) -> None:
        self._message: dict[str, Any] = {}
        self._blocks: dict[int, dict[str, Any]] = {}

    def hear(self, event: Event) -> Json | None:
        value: Json = event.value
        match value.get("type"):
            case "error":
                return value
            case "message_start":
                self._message = dict(value["message"])
            case "content_block_start":
                self._blocks[value["index"]] = dict(value["content_block"])
            case "content_block_delta":
                self._add(self._blocks[value["index"]], value["delta"])
            case "message_delta":
                counts = {name: number for name, number in (value.get("usage") or {}).items() if number is not None}
                self._message |= {**value["delta"], "usage": (self._message.get("usage") or {}) | counts}
                self.is_closing = True
            case "message_stop":
                self.is_closing = self.is_complete = True
        return None

    def whole(self) -> Json:
        return {**self._message, "content": list(self._blocks.values())}

    def _add(self, block: dict[str, Any], delta: Json) -> None:
        """Only what the loop reads. The client gets the events themselves."""
        if delta["type"] == "text_delta":
            block["text"] += delta["text"]
        elif delta["type"] == "input_json_delta" and delta["partial_json"]:
            block["input"] = (block["input"] if isinstance(block.get("input"), str) else "") + delta["partial_json"]
        elif delta["type"] == "citations_delta":
            block["citations"] = [delta["citation"]]


class Anthropic(Protocol):
    name = "anthropic"
    path = "/messages"
    limits = ("max_tokens",)
    keyed_headers = ("anthropic-beta",)
    other_headers = ("anthropic-version",)
    writer = _Writer
    listener = _Listener

    def read(self, fields: Fields) -> Chat:
        fields.skip(*_NEUTRAL)
        choice = fields.value.get("tool_choice")
        if choice == {"type": "auto"}:
            fields.skip("tool_choice")
        # The second is its name in the beta.
        forms = fields.inner("output_config").inner("format"), fields.inner("output_format")
        schemas = [form.need("schema", dict) for form in forms if form.take("type", str)]
        return Chat(
            system=fields.text("system"),
            messages=[turn for message in fields.each("messages", apart=True) for turn in _messages(message)],
            functions=[_function(tool) for tool in fields.each("tools")],
            tool_choice=choice,
            stop=fields.take("stop_sequences", list),
            schema=schemas[0] if schemas else None,
        )

    def native(self, turn: Json) -> Json:
        if turn["role"] == "tool":
            result = {"type": "tool_result", "tool_use_id": turn["tool_call_id"], "content": turn["content"]}
            return {"role": "user", "content": [result]}
        # An empty message is refused, and a rejected attempt can be one.
        blocks = _blocks(turn["content"] if turn["content"].strip() else "", turn.get("tool_calls", ()))
        return {"role": turn["role"], "content": blocks or "(nothing)"}

    def messages(self, natives: Sequence[Json]) -> Sequence[Json]:
        """The results of one reply's calls must be in one message."""
        joined: list[Json] = []
        for message in natives:
            before = joined[-1]["content"] if joined else None
            follows_result = isinstance(before, list) and before and before[-1]["type"] == "tool_result"
            if follows_result and message["role"] == "user" and isinstance(message["content"], list):
                joined[-1] = {**joined[-1], "content": [*joined[-1]["content"], *message["content"]]}
            else:
                joined.append(message)
        return joined

    def reply(self, ask: Ask, whole: Json) -> Reply:
        blocks, usage = whole["content"], whole.get("usage")
        cached = count(usage, "cache_read_input_tokens")
        calls = [block for block in blocks if block["type"] == "tool_use"]
        return Reply.of(
            ask,
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            [Call.of(call["name"], call["input"], call["id"]) for call in calls],
            facts=[whole],
            prompt_tokens=count(usage, "input_tokens") + count(usage, "cache_creation_input_tokens") + cached,
            cached_tokens=cached,
            generated_tokens=count(usage, "output_tokens"),
        )

    def error(self, refusal: Refusal) -> Json:
        return refusal.for_anthropic()

    def error_event(self, error: Json) -> Event:
        return Event.of(error, "error")


def _messages(fields: Fields) -> Iterator[Message]:
    role = fields.need("role", str)
    if role not in _ROLES:
        raise InputError(f"{fields.path}.role is {role[:40]!r}. Use one of {', '.join(_ROLES)}.")
    if not isinstance(fields.value.get("content"), list):
        yield Message(turn={"role": role, "content": fields.text("content")}, native=fields.value, rest=fields.rest)
        return
    blocks = fields.each("content", apart=True)
    results = [block for block in blocks if block.value.get("type") == "tool_result"]
    for result in results:
        result.skip("type", "cache_control")
        turn = {"role": "tool", "tool_call_id": result.need("tool_use_id", str), "content": result.text("content")}
        failed = bool(result.take("is_error", bool))
        rest = {**fields.rest, **result.rest, **({result.path: "failed"} if failed else {})}
        yield Message(turn=turn, native={**fields.value, "content": [result.value]}, rest=rest, failed=failed)
    others = [block for block in blocks if block.value.get("type") != "tool_result"]
    if others or not results:
        yield _message(role, fields, others)


def _message(role: str, fields: Fields, blocks: Sequence[Fields]) -> Message:
    texts, calls, rest = [], [], dict(fields.rest)
    for block in blocks:
        kind = block.need("type", str)
        if kind == "tool_use":
            block.skip("cache_control")
            calls.append(tool_call(block.need("id", str), block.need("name", str), block.need("input", dict)))
        elif kind not in _THOUGHTS:
            texts.append(block.as_text())
        rest |= block.rest
    turn = {"role": role, "content": "\n".join(texts), **({"tool_calls": calls} if calls else {})}
    return Message(turn=turn, native={**fields.value, "content": [block.value for block in blocks]}, rest=rest)


def _function(tool: Fields) -> Function:
    if (kind := tool.take("type", str)) not in (None, "custom"):
        raise tool.unreadable(kind)
    tool.skip("cache_control", "eager_input_streaming")
    return Function(
        name=tool.need("name", str),
        description=tool.take("description", str),
        parameters=tool.need("input_schema", dict),
    )


def _blocks(text: str, calls: Sequence[Json]) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": text}] if text else []
    for call in calls:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        given = {} if isinstance(arguments, str) else arguments
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": given})
    return blocks


def _event(kind: str, **fields: object) -> Event:
    return Event.of({"type": kind, **fields}, kind)


def _ending(turn: Turn) -> Json:
    return {"stop_reason": _STOP_REASONS[finish_reason(turn)], "stop_sequence": None}


def _usage(turn: Turn) -> Json:
    prompt, cached, generated = last_usage(turn)
    return {
        "input_tokens": prompt - cached,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": cached,
        "output_tokens": generated,
    }
