"""What Memory's methods return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from .answer_ids import AnswerId
from .causes import Cause, Explained, Why
from .document import Passage
from .messages import Json
from .verdict import Verdict

Route = Literal["replay", "family", "graft", "text", "cold"]


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What the model really did."""

    # Read from stored state, read by the model, and written by it.
    grafted_tokens: int = 0
    prefilled_tokens: int = 0
    generated_tokens: int = 0
    forward_passes: int = 0
    # Of the whole call, less loading the model.
    seconds: float = 0.0

    @property
    def computed_tokens(self) -> int:
        return self.prefilled_tokens + self.generated_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(**{name: value - getattr(other, name) for name, value in vars(self).items()})


@dataclass(frozen=True, kw_only=True)
class Result(Explained):
    """An answer, or a step towards one. `usage` sums all attempts, and the rest describes the last.

    - `text` is the reply, and `output` is what its program printed, if one ran.
    - `tool_calls` are for the caller to make, in OpenAI's form with `arguments` as a dict. With any, `text` is no
      answer.
    - `route` is "replay", "family", "graft", "text" or "cold".
    - `verdict` is None if nothing has checked this answer. A replay that is not checked again carries its earlier pass.
    - `entry_id` names the entry that was replayed or deposited.
    - `answer_id` is for `Memory.approve`, `reject` and `why`, in any process.
    - `causes` and `reason` say why there was no replay or no example, and what became of the reply.
    - `logits_sha256` is of the float32 logits at the first generated position. Only a local model shows them.
    - `receipt` has JSON values for `Memory.certify`. For an answer that may not be stored, it holds only the reason.
    - `sources` has the passage that `Memory.ask` gave the model, and `evidence` the ids of the entries behind a family.
    """

    text: str
    output: str | None = None
    route: Route
    verdict: Verdict | None = None
    entry_id: str | None = None
    answer_id: str = field(default_factory=lambda: str(AnswerId()), compare=False)
    logits_sha256: str | None = None
    usage: Usage
    tool_calls: list[Json] = field(default_factory=list, compare=False)
    receipt: Json = field(default_factory=dict, compare=False, repr=False)
    sources: list[Passage] = field(default_factory=list, compare=False)
    evidence: list[str] = field(default_factory=list, compare=False)
    # A family's query as the model would have written it, which may be in a fence.
    reply: str | None = field(default=None, compare=False, repr=False)

    @property
    def shown(self) -> str:
        """What a user is shown. No model wrote a family's program for this task, so that is what it printed."""
        if self.route == "family" and self.output is not None:
            return self.output.rstrip("\n")
        return self.reply or self.text

    def metadata(self, *, keep: bool = True) -> dict[str, Any]:
        """For a framework's message, as JSON values.

        It has `route`, `entry_id`, `answer_id`, `reason`, `causes`, `output`, `logits_sha256`, the `verdict`'s status,
        the episode's `usage` so far, and the `receipt`, which is None on a step that calls tools. The family route adds
        `program` and `evidence`. `keep` is there, as False, once the conversation holds a result that must not be kept.
        """
        facts: dict[str, Any] = {
            "route": self.route,
            "verdict": None if self.verdict is None else self.verdict.status,
            "entry_id": self.entry_id,
            "answer_id": self.answer_id,
            "reason": self.reason,
            "causes": [cause.as_json() for cause in self.causes],
            "output": self.output,
            "logits_sha256": self.logits_sha256,
            "usage": dict(vars(self.usage)),
            "receipt": None if self.tool_calls else self.receipt or None,
        }
        if self.route == "family" and not self.tool_calls:
            facts |= {"program": self.text, "evidence": self.evidence}
        if not keep:
            facts["keep"] = False
        return facts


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


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """What `extract` picks from: the task, the last message, the tool calls, and the messages before the last."""

    task: str
    text: str
    steps: Sequence[ToolStep]
    messages: Sequence[Json]


@dataclass(frozen=True, kw_only=True)
class Example:
    id: str
    task: str
    solution: str
    score: float
    # The messages that show it to a model: the task, any tool calls, and the solution.
    turns: tuple[Json, ...] = field(default=(), compare=False, repr=False)
    # Whether what its tools read has changed since. `solution` then has their calls, and no result or answer is shown.
    calls_only: bool = False


@dataclass(frozen=True, kw_only=True)
class Recall(Explained):
    # The text that a replay would give.
    answer: str | None
    # The best first, as are the passages.
    examples: list[Example]
    passages: list[Passage] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Deposit(Explained):
    verdict: Verdict
    # None unless it was stored.
    entry_id: str | None = None

    @classmethod
    def refused(cls, verdict: Verdict, cause: Cause, *effects: Cause) -> "Deposit":
        return cls(verdict=verdict, causes=(Why.NOT_DEPOSITED(cause), *effects))
