"""What Memory's methods return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import add, sub
from typing import Any, Literal

from .document import Passage
from .messages import Json
from .verdict import Verdict

Route = Literal["replay", "family", "graft", "text", "cold"]


@dataclass(frozen=True)
class Usage:
    """What the engine really did. `seconds` leaves out loading the model."""

    grafted_tokens: int = 0
    prefilled_tokens: int = 0
    generated_tokens: int = 0
    forward_passes: int = 0
    seconds: float = 0.0

    @property
    def computed_tokens(self) -> int:
        return self.prefilled_tokens + self.generated_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(*map(sub, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Result:
    """`usage` sums all attempts. The rest describes the last."""

    text: str
    output: str | None
    route: Route
    verdict: Verdict | None
    entry_id: str | None
    reason: str
    logits_sha256: str | None
    usage: Usage
    # Calls for the caller to make, in OpenAI's form. With any, `text` is not an answer.
    tool_calls: list[Json] = field(default_factory=list, compare=False)
    # For `Memory.certify`. JSON values only.
    receipt: Json = field(default_factory=dict, compare=False, repr=False)
    # From `Memory.ask`: the part of a document that the model read.
    sources: list[Passage] = field(default_factory=list, compare=False, kw_only=True)
    # On the family route: the ids of the entries behind the family.
    evidence: list[str] = field(default_factory=list, compare=False, kw_only=True)


@dataclass(frozen=True)
class ToolStep:
    tool: str
    # What the model wrote, where that is not a JSON object.
    arguments: dict[str, Any] | str
    result: str
    failed: bool
    # What the tool reported that it read.
    stamps: Mapping[str, str]


@dataclass(frozen=True)
class AnswerStep:
    text: str
    verdict: Verdict | None


@dataclass(frozen=True)
class Transcript:
    """What `extract` picks from: the task, the last message, the tool calls, and the messages before the last."""

    task: str
    text: str
    steps: Sequence[ToolStep]
    messages: Sequence[Json]


@dataclass(frozen=True)
class Example:
    id: str
    task: str
    solution: str
    score: float
    # The messages that show it to a model: the task, any tool calls, and the solution.
    turns: tuple[Json, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class Recall:
    answer: str | None
    examples: list[Example]
    reason: str
    passages: list[Passage] = field(default_factory=list)


@dataclass(frozen=True)
class Deposit:
    verdict: Verdict
    entry_id: str | None
    reason: str


def shown(result: Result) -> str:
    """What a user is shown. No model wrote a family's program for this task, so that is what the program printed."""
    return (result.output or "").rstrip("\n") if result.route == "family" else result.text


def sentence(*clauses: str) -> str:
    """One reason out of several, of which some may be empty."""
    return "; ".join(filter(None, clauses))
