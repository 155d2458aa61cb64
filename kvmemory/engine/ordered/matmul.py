"""Emits the matrix product: out[rows, 64] = x[rows, inputs] @ strip[inputs, 64].

Each output is one chain of fused multiply-adds in index order. A tile only decides which chains run side by side,
so its shape, which follows the processor and the number of rows, cannot change a bit.
"""

from typing import Any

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
from .weight_types import BFLOAT16, FLOAT16, WeightType

TILE_ROWS = 6
# Vectors of sums that fit in registers beside their operands: AVX-512 has room for 32 vectors, AVX2 and NEON for 8.
_SUMS = 24 if "+avx512f" in FEATURES else 6


def _widen(builder: Any, line: Any, vector: int, kind: WeightType, half: int) -> Any:
    stored = ir.VectorType(I16, LANES) if kind == FLOAT16 else INTEGERS
    value = builder.load(builder.gep(pointer(builder, line, stored), [I64(vector)]), align=2)
    if kind == FLOAT16:
        return builder.fpext(builder.bitcast(value, ir.VectorType(ir.HalfType(), LANES)), VECTOR)
    if kind == BFLOAT16:
        keep_half, operand = (builder.and_, -(2**16)) if half else (builder.shl, 16)
        value = keep_half(value, INTEGERS([operand] * LANES))
    return builder.bitcast(value, VECTOR)


def _emit_tile(builder: Any, kind: WeightType, rows: int, vectors: int, *operands: Any) -> None:
    x, x_row, strip, strip_line, out, out_row, lines, resume, ahead, pace = operands
    cells = [(row, vector) for row in range(rows) for vector in range(vectors)]
    targets = {
        (row, vector): builder.gep(pointer(builder, offset(builder, out, out_row, I64(row)), VECTOR), [I64(vector)])
        for row, vector in cells
    }
    sums = {cell: cgutils.alloca_once(builder, VECTOR) for cell in cells}
    for cell in cells:
        builder.store(VECTOR([0.0] * LANES), sums[cell])
    with builder.if_then(resume):
        for cell in cells:
            builder.store(builder.load(targets[cell], align=4), sums[cell])
    streams = -(-kind.line.itemsize * vectors * LANES // (STRIP * 64))
    step = _divided_up(builder, pace, I64(streams))
    with cgutils.for_range(builder, lines) as loop:
        line = offset(builder, strip, strip_line, loop.index)
        later = offset(builder, ahead, step, loop.index)
        for stream in range(streams):
            prefetch(builder, offset(builder, later, builder.mul(step, lines), I64(stream)))
        for half in range(kind.inputs):
            if half:  # Only for the compiler, which would otherwise keep the words, and has no registers left for them.
                builder.fence("acq_rel", "singlethread")
            index = offset(builder, I64(half), I64(kind.inputs), loop.index)
            weights = [_widen(builder, line, vector, kind, half) for vector in range(vectors)]
            for row in range(rows):
                source = builder.gep(pointer(builder, offset(builder, x, x_row, I64(row)), F32), [index])
                value = broadcast(builder, builder.load(source))
                for vector, weight in enumerate(weights):
                    total = sums[row, vector]
                    updated = call(builder, "llvm.fma.v16f32", VECTOR, value, weight, builder.load(total))
                    builder.store(updated, total)
    for cell in cells:
        builder.store(builder.load(sums[cell]), targets[cell], align=4)


def _emit_rows(builder: Any, kind: WeightType, rows: int, *operands: Any) -> None:
    """A whole strip for this many rows, in the widest tiles that fit."""
    x, x_row, strip, strip_line, out, out_row, lines, resume, ahead, pace = operands
    vectors = next(count for count in (4, 2, 1) if rows * count <= _SUMS)
    tiles = STRIP // (vectors * LANES)
    pace = _divided_up(builder, pace, I64(tiles))
    with cgutils.for_range(builder, I64(tiles)) as loop:
        part = offset(builder, strip, I64(kind.line.itemsize // tiles), loop.index)
        target = offset(builder, out, I64(4 * vectors * LANES), loop.index)
        later = offset(builder, ahead, builder.mul(pace, lines), loop.index)
        tile = x, x_row, part, strip_line, target, out_row, lines, resume, later, pace
        _emit_tile(builder, kind, rows, vectors, *tile)


def emit_product(builder: Any, kind: WeightType, rows: Any, *operands: Any) -> None:
    """As `multiply`, for any floating-point type. The rows are cut into tiles that differ by one row at most."""
    x, x_row, strip, strip_line, out, out_row, lines, resume, ahead = operands
    tiles = _divided_up(builder, rows, I64(TILE_ROWS))
    pace = _divided_up(builder, I64(kind.line.itemsize), tiles)
    with cgutils.for_range(builder, tiles) as loop:
        first = builder.udiv(builder.mul(rows, loop.index), tiles)
        end = builder.udiv(offset(builder, rows, rows, loop.index), tiles)
        source, target = offset(builder, x, x_row, first), offset(builder, out, out_row, first)
        later = offset(builder, ahead, builder.mul(pace, lines), loop.index)
        done = builder.append_basic_block()
        switch = builder.switch(builder.sub(end, first), done)
        for count in range(1, TILE_ROWS + 1):
            case = builder.append_basic_block()
            switch.add_case(I64(count), case)
            builder.position_at_end(case)
            tile = source, x_row, strip, strip_line, target, out_row, lines, resume, later, pace
            _emit_rows(builder, kind, count, *tile)
            builder.branch(done)
        builder.position_at_end(done)


def _divided_up(builder: Any, value: Any, divisor: Any) -> Any:
    return builder.udiv(builder.add(value, builder.sub(divisor, I64(1))), divisor)


@instruction(types.void, *[types.int64] * 8, types.boolean, types.int64)
def _multiply(builder: Any, *operands: Any) -> None:
    # One copy is enough, and inlining six loops into each caller would slow the compiler down.
    builder.function.attributes.add("noinline")
    emit_product(builder, FLOAT16, *operands)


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
