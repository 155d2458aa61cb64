"""What an entry keeps of how it came to be, so that its steps can be taken again."""

from dataclasses import dataclass
from typing import Literal

from ..util import records
from .messages import Json


@dataclass(frozen=True, kw_only=True)
class TracedCall:
    tool: str
    arguments: Json
    # The calls of one reply share a turn.
    turn: int
    # None where the tool was not declared.
    effect: Literal["pure", "read_only"] | None
    failed: bool = False
    # None if it was too long to keep. The hash is always of the whole.
    result: str | None
    result_sha256: str


@dataclass(frozen=True, kw_only=True)
class Trace:
    """Times are by the store's clock."""

    # When the work began.
    made_at: float
    calls: tuple[TracedCall, ...] = ()
    # The keys of the stamps that only its tools reported, and its lifetime apart from what they reported.
    reported: tuple[str, ...] = ()
    own_expires_at: float | None = None
    # The last message, where the solution was extracted from the work.
    last_message: str | None = None
    # Whether an earlier attempt was turned down, so that some of the calls may have been wrong.
    was_retried: bool = False
    # Whether a plan took all of its steps, or one with a side effect.
    by_plan: bool = False
    # When a date that may have come from the clock stops holding: in its calls or its query, and in its last message.
    dated_until: float | None = None
    answer_until: float | None = None

    @property
    def has_side_effect(self) -> bool:
        return any(call.effect is None and not call.failed for call in self.calls)

    @classmethod
    def read(cls, stored: Json) -> "Trace | None":
        """None for an entry that has none, or one that cannot be read."""
        try:
            return records.load(cls, stored) if stored else None
        except ValueError:
            return None
