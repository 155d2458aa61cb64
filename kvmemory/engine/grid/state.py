"""Which of a sequence's tokens have state, and which of that state is exact."""

import copy
from collections.abc import Sequence
from typing import Any

from ...domain.errors import InputError
from ..base import BLOCK_TOKENS, Tensors
from .buffers import Buffers, Layout
from .torch_thread import in_turn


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
        return in_turn(self.buffers.layout.device, lambda: self.buffers.get(self.chunk_start(start), self.held))

    def append_block(self, tokens: Sequence[int], tensors: Tensors) -> None:
        """Tokens that come without state are computed by the next `forward`."""
        layout, start, end = self.buffers.layout, len(self), len(self) + len(tokens)
        fits = start < end == self.chunk_start(end) and layout.fits(tensors)
        if start % BLOCK_TOKENS or len(tokens) > BLOCK_TOKENS or (tensors and not fits):
            raise InputError(f"This block does not continue a state of {start} tokens. Compute it again.")
        if tensors and self.exact == self.chunk_start(start):
            in_turn(layout.device, lambda: self.buffers.put(self.exact, tensors))
            self.exact = self.held = end
        self.tokens += tokens
