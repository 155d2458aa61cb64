"""The arithmetic of a transformer, one step of a pass at a time. Addresses and strides are in bytes."""

from typing import Any

import numpy as np

from .crew import JOB, Place, claim
from .lanes import LANES, Address, Lanes, as_exponent, floats, fma, if_less, kernel, lane, load, splat, store
from .layout import FLOAT32, STRIP, Floats, padded
from .tiles import multiply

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
def add_and_norm(
    place: Place, residual: Floats, update: Floats, gain: Address, out: Floats, width: int, epsilon: np.float32
) -> None:
    """residual += update, then RMS norm. The padding of both is zero."""
    while claim(place, len(residual)):
        row = place[JOB]
        x, change, target = row_of(residual, row), row_of(update, row), row_of(out, row)
        squares = splat(0)
        for at in range(0, 4 * width, VECTOR_BYTES):
            value = load(x + at) + load(change + at)
            store(x + at, value)
            squares = fma(value, value, squares)
        scale = splat(np.float32(1) / np.sqrt(total(squares) / np.float32(width) + epsilon))
        for at in range(0, 4 * width, VECTOR_BYTES):
            store(target + at, load(x + at) * scale * load(gain + at))


@kernel
def linear(place: Place, x: Floats, matrix: Any, out: Floats) -> None:
    """out = x @ matrix + bias, for the last len(out) rows of x."""
    rows, line = len(out), STRIP * (4 if matrix.kind == FLOAT32 else 2)
    source, biased = row_of(x, len(x) - rows), matrix.bias != 0
    while claim(place, matrix.strips):
        index = place[JOB]
        strip, target = matrix.weights + index * matrix.inputs * line, row_of(out, 0) + 4 * STRIP * index
        if biased:
            for row in range(rows):
                for column in range(STRIP):
                    floats(target + row * out.strides[0])[column] = floats(matrix.bias)[STRIP * index + column]
        multiply(matrix.kind, rows, source, x.strides[0], strip, line, target, out.strides[0], matrix.inputs, biased)


@kernel
def gated_silu(place: Place, gate_up: Floats, width: int) -> None:
    """gate = silu(gate) * up, where the two lie side by side, each padded to whole strips."""
    half = 4 * padded(width)
    while claim(place, len(gate_up)):
        row = place[JOB]
        for at in range(row_of(gate_up, row), row_of(gate_up, row) + half, VECTOR_BYTES):
            gate = load(at)
            store(at, gate / (splat(1) + exp(splat(0) - gate)) * load(at + half))
