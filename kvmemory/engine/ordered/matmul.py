"""Emits the matrix product: out[rows, 64] = x[rows, inputs] @ strip[inputs, 64].

Each output is one chain of fused multiply-adds in index order. A tile only decides which chains run side by side,
so its shape, which follows the processor and the number of rows, cannot change a bit.
"""

import platform
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from .layout import BFLOAT16, FLOAT16, FLOAT32, STRIP, line_bytes, line_inputs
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
    pointer,
    prefetch,
)

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
TILE_ROWS = 6
# Vectors of sums that fit in registers beside their operands: AVX-512 has room for 32 vectors, AVX2 and NEON for 8.
_SUMS = 24 if "+avx512f" in _FEATURES else 6


def missing_instructions() -> list[str]:
    """What an old x86 processor lacks. Every 64-bit Arm processor has both."""
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    return [name for name in ("fma", "f16c") if x86 and f"-{name}" in get_host_cpu_features().split(",")]


def _widen(builder: Any, line: Any, vector: int, kind: int, half: int) -> Any:
    stored = ir.VectorType(I16, LANES) if kind == FLOAT16 else INTEGERS
    value = builder.load(builder.gep(pointer(builder, line, stored), [I64(vector)]), align=2)
    if kind == FLOAT16:
        return builder.fpext(builder.bitcast(value, ir.VectorType(ir.HalfType(), LANES)), VECTOR)
    if kind == BFLOAT16:
        keep_half, operand = (builder.and_, -(2**16)) if half else (builder.shl, 16)
        value = keep_half(value, INTEGERS([operand] * LANES))
    return builder.bitcast(value, VECTOR)


def _offset(builder: Any, base: Any, stride: Any, index: Any) -> Any:
    return builder.add(base, builder.mul(stride, index))


def _emit_tile(builder: Any, kind: int, rows: int, vectors: int, *operands: Any) -> None:
    x, x_row, strip, strip_line, out, out_row, lines, resume, ahead, pace = operands
    cells = [(row, vector) for row in range(rows) for vector in range(vectors)]
    targets = {
        (row, vector): builder.gep(pointer(builder, _offset(builder, out, out_row, I64(row)), VECTOR), [I64(vector)])
        for row, vector in cells
    }
    sums = {cell: cgutils.alloca_once(builder, VECTOR) for cell in cells}
    for cell in cells:
        builder.store(VECTOR([0.0] * LANES), sums[cell])
    with builder.if_then(resume):
        for cell in cells:
            builder.store(builder.load(targets[cell], align=4), sums[cell])
    with cgutils.for_range(builder, lines) as loop:
        line = _offset(builder, strip, strip_line, loop.index)
        later = _offset(builder, ahead, pace, loop.index)
        for at in range(0, line_bytes(kind) * vectors * LANES // STRIP, 64):
            prefetch(builder, builder.add(later, I64(at)))
        for half in range(line_inputs(kind)):
            index = _offset(builder, I64(half), I64(line_inputs(kind)), loop.index)
            weights = [_widen(builder, line, vector, kind, half) for vector in range(vectors)]
            for row in range(rows):
                source = builder.gep(pointer(builder, _offset(builder, x, x_row, I64(row)), F32), [index])
                value = broadcast(builder, builder.load(source))
                for vector, weight in enumerate(weights):
                    total = sums[row, vector]
                    updated = call(builder, "llvm.fma.v16f32", VECTOR, value, weight, builder.load(total))
                    builder.store(updated, total)
    for cell in cells:
        builder.store(builder.load(sums[cell]), targets[cell], align=4)


def _emit_rows(builder: Any, kind: int, rows: int, *operands: Any) -> None:
    """A whole strip for this many rows, in the widest tiles that fit."""
    x, x_row, strip, strip_line, out, out_row, lines, resume, ahead, pace = operands
    vectors = next(count for count in (4, 2, 1) if rows * count <= _SUMS)
    tiles = STRIP // (vectors * LANES)
    pace = builder.udiv(builder.add(pace, I64(tiles - 1)), I64(tiles))
    with cgutils.for_range(builder, I64(tiles)) as loop:
        part = _offset(builder, strip, I64(line_bytes(kind) // tiles), loop.index)
        target = _offset(builder, out, I64(4 * vectors * LANES), loop.index)
        later = _offset(builder, ahead, builder.mul(pace, lines), loop.index)
        tile = x, x_row, part, strip_line, target, out_row, lines, resume, later, pace
        _emit_tile(builder, kind, rows, vectors, *tile)


@instruction(types.void, *[types.int64] * 9, types.boolean, types.int64, types.int64)
def _tile(builder: Any, kind: Any, rows: Any, *operands: Any) -> None:
    # One copy is enough, and inlining eighteen loops into each caller would triple the compile time.
    builder.function.attributes.add("noinline")
    done = builder.append_basic_block()
    switch = builder.switch(builder.add(builder.mul(rows, I64(4)), kind), done)
    for case_kind in (BFLOAT16, FLOAT16, FLOAT32):
        for case_rows in range(1, TILE_ROWS + 1):
            case = builder.append_basic_block()
            switch.add_case(I64(case_rows * 4 + case_kind), case)
            builder.position_at_end(case)
            _emit_rows(builder, case_kind, case_rows, *operands)
            builder.branch(done)
    builder.position_at_end(done)


@kernel
def multiply(
    kind: int,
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
    """Strides are in bytes. With `resume`, each chain goes on from the value in `out`.

    Meanwhile as many bytes as the strip has are fetched from `ahead`, at an even pace, so that the next call finds them
    in the cache and memory is never idle while the tiles compute. Any address will do: a prefetch cannot fault.
    """
    tiles = -(-rows // TILE_ROWS)
    pace = -(-line_bytes(kind) // tiles)
    least, larger = divmod(rows, tiles)
    for tile in range(tiles):
        count = least + (tile < larger)
        _tile(kind, count, x, x_row, strip, strip_line, out, out_row, lines, resume, ahead, pace)
        x += count * x_row
        out += count * out_row
        ahead += pace * lines
