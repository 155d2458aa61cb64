"""The integer kernels, each built by itself for every instruction set, against the arithmetic in plain numpy."""

import ctypes
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest
from gguf import GGMLQuantizationType, dequantize
from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from kvmemory.engine.ordered.layout import GROUP, GROUP_BYTES, STRIP
from kvmemory.engine.ordered.processors import DOTS
from kvmemory.engine.ordered.quantised_matmul import emit_product, emit_rounding
from kvmemory.engine.ordered.simd import I64, call, offset
from kvmemory.engine.ordered.weight_types import WEIGHT_TYPES

QUANTISED = [kind for kind in WEIGHT_TYPES.values() if kind.quantised]
HOST = get_host_cpu_features().split(",")
# Each is built with no wider instructions than its own processors have.
BUILDS = {
    "avx512vnni": "+avx512vnni,+avx512bw,+avx512vl,+fma,+f16c",
    "avxvnni": "+avxvnni,+fma,+f16c",
    "avx2": "+avx2,+fma,+f16c",
    "dotprod": "+dotprod",
    "plain": "+fma,+f16c" if "+f16c" in HOST else "",
}
ARM_TOOLS = "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld", "qemu-aarch64"
ROWS, INPUTS = 7, 512
# Where a block has its scales, in halves. The second of Q4_K and Q5_K is the minimum's.
SCALES = {"Q4_K": [0, 1], "Q5_K": [0, 1], "Q6_K": [104]}


def assembled(emit, count, triple, features):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * count), "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    emit(builder, *function.args)
    builder.ret_void()
    # Optimising would take most of the time, and the tests of whole models run the optimised kernels.
    options = {"jit": True} if count else {"codemodel": "small"}
    machine = binding.Target.from_triple(triple).create_target_machine(features=features, opt=0, **options)
    return binding.parse_assembly(str(module)), machine


def runnable(emit, count, build):
    if not all(feature in HOST for feature in BUILDS[build].split(",") if feature):
        pytest.skip(f"this processor cannot run {build}")
    jit = binding.create_mcjit_compiler(*assembled(emit, count, binding.get_process_triple(), BUILDS[build]))
    jit.finalize_object()
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)(jit.get_function_address("kernel"))
    function.jit = jit
    return function


def product_of(kind, build):
    return lambda builder, *operands: emit_product(builder, kind, DOTS[build], *operands)


@cache
def rounding(build):
    return runnable(emit_rounding, 2, build)


def rounded(x, build="plain"):
    groups = np.ascontiguousarray(x.reshape(len(x), -1, GROUP).transpose(1, 0, 2))
    result = np.zeros((*groups.shape[:2], GROUP_BYTES), np.uint8)
    for index in np.ndindex(groups.shape[:2]):
        rounding(build)(groups[index].ctypes.data, result[index].ctypes.data)
    return result


def blocks_of(kind):
    """Random bytes with sound scales. The first outputs have the most extreme codes, to saturate what can."""
    random = np.random.default_rng(0)
    blocks = random.integers(0, 256, (STRIP, INPUTS // kind.inputs, kind.size), np.uint8)
    for output, byte in enumerate((0x00, 0x7F, 0x80, 0xFF)):
        blocks[output] = byte
    scales = random.normal(0, 0.01, (*blocks.shape[:2], 2))
    scales[4], scales[5], scales[6] = 0, 6e-8, 65504
    halves = SCALES.get(kind.name, [0])
    blocks.view(np.float16)[:, :, halves] = scales[:, :, : len(halves)]
    return blocks


def activations():
    x = np.random.default_rng(1).standard_t(3, (ROWS, INPUTS)).astype(np.float32)
    x[0], x[1], x[2, :64], x[2, 64:128] = 3, -3, 0, 1e-42
    return x


def weights_of(kind, blocks):
    return dequantize(blocks.reshape(STRIP, -1), GGMLQuantizationType[kind.name])


def fma(a, b, c):
    """Rounded once. The sum is first rounded to odd in float64, so that the second rounding cannot err."""
    product, c = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + c
    error = (product - (total - (total - product))) + (c - (total - product))
    inexact = (error != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(inexact, np.nextafter(total, np.copysign(np.inf, error)), total).astype(np.float32)


def expected(kind, blocks, x, order=1):
    """The documented chain, on weights that the `gguf` package has decoded."""
    minima = np.zeros((STRIP, INPUTS), np.float32)
    if kind.name in ("Q4_K", "Q5_K"):
        blocks, only_minima = blocks.copy(), blocks.copy()
        blocks[:, :, 2:4] = only_minima[:, :, :2] = 0
        minima = weights_of(kind, only_minima)
    weights, out = weights_of(kind, blocks).astype(np.float64), np.zeros((len(x), STRIP), np.float32)
    width = 16 if kind.name == "Q6_K" else GROUP
    for first in range(0, INPUTS, width)[::order]:
        group = x[:, first - first % GROUP :][:, :GROUP]
        largest = np.maximum(np.abs(group).max(axis=1, keepdims=True), np.float32(2**-100))
        scale = largest * np.float32(1 / 127)
        codes = np.rint(x[:, first : first + width].astype(np.float64) * (np.float32(127) / largest))
        out = fma((codes @ weights[:, first : first + width].T).astype(np.float32), scale, out)
        out = fma(minima[:, first], scale * codes.sum(axis=1, keepdims=True).astype(np.float32), out)
    return out


def strip_of(kind, blocks):
    strip = np.zeros((1, blocks.shape[1]), kind.line)
    kind.arrange(blocks.reshape(STRIP, -1), strip)
    return strip


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("kind", QUANTISED, ids=lambda kind: kind.name)
def test_every_instruction_set_gives_the_documented_bits(kind, build):
    kernel, blocks, x = runnable(product_of(kind, build), 8, build), blocks_of(kind), activations()
    strip, groups, out = strip_of(kind, blocks), rounded(x, build), np.zeros((ROWS, STRIP), np.float32)
    source = groups.ctypes.data, groups.strides[0]
    kernel(ROWS, *source, strip.ctypes.data, out.ctypes.data, out.strides[0], strip.shape[1], 0)
    assert out.tobytes() == expected(kind, blocks, x).tobytes()
    assert out.tobytes() != expected(kind, blocks, x, order=-1).tobytes()


@pytest.mark.parametrize("kind", QUANTISED, ids=lambda kind: kind.name)
def test_a_strip_is_as_large_as_its_blocks_and_gives_their_rows_back(kind):
    blocks, outputs = blocks_of(kind), np.array([63, 0, 3, 17, 17])
    strip = strip_of(kind, blocks)
    assert strip.nbytes == blocks.nbytes
    assert kind.rows(strip, outputs).tobytes() == weights_of(kind, blocks)[outputs].tobytes()
    assert kind.has_finite_scales(strip)
    blocks.view(np.float16)[40, -1, SCALES.get(kind.name, [0])[-1]] = np.inf
    assert not kind.has_finite_scales(strip_of(kind, blocks))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_rounding_does_not_hide_an_overflow(value):
    x = np.ones((1, 2 * GROUP), np.float32)
    x[0, 5] = value
    assert np.isfinite(rounded(x).view(np.float32)[:, 0, 8]).tolist() == [False, True]


def on_arm(kind, build, strip, x, folder):
    """Rounds and multiplies in a program of its own, which links only if the kernels call no library."""
    sources = np.ascontiguousarray(x.reshape(ROWS, -1, GROUP).transpose(1, 0, 2))
    count, out_row = sources.size // GROUP, 4 * STRIP

    def start(builder):
        def memory(content):
            array = ir.ArrayType(ir.IntType(8), len(content))
            variable = ir.GlobalVariable(builder.module, array, builder.module.get_unique_name())
            variable.initializer, variable.align = array(bytearray(content)), 64
            return builder.ptrtoint(variable, I64)

        floats, weights = memory(sources.tobytes()), memory(strip.tobytes())
        groups, out = memory(bytes(count * GROUP_BYTES)), memory(bytes(ROWS * out_row))
        with cgutils.for_range(builder, I64(count)) as loop:
            source = offset(builder, floats, I64(4 * GROUP), loop.index)
            emit_rounding(builder, source, offset(builder, groups, I64(GROUP_BYTES), loop.index))
        stride, lines = I64(ROWS * GROUP_BYTES), I64(strip.shape[1])
        product_of(kind, build)(builder, I64(ROWS), groups, stride, weights, out, I64(out_row), lines, weights)
        call(builder, "write_and_exit", ir.VoidType(), I64(1), out, I64(ROWS * out_row))

    features = "+dotprod" if build == "dotprod" else ""
    module, machine = assembled(start, 0, "aarch64-linux-gnu", features)
    ending = "write_and_exit: mov x8, 64; svc 0; mov x0, 0; mov x8, 93; svc 0\n"
    (folder / "kernel.s").write_text(f"{machine.emit_assembly(module)}\n.text\n{ending}")
    assembler, linker, emulator = ARM_TOOLS
    subprocess.run([assembler, "-march=armv8.2-a+dotprod", "kernel.s", "-o", "kernel.o"], cwd=folder, check=True)
    subprocess.run([linker, "-e", "kernel", "kernel.o", "-o", "kernel"], cwd=folder, check=True)
    processor = "neoverse-n1" if features else "cortex-a72"
    return subprocess.check_output([emulator, "-cpu", processor, folder / "kernel"])


@pytest.mark.skipif(not all(map(shutil.which, ARM_TOOLS)), reason=f"needs {', '.join(ARM_TOOLS)}")
@pytest.mark.parametrize(("name", "build"), [*((kind.name, "dotprod") for kind in QUANTISED), ("Q8_0", "plain")])
def test_an_emulated_arm_gives_the_documented_bits(name, build, tmp_path):
    kind, x = WEIGHT_TYPES[name], activations()
    blocks = blocks_of(kind)
    assert on_arm(kind, build, strip_of(kind, blocks), x, tmp_path) == expected(kind, blocks, x).tobytes()
