"""Arranges a Llama checkpoint's tensors in strips. They keep the checkpoint's own type."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...progress import working
from ..weights import Weights
from .layout import HEAD, KINDS, LAYER, STRIP, Floats, aligned_zeros, padded
from .spec import Spec

_EMBEDDING, _HEAD = "model.embed_tokens", "lm_head"


def _shapes(spec: Spec, own_head: bool) -> dict[str, tuple[int, ...]]:
    queries, keys = spec.heads * spec.head_size, spec.groups * spec.head_size
    matrices = {
        "self_attn.q_proj": (queries, spec.hidden),
        "self_attn.k_proj": (keys, spec.hidden),
        "self_attn.v_proj": (keys, spec.hidden),
        "self_attn.o_proj": (spec.hidden, queries),
        "mlp.gate_proj": (spec.intermediate, spec.hidden),
        "mlp.up_proj": (spec.intermediate, spec.hidden),
        "mlp.down_proj": (spec.hidden, spec.intermediate),
    }
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm.weight": (spec.hidden,),
        "post_attention_layernorm.weight": (spec.hidden,),
    }
    for name, shape in matrices.items():
        layer[f"{name}.weight"] = shape
        if spec.mlp_bias if name.startswith("mlp") else spec.attention_bias:
            layer[f"{name}.bias"] = shape[:1]
    shapes = {f"model.layers.{index}.{name}": shape for index in range(spec.layers) for name, shape in layer.items()}
    shapes["model.norm.weight"] = (spec.hidden,)
    for name in (_EMBEDDING, _HEAD) if own_head else (_EMBEDDING,):
        shapes[f"{name}.weight"] = (spec.vocabulary, spec.hidden)
    return shapes


def _stack(parts: list[NDArray[Any]], apart: bool) -> NDArray[Any]:
    """Joins outputs. With `apart`, each part begins on a strip of its own."""
    if apart:
        parts = [_fill(part) for part in parts]
    if len({part.dtype for part in parts}) > 1:
        parts = [part.astype(np.float32) for part in parts]
    return _fill(np.concatenate(parts) if len(parts) > 1 else parts[0])


def _fill(outputs: NDArray[Any]) -> NDArray[Any]:
    spare = padded(len(outputs)) - len(outputs)
    return np.concatenate([outputs, np.zeros((spare, *outputs.shape[1:]), outputs.dtype)]) if spare else outputs


def _strips(matrix: NDArray[Any]) -> NDArray[Any]:
    strips = aligned_zeros((len(matrix) // STRIP, matrix.shape[1], STRIP), matrix.dtype)
    bits = f"u{matrix.itemsize}"  # numpy copies plain integers much faster than bfloat16.
    strips.view(bits)[:] = matrix.view(bits).reshape(len(strips), STRIP, -1).transpose(0, 2, 1)
    return strips


class PackedModel:
    """`layers` and `head` hold addresses, which are good for as long as this object lives."""

    def __init__(self, spec: Spec, weights: Weights, threads: int) -> None:
        own_head = not spec.tied or f"{_HEAD}.weight" in weights
        weights.expect(_shapes(spec, own_head))
        self._arrays: list[NDArray[Any]] = []
        self.layers = np.zeros(spec.layers, LAYER)
        self.head = np.zeros(1, HEAD)
        with working("Loading weights", spec.layers + 1) as advance, ThreadPoolExecutor(min(threads, 4)) as pool:
            # The largest tensor goes first, while there is most room for its second copy.
            self._embedding = _strips(_fill(weights.read(f"{_EMBEDDING}.weight")))
            head = self._matrix(weights, _HEAD) if own_head else self._describe(self._embedding)
            self.head[0] = self._gain(weights, "model.norm"), head
            advance(1)
            for index, layer in enumerate(pool.map(lambda index: self._layer(weights, index), range(spec.layers))):
                self.layers[index] = layer
                advance(1)

    def embed(self, tokens: NDArray[np.int64]) -> Floats:
        return self._embedding[tokens // STRIP, :, tokens % STRIP].astype(np.float32)

    def _layer(self, weights: Weights, index: int) -> tuple[object, ...]:
        layer = f"model.layers.{index}"
        return (
            self._gain(weights, f"{layer}.input_layernorm"),
            self._gain(weights, f"{layer}.post_attention_layernorm"),
            self._matrix(weights, *(f"{layer}.self_attn.{part}_proj" for part in "qkv")),
            self._matrix(weights, f"{layer}.self_attn.o_proj"),
            self._matrix(weights, f"{layer}.mlp.gate_proj", f"{layer}.mlp.up_proj", apart=True),
            self._matrix(weights, f"{layer}.mlp.down_proj"),
        )

    def _gain(self, weights: Weights, name: str) -> int:
        return self._keep(_fill(weights.read(f"{name}.weight")).astype(np.float32))

    def _matrix(self, weights: Weights, *names: str, apart: bool = False) -> tuple[int, ...]:
        strips = _strips(_stack([weights.read(f"{name}.weight") for name in names], apart))
        if f"{names[0]}.bias" not in weights:
            return self._describe(strips)
        bias = _stack([weights.read(f"{name}.bias") for name in names], apart)
        return self._describe(strips, self._keep(bias.astype(np.float32)))

    def _describe(self, strips: NDArray[Any], bias: int = 0) -> tuple[int, ...]:
        return self._keep(strips), bias, KINDS[strips.dtype.name], strips.shape[1], len(strips)

    def _keep(self, array: NDArray[Any]) -> int:
        self._arrays.append(array)
        return array.ctypes.data
