"""A certified solution, as it is stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from ..util.digest import sha256
from .marks import Mark
from .messages import Json, last_turn_at
from .request import Request
from .stamp_keys import ENTRY_KEY
from .trace import Trace
from .verdict import Identity

# Stands where a verifier would, for what a person has approved.
REVIEW = Identity("review")


@dataclass(frozen=True)
class Approval:
    by: str
    at: float


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A certified solution. Times are in seconds since the epoch."""

    id: str
    namespace: str
    key: str
    system: str | None
    tools: tuple[Json, ...]
    messages: tuple[Json, ...]
    task: str
    solution: str
    task_sha256: str
    solution_sha256: str
    output: str | None
    verifier: Identity
    # What the verifier said that it had checked.
    checked: str
    certified_at: float
    expires_at: float | None
    stamps: Mapping[str, str]
    source: Literal["supplied", "model"] = "supplied"
    # What the model spent on finding it. Nothing was measured for a supplied solution.
    cost_tokens: int = 0
    cost_seconds: float = 0.0
    # How attempts ended that had this entry as their example.
    passes: int = 0
    failures: int = 0
    # Why it is not served, or None. The store gives its own mark here, and `Memory` also what has gone stale.
    withheld: str | None = None
    # The response format and the stop words, which are part of its key.
    form: Json = field(default_factory=dict)
    # The tool calls that led to the solution, and their results, as messages.
    steps: tuple[Json, ...] = ()
    # Why it serves only as an example, or None.
    no_replay: str | None = None
    # The version of each kind of verifier that had a part in certifying it. "" where none was declared or published.
    verifier_stamps: Mapping[str, str] = field(default_factory=dict)
    # The lifetime that certifying it again restarts, where that is not the time from `certified_at` to `expires_at`.
    ttl: float | None = None
    # Whether its state is never evicted.
    pinned: bool = False
    # The SHA-256 of the manifest of the archive that it came in, until it is certified here.
    imported_from: str | None = field(default=None, compare=False)
    # What its first attempt took without the example, and so what a replay saves. None if that was not measured.
    bare_tokens: int | None = None
    bare_seconds: float = 0.0
    # A `Trace` as JSON values. Empty if it has no tool calls and no date.
    trace: Json = field(default_factory=dict, compare=False, repr=False)
    # The name that stands for its system prompt in its key.
    system_key: str | None = None
    # A `Bill` as JSON values, for each call of the model that `bare_tokens` counts.
    bills: tuple[Json, ...] = field(default=(), compare=False, repr=False)
    # `Memory` adds these three: who approved it, how often it has answered, and when last.
    approvals: tuple[Approval, ...] = field(default=(), compare=False)
    served: int = field(default=0, compare=False)
    last_served_at: float | None = field(default=None, compare=False)

    @property
    def is_correction(self) -> bool:
        """Whether a reviewer wrote it."""
        return self.verifier == REVIEW and self.source == "supplied"

    @property
    def lasting(self) -> "Entry":
        """Without the stamps and the lifetime that its tools reported. Its calls outlast the data that they read."""
        trace = Trace.read(self.trace)
        if trace is None or not trace.calls:
            return self
        stamps = {key: version for key, version in self.stamps.items() if key not in trace.reported}
        return replace(self, stamps=stamps, expires_at=trace.own_expires_at)

    @property
    def request(self) -> Request:
        return Request(
            namespace=self.namespace,
            system=self.system,
            tools=self.tools,
            messages=self.messages,
            stamps=self.stamps,
            form=self.form,
            system_key=self.system_key,
        )

    @property
    def lifetime(self) -> float | None:
        """None if it has none, or if it had run out on arrival and no `ttl` says how long it was."""
        seconds = self.ttl or (self.expires_at and self.expires_at - self.certified_at)
        return seconds if seconds and seconds > 0 else None

    @property
    def mark(self) -> Mark:
        """Of an entry as the store gives it."""
        return Mark.read(self.withheld)

    @property
    def parents(self) -> list[str]:
        """The ids of the entries that it derives from."""
        return [key.removeprefix(ENTRY_KEY) for key in self.stamps if key.startswith(ENTRY_KEY)]

    @property
    def turns(self) -> tuple[Json, ...]:
        """The messages that show it to a model, from its task on."""
        start = last_turn_at(self.messages)
        turns: list[Json] = [{"role": "user", "content": self.messages[start]["content"]}]
        if self.messages[-1]["role"] == "tool":
            turns += self.messages[start + 1 :]
        turns += self.steps
        # The steps of extracted work hold the solution, and end with an answer of their own.
        if turns[-1]["role"] != "assistant":
            turns.append({"role": "assistant", "content": self.solution})
        return tuple(turns)

    @property
    def intact(self) -> bool:
        return sha256(self.task) == self.task_sha256 and sha256(self.solution) == self.solution_sha256


@dataclass(frozen=True, kw_only=True)
class Repair:
    """A tool call that failed in a certified episode, and the one that then worked."""

    error_key: str
    tool: str
    # The arguments of each, as JSON.
    failed: str
    fixed: str
    stamps: dict[str, str]
    expires_at: float | None


def earliest(*moments: float | None) -> float | None:
    """Of times or lifetimes, where None is never."""
    return min((moment for moment in moments if moment is not None), default=None)
