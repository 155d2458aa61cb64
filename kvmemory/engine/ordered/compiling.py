"""Compiles kernels and caches them between runs.

Each type of weights has its own, and so has each step that only some models take. It is compiled when a model has it.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import cfunc, types
from numba.core import cgutils
from numba.extending import intrinsic

from ...util.digest import digest
from ..base import BLOCK_TOKENS
from . import matmul, quantised_matmul
from .processors import best_dots
from .simd import I64, Address, addresses, instruction, pointer
from .weight_types import WEIGHT_TYPES

_OPERANDS = [types.int64] * 8


@cache
def revision() -> int:
    """For a cached function to close over: numba notices a change to its file or its closure, but not to a callee."""
    sources = digest(BLOCK_TOKENS, [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))])
    return int(sources[:15], 16)


def cached(compiler: Callable[..., Any], signature: Any, function: Callable[..., Any], **options: Any) -> Any:
    try:
        return compiler(signature, cache=True, **options)(function)
    except (RuntimeError, OSError):  # No folder for the cache can be written, or its disk is full.
        return compiler(signature, **options)(function)


@cache
def compiled_product(name: str) -> Any:
    """Adds the product of some rows and some lines of a strip to `out`. The pass calls it by its address."""
    built = revision()

    def product(
        rows: int, x: Address, x_stride: int, strip: Address, out: Address, out_row: int, lines: int, ahead: Address
    ) -> int:
        _product(name, (rows, x, x_stride, strip, out, out_row, lines, ahead))
        return built

    # A file of its own in the cache, since processes that add to one at the same time can mix its entries up.
    product.__qualname__ = f"product_{name}"
    return cached(cfunc, types.int64(*_OPERANDS), product, error_model="numpy", _nrt=False)


@cache
def compiled_step(kernel: Callable[..., None]) -> Any:
    """Every thread of a pass calls it by its address, with the address of its own place."""
    built = revision()

    def step(
        place: Address, settings: Address, count: int, x: Address, x_row: int, y: Address, y_row: int, spans: Address
    ) -> int:
        kernel(addresses(place), settings, count, x, x_row, y, y_row, spans)
        return built

    step.__qualname__ = f"step_{kernel.__name__}"
    return cached(cfunc, types.int64(*_OPERANDS), step, error_model="numpy", _nrt=False)


@intrinsic(prefer_literal=True)
def _product(typing_context: Any, name: Any, operands: Any) -> Any:
    kind = WEIGHT_TYPES[name.literal_value]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = cgutils.unpack_tuple(builder, values[1])
        if kind.quantised:
            quantised_matmul.emit_product(builder, kind, best_dots(), *unpacked)
        else:
            matmul.emit_product(builder, kind, *unpacked)
        return context.get_dummy_value()

    return types.void(name, operands), generate


@instruction(types.void, types.int64, *_OPERANDS)
def call_compiled(builder: Any, address: Any, *operands: Any) -> None:
    builder.call(pointer(builder, address, ir.FunctionType(I64, [I64] * len(operands))), operands)
