"""Joins the chunks of a streamed chat completion into the one that would have come whole."""

from typing import Any

from ..domain.messages import Json

# Endpoints send these whole, and some send them again in every chunk. Other strings come in pieces.
_WHOLE = "role", "id", "type", "name"


class Chunks:
    """Raises AttributeError, LookupError or TypeError for what is no chunk."""

    def __init__(self) -> None:
        self._outer: dict[str, Any] = {}
        self._choice: dict[str, Any] = {}
        self._message: dict[str, Any] = {}
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[object, dict[str, Any]] = {}

    def add(self, chunk: Json) -> None:
        self._outer |= {name: value for name, value in chunk.items() if value}
        for choice in chunk.get("choices") or ():
            self._choice |= {name: value for name, value in choice.items() if value and name != "delta"}
            delta = dict(choice.get("delta") or {})
            for call in delta.pop("tool_calls", None) or ():
                _join(self._call_for(call), call)
            if isinstance(delta.get("content"), list):
                delta["content"] = "".join(part.get("text", "") for part in delta["content"])
            _join(self._message, delta)

    @property
    def text(self) -> str:
        return str(self._message.get("content", ""))

    @property
    def is_finished(self) -> bool:
        return "finish_reason" in self._choice

    def whole(self) -> Json:
        """A stream that never said why it ended may have been cut, so it gets a reason that counts as unfinished."""
        calls = [{**call, "function": {"name": "", "arguments": "", **call["function"]}} for call in self._calls]
        message = {"role": "assistant", **self._message, "tool_calls": calls}
        return {**self._outer, "choices": [{"finish_reason": "stream_ended", **self._choice, "message": message}]}

    def _call_for(self, piece: Json) -> dict[str, Any]:
        """Some endpoints give every call the same index, or none, so a new id also begins a new call."""
        call = self._by_index.get(piece.get("index"))
        if call is None or (piece.get("id") and call.get("id") and piece["id"] != call["id"]):
            call = self._by_index[piece.get("index")] = {"type": "function", "function": {}}
            self._calls.append(call)
        return call


def _join(whole: dict[str, Any], piece: Json) -> None:
    for name, value in piece.items():
        if isinstance(value, dict):
            _join(whole.setdefault(name, {}), value)
        elif isinstance(value, str | list) and name in whole and name not in _WHOLE:
            whole[name] = whole[name] + value
        elif value not in (None, ""):
            whole[name] = value
