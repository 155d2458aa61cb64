"""How a tool reports what it read, and who hears that."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from ..domain import inputs
from ..domain.causes import Cause, Why
from ..domain.entry import earliest
from ..text.normalising import repaired
from .unkept import unkept


@dataclass(kw_only=True)
class Reading:
    """What one call of a tool has reported."""

    stamps: dict[str, str] = field(default_factory=dict)
    expires_at: float | None = None
    # The shortest lifetime that was reported, which certifying again restarts.
    ttl: float | None = None
    # Why nothing that came of the call may be stored.
    barred: Cause | None = None
    # Why the same call could give another result although the stamps hold.
    unrepeatable: Cause | None = None
    raised: bool = False

    def absorb(self, other: "Reading") -> None:
        for key, version in other.stamps.items():
            if self.stamps.setdefault(key, version) != version:
                self.bar(Why.TWO_VERSIONS(key=key, one=self.stamps[key], other=version))
        self.expires_at = earliest(self.expires_at, other.expires_at)
        self.ttl = earliest(self.ttl, other.ttl)
        self.unrepeatable = self.unrepeatable or other.unrepeatable
        if other.barred:
            self.bar(other.barred)

    def bar(self, cause: Cause) -> None:
        """The first cause stands, except that NOT_KEPT always does: it bars the later turns too."""
        if self.barred is None or cause.code is Why.NOT_KEPT:
            self.barred = cause

    @property
    def keep(self) -> bool:
        return self.barred is None or self.barred.code is not Why.NOT_KEPT


_listeners: ContextVar[tuple[Reading, ...]] = ContextVar("listeners", default=())
_lock = threading.Lock()


def report(stamps: Mapping[str, str | int] | None = None, *, ttl: float | None = None, keep: bool = True) -> None:
    """From inside a tool: the versions of what it read, how long that holds, and whether it may be kept at all.

    It may be called any number of times, in the tool's own thread or task. The versions, which are strings or whole
    numbers, become stamps of the entry. `ttl` counts from now, and the shortest holds.
    """
    if isinstance(stamps, Mapping):
        stamps = repaired({key: str(version) if type(version) is int else version for key, version in stamps.items()})
    expires_at = None if ttl is None else time.time() + inputs.seconds("ttl", ttl)
    if not inputs.flag("keep", keep):  # First, so that it holds even if the stamps are refused.
        unkept.overhear(is_heard=inside_tool())
        tell(Reading(barred=Why.NOT_KEPT()))
    tell(Reading(stamps=inputs.stamps(stamps), expires_at=expires_at, ttl=ttl))


def tell(reading: Reading) -> None:
    with _lock:
        for listener in _listeners.get():
            listener.absorb(reading)


@contextmanager
def listening() -> Iterator[Reading]:
    """Collects what is reported inside, by tools that call other tools too."""
    reading = Reading()
    token = _listeners.set((*_listeners.get(), reading))
    try:
        yield reading
    except Exception:
        reading.raised = True
        raise
    finally:
        _listeners.reset(token)


def inside_tool() -> bool:
    return bool(_listeners.get())
