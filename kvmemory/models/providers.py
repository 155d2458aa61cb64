"""How model providers say that a reply is whole, that they ran a tool themselves, or that they refuse a prompt.

Replies and errors are read by their fields' names, as dicts or as objects, so that no provider's package is needed.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..domain.causes import Cause, Why
from ..domain.errors import ReplyUnfinished

# The first that is set counts. vLLM has `stop_reason` beside `finish_reason`, for the stop word that it met.
_REASON_KEYS = (
    "finish_reason",  # OpenAI, Gemini, Cohere, Mistral, vLLM, TGI
    "finishReason",  # Gemini's REST interface
    "stop_reason",  # Anthropic, watsonx
    "stopReason",  # Bedrock's Converse
    "completionReason",  # Bedrock's Titan
    "done_reason",  # Ollama
    "stop_type",  # llama.cpp
)
# These can say that a reply is unfinished, whatever its reason: LangChain's two, OpenAI's Responses, OpenRouter.
_STATE_KEYS = ("normalized_finish_reason", "finish_state", "status", "native_finish_reason")
_FINISHED = (
    "stop",
    "tool_calls",  # OpenAI, Mistral
    "function_call",  # OpenAI
    "completed",  # OpenAI's Responses
    "end_turn",  # Anthropic, Bedrock
    "tool_use",  # Anthropic, Bedrock
    "stop_sequence",  # Anthropic, Bedrock, Cohere, TGI, watsonx
    "complete",  # Cohere, LangChain
    "tool_call",  # Cohere, LangChain
    "eos_token",  # TGI, watsonx
    "eos",  # Together, llama.cpp
    "word",  # llama.cpp
    "finish",  # Titan
    "stop_criteria_met",  # Titan
    "reason_stop",  # xAI
    "reason_tool_calls",  # xAI
    "normal",  # Qianfan
    "finished",
    "success",
    "succeeded",
    "ok",
    "1",  # Gemini's STOP as a number
)
# LangChain joins the reasons of a stream's chunks, which gives "stopstop".
_IS_FINISHED = re.compile(f"(?:{'|'.join(_FINISHED[:-1])})+|{_FINISHED[-1]}")

# What a reply has only if the provider searched or ran code for it.
_TRACE_KEYS = (
    "grounding_metadata",
    "groundingMetadata",
    "url_context_metadata",
    "executed_tools",
    "tool_outputs",
    "built_in_tool_calls",
    "search_results",
    "citations",
    "executable_code",
    "code_execution_result",
)
_TRACE_TYPE = re.compile(
    r"server_tool_\w+|mcp_\w+|\w+_tool_result|executable_code|code_execution_result|url_citation"
    r"|(?:web_search|file_search|code_interpreter|image_generation|x_search|shell|computer)_call"
)
# The fields that lead from a reply to its parts.
_PART_KEYS = ("choices", "candidates", "message", "output", "content", "parts", "annotations", "llm")

_CUT_OFF = re.compile(
    r"LengthFinishReasonError|output limit was reached|could not finish the message|max completion tokens reached",
    re.IGNORECASE,
)
_BROKEN_OFF = re.compile(r"ContentFilterFinishReasonError|ModelRefusalError|IncompleteStreamError")
_TOO_LONG = re.compile(
    r"context.?(?:length|size|window|overflow|exceeded)|too (?:long|large|many (?:input )?tokens)|model_length",
    re.IGNORECASE,
)
_LONGEST_NAME = 200


def field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def unfinished(*holders: object) -> Cause | None:
    """The flaw in a reply whose facts are in these. One that gives no reason at all is finished."""
    for holder in holders:
        for part in _parts(holder, ("choices", "candidates", "results", "details", "message", "llm")):
            reasons = [name for key in _REASON_KEYS if (name := _name(field(part, key)))]
            states = [_name(value) for key in _STATE_KEYS if isinstance(value := field(part, key), str)]
            for name in filter(None, [*reasons[:1], *states]):
                if not _IS_FINISHED.fullmatch(name):
                    return (Why.PROMPT_TOO_LONG if is_too_long(name) else Why.BROKEN_OFF)(stop_reason=name)
            if field(part, "refusal"):
                return Why.BROKEN_OFF(stop_reason="refusal")
            if field(part, "done") is False:  # Ollama
                return Why.BROKEN_OFF(stop_reason="not done")
    return None


def model_name(*holders: object) -> str:
    """The first that a reply's facts give, or ""."""
    for part in _parts(holders, ()):
        for key in "model_name", "model", "model_id", "model_version":
            if isinstance(name := field(part, key), str) and name.isprintable() and name.strip():
                return name[:_LONGEST_NAME]
    return ""


def refusal_among(blocks: Iterable[object]) -> Cause | None:
    is_refusal = any(field(block, "type") == "refusal" for block in blocks)
    return Why.BROKEN_OFF(stop_reason="refusal") if is_refusal else None


def provider_tool(*holders: object) -> str:
    """What shows, in a reply's facts or blocks, that the provider ran a tool for it, or ""."""
    for holder in holders:
        for part in _parts(holder, _PART_KEYS):
            kind = field(part, "type")
            if isinstance(kind, str) and _TRACE_TYPE.fullmatch(kind):
                return kind
            for key in _TRACE_KEYS:
                if field(part, key):
                    return key
    return ""


def unseen(tool: str) -> Cause | None:
    """Why an episode with a provider's own tool is neither replayed nor retried."""
    return Why.PROVIDER_TOOL(tool=tool) if tool else None


def unfinished_by(error: BaseException) -> Cause | None:
    """The flaw, if this error only says that the reply did not finish."""
    if isinstance(error, ReplyUnfinished):
        return error.flaw
    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    if _CUT_OFF.search(f"{kinds} {error}"):
        return Why.CUT_OFF()
    broken = _BROKEN_OFF.search(kinds)
    return Why.BROKEN_OFF(stop_reason=broken[0]) if broken else None


def is_too_long(complaint: str) -> bool:
    return bool(_TOO_LONG.search(complaint))


def refuses_prompt(error: BaseException) -> bool:
    """Whether the provider may take another prompt. An integration may have wrapped its SDK's error."""
    for raised in filter(None, [error, error.__cause__]):
        response = field(raised, "response")
        statuses = (
            field(raised, "status_code"),
            field(raised, "code"),
            field(response, "status_code"),
            field(field(response, "ResponseMetadata"), "HTTPStatusCode"),
        )
        kinds = " ".join(kind.__name__ for kind in type(raised).__mro__)
        if any(status in (400, 413, 422) for status in statuses) or "ModelInvalidRequestError" in kinds:
            return True
        if is_too_long(f"{kinds} {raised}"):
            return True
    return False


def _name(reason: object) -> str:
    """From a string, a number or an enum, or an enum that was printed."""
    if not isinstance(reason := getattr(reason, "name", reason), str | int):
        return ""
    return str(reason).rpartition(".")[2].lower().removeprefix("finish_reason_")[:100]


def _parts(holder: object, keys: tuple[str, ...], depth: int = 8) -> Iterator[object]:
    if holder is None or isinstance(holder, str | bytes) or not depth:
        return
    if isinstance(holder, list | tuple):
        inner = holder
    else:
        yield holder
        inner = [field(holder, key) for key in keys]
    for part in inner:
        yield from _parts(part, keys, depth - 1)
