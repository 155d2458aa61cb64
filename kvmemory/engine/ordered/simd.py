"""A vector of 16 float32 lanes for numba, and raw access to memory by address.

The width is the same on every processor (LLVM splits it where registers are narrower), and every operation is one
IEEE rounding in each lane. So code written with it gives the same bits everywhere.
"""

import operator
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature
from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

LANES = 16
F32, I8, I16, I32, I64 = ir.FloatType(), ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64)
VECTOR, INTEGERS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)

Address = int
Lanes = Any

# Without numba's runtime, there are no reference counts, and code that allocates does not compile.
KERNEL_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
# A kernel is compiled when another calls it, once for each set of types.
kernel = register_jitable(**KERNEL_OPTIONS)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


_LANES = _LanesType()


def instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(builder, *values)` callable from kernels. Arguments are converted to the parameters' types."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(builder, *values)
            return context.get_dummy_value() if result is types.void else value

        @wraps(emit)
        def typed(*_: Any) -> Any:
            return result(*parameters), generate

        # numba reads the parameters, after its own context, from the signature.
        names = [Parameter(f"_{index}", Parameter.POSITIONAL_OR_KEYWORD) for index in range(1 + len(parameters))]
        vars(typed)["__signature__"] = Signature(names)
        return intrinsic(typed)

    return define


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def pointer(builder: Any, address: Any, kind: Any) -> Any:
    return builder.inttoptr(address, kind.as_pointer())


def prefetch(builder: Any, address: Any) -> None:
    """Into the second-level cache: in the first, it would evict what is being worked on.

    Fetch several stretches side by side. A processor reads ahead by itself in each, so four arrive sooner than one.
    """
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer(builder, address, I8), I32(0), I32(2), I32(1))


def offset(builder: Any, base: Any, stride: Any, index: Any) -> Any:
    return builder.add(base, builder.mul(stride, index))


def broadcast(builder: Any, value: Any, lanes: int = LANES) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, lanes)(0))


@instruction(types.CPointer(types.float32), types.int64)
def floats(builder: Any, address: Any) -> Any:
    return pointer(builder, address, F32)


@instruction(types.CPointer(types.int64), types.int64)
def addresses(builder: Any, address: Any) -> Any:
    return pointer(builder, address, I64)


def record_at(dtype: Any) -> Any:
    """Gives kernels the record of this numpy type that lies at an address. numba holds a record as its pointer."""
    bytes_of = ir.ArrayType(I8, dtype.itemsize)
    return instruction(from_dtype(dtype), types.int64)(lambda builder, address: pointer(builder, address, bytes_of))


@instruction(types.void, types.int64, types.float32)
def store_half(builder: Any, address: Any, value: Any) -> None:
    half = builder.fptrunc(value, ir.HalfType())
    builder.store(builder.bitcast(half, I16), pointer(builder, address, I16))


@instruction(types.void, types.int64)
def fetch(builder: Any, address: Any) -> None:
    prefetch(builder, address)


@instruction(_LANES, types.int64)
def load(builder: Any, address: Any) -> Any:
    return builder.load(pointer(builder, address, VECTOR), align=4)


@instruction(types.void, types.int64, _LANES)
def store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, pointer(builder, address, VECTOR), align=4)


@instruction(_LANES, types.float32)
def splat(builder: Any, value: Any) -> Any:
    return broadcast(builder, value)


@instruction(_LANES)
def lane_numbers(builder: Any) -> Any:
    return VECTOR([float(index) for index in range(LANES)])


@instruction(_LANES, _LANES, _LANES, _LANES)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    return call(builder, "llvm.fma.v16f32", VECTOR, a, b, c)


@instruction(_LANES, _LANES, _LANES, _LANES, _LANES)
def if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@instruction(_LANES, _LANES)
def as_exponent(builder: Any, value: Any) -> Any:
    """The floats whose exponent fields are the low bits of these floats."""
    bits = builder.bitcast(value, INTEGERS)
    shifted = builder.shl(bits, INTEGERS([23] * LANES))
    return builder.bitcast(shifted, VECTOR)


@instruction(types.float32, _LANES, types.int64)
def lane(builder: Any, value: Any, index: Any) -> Any:
    return builder.extract_element(value, index)


def _define_operator(function: Any, opcode: str) -> None:
    apply = instruction(_LANES, _LANES, _LANES)(lambda builder, a, b: getattr(builder, opcode)(a, b))

    # Not inline="always": numba then removes "dead" code in the caller, and takes stores through `floats` for dead.
    @overload(function)
    def for_lanes(a, b):  # type: ignore[no-untyped-def]  # numba wants the lambda's very signature.
        if a == b == _LANES:
            return lambda a, b: apply(a, b)
        return None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
