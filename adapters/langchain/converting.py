"""Between LangChain's messages, tools and configuration, and the core's."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.runtime import get_runtime

from kvmemory.domain.messages import Json
from kvmemory.text.normalising import repaired
from kvmemory.text.tool_calls import call_of
from kvmemory.tools.declarations import NOT_KEPT, declaration_of
from kvmemory.tools.schemas import Tool, canonical, tools_of
from kvmemory.tools.scopes import CHOICE_PROBES, TOOL_PROBES, Inherited, is_nested

from ..shell import KEY, Conversation, tool_call
from ..stepwise import lent
from ..wrapped import as_json, provider_kind, provider_schema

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

_TOOL_CALL = "lc_tool_call_id"


def _running_call() -> object:
    return ensure_config().get("metadata", {}).get(_TOOL_CALL)


TOOL_PROBES.append(_running_call)
CHOICE_PROBES.append(lambda: [*_given(ensure_config()), *lent(_running_call())])

# Choices that recent calls brought from outside any tool.
_outermost: deque[object] = deque(maxlen=1024)


def conversation(messages: Sequence[BaseMessage], tools: Sequence[Tool], form: Json) -> Conversation:
    converted = [_message(each) for each in messages]
    unkeyed = next((f"message {number} {cause}" for number, (_, cause) in enumerate(converted, 1) if cause), "")
    barred = NOT_KEPT if any(map(_is_unkept, messages)) else ""
    return Conversation([repaired(each) for each, _ in converted], tools, form, unkeyed, barred=barred)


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
    for each in tool_calls:
        call = call_of(each["function"]["name"], each["function"]["arguments"])
        fields = {"id": each["id"], "name": call.name, "args": call.arguments}
        if call.error:
            invalid.append({**fields, "error": call.error, "type": "invalid_tool_call"})
        else:
            valid.append({**fields, "type": "tool_call"})
    return valid, invalid


def tool_of(given: Any) -> Tool:
    if isinstance(given, Tool):
        return given
    if provider_kind(given):  # LangChain would make a function of Anthropic's, and refuse Gemini's.
        return tools_of([provider_schema(as_json(given))])[0]
    if isinstance(given, Mapping) and "function_declarations" in given:
        return tools_of([as_json(given)])[0]
    converted = convert_to_openai_tool(given)
    if isinstance(given, Mapping) or "function" not in converted:
        return tools_of([converted])[0]
    function = converted["function"]
    schema = canonical(function["name"], function.get("description"), function.get("parameters"))
    declaration = declaration_of(given, getattr(given, "func", None), getattr(given, "coroutine", None))
    return Tool(tools_of([schema])[0].schema, declaration, functions=_functions(given))


def _functions(given: Any) -> tuple[Any, ...]:
    if not isinstance(given, BaseTool):
        return (given,)
    wrapped = tuple(filter(None, (getattr(given, name, None) for name in ("func", "coroutine"))))
    return wrapped or (given._run, given._arun)


def _is_unkept(message: BaseMessage) -> bool:
    marks = message.response_metadata.get(KEY) or {}
    reading = marks.get("outcome", {}).get("reading") or {}
    return marks.get("keep") is False or reading.get("barred") == NOT_KEPT


def configured(config: RunnableConfig | None = None) -> list[Mapping[str, Any]]:
    """A call's own choices, from its runtime context and its `configurable`. LangChain hands both on into tools."""
    config = ensure_config(config)
    found, is_inner = [], is_nested() or _TOOL_CALL in config.get("metadata", {})
    for choices in _given(config):
        is_known = any(each is choices for each in list(_outermost))
        if not is_known and not is_inner:
            _outermost.append(choices)
        found.append(Inherited(choices) if is_known and is_inner else choices)
    return found


def is_side_job(config: RunnableConfig | None) -> bool:
    """Whether a model is called by some middleware, such as one that summarises, and not for the agent's own step."""
    config = ensure_config(config)
    node = config.get("configurable", {}).get("checkpoint_ns", "").rpartition("|")[2]
    return "lc_source" in config.get("metadata", {}) or bool(re.search(r"\.(?:before|after)_(?:agent|model):", node))


def _given(config: RunnableConfig) -> list[Mapping[str, Any]]:
    try:
        context = getattr(get_runtime(), "context", None)
    except (RuntimeError, KeyError):  # Not in a graph.
        context = None
    in_context = context.get(KEY) if isinstance(context, Mapping) else getattr(context, KEY, None)
    return list(filter(None, [in_context, config.get("configurable", {}).get(KEY)]))


def _message(message: BaseMessage) -> tuple[Json, str]:
    """And what it has that the core's form leaves out, or ""."""
    kind = getattr(message, "role", None) or message.type.removesuffix("MessageChunk").lower()
    role = _ROLES.get(kind, kind)
    texts, cause = [], ""
    for block in [message.content] if isinstance(message.content, str) else message.content:
        if isinstance(block, str) or (block.get("type") == "text" and isinstance(block.get("text"), str)):
            texts.append(block if isinstance(block, str) else block["text"])
        elif role != "assistant" or block.get("type") not in _UNSPOKEN:
            cause = f"has a block of the type {block.get('type')}"
    if role not in ("system", "user", "assistant", "tool"):
        role, cause = "user", f"has the role {role}"
    converted: dict[str, Any] = {"role": role, "content": "\n".join(texts)}
    if message.name and role == "user":
        converted["name"] = message.name
    if isinstance(message, ToolMessage):
        converted["tool_call_id"] = message.tool_call_id or "none"
    if isinstance(message, AIMessage) and (made := [*message.tool_calls, *message.invalid_tool_calls]):
        marks = message.additional_kwargs.get(KEY) or {}
        converted["tool_calls"] = [
            tool_call(call.get("id") or "none", call.get("name") or "", call.get("args"), marks) for call in made
        ]
    return converted, cause
