"""What recurrent layers keep: a convolution's last inputs, and a state that sums up all the tokens so far.

A snapshot has all of those tensors at one position, and is never written. Each pass works on a copy, so one that fails
or is thrown away leaves no trace, and a kernel meets the same strides after a graft as in a cold run.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from transformers.cache_utils import LinearAttentionLayer

Snapshot = tuple[torch.Tensor, ...]


@dataclass(frozen=True)
class Slot:
    """One tensor of a snapshot, and its place in transformers' cache."""

    layer: int
    kind: Literal["conv_states", "recurrent_states"]
    index: int
    shape: tuple[int, ...]
    dtype: torch.dtype

    def read(self, layers: list[Any]) -> torch.Tensor:
        tensor: torch.Tensor = getattr(layers[self.layer], self.kind)[self.index]
        if (tensor.shape, tensor.dtype) != (self.shape, self.dtype):
            raise RuntimeError("its recurrent state changed its shape or type")
        return tensor.contiguous()

    def write(self, layers: list[Any], tensor: torch.Tensor, length: int) -> None:
        """Leaves the layer as transformers does after `length` tokens."""
        layer = layers[self.layer]
        getattr(layer, self.kind)[self.index] = tensor.clone()
        getattr(layer, f"is_{self.kind}_initialized")[self.index] = True
        if self.kind == "conv_states":
            layer.has_previous_state[self.index], layer.conv_kernel_size[self.index] = True, self.shape[-1]
            layer.dtype, layer.device = tensor.dtype, tensor.device
            layer.cumulative_length_linear = torch.full((), length, device=tensor.device)


def find_slots(cache: Any) -> Iterator[Slot]:
    for number, layer in enumerate(cache.layers):
        if isinstance(layer, LinearAttentionLayer):
            for kind in "conv_states", "recurrent_states":
                for index, tensor in getattr(layer, kind).items():
                    if tensor is not None:
                        yield Slot(number, kind, index, tuple(tensor.shape), tensor.dtype)
