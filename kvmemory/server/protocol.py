"""What the server needs to know of a provider's API. `openai_api.py` and `anthropic_api.py` each say it for one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..domain.messages import Json
from ..loop import Ask, Reply, Turn
from .bodies import Fields
from .events import Event
from .refusal import Refusal


@dataclass(frozen=True, kw_only=True)
class Message:
    """One turn of a request."""

    # As the loop reads it, and as the upstream does.
    turn: Json
    native: Json
    # What else it holds, such as a model's reasoning.
    rest: Json = field(default_factory=dict)
    # For a tool's result: whether the client marked it as an error.
    failed: bool = False


@dataclass(frozen=True, kw_only=True)
class Function:
    name: str
    description: str | None
    parameters: Json | None


@dataclass(frozen=True, kw_only=True)
class Chat:
    """A request, as far as both protocols mean the same by it."""

    # A system prompt that stands apart from the messages.
    system: str = ""
    messages: Sequence[Message]
    functions: Sequence[Function]
    tool_choice: Any
    stop: Any
    schema: Json | None


class Writer(ABC):
    """Writes a reply that no upstream has written: the memory's, or the local model's."""

    def __init__(self, model: str, body: Json) -> None:
        self.model = model
        self.body = body

    @abstractmethod
    def whole(self, turn: Turn) -> Json: ...

    @abstractmethod
    def opening(self) -> list[Event]: ...

    @abstractmethod
    def text(self, piece: str) -> list[Event]: ...

    @abstractmethod
    def calls(self, turn: Turn) -> list[Event]:
        """What follows the last piece of text."""

    @abstractmethod
    def closing(self, turn: Turn) -> list[Event]:
        """From the event on that says why the reply has ended."""


class Listener(ABC):
    """Follows an upstream's stream. Raises AttributeError, LookupError, TypeError or ValueError for a garbled one."""

    # Whether the event has come that says why the reply has ended, and whether the stream may end here.
    is_closing = False
    is_complete = False

    @abstractmethod
    def hear(self, event: Event) -> Json | None:
        """Returns the event's value if that is an error."""

    @abstractmethod
    def whole(self) -> Json:
        """The reply as it would have come without streaming."""


class Protocol(ABC):
    name: str
    # Of its chat route, after /v1.
    path: str
    # The fields that can hold the longest reply, the one that counts first.
    limits: tuple[str, ...]
    # The request's headers that go upstream. The first group can change an answer, and so is part of the key.
    keyed_headers: tuple[str, ...]
    other_headers: tuple[str, ...] = ()
    writer: type[Writer]
    listener: type[Listener]

    @abstractmethod
    def read(self, fields: Fields) -> Chat:
        """Raises InputError for what is malformed, and for what the memory cannot key or could not replay."""

    @abstractmethod
    def native(self, turn: Json) -> Json:
        """A turn that the memory has added, such as an example's."""

    def messages(self, natives: Sequence[Json]) -> Sequence[Json]:
        """As the upstream takes them, from one for each turn."""
        return natives

    @abstractmethod
    def reply(self, ask: Ask, whole: Json) -> Reply:
        """Raises as a `Listener` does."""

    @abstractmethod
    def error(self, refusal: Refusal) -> Json: ...

    @abstractmethod
    def error_event(self, error: Json) -> Event: ...

    def counting(self, body: Json) -> Json:
        """What to add to a streamed request so that the upstream says how many tokens it used."""
        return {}

    def is_only_count(self, event: Event) -> bool:
        """Whether this is the event that `counting` asks for."""
        return False


def count(usage: object, name: str) -> int:
    found = usage.get(name) if isinstance(usage, dict) else None
    return found if isinstance(found, int) else 0


def finish_reason(turn: Turn) -> str:
    """In OpenAI's words."""
    if turn.result.tool_calls:
        return "tool_calls"
    return "length" if turn.replies and turn.replies[-1].finish_reason == "length" else "stop"


def last_usage(turn: Turn) -> tuple[int, int, int]:
    """The prompt's tokens, those of them that were cached, and the reply's, of the attempt that is returned.

    Clients judge by these how full the context is, which a sum over attempts would overstate.
    """
    if not turn.replies:
        return 0, 0, 0
    reply = turn.replies[-1]
    return reply.prompt_tokens, max(reply.prompt_tokens - reply.usage.prefilled_tokens, 0), reply.usage.generated_tokens
