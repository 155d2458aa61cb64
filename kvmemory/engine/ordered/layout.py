"""How weights and activations lie in memory. The kernels read these records, and Python fills them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .simd import kernel

# A matrix is cut into strips of this many outputs, so that a strip is one stream. It has a line for each input, but
# in bfloat16 a line holds two inputs, as the halves of a 32-bit word: one shift or one mask then widens either.
STRIP = 64
BFLOAT16, FLOAT16, FLOAT32 = range(3)
# By numpy's name for the type. It has none for bfloat16, which is held as its bits.
KINDS = {"uint16": BFLOAT16, "float16": FLOAT16, "float32": FLOAT32}

# `weights`, `bias` and the gains are addresses. An address of 0 means none.
MATRIX = np.dtype([(field, np.int64) for field in ("weights", "bias", "kind", "lines", "strips")], align=True)
GAINS = ("attention_gain", "query_gain", "key_gain", "attended_gain", "mlp_gain", "mlp_output_gain")
MATRICES = ("query_key_value", "output", "gate_up", "down")
# `rotary` says which of a pass's tables the layer turns by.
LAYER = np.dtype(
    [(name, np.int64) for name in (*GAINS, "index", "window", "rotary")] + [(name, MATRIX) for name in MATRICES],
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
    score_scale: np.float32
    gelu: bool


class Activations(NamedTuple):
    """One row for each token of a pass. Rows are padded with zeros to whole strips."""

    residual: Floats
    update: Floats
    normed: Floats
    # Each of the three begins on a strip of its own.
    query_key_value: Floats
    attended: Floats
    gated: Floats


class Workspace(NamedTuple):
    """What one thread has to itself."""

    attention: Floats
    gates: Floats


@kernel
def padded(width: int) -> int:
    return -(-width // STRIP) * STRIP


@kernel
def line_inputs(kind: int) -> int:
    return 2 if kind == BFLOAT16 else 1


@kernel
def line_bytes(kind: int) -> int:
    return STRIP * (2 if kind == FLOAT16 else 4)


def widened(values: NDArray[Any]) -> Floats:
    if KINDS[values.dtype.name] == BFLOAT16:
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
    )
