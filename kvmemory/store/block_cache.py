"""The copies of blocks that a process holds: in RAM, and before that wherever its engine computes."""

from collections.abc import Callable, Hashable
from typing import Protocol

import numpy as np

from .block_files import Tensors
from .ram_cache import RamCache


class HotBlocks(Protocol):
    """As a `RamCache`, but `keep` returns the block as it is now held, which only its engine can read."""

    def has(self, name: str) -> bool: ...

    def get(self, name: str, tag: Hashable) -> Tensors | None: ...

    def keep(self, name: str, tag: Hashable, tensors: Tensors, size: int) -> Tensors: ...

    def names(self) -> list[str]: ...

    def discard(self, name: str) -> None: ...


class BlockCache:
    """Whatever makes a copy in RAM stale, or removes it, does the same to the one on the device."""

    def __init__(self) -> None:
        self._ram: RamCache[Tensors] = RamCache()
        self._fingerprint = ""
        self.hot: HotBlocks | None = None

    @property
    def size(self) -> int:
        """In RAM."""
        return self._ram.size

    def serve(self, fingerprint: str, new_hot_blocks: Callable[[], HotBlocks | None]) -> None:
        """From now on, blocks are read for this engine."""
        if fingerprint != self._fingerprint:
            self.hot, self._fingerprint = new_hot_blocks(), fingerprint

    def has(self, name: str) -> bool:
        """Under whatever tag."""
        return self._ram.has(name) or bool(self.hot and self.hot.has(name))

    def get(self, name: str, tag: Hashable) -> Tensors | None:
        found = self.hot.get(name, tag) if self.hot else None
        return self._ram.get(name, tag) if found is None else found

    def keep(self, name: str, tag: Hashable, tensors: Tensors, size: int) -> Tensors:
        """Returns the copy to serve."""
        if all(isinstance(tensor, np.ndarray) for tensor in tensors.values()):  # Else it came from the device.
            self._ram.keep(name, tag, tensors, size)
        return self.hot.keep(name, tag, tensors, size) if self.hot else tensors

    def names(self) -> list[str]:
        return list({*self._ram.names(), *(self.hot.names() if self.hot else ())})

    def discard(self, name: str) -> None:
        self._ram.discard(name)
        if self.hot:
            self.hot.discard(name)

    def clear(self) -> None:
        for name in self.names():
            self.discard(name)
