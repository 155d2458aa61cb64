"""What is kept of an answer for a person to judge, and what that person is shown."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from .causes import Explained
from .family import Family
from .messages import Json
from .receipt import Receipt
from .results import ToolStep
from .verdict import Verdict

# A disagreement is "disputed", and waits for a person as a "pending" answer does. Nothing is asked of the others.
# A "settled" one was pending until its task got another answer, and is pending again if that is withdrawn.
State = Literal["pending", "disputed", "settled", "closed", "approved"]
PendingKind = Literal["answers", "disagreement", "family"]


@dataclass(frozen=True, kw_only=True)
class StandIn:
    """What in the memory took the model's place, or would have."""

    # The entry that was replayed or repeated, or those that the family rests on.
    entries: tuple[str, ...]
    family: str | None = None

    @property
    def route(self) -> Literal["replay", "family"]:
        return "family" if self.family else "replay"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Of what the model did with what the memory would have done."""

    stand_in: StandIn
    agrees: bool
    # The memory's calls, each a tool's name and its arguments, and its answer if it got that far.
    calls: tuple[tuple[str, Json], ...] = ()
    text: str | None = None
    # False for a family that still needs a person's approval.
    is_allowed: bool = True
    # How many of the model's replies it would have spared.
    replies: int = 0
    # For rejecting the memory's side.
    id: str


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A first attempt that was given its example, or was not, so that the two can be compared."""

    scope: str
    example: str
    # Whether the model has managed that example's kind of task alone. None if it has not tried.
    is_unaided: bool | None
    is_sent: bool
    # How many tool calls the example has.
    usual_calls: int
    # Whether a verdict on it counts as evidence.
    is_judged: bool


@dataclass(frozen=True, kw_only=True)
class KeptAnswer:
    """The latest time that this answer was given to this task."""

    id: str
    receipt: Receipt
    text: str
    route: str
    reason: str
    verdict: Verdict | None = None
    # How many different approvers the memory that gave it requires.
    approvers: int = 1
    is_correction: bool = False
    comparison: Comparison | None = None
    trial: Trial | None = None


@dataclass(frozen=True, kw_only=True)
class PendingAnswer:
    id: str
    task: str
    # What an approval would store, and the last message where `extract` picked something else.
    answer: str
    message: str
    steps: list[ToolStep]
    system: str | None
    # The turns before the task.
    history: list[Json]
    stamps: Mapping[str, str]
    # How often it has been given, and when last, in seconds since the epoch.
    count: int
    given_at: float
    reason: str
    # Who has approved it so far, and how many must.
    approved_by: list[str]
    approvers: int
    # For a disagreement: the entry or the family that would have answered, and with what.
    instead: Comparison | None = None


@dataclass(frozen=True, kw_only=True)
class Pending:
    """Something to decide. `id`, `task` and `answer` are those of its family, or else of its first answer."""

    id: str
    kind: PendingKind
    task: str
    answer: str
    # How often its tasks have been asked.
    count: int
    # What the model has spent on those that this decision could spare in future: those in the wording that comes first.
    saves_calls: int
    saves_tokens: int
    # Repeats and instances of one solution, in the order in which to decide them.
    answers: list[PendingAnswer]
    family: Family | None = None


@dataclass(frozen=True, kw_only=True)
class Decided(Explained):
    """What came of an approval or a rejection. It is falsy if it was refused."""

    # "waiting" is an approval that needs further approvers.
    status: Literal["approved", "waiting", "rejected", "refused"]
    # The entry that now has the answer, or the correction.
    entry_id: str | None = None
    # The ids of the entries and the families that are now withheld.
    withheld: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.status != "refused"


@dataclass(frozen=True, kw_only=True)
class Revoked:
    approvals: int
    # The entries that are now withheld, and the families that have lost an approval.
    entries: list[str]
    families: list[str]
