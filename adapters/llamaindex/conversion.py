"""Between LlamaIndex's messages and tools, and the core's."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.base.llms.types import (
    CachePoint,
    ChatMessage,
    ChatResponse,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)
from llama_index.core.llms import LLM
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.tools import BaseTool

from kvmemory import Cause, Why
from kvmemory.loop import Conversation, Json, Tool

from ..marks import KEY, marked_call

_ROLES = {"developer": "system", "model": "assistant", "chatbot": "assistant", "function": "tool"}


class ExampleMessage(ChatMessage):
    """Put there by `KVMemoryBlock`, and so no part of the task."""


def conversation(messages: Sequence[ChatMessage], llm: LLM | None, **more: Any) -> Conversation:
    """`more` has the other fields of a Conversation."""
    is_unkept = any(_marks(message).get("keep") is False for message in messages)
    return Conversation(
        messages=[_message(message, llm) for message in messages],
        unkeyed=_why_unkeyed(messages),
        barred=Why.NOT_KEPT() if is_unkept else None,
        **more,
    )


def marked(message: ChatMessage, marks: Json) -> ChatMessage:
    """With these marks of ours in place of any that it has. A wrapped LLM is sent none."""
    if _marks(message) == marks:
        return message
    others = {name: value for name, value in message.additional_kwargs.items() if name != KEY}
    return message.model_copy(update={"additional_kwargs": {**others, KEY: marks} if marks else others})


def native(message: Json) -> ChatMessage:
    blocks: list[Any] = [TextBlock(text=message["content"])] if message["content"] else []
    for call in message.get("tool_calls", ()):
        function = call["function"]
        blocks.append(
            ToolCallBlock(tool_call_id=call["id"], tool_name=function["name"], tool_kwargs=function["arguments"])
        )
    answered = {"tool_call_id": message["tool_call_id"]} if "tool_call_id" in message else {}
    return ChatMessage(role=message["role"], blocks=blocks, additional_kwargs=answered)


def calls_in(message: ChatMessage, llm: LLM | None) -> list[tuple[str, str, Any]]:
    """Ids, names and arguments. An integration that has no blocks for them keeps them where only it knows."""
    blocks = [block for block in message.blocks if isinstance(block, ToolCallBlock)]
    if blocks or not isinstance(llm, FunctionCallingLLM) or not message.additional_kwargs.keys() - {KEY}:
        return [(block.tool_call_id or block.tool_name, block.tool_name, block.tool_kwargs) for block in blocks]
    found = llm.get_tool_calls_from_response(ChatResponse(message=message), error_on_no_tool_call=False)
    return [(call.tool_id or call.tool_name, call.tool_name, call.tool_kwargs) for call in found]


def tool_of(given: Any) -> Tool:
    if isinstance(given, Mapping) or not isinstance(given, BaseTool):
        return Tool.of(given)
    name = given.metadata.get_name()
    # LlamaIndex puts the function's signature before its docstring.
    description = re.sub(rf"\A{re.escape(name)}\(.*\)(?: -> .*)?(?:\n|\Z)", "", given.metadata.description)
    real = getattr(given, "_real_fn", None)
    function = functools.partial(real, **getattr(given, "partial_params", {})) if real else given.__call__
    return Tool.described(
        name, description, given.metadata.get_parameters_dict(), functions=[function], declared=[given, real]
    )


def _why_unkeyed(messages: Sequence[ChatMessage]) -> Cause | None:
    for number, message in enumerate(messages, 1):
        for block in message.blocks:
            if not isinstance(block, TextBlock | ToolCallBlock | ThinkingBlock | CachePoint):
                return Why.NOT_TEXT(number=number, type=block.block_type)
    return None


def _marks(message: ChatMessage) -> Json:
    return message.additional_kwargs.get(KEY) or {}


def _message(message: ChatMessage, llm: LLM | None) -> Json:
    role = _ROLES.get(message.role.value, message.role.value)
    converted: dict[str, Any] = {"role": role, "content": message.content or ""}
    if role == "tool":
        converted["tool_call_id"] = message.additional_kwargs.get("tool_call_id") or "none"
    if role == "user" and message.additional_kwargs.get("name"):
        converted["name"] = message.additional_kwargs["name"]
    if role == "assistant" and (calls := calls_in(message, llm)):
        converted["tool_calls"] = [marked_call(*call, _marks(message)) for call in calls]
    return converted
