"""The keys and values of one sequence, in buffers that grow in place of being concatenated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..base import Tensors
from .device import BITS, fetch, free_bytes, send
from .recurrent import Slot

# Capacity is a multiple of this, so that each layer's rows are equally aligned whatever the capacity.
_ROOM_TOKENS = 256
_ASK_BYTES = 2**28


@dataclass(frozen=True)
class Stack:
    """All the keys and values of one shape and type. Most models have one stack."""

    count: int
    heads: int
    size: int
    dtype: torch.dtype


@dataclass(frozen=True)
class Layer:
    # The stack, and the place in it.
    keys: tuple[int, int]
    values: tuple[int, int]
    # How many tokens, its own included, a token can see.
    window: int | None

    def first_visible(self, position: int) -> int:
        return max(position - self.window + 1, 0) if self.window else 0


@dataclass(frozen=True)
class Layout:
    device: torch.device
    # Tokens in a chunk.
    grain: int
    stacks: tuple[Stack, ...] = ()
    # None for a layer that keeps no keys and values.
    layers: tuple[Layer | None, ...] = ()
    # What recurrent layers keep.
    slots: tuple[Slot, ...] = ()

    @property
    def token_bytes(self) -> int:
        return sum(stack.count * stack.heads * stack.size * stack.dtype.itemsize for stack in self.stacks)

    def fits(self, tensors: Tensors) -> bool:
        kinds = [((stack.count, self.grain, stack.heads, stack.size), stack.dtype) for stack in self.stacks]
        return _are(tensors, kinds)

    def fits_snapshot(self, tensors: Tensors) -> bool:
        return _are(tensors, [(slot.shape, slot.dtype) for slot in self.slots])


def _are(tensors: Tensors, kinds: Sequence[tuple[tuple[int, ...], torch.dtype]]) -> bool:
    """Whether they have these shapes and types, in RAM or on the device."""
    wanted = {str(index): (shape, dtype.itemsize) for index, (shape, dtype) in enumerate(kinds)}
    found = {name: (tuple(part.shape), part.itemsize) for name, part in tensors.items()}
    are_bits = all(isinstance(part, torch.Tensor) or part.dtype.kind == "i" for part in tensors.values())
    return are_bits and wanted == found


class Buffers:
    """A stack is [count, tokens, heads, size], so the strides that a kernel sees do not depend on the capacity."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._capacity = 0
        self._stacks: list[torch.Tensor] = []
        self._rows: list[list[torch.Tensor]] = []
        # Restored chunks wait here until the final length is known, so that each is copied once.
        self._arrived: list[tuple[int, list[Any]]] = []

    def layer(self, layer: Layer) -> tuple[torch.Tensor, torch.Tensor]:
        """Its keys and its values, each as [capacity, heads, size]."""
        return self._rows[layer.keys[0]][layer.keys[1]], self._rows[layer.values[0]][layer.values[1]]

    def reserve(self, length: int, keep: int) -> None:
        """Makes room for `length` tokens, of which the first `keep` hold their state."""
        if length > self._capacity:
            self._grow(max(length, self._capacity * 3 // 2), min([keep, *(start for start, _ in self._arrived)]))
        for start, parts in self._arrived:
            if start < keep:
                for stack, part in zip(self._stacks, parts, strict=True):
                    target = stack[:, start : start + self.layout.grain].view(BITS[stack.itemsize])
                    (target if isinstance(part, torch.Tensor) else target.numpy())[...] = part
        self._arrived = []

    def put(self, start: int, tensors: Tensors) -> None:
        parts = [tensors[str(index)] for index in range(len(self.layout.stacks))]
        if self.layout.device.type != "cpu":
            self._arrived.append((start, [send(part, self.layout.device) for part in parts]))
        else:
            self._arrived.append((start, parts))

    def get(self, start: int, held: int) -> Tensors:
        self.reserve(held, held)
        end = start + self.layout.grain
        return {str(index): fetch(stack[:, start:end]) for index, stack in enumerate(self._stacks)}

    def _grow(self, length: int, keep: int) -> None:
        capacity = -(-length // _ROOM_TOKENS) * _ROOM_TOKENS
        # Linux grants memory that it does not have, and kills the process later.
        if (size := capacity * self.layout.token_bytes) > _ASK_BYTES and size > free_bytes(self.layout.device):
            raise MemoryError
        stacks = [
            torch.empty(stack.count, capacity, stack.heads, stack.size, dtype=stack.dtype, device=self.layout.device)
            for stack in self.layout.stacks
        ]
        for old, new in zip(self._stacks, stacks, strict=False):
            new[:, :keep] = old[:, :keep]
        self._capacity, self._stacks, self._rows = capacity, stacks, [list(stack) for stack in stacks]
