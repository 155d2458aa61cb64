"""The arithmetic of a transformer, one step of a pass at a time. Addresses and strides are in bytes."""

from typing import Any

import numpy as np

from .layout import STRIP, Floats, Shape, line_bytes, line_inputs
from .matmul import TILE_ROWS, multiply
from .simd import (
    LANES,
    Address,
    Lanes,
    as_exponent,
    fetch,
    fma,
    if_less,
    kernel,
    lane,
    lane_numbers,
    load,
    splat,
    store,
)
from .thread_pool import JOB, THREADS, Place, claim

VECTOR_BYTES = 4 * LANES
# Every tile takes its turn at this much of a strip while it is in the first-level cache.
_PIECE_BYTES = 2**14
_PAGE_BYTES = 2**12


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
    place: Place, shape: Shape, residual: Floats, update: Floats, update_gain: Address, gain: Address, out: Floats
) -> None:
    """residual += update, then RMS norm. With an `update_gain`, the update is normed first."""
    while claim(place, -(-len(residual) // TILE_ROWS)):
        for row in range(place[JOB] * TILE_ROWS, min((place[JOB] + 1) * TILE_ROWS, len(residual))):
            x, change = row_of(residual, row), row_of(update, row)
            if update_gain:
                _norm(change, update_gain, change, shape)
            for at in range(0, 4 * shape.hidden, VECTOR_BYTES):
                store(x + at, load(x + at) + load(change + at))
            _norm(x, gain, row_of(out, row), shape)


@kernel
def _times_strip(
    matrix: Any, index: int, following: int, rows: int, x: Address, x_row: int, out: Address, out_row: int
) -> None:
    """out = x @ one strip + its bias. The `following` strip is the one that this thread expects to need next."""
    biased, line = matrix.bias != 0, line_bytes(matrix.kind)
    if biased:
        for row in range(rows):
            for at in range(0, 4 * STRIP, VECTOR_BYTES):
                store(out + row * out_row + at, load(matrix.bias + 4 * STRIP * index + at))
    size = matrix.lines * line
    strip, beyond, pieces = matrix.weights + index * size, matrix.weights + following * size, -(-size // _PIECE_BYTES)
    for number in range(pieces):
        first, end = matrix.lines * number // pieces, matrix.lines * (number + 1) // pieces
        ahead = strip + end * line if end < matrix.lines else beyond
        # One line from each page of the piece after that, so that its addresses are translated in good time.
        for at in range(end * line + _PIECE_BYTES, (2 * end - first) * line + _PIECE_BYTES, _PAGE_BYTES):
            fetch(strip + at if at < size else beyond + at - size)
        source, piece = x + 4 * first * line_inputs(matrix.kind), strip + first * line
        multiply(matrix.kind, rows, source, x_row, piece, line, out, out_row, end - first, biased or first > 0, ahead)


@kernel
def _claim_rows(place: Place, columns: int, rows: int) -> tuple[int, int, int]:
    """Claims a column, the first of its rows and their number, which is 0 once all are done.

    Columns that are too few to go round the threads once more are cut into runs of rows, so that none stands idle.
    """
    tiles, spare = -(-rows // TILE_ROWS), columns % place[THREADS]
    run = TILE_ROWS * -(-tiles // (place[THREADS] // max(spare, 1)))
    runs, whole = -(-rows // run), columns - spare
    if not claim(place, whole + spare * runs):
        return 0, 0, 0
    if place[JOB] < whole:
        return place[JOB], 0, rows
    column, part = divmod(place[JOB] - whole, runs)
    return whole + column, part * run, min(run, rows - part * run)


@kernel
def linear(place: Place, x: Floats, matrix: Any, out: Floats) -> None:
    """out = x @ matrix + bias."""
    while True:
        index, first, rows = _claim_rows(place, matrix.strips, len(x))
        if not rows:
            return
        source, target = row_of(x, first), row_of(out, first) + 4 * STRIP * index
        _times_strip(matrix, index, index + place[THREADS], rows, source, x.strides[0], target, out.strides[0])


@kernel
def _activate(x: Lanes, gelu: bool) -> Lanes:
    if not gelu:
        return x / (splat(1) + exp(splat(0) - x))
    # GELU's tanh form, since (1 + tanh(u)) / 2 is the sigmoid of 2u. Its far tail would be denormal.
    exponent = x * fma(x * x, splat(-0.07135481627), splat(-1.59576912161))
    return if_less(splat(60), exponent, splat(0), x / (splat(1) + exp(exponent)))


@kernel
def gated_linear(place: Place, shape: Shape, x: Floats, matrix: Any, workspace: Address, out: Floats) -> None:
    """out = activation(x @ gate) * (x @ up), where the strips of the two alternate.

    `workspace` is this thread's own, and holds two strips' outputs for each row.
    """
    while True:
        index, first, rows = _claim_rows(place, matrix.strips // 2, len(x))
        if not rows:
            return
        for half in range(2):
            following = 2 * (index + place[THREADS]) if half else 2 * index + 1
            source, target = row_of(x, first), workspace + 4 * STRIP * rows * half
            _times_strip(matrix, 2 * index + half, following, rows, source, x.strides[0], target, 4 * STRIP)
        for row in range(rows):
            gate, target = workspace + 4 * STRIP * row, row_of(out, first + row) + 4 * STRIP * index
            for at in range(0, 4 * STRIP, VECTOR_BYTES):
                store(target + at, _activate(load(gate + at), shape.gelu) * load(gate + 4 * STRIP * rows + at))
