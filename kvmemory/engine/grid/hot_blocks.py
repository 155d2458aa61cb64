"""Keeps the blocks that were grafted last on the device, so that their next graft neither reads nor sends them.

All the stores of a process share one budget on each device. It is KVMEMORY_DEVICE_CACHE_BYTES, and never more than
half of the memory that would be free without these blocks. They all go when the engine runs out of memory there.
"""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from itertools import count
from typing import Any, NamedTuple, TypeVar

import torch

from ...domain.inputs import cap_of
from ...util.forks import renew_in_children
from ..base import Tensors
from .device import free_bytes, is_out_of_memory, send
from .torch_thread import in_turn

T = TypeVar("T")
CAP_VARIABLE = "KVMEMORY_DEVICE_CACHE_BYTES"
_DEFAULT_CAP = 4 * 2**30


class _Sent(dict[str, Any]):
    """A block's tensors, as torch's on the device."""


class _Kept(NamedTuple):
    tag: Hashable
    tensors: _Sent
    size: int
    # Higher for a later use, by any store.
    use: int


class _Shelves:
    """The blocks of every store, on every device. Those of a store go with it."""

    def __init__(self) -> None:
        self.all: weakref.WeakSet[DeviceBlocks] = weakref.WeakSet()
        self.uses = count()
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self.lock = threading.RLock()

    def size(self, device: torch.device) -> int:
        with self.lock:
            return sum(shelf.size for shelf in self.all if shelf.device == device)

    def trim(self, device: torch.device, most: int) -> None:
        """The least recently used go first."""
        with self.lock:
            while self.size(device) > most:
                shelves = [shelf for shelf in self.all if shelf.device == device and shelf.kept]
                oldest = min(shelves, key=lambda shelf: next(iter(shelf.kept.values())).use)
                oldest.discard(next(iter(oldest.kept)))


_shelves = _Shelves()


class DeviceBlocks:
    """One store's blocks on one device. The store says under which tag each is current, and when it has to go."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._cap = device, cap_of(CAP_VARIABLE, _DEFAULT_CAP)
        self.kept: OrderedDict[str, _Kept] = OrderedDict()
        self.size = 0
        with _shelves.lock:
            _shelves.all.add(self)

    def has(self, name: str) -> bool:
        return name in self.kept

    def get(self, name: str, tag: Hashable) -> Tensors | None:
        kept = self.kept.get(name)
        return kept.tensors if kept and kept.tag == tag else None

    def keep(self, name: str, tag: Hashable, tensors: Tensors, size: int) -> Tensors:
        """Returns the block on the device, or as it was if there is no room."""
        room = self._cap
        if not isinstance(tensors, _Sent):
            self.discard(name)
            if tensors:  # Asking for the free memory takes a while.
                room = min(room, (free_bytes(self.device) + _shelves.size(self.device)) // 2)
            _shelves.trim(self.device, room - size if size <= room else room)
            if size > room or (sent := self._send(tensors)) is None:
                return tensors
            tensors = sent
        with _shelves.lock:
            self.discard(name)
            self.kept[name] = _Kept(tag, tensors, size, next(_shelves.uses))
            self.size += size
            _shelves.trim(self.device, room)
        return tensors

    def names(self) -> list[str]:
        with _shelves.lock:
            return list(self.kept)

    def discard(self, name: str) -> None:
        with _shelves.lock:
            if kept := self.kept.pop(name, None):
                self.size -= kept.size

    def _send(self, tensors: Tensors) -> _Sent | None:
        try:
            return in_turn(self.device, lambda: _Sent({key: send(part, self.device) for key, part in tensors.items()}))
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        give_way(self.device)
        return None


def give_way(device: torch.device) -> bool:
    """Drops all blocks on the device. Returns whether there were any."""
    held = _shelves.size(device)
    _shelves.trim(device, 0)
    return held > 0


def with_room(device: torch.device, work: Callable[[], T]) -> T:
    """Work that runs out of memory is done again without the blocks."""
    try:
        return work()
    except (MemoryError, RuntimeError) as error:
        if not (is_out_of_memory(error) and give_way(device)):
            raise
    return work()  # Out here, since the error holds on to the memory of the first try.
