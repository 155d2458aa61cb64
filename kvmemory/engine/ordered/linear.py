"""The steps of a pass that multiply by weights, and how threads share them. Addresses and strides are in bytes."""

from typing import Any

from .compiling import call_compiled
from .kernels import VECTOR_BYTES, activate, row_of
from .layout import GROUP, GROUP_BYTES, STRIP, Floats, Records, Shape
from .matmul import TILE_ROWS
from .quantised_matmul import round_group
from .simd import Address, fetch, kernel, load, splat, store
from .thread_pool import JOB, THREADS, Place, claim

# Every tile takes its turn at this much of a strip while it is in the first-level cache.
_PIECE_BYTES = 2**14
_PAGE_BYTES = 2**12
_GROUPS_A_JOB = 256


@kernel
def linear(place: Place, x: Floats, rounded: Address, strips: Records, matrix: Any, out: Floats) -> None:
    """out = x @ matrix + bias."""
    _round(place, x, matrix, rounded)
    while True:
        column, first, rows = _claim_rows(place, matrix.strips, len(x))
        if not rows:
            return
        index, target = matrix.first + column, row_of(out, first) + 4 * STRIP * column
        _times_strip(strips, index, index + place[THREADS], x, rounded, first, rows, target, out.strides[0])


@kernel
def gated_linear(
    place: Place, shape: Shape, x: Floats, rounded: Address, strips: Records, matrix: Any, own: Address, out: Floats
) -> None:
    """out = activation(x @ gate) * (x @ up), where the strips of the two alternate.

    `own` is this thread's workspace, and holds two strips' outputs for each row.
    """
    _round(place, x, matrix, rounded)
    while True:
        column, first, rows = _claim_rows(place, matrix.strips // 2, len(x))
        if not rows:
            return
        index = matrix.first + 2 * column
        for half in range(2):
            following, target = index + (2 * place[THREADS] if half else 1), own + 4 * STRIP * rows * half
            _times_strip(strips, index + half, following, x, rounded, first, rows, target, 4 * STRIP)
        for row in range(rows):
            gate, target = own + 4 * STRIP * row, row_of(out, first + row) + 4 * STRIP * column
            for at in range(0, 4 * STRIP, VECTOR_BYTES):
                store(target + at, activate(load(gate + at), shape.gelu) * load(gate + 4 * STRIP * rows + at))


@kernel
def _round(place: Place, x: Floats, matrix: Any, rounded: Address) -> None:
    if not matrix.quantised:
        return
    groups, count = matrix.inputs // GROUP, -(-_GROUPS_A_JOB // len(x))
    while claim(place, -(-groups // count)):
        for row in range(len(x)):
            for group in range(place[JOB] * count, min((place[JOB] + 1) * count, groups)):
                round_group(row_of(x, row) + 4 * GROUP * group, rounded + (group * len(x) + row) * GROUP_BYTES)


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
def _times_strip(
    strips: Records,
    index: int,
    following: int,
    x: Floats,
    rounded: Address,
    first_row: int,
    rows: int,
    out: Address,
    out_row: int,
) -> None:
    """out = some rows of x @ one strip + its bias. This thread expects to need the `following` strip next."""
    strip = strips[index]
    for at in range(0, 4 * STRIP, VECTOR_BYTES):
        bias = load(strip.bias + at) if strip.bias else splat(0)
        for row in range(rows):
            store(out + row * out_row + at, bias)
    if strip.line_inputs < GROUP:
        source, stride, source_line = row_of(x, first_row), x.strides[0], 4 * strip.line_inputs
    else:
        source, stride = rounded + first_row * GROUP_BYTES, len(x) * GROUP_BYTES
        source_line = strip.line_inputs // GROUP * stride
    line, size = strip.line_bytes, strip.lines * strip.line_bytes
    beyond, pieces = strips[min(following, len(strips) - 1)].weights, -(-size // _PIECE_BYTES)
    for number in range(pieces):
        first, end = strip.lines * number // pieces, strip.lines * (number + 1) // pieces
        ahead = strip.weights + end * line if end < strip.lines else beyond
        # One line from each page of the piece after that, so that its addresses are translated in good time.
        for at in range(end * line + _PIECE_BYTES, (2 * end - first) * line + _PIECE_BYTES, _PAGE_BYTES):
            fetch(strip.weights + at if at < size else beyond + at - size)
        piece = strip.weights + first * line
        call_compiled(
            strip.product, rows, source + first * source_line, stride, piece, out, out_row, end - first, ahead
        )
