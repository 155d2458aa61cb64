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


def _record(*integers: str, **others: DTypeLike) -> np.dtype[Any]:
    return np.dtype([(field, np.int64) for field in integers] + list(others.items()), align=True)


# `weights`, `bias`, the gains, and `product`, which is the kernel for the strip's type, are addresses. 0 means none.
STRIP_RECORD = _record("weights", "bias", "product", "lines", "line_bytes", "line_inputs")
# A run of the model's strips. They may differ in type, and `quantised` says whether any is.
MATRIX = _record("first", "strips", "inputs", "quantised")
# A step that only some models take: the addresses of its kernel, or 0, and of its record, a `DELTA` or a `ROWWISE`.
STEP = _record("kernel", "settings")
_SIZES = ("layers", "key_heads", "value_heads", "key_size", "value_size", "taps", "tiled")
DELTA = _record(*_SIZES, "index", "filters", "rates", "step_biases", "gain", epsilon=np.float32)
ROWWISE = _record("width", "first", "parts", "gain", "gelu", scale=np.float32, epsilon=np.float32)
_GAINS = (
    *("attention_gain", "query_gain", "key_gain", "value_gain", "attended_gain"),
    *("mlp_gain", "mlp_output_gain", "input_output_gain"),
)
# `local` picks the layer's shape and its rotary table. `index` and `shared` are as in `layers.Layer`. With the layer
# that `completes` it, the state is whole.
LAYER = _record(
    *(*_GAINS, "index", "shared", "window", "local", "completes"),
    **dict.fromkeys(("query_key_value", "output", "gate_up", "down", "input_gate", "input_output"), MATRIX),
    **dict.fromkeys(("delta", "gate", "take_input"), STEP),
    scale=np.float32,
)
# What lies outside the layers.
HEAD = _record("gain", matrix=MATRIX, layer_inputs=MATRIX, mix_inputs=STEP, cap=STEP)
# The rows of a pass that belong to one state. `pages` is the address of its table, and `start` their first position.
# The last three are addresses too: of the recurrent state before these rows and after them, and of their journal.
SPAN = _record("pages", "start", "first", "rows", "overflow", "before", "after", "journal")

Floats = NDArray[np.float32]
Records = NDArray[Any]


class Shape(NamedTuple):
    hidden: int
    heads: int
    groups: int
    head_size: int
    # So many of a head's first numbers are turned to their position.
    turned: int
    # A page has this many pairs of keys and values, and these heads use that one.
    pairs: int
    pair: int
    epsilon: np.float32
    score_scale: np.float32
    gelu: bool


class Model(NamedTuple):
    # Of the layers that see everything, and of the local ones.
    shapes: tuple[Shape, Shape]
    strips: Records
    layers: Records
    head: Records


class Activations(NamedTuple):
    """One row for each token of a pass. Rows are padded with zeros to whole strips."""

    residual: Floats
    update: Floats
    normed: Floats
    # Each of the three, and whatever else a layer projects, begins on a strip of its own.
    query_key_value: Floats
    attended: Floats
    gated: Floats
    # Gemma 4 has an embedding for each layer.
    layer_inputs: Floats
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


def activations(model: Model, rows: int, layer_inputs: int) -> Activations:
    """Each table is as wide as the widest matrix that writes or reads it."""
    layers, hidden = model.layers, model.shapes[0].hidden
    projected = STRIP * max(layers["query_key_value"]["strips"].tolist())
    attended = max(layers["output"]["inputs"].tolist())
    gated = max(layers["down"]["inputs"].tolist() + layers["input_output"]["inputs"].tolist())
    return Activations(
        residual=table(rows, hidden),
        update=table(rows, hidden),
        normed=table(rows, hidden),
        query_key_value=table(rows, max(projected, layer_inputs)),
        attended=table(rows, attended),
        gated=table(rows, gated),
        layer_inputs=table(rows, layer_inputs),
        rounded=table(rows, max(hidden, attended, gated) // GROUP * GROUP_BYTES // 4),
    )
