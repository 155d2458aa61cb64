"""Recently used blocks, in RAM and under a cap."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from ..domain.inputs import cap_of
from ..util.forks import renew_in_children

CAP_VARIABLE = "KVMEMORY_CACHE_BYTES"
_DEFAULT_CAP = 256 * 2**20

Value = TypeVar("Value")


class RamCache(Generic[Value]):
    """A value is served only under the tag that it was kept with, so the caller decides what makes it current."""

    def __init__(self) -> None:
        self._cap = cap_of(CAP_VARIABLE, _DEFAULT_CAP)
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self._lock = threading.Lock()
        self._kept: OrderedDict[str, tuple[Hashable, Value, int]] = OrderedDict()
        self.size = 0

    def has(self, name: str) -> bool:
        return name in self._kept

    def get(self, name: str, tag: Hashable) -> Value | None:
        kept = self._kept.get(name)
        return kept[1] if kept and kept[0] == tag else None

    def keep(self, name: str, tag: Hashable, value: Value, size: int) -> None:
        """Makes it the most recently used."""
        with self._lock:
            self._drop(name)
            if size <= self._cap:
                self._kept[name] = tag, value, size
                self.size += size
            while self.size > self._cap:
                self._drop(next(iter(self._kept)))

    def names(self) -> list[str]:
        with self._lock:
            return list(self._kept)

    def discard(self, name: str) -> None:
        with self._lock:
            self._drop(name)

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()
            self.size = 0

    def _drop(self, name: str) -> None:
        if kept := self._kept.pop(name, None):
            self.size -= kept[2]
