"""What Memory's methods return."""

from dataclasses import astuple, dataclass
from typing import Literal

from .verdict import Verdict

Route = Literal["replay", "graft", "text", "cold"]


@dataclass(frozen=True)
class Usage:
    """What the engine really did. `seconds` leaves out loading the model."""

    grafted_tokens: int = 0
    prefilled_tokens: int = 0
    generated_tokens: int = 0
    forward_passes: int = 0
    seconds: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))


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


@dataclass(frozen=True)
class Example:
    id: str
    task: str
    solution: str
    score: float


@dataclass(frozen=True)
class Recall:
    answer: str | None
    examples: list[Example]
    reason: str


@dataclass(frozen=True)
class Deposit:
    verdict: Verdict
    entry_id: str | None
    reason: str


def sentence(*clauses: str) -> str:
    """One reason out of several, of which some may be empty."""
    return "; ".join(filter(None, clauses))
