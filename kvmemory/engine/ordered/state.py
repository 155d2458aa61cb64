"""Keys and values in float16, one page for each block of tokens, so that growing and grafting copy nothing."""

import copy
import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from ...domain.errors import InputError
from ...util.buffers import borrow
from ..base import BLOCK_TOKENS, Tensors
from .layers import pairs_of
from .layout import padded
from .spec import Spec

# Keys and values, for each pair of the model's.
_Page = tuple[NDArray[np.float16], ...]
_NAMES = ("keys", "values", "local_keys", "local_values")


class OrderedState:
    """Layers with a window keep every token too, as a state can be cut back to any length."""

    def __init__(self, spec: Spec, fingerprint: str) -> None:
        self.tokens: list[int] = []
        self.draft_tokens: Sequence[int] = ()
        self.fingerprint = fingerprint
        self._pairs = pairs_of(spec)
        # Both are strips as the tiles read them: keys have a token for each output, values a token for each input.
        self._shapes = [
            (layers, groups, *strip)
            for layers, groups, size in self._pairs
            for strip in ((size, BLOCK_TOKENS), (BLOCK_TOKENS, padded(size)))
        ]
        self._ends = list(accumulate(map(math.prod, self._shapes)))
        self._page_bytes = 2 * self._ends[-1]
        self._pages: list[_Page] = []
        self._addresses = np.zeros((0, len(self._shapes)), np.int64)

    def __len__(self) -> int:
        return len(self.tokens)

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[object, ...]:
        # The addresses of a copy would point into the original.
        return object.__new__, (type(self),), self.__dict__ | {"_addresses": self._addresses[:0]}

    def __copy__(self) -> "OrderedState":
        return copy.deepcopy(self)  # Two states that shared pages would overwrite each other.

    def truncate(self, length: int) -> None:
        del self.tokens[length:]

    def growth(self, length: int) -> int:
        """The bytes that `reserve` would add."""
        return max(-(-length // BLOCK_TOKENS) - len(self._pages), 0) * self._page_bytes

    def reserve(self, length: int) -> NDArray[np.int64]:
        """Makes room to write up to `length` tokens, and returns the addresses of each page's keys and values."""
        for index in range(len(self) // BLOCK_TOKENS, -(-length // BLOCK_TOKENS)):
            if index == len(self._pages):
                self._pages.append(self._new_page())
            elif not all(part.flags.writeable for part in self._pages[index]):
                # The kernels write by address, and this page belongs to the block cache and to other states too.
                self._addresses = self._addresses[:index]
                self._pages[index] = self._new_page(*self._pages[index])
        if new := self._pages[len(self._addresses) :]:
            self._addresses = np.vstack([self._addresses, [[part.ctypes.data for part in page] for page in new]])
        return self._addresses

    def export_block(self, index: int) -> Tensors:
        return self._export(index, len(self.tokens[index * BLOCK_TOKENS : (index + 1) * BLOCK_TOKENS]))

    def append_block(self, tokens: Sequence[int], tensors: Tensors) -> None:
        index, spare = divmod(len(self), BLOCK_TOKENS)
        wanted = self._block_shapes(len(tokens))
        found = {name: tensor.shape for name, tensor in tensors.items() if tensor.dtype == np.float16}
        if spare or len(tokens) > BLOCK_TOKENS or found != wanted:
            raise InputError(f"This block does not continue a state of {len(self)} tokens. Compute it again.")
        del self._pages[index:]
        self._addresses = self._addresses[:index]
        page = tuple(tensors[name] for name in wanted)
        ready = list(wanted.values()) == self._shapes and all(part.flags.c_contiguous for part in page)
        self._pages.append(page if ready else self._new_page(*page))
        self.tokens += tokens

    def _block_shapes(self, count: int) -> dict[str, tuple[int, int, int, int]]:
        """Of a block of `count` tokens, which has no padding."""
        shapes = [
            shape
            for layers, groups, size in self._pairs
            for shape in ((layers, groups, size, count), (layers, groups, count, size))
        ]
        return dict(zip(_NAMES, shapes, strict=False))

    def _export(self, index: int, count: int) -> Tensors:
        parts = zip(self._block_shapes(count).items(), self._pages[index], strict=True)
        return {name: part[:, :, : shape[2], : shape[3]].copy() for (name, shape), part in parts}

    def _new_page(self, *contents: NDArray[np.float16]) -> _Page:
        memory = borrow(self._page_bytes)
        memory.fill(0)
        parts = np.split(memory.view(np.float16), self._ends[:-1])
        page = tuple(part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True))
        for part, tensor in zip(page, contents, strict=False):
            part[:, :, : tensor.shape[2], : tensor.shape[3]] = tensor
        return page
