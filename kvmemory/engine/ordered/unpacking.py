"""Emits the instructions that take a quantised block apart, for one vector of outputs.

A block gives its groups of 32 inputs one after another. In a group, a weight is `scale * (code - zero) - minimum`.
Every scale and minimum is exact in float32.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from .layout import STRIP
from .simd import F32, I16, I32, I64, pointer
from .weight_types import WeightType

_EACH_BYTE = 0x01010101


@dataclass(frozen=True)
class Group:
    # Eight vectors. Each lane has the codes of four inputs, one in each byte.
    codes: list[Any]
    # One for the whole group, or one for each half.
    scales: list[Any]
    # Codes of 8 bits are signed, and the others are not.
    bits: int
    zero: int = 0
    minimum: Any = None


class Block:
    """Reads a line of a strip, for the outputs from `first` on."""

    def __init__(self, builder: Any, weight_type: WeightType, line: Any, first: Any, lanes: int) -> None:
        self._builder, self._type, self._line, self._first = builder, weight_type, line, first
        self._words, self._floats = ir.VectorType(I32, lanes), ir.VectorType(F32, lanes)
        self._shorts, self._halves = ir.VectorType(I16, lanes), ir.VectorType(ir.HalfType(), lanes)

    def groups(self) -> Iterator[Group]:
        """Each is emitted only when it is asked for, so that no more than one is in the registers."""
        return _GROUPS[self._type.name](self)

    def word(self, index: int) -> Any:
        return self._load(index, self._words)

    def spare_half(self) -> Any:
        return self._widened(self._load(self._type.words, self._shorts))

    def half(self, word: int, high: bool) -> Any:
        return self._widened(self._builder.trunc(self._shifted(self.word(word), 16 * high), self._shorts))

    def bits(self, word: int, first: int, count: int, to: int = 0, spread: int = _EACH_BYTE) -> Any:
        """`count` bits from `first` on, moved to start at `to`: in each byte, or with a `spread` of 1 in the word."""
        mask = (2**count - 1 << to) * spread
        return self._builder.and_(self._shifted(self.word(word), first - to), self._words(mask))

    def signed_byte(self, word: int, index: int) -> Any:
        return self._builder.ashr(self._shifted(self.word(word), 8 * index - 24), self._words(24))

    def joined(self, low: Any, high: Any) -> Any:
        return self._builder.or_(low, high)

    def times(self, scale: Any, whole: Any) -> Any:
        return self._builder.fmul(scale, self._builder.sitofp(whole, self._floats))

    def _load(self, word: int, vector: Any) -> Any:
        start = pointer(self._builder, self._builder.add(self._line, I64(4 * STRIP * word)), vector.element)
        address = self._builder.bitcast(self._builder.gep(start, [self._first]), vector.as_pointer())
        return self._builder.load(address, align=2)

    def _shifted(self, value: Any, right: int) -> Any:
        shift = self._builder.lshr if right > 0 else self._builder.shl
        return shift(value, self._words(abs(right)))

    def _widened(self, shorts: Any) -> Any:
        return self._builder.fpext(self._builder.bitcast(shorts, self._halves), self._floats)


def _q8_0(block: Block) -> Iterator[Group]:
    yield Group([block.word(index) for index in range(8)], [block.spare_half()], bits=8)


def _q4_0(block: Block) -> Iterator[Group]:
    codes = [block.bits(index % 4, 4 * (index // 4), 4) for index in range(8)]
    yield Group(codes, [block.spare_half()], bits=4, zero=8)


def _q5_0(block: Block) -> Iterator[Group]:
    codes = [
        block.joined(block.bits(1 + index % 4, 4 * (index // 4), 4), block.bits(0, index, 1, to=4))
        for index in range(8)
    ]
    yield Group(codes, [block.spare_half()], bits=5, zero=16)


def _q4_k_or_q5_k(block: Block, bits: int) -> Iterator[Group]:
    """Two units in word 0, multiples of them in words 1 to 3, Q5_K's fifth bits in the next eight, then the nibbles."""
    units = block.half(0, high=False), block.half(0, high=True)
    nibbles = 4 if bits == 4 else 12
    for group in range(8):
        codes = [block.bits(nibbles + 8 * (group // 2) + index, 4 * (group % 2), 4) for index in range(8)]
        if bits == 5:
            codes = [block.joined(low, block.bits(4 + index, group, 1, to=4)) for index, low in enumerate(codes)]
        scale, minimum = (block.times(unit, _multiple(block, group, which)) for which, unit in enumerate(units))
        yield Group(codes, [scale], bits, minimum=minimum)


def _multiple(block: Block, group: int, which: int) -> Any:
    """Six bits. The first four groups have a byte each, whose two spare bits go to the other four."""
    byte = 8 * (group % 4)
    if group < 4:
        return block.bits(1 + which, byte, 6, spread=1)
    low = block.bits(3, byte + 4 * which, 4, spread=1)
    return block.joined(low, block.bits(1 + which, byte + 6, 2, to=4, spread=1))


def _q6_k(block: Block) -> Iterator[Group]:
    """Nibbles in 32 words, the two high bits in 16, and a signed multiple of the unit for every 16 inputs in 4."""
    unit = block.spare_half()
    for group in range(8):
        half, quarter = divmod(group, 4)
        low, high = 16 * half + 8 * (quarter % 2), 32 + 8 * half
        codes = [
            block.joined(block.bits(low + index, 4 * (quarter // 2), 4), block.bits(high + index, 2 * quarter, 2, to=4))
            for index in range(8)
        ]
        multiples = [block.signed_byte(48 + index // 4, index % 4) for index in (2 * group, 2 * group + 1)]
        yield Group(codes, [block.times(unit, multiple) for multiple in multiples], bits=6, zero=32)


_GROUPS: dict[str, Callable[[Block], Iterator[Group]]] = {
    "Q8_0": _q8_0,
    "Q4_0": _q4_0,
    "Q5_0": _q5_0,
    "Q4_K": lambda block: _q4_k_or_q5_k(block, 4),
    "Q5_K": lambda block: _q4_k_or_q5_k(block, 5),
    "Q6_K": _q6_k,
}
