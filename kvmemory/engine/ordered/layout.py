"""How weights and activations lie in memory. The kernels read these records, and Python fills them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .simd import kernel

# A matrix is cut into strips of this many outputs, so that a strip is one stream. `weight_types` has their form.
STRIP = 64
# For quantised weights, activations are rounded in groups of this many, and each group then takes a cache line.
GROUP, GROUP_BYTES = 32, 64


def _record(*fields: str) -> np.dtype[Any]:
    return np.dtype([(field, np.int64) for field in fields], align=True)


# `weights`, `bias`, the gains, and `product`, which is the kernel for the strip's type, are addresses. 0 means none.
STRIP_RECORD = _record("weights", "bias", "product", "lines", "line_bytes", "line_inputs")
# A run of the model's strips. They may differ in type, and `quantised` says whether any is.
MATRIX = _record("first", "strips", "inputs", "quantised")
GAINS = ("attention_gain", "query_gain", "key_gain", "attended_gain", "mlp_gain", "mlp_output_gain")
MATRICES = ("query_key_value", "output", "gate_up", "down")
# `rotary` says which of a pass's tables the layer turns by.
LAYER = np.dtype(
    [(name, np.int64) for name in (*GAINS, "index", "window", "rotary")] + [(name, MATRIX) for name in MATRICES],
    align=True,
)
HEAD = np.dtype([("gain", np.int64), ("matrix", MATRIX)], align=True)
# The rows of a pass that belong to one state. `pages` is the address of its table, and `start` their first position.
SPAN = _record("pages", "start", "first", "rows", "overflow")

Floats = NDArray[np.float32]
Records = NDArray[Any]


class Shape(NamedTuple):
    hidden: int
    intermediate: int
    heads: int
    groups: int
    head_size: int
    epsilon: np.float32
    score_scale: np.float32
    gelu: bool


class Model(NamedTuple):
    shape: Shape
    strips: Records
    layers: Records
    head: Records


class Activations(NamedTuple):
    """One row for each token of a pass. Rows are padded with zeros to whole strips."""

    residual: Floats
    update: Floats
    normed: Floats
    # Each of the three begins on a strip of its own.
    query_key_value: Floats
    attended: Floats
    gated: Floats
    # The input of the matrix in hand, if that is quantised: the first group of every row, then the second, and so on.
    rounded: Floats


class Workspace(NamedTuple):
    """What one thread has to itself."""

    attention: Floats
    gates: Floats


@kernel
def padded(width: int) -> int:
    return -(-width // STRIP) * STRIP


def widened(values: NDArray[Any]) -> Floats:
    """numpy has no bfloat16, which is held as its bits."""
    if values.dtype == np.uint16:
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def table(rows: int, width: int) -> Floats:
    # One spare cache line a row: rows a power of two apart would compete for the same lines of the cache.
    return aligned_zeros((rows, padded(width) + 16), np.float32)


def activations(shape: Shape, rows: int) -> Activations:
    queries, keys = shape.heads * shape.head_size, shape.groups * shape.head_size
    return Activations(
        residual=table(rows, shape.hidden),
        update=table(rows, shape.hidden),
        normed=table(rows, shape.hidden),
        query_key_value=table(rows, padded(queries) + 2 * padded(keys)),
        attended=table(rows, queries),
        gated=table(rows, shape.intermediate),
        rounded=table(rows, max(shape.hidden, queries, shape.intermediate) // GROUP * GROUP_BYTES // 4),
    )
