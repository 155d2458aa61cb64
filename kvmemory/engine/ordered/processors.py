"""What this processor can do, and how each kind multiplies bytes. Nothing saturates, so all give the same integers."""

import platform
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import config
from numba.core.codegen import get_host_cpu_features

from .simd import I8, I16, I32, I64, broadcast, call, pointer

_X86 = platform.machine().lower() in ("x86_64", "amd64")
FEATURES = set((get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(","))


def missing_instructions() -> list[str]:
    """What an old x86 processor lacks. Every 64-bit Arm processor has their like."""
    return [name for name in ("avx2", "fma", "f16c") if _X86 and f"-{name}" in get_host_cpu_features().split(",")]


class Dots:
    """Multiplies the four codes in each lane by the same four activations. This plain way serves any processor."""

    # What a code of 8 bits has added to it, where the instruction wants it unsigned.
    signed_zero = 0

    def __init__(self, lanes: int, vectors: int, rows: int) -> None:
        """A tile has this many `vectors` of outputs and `rows` of tokens."""
        self.lanes, self.vectors, self.rows = lanes, vectors, rows
        self.integers, self.bytes = ir.VectorType(I32, lanes), ir.VectorType(I8, 4 * lanes)

    def reach(self, bits: int) -> int:
        """How many vectors of codes `add` takes at once."""
        return 1

    def activations(self, builder: Any, group: Any, index: int) -> Any:
        """The `index`th four bytes at the address `group`, in every lane."""
        return broadcast(builder, builder.load(builder.gep(pointer(builder, group, I32), [I64(index)])), self.lanes)

    def add(self, builder: Any, total: Any, codes: list[Any], activations: list[Any], bits: int) -> Any:
        wide = ir.VectorType(I16, 4 * self.lanes)
        products = builder.mul(*(builder.sext(value, wide) for value in self._bytes(builder, codes + activations)))
        for byte in range(4):
            chosen = builder.shuffle_vector(products, products, self.integers(list(range(byte, 4 * self.lanes, 4))))
            total = builder.add(total, builder.sext(chosen, self.integers))
        return total

    def _bytes(self, builder: Any, values: list[Any]) -> list[Any]:
        return [builder.bitcast(value, self.bytes) for value in values]


class Vnni(Dots):
    signed_zero = 128

    def add(self, builder: Any, total: Any, codes: list[Any], activations: list[Any], bits: int) -> Any:
        code, activation = self._bytes(builder, codes + activations)
        if bits == 8:
            code = builder.xor(code, self.bytes(-128))
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}", self.integers, total, code, activation)


class Avx2(Dots):
    """`pmaddubsw` saturates at 16 bits, so only as many products are gathered in those as cannot reach that."""

    def reach(self, bits: int) -> int:
        return max(32767 // (2 * 127 * (2**bits - 1)), 1)

    def add(self, builder: Any, total: Any, codes: list[Any], activations: list[Any], bits: int) -> Any:
        shorts, pairs = ir.VectorType(I16, 2 * self.lanes), []
        for code, activation in zip(self._bytes(builder, codes), self._bytes(builder, activations), strict=True):
            if bits == 8:  # The sign moves to the activation, which is never -128. A pair is then 32,512 at most.
                activation = call(builder, "llvm.x86.avx2.psign.b", self.bytes, activation, code)
                code = call(builder, "llvm.abs.v32i8", self.bytes, code, ir.IntType(1)(0))
            pairs.append(call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, code, activation))
        fours = call(builder, "llvm.x86.avx2.pmadd.wd", self.integers, reduce(builder.add, pairs), shorts(1))
        return builder.add(total, fours)


class ArmDot(Dots):
    def activations(self, builder: Any, group: Any, index: int) -> Any:
        # `sdot` can take its operand from one lane of a register, so one load serves four.
        four = builder.load(builder.gep(pointer(builder, group, self.integers), [I64(index // 4)]), align=4)
        return builder.shuffle_vector(four, four, self.integers(index % 4))

    def add(self, builder: Any, total: Any, codes: list[Any], activations: list[Any], bits: int) -> Any:
        operands = self._bytes(builder, codes + activations)
        return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", self.integers, total, *operands)


DOTS = {
    "avx512vnni": Vnni(lanes=16, vectors=2, rows=4),
    "avxvnni": Vnni(lanes=8, vectors=1, rows=4),
    "dotprod": ArmDot(lanes=4, vectors=2, rows=4),
    "avx2": Avx2(lanes=8, vectors=1, rows=2),
    "plain": Dots(lanes=4, vectors=1, rows=2),
}


def best_dots() -> Dots:
    return DOTS[next((name for name in DOTS if f"+{name}" in FEATURES), "avx2" if _X86 else "plain")]
