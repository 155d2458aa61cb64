"""Emits the matrix product: out[rows, 64] = x[rows, depth] @ strip[depth, 64].

Each output is one chain of fused multiply-adds in index order. A tile only decides which chains run side by side,
so its shape, which follows the processor and the number of rows, cannot change a bit.
"""

import platform
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from .lanes import F32, I16, I32, I64, INTEGERS, LANES, VECTOR, Address, broadcast, call, instruction, kernel, pointer
from .layout import BFLOAT16, FLOAT16, FLOAT32, STRIP

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
TILE_ROWS = 6
# Vectors of sums that fit in registers beside their operands: AVX-512 has room for 32 vectors, AVX2 and NEON for 8.
_SUMS = 24 if "+avx512f" in _FEATURES else 6
_PREFETCH_BYTES = 2048


def missing_instructions() -> list[str]:
    """What an old x86 processor lacks. Every 64-bit Arm processor has both."""
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    return [name for name in ("fma", "f16c") if x86 and f"-{name}" in get_host_cpu_features().split(",")]


def _widen(builder: Any, address: Any, index: int, kind: int) -> Any:
    stored = VECTOR if kind == FLOAT32 else ir.VectorType(I16, LANES)
    value = builder.load(builder.gep(pointer(builder, address, stored), [I64(index)]), align=2)
    if kind == FLOAT16:
        return builder.fpext(builder.bitcast(value, ir.VectorType(ir.HalfType(), LANES)), VECTOR)
    if kind == BFLOAT16:
        return builder.bitcast(builder.shl(builder.zext(value, INTEGERS), INTEGERS([16] * LANES)), VECTOR)
    return value


def _emit_tile(builder: Any, kind: int, rows: int, vectors: int, *operands: Any) -> None:
    x, x_row, strip, strip_row, out, out_row, depth, resume = operands

    def offset(base: Any, stride: Any, index: Any) -> Any:
        return builder.add(base, builder.mul(stride, index))

    cells = [(row, vector) for row in range(rows) for vector in range(vectors)]
    targets = {(r, v): builder.gep(pointer(builder, offset(out, out_row, I64(r)), VECTOR), [I64(v)]) for r, v in cells}
    sums = {cell: cgutils.alloca_once(builder, VECTOR) for cell in cells}
    for cell in cells:
        builder.store(VECTOR([0.0] * LANES), sums[cell])
    with builder.if_then(resume):
        for cell in cells:
            builder.store(builder.load(targets[cell], align=4), sums[cell])
    with cgutils.for_range(builder, depth) as loop:
        line = offset(strip, strip_row, loop.index)
        for ahead in range(0, vectors * LANES * (4 if kind == FLOAT32 else 2), 64):
            later = pointer(builder, builder.add(line, I64(_PREFETCH_BYTES + ahead)), ir.IntType(8))
            call(builder, "llvm.prefetch.p0", ir.VoidType(), later, I32(0), I32(3), I32(1))
        weights = [_widen(builder, line, vector, kind) for vector in range(vectors)]
        for row in range(rows):
            source = builder.gep(pointer(builder, offset(x, x_row, I64(row)), F32), [loop.index])
            value = broadcast(builder, builder.load(source))
            for vector in range(vectors):
                total = sums[row, vector]
                builder.store(
                    call(builder, "llvm.fma.v16f32", VECTOR, value, weights[vector], builder.load(total)), total
                )
    for cell in cells:
        builder.store(builder.load(sums[cell]), targets[cell], align=4)


def _emit_rows(builder: Any, kind: int, rows: int, *operands: Any) -> None:
    """A whole strip for this many rows, in the widest tiles that fit."""
    x, x_row, strip, strip_row, out, *rest = operands
    vectors = next(count for count in (4, 2, 1) if rows * count <= _SUMS)
    with cgutils.for_range(builder, I64(STRIP // (vectors * LANES))) as loop:
        column = builder.mul(loop.index, I64(vectors * LANES))
        part = builder.add(strip, builder.mul(column, I64(4 if kind == FLOAT32 else 2)))
        target = builder.add(out, builder.mul(column, I64(4)))
        _emit_tile(builder, kind, rows, vectors, x, x_row, part, strip_row, target, *rest)


@instruction(types.void, *[types.int64] * 9, types.boolean)
def _tile(builder: Any, kind: Any, rows: Any, *operands: Any) -> None:
    # One copy is enough, and inlining eighteen loops into each caller would triple the compile time.
    builder.function.attributes.add("noinline")
    done = builder.append_basic_block()
    switch = builder.switch(builder.add(builder.mul(rows, I64(4)), kind), done)
    for each_kind in (BFLOAT16, FLOAT16, FLOAT32):
        for each_rows in range(1, TILE_ROWS + 1):
            case = builder.append_basic_block()
            switch.add_case(I64(each_rows * 4 + each_kind), case)
            builder.position_at_end(case)
            _emit_rows(builder, each_kind, each_rows, *operands)
            builder.branch(done)
    builder.position_at_end(done)


@kernel
def multiply(
    kind: int,
    rows: int,
    x: Address,
    x_row: int,
    strip: Address,
    strip_row: int,
    out: Address,
    out_row: int,
    depth: int,
    resume: bool,
) -> None:
    """Strides are in bytes. With `resume`, each chain goes on from the value in `out`."""
    for first in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - first)
        _tile(kind, count, x + first * x_row, x_row, strip, strip_row, out + first * out_row, out_row, depth, resume)
