"""Which of a sequence's tokens have state, and which of that state is exact."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ...domain.errors import InputError
from ..base import BLOCK_TOKENS, Tensors
from .buffers import Buffers, Layout
from .device import fetch, send
from .hot_blocks import with_room
from .recurrent import Snapshot
from .torch_thread import in_turn

T = TypeVar("T")
# Of the snapshots that a state was told to keep, the first and the latest ones stay.
_MOST_KEPT = 4


class GridState:
    def __init__(self, layout: Layout, fingerprint: str) -> None:
        self.tokens: list[int] = []
        self.fingerprint = fingerprint
        self.buffers = Buffers(layout)
        # transformers' own cache, for a model that cannot be grafted.
        self.cache: Any = None
        # The first `held` tokens have state. That of the first `exact` comes from whole chunks; the rest, a tail or
        # decoded tokens, only serves to go on decoding.
        self.exact = self.held = 0
        # Of recurrent layers, by position: at `exact`, at `held`, and where one was to be kept.
        self.snapshots: dict[int, Snapshot] = {}
        self._kept: list[int] = []

    def __len__(self) -> int:
        return len(self.tokens)

    def __bool__(self) -> bool:
        return True

    def __copy__(self) -> "GridState":
        return copy.deepcopy(self)  # Two states that shared buffers would overwrite each other.

    def truncate(self, length: int) -> None:
        del self.tokens[length:]
        if self.cache is not None and len(self) < self.held:  # A recurrent state cannot go back.
            self.cache, self.held = None, 0
        self.exact, self.held = min(self.exact, self.chunk_start(len(self))), min(self.held, len(self))
        self.settle()

    def settle(self) -> None:
        """Keys and values count only as far as there is a snapshot to go on from."""
        if self.buffers.layout.slots:
            self.exact = max((position for position in self.snapshots if position <= self.exact), default=0)
            self.begin_pass(self.held if self.held in self.snapshots else self.exact)

    def begin_pass(self, start: int) -> None:
        """Forgets the state from `start` on."""
        self.held = start
        self._kept = [position for position in self._kept if position <= start]
        needed = {*self._kept, self.exact, start}
        self.snapshots = {position: kept for position, kept in self.snapshots.items() if position in needed}

    def chunk_start(self, position: int) -> int:
        return position - position % self.buffers.layout.grain

    def export_block(self, index: int) -> Tensors:
        """A whole chunk's last block carries all of its state. Other blocks have no tensors.

        With experts, a token's bits depend on the later ones in its chunk, and only that block's name covers them all.
        """
        start, end = index * BLOCK_TOKENS, (index + 1) * BLOCK_TOKENS
        if not 0 <= start < len(self):
            raise InputError(f"A state of {len(self)} tokens has no block {index}. Ask for one that it has.")
        if end > self.exact or end != self.chunk_start(end):
            return {}
        return self._on_device(lambda: self.buffers.get(self.chunk_start(start), self.held))

    def append_block(self, tokens: Sequence[int], tensors: Tensors) -> None:
        """Tokens that come without state are computed by the next `forward`."""
        layout, start, end = self.buffers.layout, len(self), len(self) + len(tokens)
        fits = start < end == self.chunk_start(end) and layout.fits(tensors)
        if start % BLOCK_TOKENS or len(tokens) > BLOCK_TOKENS or (tensors and not fits):
            raise InputError(f"This block does not continue a state of {start} tokens. Compute it again.")
        if fits and self.exact == self.chunk_start(start):
            self._on_device(lambda: self.buffers.put(self.exact, tensors))
            self.exact = self.held = end
        self.tokens += tokens

    def keep_snapshot(self) -> None:
        if len(self) == self.exact and self.exact in self.snapshots and self.exact not in self._kept:
            self._kept.append(self.exact)
            del self._kept[1 : 1 - _MOST_KEPT]

    def export_snapshot(self, length: int) -> Tensors | None:
        if length > self.exact or length not in self.snapshots:
            return None
        return self._on_device(lambda: {str(index): fetch(part) for index, part in enumerate(self.snapshots[length])})

    def append_snapshot(self, tokens: Sequence[int], tensors: Tensors) -> None:
        """It has no tokens of its own, since it is taken only after a whole chunk."""
        layout = self.buffers.layout
        if tokens or not 0 < self.exact == len(self) or not layout.fits_snapshot(tensors):
            raise InputError(f"This snapshot does not continue a state of {len(self)} tokens. Compute it again.")
        parts = [(tensors[str(index)], slot.dtype) for index, slot in enumerate(layout.slots)]
        snapshot = self._on_device(lambda: tuple(send(part, layout.device).view(dtype) for part, dtype in parts))
        self.snapshots[self.exact] = snapshot
        self.keep_snapshot()

    def _on_device(self, work: Callable[[], T]) -> T:
        device = self.buffers.layout.device
        return with_room(device, lambda: in_turn(device, work))
