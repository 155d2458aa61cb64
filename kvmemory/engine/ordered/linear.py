"""The steps of a pass that multiply by weights, and how threads share them. Addresses and strides are in bytes."""

from typing import Any

from .compiling import call_compiled
from .kernels import VECTOR_BYTES, activate, row_of
from .layout import GROUP, GROUP_BYTES, STRIP, Floats, Records, Shape
from .matmul import PANEL_ROWS, TILE_ROWS
from .quantised_matmul import round_group
from .simd import Address, fetch, kernel, load, splat, store
from .thread_pool import JOB, THREADS, Place, claim

# Every tile takes its turn at this much of a strip while it is in the first-level cache.
_PIECE_BYTES = 2**14
# What is read only once goes in larger pieces, which are fetched in longer streams.
_STREAMED_BYTES = 2**15
_GROUPS_A_JOB, _ROWS_AHEAD = 256, 6


@kernel
def linear(place: Place, x: Floats, rounded: Address, strips: Records, matrix: Any, out: Floats) -> None:
    """out = x @ matrix + bias."""
    _round(place, x, matrix, rounded)
    while True:
        start, end, first, rows = _claim_part(place, matrix.strips, len(x))
        if not rows:
            return
        for column in range(start, end):
            index, target = matrix.first + column, row_of(out, first) + 4 * STRIP * column
            following = matrix.first + _following(place, start, end, column)
            _times_strip(strips, index, following, x, rounded, first, rows, target, out.strides[0])


@kernel
def gated_linear(
    place: Place, shape: Shape, x: Floats, rounded: Address, strips: Records, matrix: Any, own: Address, out: Floats
) -> None:
    """out = activation(x @ gate) * (x @ up), where the strips of the two alternate.

    `own` is this thread's workspace, and holds two strips' outputs for each row.
    """
    _round(place, x, matrix, rounded)
    while True:
        start, end, first, rows = _claim_part(place, matrix.strips // 2, len(x))
        if not rows:
            return
        for column in range(start, end):
            index = matrix.first + 2 * column
            for half in range(2):
                following = matrix.first + 2 * _following(place, start, end, column) if half else index + 1
                target = own + 4 * STRIP * rows * half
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
                source = row_of(x, row) + 4 * GROUP * group
                # Other threads wrote most of these.
                fetch(source + _ROWS_AHEAD * x.strides[0])
                fetch(source + _ROWS_AHEAD * x.strides[0] + VECTOR_BYTES)
                round_group(source, rounded + (group * len(x) + row) * GROUP_BYTES)


@kernel
def _following(place: Place, start: int, end: int, column: int) -> int:
    """The column that this thread expects to need next."""
    return column + 1 if column + 1 < end else start + (end - start) * place[THREADS]


@kernel
def _claim_part(place: Place, columns: int, rows: int) -> tuple[int, int, int, int]:
    """Claims a range of columns, the first of their rows and its number, which is 0 once all are done.

    Ranges shrink in rounds, so that threads read long streams and yet finish together. Columns that are too few to go
    round the threads once more are cut into runs of rows, so that none stands idle.
    """
    threads = place[THREADS]
    tiles, spare = -(-rows // TILE_ROWS), columns % threads
    run = TILE_ROWS * -(-tiles // (threads // max(spare, 1)))
    runs, whole = -(-rows // run), columns - spare
    rounds, left = 0, whole // threads
    while left:
        rounds, left = rounds + 1, left - _taken(left, rows)
    if not claim(place, rounds * threads + spare * runs):
        return 0, 0, 0, 0
    if place[JOB] < rounds * threads:
        left = whole // threads
        for _ in range(place[JOB] // threads):
            left -= _taken(left, rows)
        start = whole - left * threads + place[JOB] % threads * _taken(left, rows)
        return start, start + _taken(left, rows), 0, rows
    column, part = divmod(place[JOB] - rounds * threads, runs)
    return whole + column, whole + column + 1, part * run, min(run, rows - part * run)


@kernel
def _taken(left: int, rows: int) -> int:
    """Of the columns that are left for each thread. With many rows, what counts is that a slow core takes fewer."""
    return -(-left // (3 if rows <= TILE_ROWS else 16))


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
    has_panels = rows >= PANEL_ROWS and line == 2 * STRIP * strip.line_inputs
    most = _PIECE_BYTES if rows > TILE_ROWS and strip.line_inputs < GROUP and not has_panels else _STREAMED_BYTES
    beyond, pieces = strips[min(following, len(strips) - 1)].weights, -(-size // most)
    for number in range(pieces):
        first, end = strip.lines * number // pieces, strip.lines * (number + 1) // pieces
        ahead = strip.weights + end * line if end < strip.lines else beyond
        piece = strip.weights + first * line
        call_compiled(
            strip.product, rows, source + first * source_line, stride, piece, out, out_row, end - first, ahead
        )
