"""The arithmetic of a transformer, one step of a pass at a time. Addresses and strides are in bytes."""

import numpy as np

from .layout import Floats, Shape
from .matmul import TILE_ROWS
from .simd import (
    LANES,
    Address,
    Lanes,
    as_exponent,
    fma,
    if_less,
    kernel,
    lane,
    lane_numbers,
    load,
    splat,
    store,
)
from .thread_pool import JOB, Place, claim

VECTOR_BYTES = 4 * LANES


@kernel
def row_of(table: Floats, row: int) -> Address:
    return int(np.int64(table.ctypes.data) + row * table.strides[0])


@kernel
def total(lanes: Lanes) -> np.float32:
    """Long sums gather index i in lane i mod 16, and end here. That order is the same for every split and processor."""
    result = np.float32(0)
    for index in range(LANES):
        result += lane(lanes, index)
    return result


@kernel
def exp(x: Lanes) -> Lanes:
    """Zero below -60, which keeps denormals out of later products, and constant above 80."""
    x = if_less(splat(80), x, splat(80), x)
    # Adding 1.5 * 2**23 rounds to a whole number n and leaves n + 127, the exponent field of 2**n, in the low bits.
    shifted = fma(x, splat(1.442695), splat(12583039))
    n = shifted - splat(12583039)
    rest = fma(n, splat(2.1219444e-4), fma(n, splat(-0.693359375), x))
    series = splat(1 / 5040)
    for coefficient in (1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = fma(series, rest, splat(coefficient))
    return if_less(x, splat(-60), splat(0), series * as_exponent(shifted))


@kernel
def norm_scale(x: Address, width: int, epsilon: np.float32) -> np.float32:
    """One over the root of the mean square."""
    squares, whole = splat(0), width - width % LANES
    for at in range(x, x + 4 * whole, VECTOR_BYTES):
        squares = fma(load(at), load(at), squares)
    if whole < width:
        rest = if_less(lane_numbers(), splat(width - whole), load(x + 4 * whole), splat(0))
        squares = fma(rest, rest, squares)
    return np.float32(1) / np.sqrt(total(squares) / np.float32(width) + epsilon)


@kernel
def _norm(x: Address, gain: Address, out: Address, shape: Shape) -> None:
    scale = splat(norm_scale(x, shape.hidden, shape.epsilon))
    for at in range(0, 4 * shape.hidden, VECTOR_BYTES):
        store(out + at, load(x + at) * scale * load(gain + at))


@kernel
def add_and_norm(
    place: Place,
    shape: Shape,
    residual: Floats,
    update: Floats,
    update_gain: Address,
    scale: np.float32,
    gain: Address,
    out: Floats,
) -> None:
    """residual = (residual + update) * scale, then RMS norm. With an `update_gain`, the update is normed first."""
    while claim(place, -(-len(residual) // TILE_ROWS)):
        for row in range(place[JOB] * TILE_ROWS, min((place[JOB] + 1) * TILE_ROWS, len(residual))):
            x, change = row_of(residual, row), row_of(update, row)
            if update_gain:
                _norm(change, update_gain, change, shape)
            for at in range(0, 4 * shape.hidden, VECTOR_BYTES):
                store(x + at, (load(x + at) + load(change + at)) * splat(scale))
            _norm(x, gain, row_of(out, row), shape)


@kernel
def sigmoid(x: Lanes) -> Lanes:
    """Zero where it would be denormal."""
    return if_less(x, splat(-60), splat(0), splat(1) / (splat(1) + exp(splat(0) - x)))


@kernel
def activate(x: Lanes, gelu: bool) -> Lanes:
    if not gelu:
        return x / (splat(1) + exp(splat(0) - x))
    # GELU's tanh form, since (1 + tanh(u)) / 2 is the sigmoid of 2u. Its far tail would be denormal.
    exponent = x * fma(x * x, splat(-0.07135481627), splat(-1.59576912161))
    return if_less(splat(60), exponent, splat(0), x / (splat(1) + exp(exponent)))


@kernel
def copy_floats(source: Address, target: Address, count: int) -> None:
    """In whole vectors. Where the two overlap, the target is the lower."""
    for at in range(0, 4 * count, VECTOR_BYTES):
        store(target + at, load(source + at))
