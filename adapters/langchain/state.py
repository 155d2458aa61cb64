"""What the middleware keeps in an agent's state from one node to the next.

All of it is checkpointed at every step, so none of it repeats the conversation.
"""

from collections.abc import Sequence
from typing import Any, Self, TypedDict

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.channels import UntrackedValue

from kvmemory import Runtime, Why
from kvmemory.loop import CallerModel, Conversation, Json, Run, Settings, fingerprint

from ..marks import is_follow_up
from . import conversion


class MetadataChannel(UntrackedValue[Any]):
    """Holds the latest answer's metadata. A follow-up's receipt is returned, but is in no checkpoint."""

    def checkpoint(self) -> Any:
        if not self.is_available():
            return super().checkpoint()
        return {**self.value, "receipt": None} if self.value and is_follow_up(self.value) else self.value

    def from_checkpoint(self, checkpoint: Any) -> Self:
        restored = super().from_checkpoint(checkpoint)
        restored.value = checkpoint
        return restored


class Progress(TypedDict, total=False):
    """Of the episode in hand. It is empty before the model's node has run."""

    # The id and the text of the latest reply, before any other middleware saw it, and a hash of its structure.
    said: str | None
    text: str
    structured: str
    calls: bool
    formats: list[str]
    # The namespace, the stamps and the ttl that it began with, which a call that resumes it may lack.
    choices: dict[str, Any]
    # Missing if the model has not been asked. It lacks the first `history` turns, which the state has.
    run: Json
    history: int
    # How many messages the state had before that reply, and their hash.
    seen: int
    seen_hash: str


def saved(run: Run, history: int, messages: Sequence[BaseMessage]) -> Progress:
    settled = _settled(messages)
    return Progress(run=run.save(history), history=history, seen=len(settled), seen_hash=fingerprint(settled))


def resumed(
    runtime: Runtime,
    progress: Progress,
    messages: Sequence[BaseMessage],
    conversation: Conversation,
    settings: Settings,
    model: CallerModel | None = None,
) -> Run:
    """`messages` are the state's, which other middleware may have changed since."""
    is_intact = fingerprint(_settled(messages)[: progress["seen"]]) == progress["seen_hash"]
    history = conversion.conversation(messages).turns[: progress["history"]] if is_intact else ()
    run = runtime.resume(progress["run"], conversation, settings, model, history=history)
    if not is_intact:  # The run still holds what was there before, which may be just what had to go.
        run.bar(Why.HISTORY_CHANGED())
    return run


def shared_history(conversation: Conversation, messages: Sequence[BaseMessage]) -> int:
    """How many turns come before the task, if the state has the same. Other middleware may show the model others."""
    history = conversation.history
    return len(history) if conversion.conversation(messages).turns[: len(history)] == history else 0


def broken_call_ids(messages: Sequence[BaseMessage]) -> set[str | None]:
    """LangChain answers these itself."""
    replies = [message for message in messages if isinstance(message, AIMessage)]
    return {call["id"] for reply in replies for call in reply.invalid_tool_calls}


def _settled(messages: Sequence[BaseMessage]) -> list[Json]:
    """Without LangChain's own answers to broken calls, which it puts among them later."""
    broken = broken_call_ids(messages)
    converted = conversion.conversation(messages).messages
    return [message for message in converted if message.get("tool_call_id", "") not in broken]
