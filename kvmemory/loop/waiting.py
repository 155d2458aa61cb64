"""The episodes that wait for their tools, where the caller keeps nothing between two steps but its messages."""

import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from ..domain.causes import Why
from ..tools.declarations import Watch
from ..util.forks import renew_in_children
from .episode import Episode
from .steps import Barred

# One that is dropped goes on, but without its example and without what its tools reported.
_MOST_WAITING = 1024


@dataclass(frozen=True, kw_only=True)
class Paused:
    episode: Episode
    # By the ids of the calls that they listen for.
    watches: Mapping[str, Watch] = field(default_factory=dict)


class Waiting:
    def __init__(self) -> None:
        self._paused: dict[Hashable, Paused] = {}
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self._lock = threading.Lock()

    def put(self, key: Hashable, paused: Paused) -> None:
        with self._lock:
            if key in self._paused:
                # Either caller may now be given the other's episode, and the second gets none.
                paused.episode.note(Barred, Why.AWAITED_TWICE())
            self._paused[key] = paused
            if len(self._paused) > _MOST_WAITING:
                del self._paused[next(iter(self._paused))]

    def get(self, key: Hashable) -> Paused | None:
        return self._paused.get(key)

    def take(self, key: Hashable) -> Paused | None:
        with self._lock:
            return self._paused.pop(key, None)
