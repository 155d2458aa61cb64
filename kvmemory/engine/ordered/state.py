"""Keys and values in float16, one page for each block of tokens, so that growing and grafting copy nothing."""

import copy
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ..base import BLOCK_TOKENS, Tensors
from .layout import aligned_zeros, padded
from .spec import Spec


class OrderedState:
    def __init__(self, spec: Spec, fingerprint: str) -> None:
        self.tokens: list[int] = []
        self.fingerprint = fingerprint
        self._head_size = spec.head_size
        # Both are strips as the tiles read them: keys have a token for each output, values a token for each input.
        self._key_shape = (spec.layers, spec.groups, spec.head_size, BLOCK_TOKENS)
        self._value_shape = (spec.layers, spec.groups, BLOCK_TOKENS, padded(spec.head_size))
        self._pages: list[tuple[NDArray[np.float16], NDArray[np.float16]]] = []
        self._addresses = np.zeros((0, 2), np.int64)

    def __len__(self) -> int:
        return len(self.tokens)

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[object, ...]:
        # The addresses of a copy would point into the original.
        return object.__new__, (type(self),), self.__dict__ | {"_addresses": np.zeros((0, 2), np.int64)}

    def __copy__(self) -> "OrderedState":
        return copy.deepcopy(self)  # Two states that shared pages would overwrite each other.

    def truncate(self, length: int) -> None:
        del self.tokens[length:]

    def reserve(self, length: int) -> NDArray[np.int64]:
        """Makes room for `length` tokens, and returns the addresses of each page's keys and values."""
        while len(self._pages) * BLOCK_TOKENS < length:
            self._pages.append(
                (aligned_zeros(self._key_shape, np.float16), aligned_zeros(self._value_shape, np.float16))
            )
        if new := self._pages[len(self._addresses) :]:
            self._addresses = np.vstack([self._addresses, [[part.ctypes.data for part in page] for page in new]])
        return self._addresses

    def export_block(self, index: int) -> Tensors:
        count = len(self.tokens[index * BLOCK_TOKENS : (index + 1) * BLOCK_TOKENS])
        keys, values = self._pages[index]
        return {"keys": keys[..., :count].copy(), "values": values[:, :, :count, : self._head_size].copy()}

    def append_block(self, tokens: Sequence[int], tensors: Tensors) -> None:
        index, spare = divmod(len(self), BLOCK_TOKENS)
        count, heads = len(tokens), self._key_shape[:2]
        wanted = {"keys": (*heads, self._head_size, count), "values": (*heads, count, self._head_size)}
        found = {name: tensor.shape for name, tensor in tensors.items() if tensor.dtype == np.float16}
        if spare or count > BLOCK_TOKENS or found != wanted:
            raise InputError(f"This block does not continue a state of {len(self)} tokens. Compute it again.")
        del self._pages[index:]
        self._addresses = self._addresses[:index]
        self._pages.append((_page(tensors["keys"], self._key_shape), _page(tensors["values"], self._value_shape)))
        self.tokens += tokens


def _page(tensor: NDArray[np.float16], shape: tuple[int, ...]) -> NDArray[np.float16]:
    if tensor.shape == shape:
        return np.require(tensor, requirements=["C", "W", "A"])
    page = aligned_zeros(shape, np.float16)
    page[:, :, : tensor.shape[2], : tensor.shape[3]] = tensor
    return page
