"""Emits the matrix product for quantised weights, and the rounding of the activations that it reads.

Each token's activations are rounded to bytes, in groups of 32 with a scale each. A group's dot product with its codes
is a whole number, so it has no order. Then each output is one chain over the groups, in index order:

    out = fma(dot * weights' scale, activations' scale, out)
    out = fma(-minimum, sum of the activations, out)          where the type has a minimum

A group of weights is unpacked once and stays in registers, while every token of the pass goes by.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .layout import GROUP, GROUP_BYTES, STRIP
from .processors import Dots
from .simd import F32, I8, I32, I64, broadcast, call, instruction, offset, pointer, prefetch
from .unpacking import Block, Group
from .weight_types import WeightType

# Adding a whole number below 2**22 to the bits of this float adds it to the value. So a dot product that starts from
# these bits needs no conversion.
_ORIGIN, _ORIGIN_BITS = 12582912.0, 0x4B400000
# A rounded group is 16 words: the bytes in eight, their scale, their scaled sum, and where each kind of dot product
# starts. That is the origin, less what the codes' zero will add. Here are those zeros, for each half of the group.
_SCALE, _SUM, _FIRST_START = 8, 9, 10
_ZEROS = [(0, 0), (8, 8), (16, 16), (128, 128), (32, 0), (0, 32)]
# The bits of 2**-100. A group that is smaller still is scaled as if it were this large, so its inverse is finite.
_LEAST_BITS = 27 << 23


def emit_rounding(builder: Any, source: Any, target: Any) -> None:
    floats, integers = ir.VectorType(F32, GROUP), ir.VectorType(I32, GROUP)
    values = builder.load(pointer(builder, source, floats), align=4)
    # Compared as bits, NaN is the largest of all. So it reaches the scale, and is not lost in the rounding.
    sizes = builder.and_(builder.bitcast(values, integers), integers(2**31 - 1))
    largest = call(builder, "llvm.vector.reduce.umax.v32i32", I32, sizes)
    largest = builder.bitcast(call(builder, "llvm.umax.i32", I32, largest, I32(_LEAST_BITS)), F32)
    scale, inverse = builder.fmul(largest, F32(1 / 127)), broadcast(builder, builder.fdiv(F32(127), largest), GROUP)
    shifted = call(builder, "llvm.fma.v32f32", floats, values, inverse, floats(_ORIGIN))
    whole = builder.sub(builder.bitcast(shifted, integers), integers(_ORIGIN_BITS))
    rounded = builder.trunc(whole, ir.VectorType(I8, GROUP))
    builder.store(rounded, pointer(builder, target, rounded.type), align=4)

    def lanes(vector: Any, chosen: list[int], other: Any = None) -> Any:
        return builder.shuffle_vector(vector, other or vector, ir.VectorType(I32, len(chosen))(chosen))

    # The first half's sum ends up in each of eight lanes, and the second half's in eight more.
    sums = builder.add(*(lanes(whole, [first + lane + (lane & 8) for lane in range(16)]) for first in (0, 8)))
    for distance in 4, 2, 1:
        sums = builder.add(sums, lanes(sums, [lane ^ distance for lane in range(16)]))
    halves = [lanes(sums, list(range(first, first + 8))) for first in (0, 8)]
    words, starts = halves[0].type, halves[0].type(_ORIGIN_BITS)
    for half, zeros in zip(halves, zip(*_ZEROS, strict=True), strict=True):
        starts = builder.sub(starts, builder.mul(half, words([0, 0, *zeros])))
    one_and_sum = builder.sitofp(lanes(words(1), [0, *range(9, 16)], builder.add(*halves)), ir.VectorType(F32, 8))
    scaled = builder.bitcast(builder.fmul(one_and_sum, broadcast(builder, scale, 8)), words)
    rest = lanes(scaled, [0, 1, *range(10, 16)], starts)
    builder.store(rest, pointer(builder, builder.add(target, I64(GROUP)), words), align=4)


round_group = instruction(types.void, types.int64, types.int64)(emit_rounding)


def emit_product(builder: Any, weight_type: WeightType, dots: Dots, *operands: Any) -> None:
    """As `matmul.multiply`, but `x` is rounded: a group for each row, and the next such run `x_stride` further on."""
    rows, x, x_stride, strip, out, out_row, lines, ahead = operands
    width, line_bytes, groups = dots.lanes * dots.vectors, weight_type.line.itemsize, weight_type.inputs // GROUP
    tiles = STRIP // width
    share = line_bytes // (tiles * groups)
    quarter = builder.lshr(offset(builder, I64(3), lines, I64(tiles * groups)), I64(2))
    tiled_rows = builder.sub(rows, builder.urem(rows, I64(dots.rows)))
    with cgutils.for_range(builder, lines) as line, cgutils.for_range(builder, I64(tiles)) as tile:
        weights = offset(builder, strip, I64(line_bytes), line.index)
        firsts = [offset(builder, I64(at), I64(width), tile.index) for at in range(0, width, dots.lanes)]
        blocks = [Block(builder, weight_type, weights, first, dots.lanes).groups() for first in firsts]
        target = offset(builder, out, I64(4 * width), tile.index)
        for index, vectors in enumerate(zip(*blocks, strict=True)):
            step = offset(builder, I64(index), I64(groups), offset(builder, tile.index, I64(tiles), line.index))
            # A share of each quarter in turn.
            part = offset(builder, builder.lshr(step, I64(2)), quarter, builder.and_(step, I64(3)))
            later = offset(builder, ahead, I64(share), part)
            for at in range(0, share, 64):
                prefetch(builder, builder.add(later, I64(at)))
            source = offset(builder, x, x_stride, offset(builder, I64(index), I64(groups), line.index))
            for first, end, count in (I64(0), tiled_rows, dots.rows), (tiled_rows, rows, 1):
                with cgutils.for_range_slice(builder, first, end, I64(count)) as (row, _):
                    numbers = [builder.add(row, I64(number)) for number in range(count)]
                    sources = [offset(builder, source, I64(GROUP_BYTES), number) for number in numbers]
                    targets = [offset(builder, target, out_row, number) for number in numbers]
                    _emit_tile(builder, dots, vectors, sources, targets)


def _emit_tile(builder: Any, dots: Dots, vectors: tuple[Group, ...], sources: list[Any], targets: list[Any]) -> None:
    floats, kind = ir.VectorType(F32, dots.lanes), vectors[0]

    def fma(*values: Any) -> Any:
        return call(builder, f"llvm.fma.v{dots.lanes}f32", floats, *values)

    def word(source: Any, slot: int, element: Any) -> Any:
        return broadcast(builder, builder.load(builder.gep(pointer(builder, source, element), [I64(slot)])), dots.lanes)

    zero = dots.signed_zero if kind.bits == 8 else kind.zero
    parts = [(zero, zero)] if len(kind.scales) == 1 else [(zero, 0), (0, zero)]
    starts = [_FIRST_START + _ZEROS.index(zeros) for zeros in parts]
    length = len(kind.codes) // len(starts)
    reach = min(dots.reach(kind.bits), length)
    for part, start in enumerate(starts):
        totals = [[word(source, start, I32)] * len(vectors) for source in sources]
        # The tile's dot products advance together, so that none waits for its own last step.
        for first in range(part * length, (part + 1) * length, reach):
            for source, row in zip(sources, totals, strict=True):
                activations = [dots.activations(builder, source, index) for index in range(first, first + reach)]
                for index, group in enumerate(vectors):
                    codes = group.codes[first : first + reach]
                    row[index] = dots.add(builder, row[index], codes, activations, kind.bits)
        for source, target, row in zip(sources, targets, totals, strict=True):
            scale, scaled_sum = word(source, _SCALE, F32), word(source, _SUM, F32)
            for index, (group, total) in enumerate(zip(vectors, row, strict=True)):
                # The origin times a scale is exact, so this is the dot product times the scale, rounded once.
                origin = builder.fmul(group.scales[part], floats(-_ORIGIN))
                product = fma(builder.bitcast(total, floats), group.scales[part], origin)
                address = builder.gep(pointer(builder, target, floats), [I64(index)])
                result = fma(product, scale, builder.load(address, align=4))
                if group.minimum is not None:
                    result = fma(builder.fneg(group.minimum), scaled_sum, result)
                builder.store(result, address, align=4)
