"""How weights and activations lie in memory. The kernels read these records, and Python fills them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .lanes import kernel

# A matrix is cut into strips of this many outputs, each stored as [input][output], so that a strip is one stream.
STRIP = 64
BFLOAT16, FLOAT16, FLOAT32 = range(3)
KINDS = {"bfloat16": BFLOAT16, "float16": FLOAT16, "float32": FLOAT32}

# `weights`, `bias` and the gains are addresses. A `bias` of 0 means none.
MATRIX = np.dtype([(field, np.int64) for field in ("weights", "bias", "kind", "inputs", "strips")], align=True)
LAYER = np.dtype(
    [("attention_gain", np.int64), ("mlp_gain", np.int64)]
    + [(name, MATRIX) for name in ("query_key_value", "output", "gate_up", "down")],
    align=True,
)
HEAD = np.dtype([("gain", np.int64), ("matrix", MATRIX)], align=True)

Floats = NDArray[np.float32]


class Shape(NamedTuple):
    hidden: int
    intermediate: int
    heads: int
    groups: int
    head_size: int
    epsilon: np.float32


class Activations(NamedTuple):
    """One row for each token of a pass. Rows are padded to whole strips."""

    residual: Floats
    update: Floats
    normed: Floats
    query_key_value: Floats
    attended: Floats
    gate_up: Floats


@kernel
def padded(width: int) -> int:
    return -(-width // STRIP) * STRIP


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def activations(shape: Shape, rows: int) -> Activations:
    def table(width: int) -> Floats:
        # One spare cache line a row: rows a power of two apart would compete for the same lines of the cache.
        return aligned_zeros((rows, padded(width) + 16), np.float32)

    return Activations(
        residual=table(shape.hidden),
        update=table(shape.hidden),
        normed=table(shape.hidden),
        query_key_value=table((shape.heads + 2 * shape.groups) * shape.head_size),
        attended=table(shape.heads * shape.head_size),
        gate_up=table(2 * padded(shape.intermediate)),
    )
