"""What the middleware keeps in an agent's state from one node to the next.

All of it is checkpointed at every step, so none of it repeats the conversation.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.channels import UntrackedValue

from kvmemory import InputError
from kvmemory.domain.messages import Json, checked_messages, last_turn_at
from kvmemory.loop.episode import Journal
from kvmemory.util import records
from kvmemory.util.digest import digest

from ..shell import is_follow_up
from ..wrapped import as_json
from . import converting


class Facts(UntrackedValue[Any]):
    """The channel of the latest answer's metadata. A follow-up's receipt is returned, but is in no checkpoint."""

    def checkpoint(self) -> Any:
        if not self.is_available():
            return super().checkpoint()
        return {**self.value, "receipt": None} if self.value and is_follow_up(self.value) else self.value

    def from_checkpoint(self, checkpoint: Any) -> Self:
        restored = super().from_checkpoint(checkpoint)
        restored.value = checkpoint
        return restored


@dataclass(frozen=True)
class Episode:
    # The id and the text of the latest reply, before any other middleware saw it, and a hash of its structure.
    said: str | None = None
    text: str = ""
    structured: str = ""
    calls: bool = False
    formats: Sequence[str] = ()
    # The namespace, the stamps and the ttl that it began with, which a call that resumes it may lack.
    choices: dict[str, Any] | None = None
    # None if the model has not been asked. Its request lacks the first `history` messages, which the state has.
    journal: dict[str, Any] | None = None
    history: int = 0
    # How many messages the state had before that reply, and their hash.
    seen: tuple[int, str] = field(default_factory=lambda: (0, digest([])))

    def with_journal(self, journal: Journal, messages: Sequence[BaseMessage]) -> "Episode":
        request = replace(journal.request, messages=journal.request.messages[self.history :])
        settled = _settled(messages)
        return replace(
            self, journal=records.dump(replace(journal, request=request)), seen=(len(settled), digest(settled))
        )

    def resumed(self, messages: Sequence[BaseMessage]) -> Journal:
        journal, (count, seen) = records.load(Journal, self.journal), self.seen
        if digest(_settled(messages)[:count]) != seen:
            # The journal still holds what was there before, which may be just what had to go.
            journal.bar("other middleware changed an earlier message during the episode")
            return journal
        history = converting.conversation(messages, (), {}).turns[: self.history]
        with suppress(InputError):  # Then the call was not keyed either.
            history = checked_messages(history)
        journal.request = replace(journal.request, messages=(*history, *journal.request.messages))
        return journal


def shared_history(turns: Sequence[Json], messages: Sequence[BaseMessage]) -> int:
    """How many turns come before the task, if the state has the same. Other middleware may show the model others."""
    count = last_turn_at(turns)
    return count if converting.conversation(messages, (), {}).turns[:count] == turns[:count] else 0


def _settled(messages: Sequence[BaseMessage]) -> list[Json]:
    """Without LangChain's own answers to broken calls, which it puts among them later."""
    replies = [message for message in messages if isinstance(message, AIMessage)]
    broken = {call["id"] for reply in replies for call in reply.invalid_tool_calls}
    converted = converting.conversation(messages, (), {}).messages
    kept = [message for message in converted if message.get("tool_call_id", "") not in broken]
    return [as_json(message) for message in kept]
