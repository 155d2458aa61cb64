"""Emits the matrix product: out[rows, 64] = x[rows, inputs] @ strip[inputs, 64].

Each output is one chain of fused multiply-adds in index order. A tile only decides which chains run side by side,
so its shape, which follows the processor and the number of rows, cannot change a bit.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .layout import STRIP
from .processors import FEATURES
from .simd import (
    F32,
    I16,
    I64,
    INTEGERS,
    LANES,
    VECTOR,
    Address,
    broadcast,
    call,
    instruction,
    kernel,
    offset,
    pointer,
    prefetch,
)
from .weight_types import BFLOAT16, FLOAT16, FLOAT32, WeightType

TILE_ROWS = 6
# Vectors of sums that fit in registers beside their operands: AVX-512 has room for 32 vectors, AVX2 and NEON for 8.
_SUMS = 24 if "+avx512f" in FEATURES else 6
# From this many rows on, it pays to widen the weights first, in panels of 16 KB that stay in the first-level cache.
PANEL_ROWS, _PANEL_VECTORS = 48, 256
_CACHE_LINE = 64


class _Operands(NamedTuple):
    """Those of `multiply`, after the rows."""

    x: Any
    x_row: Any
    strip: Any
    strip_line: Any
    out: Any
    out_row: Any
    lines: Any
    resume: Any
    ahead: Any


def emit_product(builder: Any, kind: WeightType, rows: Any, *operands: Any) -> None:
    """Adds the product to `out`, for any floating-point type. The strip's lines follow one another."""
    x, x_row, strip, out, out_row, lines, ahead = operands
    whole = _Operands(x, x_row, strip, I64(kind.line.itemsize), out, out_row, lines, cgutils.true_bit, ahead)
    if kind == FLOAT32:
        _emit_directly(builder, kind, rows, whole)
        return
    with builder.if_else(builder.icmp_signed(">=", rows, I64(PANEL_ROWS))) as (many, few):
        with many:
            _emit_by_panels(builder, kind, rows, whole)
        with few:
            _emit_directly(builder, kind, rows, whole)


def _emit_directly(builder: Any, kind: WeightType, rows: Any, whole: _Operands) -> None:
    """Each tile widens the weights for itself, and is as wide as fits."""
    pace = _divided_up(builder, I64(kind.line.itemsize), _divided_up(builder, rows, I64(TILE_ROWS)))
    for tile, count, run in _runs_of_rows(builder, rows, 1, whole):
        vectors = next(width for width in (4, 2, 1) if count * width <= _SUMS)
        columns = STRIP // (vectors * LANES)
        streams = -(-kind.line.itemsize // (columns * _CACHE_LINE))
        step = _divided_up(builder, pace, I64(columns * streams))
        stream = builder.mul(step, whole.lines)
        ahead = offset(builder, whole.ahead, builder.mul(pace, whole.lines), tile)
        with cgutils.for_range(builder, I64(columns)) as column:
            part = _column(builder, kind, vectors, column.index, run)
            later = offset(builder, ahead, builder.mul(stream, I64(streams)), column.index)
            with _summing(builder, count, vectors, part) as (line, sums):
                for index in range(streams):
                    prefetch(builder, offset(builder, offset(builder, later, step, line), stream, I64(index)))
                source = offset(builder, part.strip, part.strip_line, line)
                _emit_line(builder, kind, line, sums, part, partial(_widen, builder, source, kind))


def _emit_by_panels(builder: Any, kind: WeightType, rows: Any, whole: _Operands) -> None:
    """Widening takes a share of the multipliers' time. So a panel of weights is widened once, for all the tiles."""
    vectors = _SUMS // TILE_ROWS
    columns, most = STRIP // (vectors * LANES), _PANEL_VECTORS // (vectors * kind.inputs)
    panel = cgutils.alloca_once(builder, VECTOR, _PANEL_VECTORS)
    panel.align = _CACHE_LINE
    tiles = _divided_up(builder, rows, I64(TILE_ROWS))

    def slot(line: Any, half: int, vector: int) -> Any:
        return builder.gep(panel, [offset(builder, I64(half * vectors + vector), I64(kind.inputs * vectors), line)])

    def weight(line: Any, half: int, vector: int) -> Any:
        return builder.load(slot(line, half, vector), align=_CACHE_LINE)

    with cgutils.for_range_slice(builder, I64(0), whole.lines, I64(most)) as (start, _):
        piece = whole._replace(
            x=offset(builder, whole.x, I64(4 * kind.inputs), start),
            strip=offset(builder, whole.strip, whole.strip_line, start),
            lines=call(builder, "llvm.umin.i64", I64, builder.sub(whole.lines, start), I64(most)),
            ahead=offset(builder, whole.ahead, I64(kind.line.itemsize), start),
        )
        share = _divided_up(builder, builder.mul(piece.lines, I64(kind.line.itemsize // columns)), tiles)
        with cgutils.for_range(builder, I64(columns)) as column:
            part = _column(builder, kind, vectors, column.index, piece)
            with cgutils.for_range(builder, piece.lines) as loop:
                source = offset(builder, part.strip, part.strip_line, loop.index)
                for place in product(range(kind.inputs), range(vectors)):
                    builder.store(_widen(builder, source, kind, *place), slot(loop.index, *place), align=_CACHE_LINE)
            for tile, count, run in _runs_of_rows(builder, rows, TILE_ROWS - 1, part):
                later = offset(builder, piece.ahead, share, offset(builder, tile, tiles, column.index))
                with cgutils.for_range_slice(builder, later, builder.add(later, share), I64(_CACHE_LINE)) as (at, _):
                    prefetch(builder, at)
                with _summing(builder, count, vectors, run) as (line, sums):
                    _emit_line(builder, kind, line, sums, run, partial(weight, line))


def _runs_of_rows(builder: Any, rows: Any, least: int, whole: _Operands) -> Iterator[tuple[Any, int, _Operands]]:
    """Cuts the rows into runs that differ by one row at most. Gives a run's index and operands, for each length."""
    tiles = _divided_up(builder, rows, I64(TILE_ROWS))
    with cgutils.for_range(builder, tiles) as loop:
        first = builder.udiv(builder.mul(rows, loop.index), tiles)
        end = builder.udiv(offset(builder, rows, rows, loop.index), tiles)
        x, out = offset(builder, whole.x, whole.x_row, first), offset(builder, whole.out, whole.out_row, first)
        done = builder.append_basic_block()
        switch = builder.switch(builder.sub(end, first), done)
        for count in range(least, TILE_ROWS + 1):
            case = builder.append_basic_block()
            switch.add_case(I64(count), case)
            builder.position_at_end(case)
            yield loop.index, count, whole._replace(x=x, out=out)
            builder.branch(done)
        builder.position_at_end(done)


def _column(builder: Any, kind: WeightType, vectors: int, index: Any, whole: _Operands) -> _Operands:
    """One of the parts of a strip that are so many vectors wide."""
    strip = offset(builder, whole.strip, I64(kind.line.itemsize * vectors * LANES // STRIP), index)
    return whole._replace(strip=strip, out=offset(builder, whole.out, I64(4 * vectors * LANES), index))


@contextmanager
def _summing(builder: Any, rows: int, vectors: int, tile: _Operands) -> Iterator[tuple[Any, list[list[Any]]]]:
    """A loop over the lines, with the tile's sums in registers."""
    sums = [[cgutils.alloca_once_value(builder, VECTOR([0.0] * LANES)) for _ in range(vectors)] for _ in range(rows)]
    starts = [pointer(builder, offset(builder, tile.out, tile.out_row, I64(row)), VECTOR) for row in range(rows)]
    cells = [(sums[row][at], builder.gep(starts[row], [I64(at)])) for row, at in product(range(rows), range(vectors))]
    with builder.if_then(tile.resume):
        for total, target in cells:
            builder.store(builder.load(target, align=4), total)
    with cgutils.for_range(builder, tile.lines) as loop:
        yield loop.index, sums
    for total, target in cells:
        builder.store(builder.load(total), target, align=4)


def _emit_line(
    builder: Any, kind: WeightType, line: Any, sums: list[list[Any]], tile: _Operands, weight: Callable[[int, int], Any]
) -> None:
    for half in range(kind.inputs):
        if half:  # Only for the compiler, which would otherwise keep the words, and has no registers left for them.
            builder.fence("acq_rel", "singlethread")
        index = offset(builder, I64(half), I64(kind.inputs), line)
        weights = [weight(half, vector) for vector in range(len(sums[0]))]
        for row, totals in enumerate(sums):
            source = builder.gep(pointer(builder, offset(builder, tile.x, tile.x_row, I64(row)), F32), [index])
            value = broadcast(builder, builder.load(source))
            for total, factor in zip(totals, weights, strict=True):
                builder.store(call(builder, "llvm.fma.v16f32", VECTOR, value, factor, builder.load(total)), total)


def _widen(builder: Any, line: Any, kind: WeightType, half: int, vector: int) -> Any:
    stored = ir.VectorType(I16, LANES) if kind == FLOAT16 else INTEGERS
    value = builder.load(builder.gep(pointer(builder, line, stored), [I64(vector)]), align=2)
    if kind == FLOAT16:
        return builder.fpext(builder.bitcast(value, ir.VectorType(ir.HalfType(), LANES)), VECTOR)
    if kind == BFLOAT16:
        keep_half, operand = (builder.and_, -(2**16)) if half else (builder.shl, 16)
        value = keep_half(value, INTEGERS([operand] * LANES))
    return builder.bitcast(value, VECTOR)


def _divided_up(builder: Any, value: Any, divisor: Any) -> Any:
    return builder.udiv(builder.add(value, builder.sub(divisor, I64(1))), divisor)


@instruction(types.void, *[types.int64] * 8, types.boolean, types.int64)
def _multiply(builder: Any, rows: Any, *operands: Any) -> None:
    # One copy is enough, and inlining six loops into each caller would slow the compiler down.
    builder.function.attributes.add("noinline")
    _emit_directly(builder, FLOAT16, rows, _Operands(*operands))


@kernel
def multiply(
    rows: int,
    x: Address,
    x_row: int,
    strip: Address,
    strip_line: int,
    out: Address,
    out_row: int,
    lines: int,
    resume: bool,
    ahead: Address,
) -> None:
    """By a strip of float16. Strides are in bytes. With `resume`, each chain goes on from the value in `out`.

    Meanwhile as many bytes as the strip has are fetched from `ahead`, at an even pace, so that the next call finds them
    in the cache and memory is never idle while the tiles compute. Any address will do: a prefetch cannot fault.
    """
    _multiply(rows, x, x_row, strip, strip_line, out, out_row, lines, resume, ahead)
