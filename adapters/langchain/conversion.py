"""Between LangChain's messages and tools, and the core's."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from kvmemory import Cause, Why
from kvmemory.loop import Call, Conversation, Json, Outcome, Tool

from ..marks import KEY, marked_call

_CORE_ROLES = "system", "user", "assistant", "tool"
_ROLES = {"human": "user", "ai": "assistant", "developer": "system", "function": "tool"}
# Blocks of an assistant's message that repeat its tool calls, or are its notes to itself.
_UNSPOKEN = {
    "tool_call",
    "invalid_tool_call",
    "tool_use",
    "function_call",
    "reasoning",
    "thinking",
    "redacted_thinking",
}


def conversation(messages: Sequence[BaseMessage], **more: Any) -> Conversation:
    """`more` has the other fields of a Conversation."""
    unkeyed = (_why_unkeyed(message, number) for number, message in enumerate(messages, 1))
    return Conversation(
        messages=[_message(message) for message in messages],
        unkeyed=next(filter(None, unkeyed), None),
        barred=Why.NOT_KEPT() if any(map(_is_unkept, messages)) else None,
        **more,
    )


def native(message: Json) -> AnyMessage:
    if message["role"] == "tool":
        return ToolMessage(message["content"], tool_call_id=message.get("tool_call_id", ""))
    if message["role"] != "assistant":
        return HumanMessage(message["content"])
    valid, invalid = calls(message.get("tool_calls", ()))
    return AIMessage(message["content"], tool_calls=valid, invalid_tool_calls=invalid)


def calls(tool_calls: Sequence[Json]) -> tuple[list[Any], list[Any]]:
    """Those that can be made, and those that cannot."""
    valid, invalid = [], []
    for given in tool_calls:
        call = Call.of(given["function"]["name"], given["function"]["arguments"])
        spelled = {"id": given["id"], "name": call.name, "args": call.arguments}
        if call.error:
            invalid.append({**spelled, "error": call.error, "type": "invalid_tool_call"})
        else:
            valid.append({**spelled, "type": "tool_call"})
    return valid, invalid


def tool_of(given: Any) -> Tool:
    if isinstance(given, Tool):
        return given
    # LangChain would make a function of Anthropic's own tools, and refuse Gemini's.
    if tool := Tool.in_provider_form(given):
        return tool
    converted = convert_to_openai_tool(given)
    if isinstance(given, Mapping) or "function" not in converted:
        return Tool.of(converted)
    function = converted["function"]
    wrapped = [inner for name in ("func", "coroutine") if (inner := getattr(given, name, None))]
    functions = [given]
    if isinstance(given, BaseTool):
        functions = wrapped or [given._run, given._arun]  # noqa: SLF001 (a subclass's own code is in these)
    return Tool.described(
        function["name"],
        function.get("description"),
        function.get("parameters"),
        functions=functions,
        declared=[given, *wrapped],
    )


def last_reply(messages: Sequence[BaseMessage]) -> AIMessage:
    return next((message for message in reversed(messages) if isinstance(message, AIMessage)), AIMessage(""))


def outcome_on(message: BaseMessage) -> Outcome | None:
    """What the middleware has written on a tool's message."""
    values = _marks(message).get("outcome")
    return Outcome.read(values) if values else None


def _marks(message: BaseMessage) -> Json:
    return message.response_metadata.get(KEY) or {}


def _is_unkept(message: BaseMessage) -> bool:
    outcome = outcome_on(message)
    return _marks(message).get("keep") is False or (outcome is not None and not outcome.keep)


def _role(message: BaseMessage) -> str:
    kind = getattr(message, "role", None) or message.type.removesuffix("MessageChunk").lower()
    return _ROLES.get(kind, kind)


def _blocks(message: BaseMessage) -> Sequence[Any]:
    return [message.content] if isinstance(message.content, str) else message.content


def _text(block: Any) -> str | None:
    if isinstance(block, str):
        return block
    return block["text"] if block.get("type") == "text" and isinstance(block.get("text"), str) else None


def _why_unkeyed(message: BaseMessage, number: int) -> Cause | None:
    """What it has that the core's form leaves out."""
    role = _role(message)
    if role not in _CORE_ROLES:
        return Why.UNKNOWN_ROLE(number=number, role=role)
    for block in _blocks(message):
        if _text(block) is None and (role != "assistant" or block.get("type") not in _UNSPOKEN):
            return Why.NOT_TEXT(number=number, type=block.get("type"))
    return None


def _message(message: BaseMessage) -> Json:
    role = _role(message)
    role = role if role in _CORE_ROLES else "user"
    texts = [text for text in map(_text, _blocks(message)) if text is not None]
    converted: dict[str, Any] = {"role": role, "content": "\n".join(texts)}
    if message.name and role == "user":
        converted["name"] = message.name
    if isinstance(message, ToolMessage):
        converted["tool_call_id"] = message.tool_call_id or "none"
    if isinstance(message, AIMessage) and (made := [*message.tool_calls, *message.invalid_tool_calls]):
        marks = message.additional_kwargs.get(KEY) or {}
        converted["tool_calls"] = [
            marked_call(call.get("id") or "none", call.get("name") or "", call.get("args"), marks) for call in made
        ]
    return converted
