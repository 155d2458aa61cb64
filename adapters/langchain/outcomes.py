"""What became of each tool call. That travels on the tool's message, and so survives a checkpoint."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.types import Command

from kvmemory import Why
from kvmemory.loop import Outcome

from ..marks import KEY
from . import conversion
from .state import broken_call_ids


def with_outcome(request: ToolCallRequest, answer: Any, outcome: Outcome) -> Any:
    """`answer` is what the tool's handler gave: a message, or a command that holds some."""
    said = conversion.last_reply(request.state["messages"])
    made = request.tool_call["name"], request.tool_call["args"]
    if made not in [(call["name"], call["args"]) for call in said.tool_calls]:
        outcome.bar(Why.CALL_EDITED())
    update = answer.update if isinstance(answer, Command) and isinstance(answer.update, dict) else {}
    for message in update.get("messages", [answer]):
        if isinstance(message, ToolMessage):
            known = replace(outcome, failed=message.status == "error", ran=request.tool is not None)
            message.response_metadata[KEY] = {"outcome": known.as_json()}
    return answer


def outcomes_in(messages: Sequence[BaseMessage], formats: Sequence[str], awaited: Sequence[str]) -> dict[str, Outcome]:
    """Of the awaited calls, or without any of all. `formats` names the tools that stand for a response format."""
    broken = broken_call_ids(messages)
    outcomes: dict[str, Outcome] = {}
    for message in reversed(messages):
        if not isinstance(message, ToolMessage) or message.tool_call_id in outcomes:
            continue
        call_id, failed = message.tool_call_id, message.status == "error"
        if awaited and call_id not in awaited and call_id not in broken:
            continue
        if known := conversion.outcome_on(message):
            outcomes[call_id] = known
        elif message.name in formats or call_id in broken:  # LangChain's own answer.
            outcomes[call_id] = Outcome(failed=failed, ran=False)
        else:
            outcomes[call_id] = Outcome.stood_in(Why.CALL_INTERCEPTED(), failed=failed)
    return outcomes
