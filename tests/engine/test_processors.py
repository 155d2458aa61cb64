"""The same kernels, built for other instruction sets."""

import json
import platform

import pytest
from support import GEMMA_4, QWEN_3_5, accept, cold_hash, python, save_family, turns

from kvmemory import Memory, load_engine

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles on an x86 processor")
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}
TASK, SOLUTION, NEW = "Add 1 and 2.", "One and two make three. " * 7, "Add 30 and 4."


@pytest.fixture(scope="module")
def avx2(tmp_path_factory):
    """The variables for a build in an empty cache, where the pass is now compiled, and its source in LLVM."""
    variables = AVX2 | {"NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("avx2"))}
    code = "from kvmemory.engine.ordered import decoder\nprint(*decoder.compiled_pass().inspect_llvm().values())"
    source = tmp_path_factory.mktemp("source") / "pass.ll"
    source.write_text(python(code, env=variables))
    return variables, source


def test_state_moves_between_this_build_and_one_for_avx2(tmp_path, store, avx2):
    variables, _ = avx2
    models = {
        "gemma": save_family(tmp_path / "gemma", "gemma3_text", sliding_window=40, sliding_window_pattern=2),
        "qwen": save_family(tmp_path / "qwen", "qwen2", dtype="float16"),
        "gemma 4": save_family(tmp_path / "gemma 4", "gemma4_text", **GEMMA_4),
        "hybrid": save_family(tmp_path / "hybrid", "qwen3_5_text", **QWEN_3_5),
    }
    engines = {name: load_engine(folder) for name, folder in models.items()}
    for name, engine in engines.items():
        with Memory(store, engine, namespace=f"{name} here") as memory:
            memory.deposit(TASK, SOLUTION, verifier=accept)
    code = """
import json, sys, kvmemory
store, task, solution, new, models = json.loads(sys.argv[1])
found = {}
for name, folder in models.items():
    memory = kvmemory.Memory(store, folder, namespace=f"{name} here")
    result = memory.solve(new, max_new_tokens=1)
    found[name] = [result.usage.grafted_tokens, result.logits_sha256]
    memory.using(f"{name} there").deposit(task, solution, verifier=lambda task, solution: True)
print(json.dumps(found))
"""
    there = json.loads(python(code, json.dumps([store, TASK, SOLUTION, NEW, models], default=str), env=variables))
    for name, engine in engines.items():
        with Memory(store, engine, namespace=f"{name} there") as memory:
            here = memory.solve(NEW, max_new_tokens=1)
        prefix = len(engine.chat.encode(turns(TASK, SOLUTION), reply=False))
        cold = cold_hash(engine, engine.chat.encode(turns(TASK, SOLUTION, NEW)))
        assert there[name] == [here.usage.grafted_tokens, here.logits_sha256] == [prefix, cold]
    assert len({found for _, found in there.values()}) == len(models)


def test_the_kernels_compile_for_arm_to_fused_vector_instructions(avx2):
    # With no features named, the tiles take the shapes that they have on Arm.
    _, source = avx2
    code = """
import re, sys
from llvmlite import binding
source = open(sys.argv[1]).read()
assert "llvm.x86" not in source
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
machine = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(opt=2)
module = binding.parse_assembly(re.sub(r'"target-(cpu|features)"="[^"]*"', "", source))
module.triple, module.data_layout = machine.triple, str(machine.target_data)
print(machine.emit_assembly(module))
"""
    assembly = python(code, source)
    assert all(f"\t{instruction}" in assembly for instruction in ("fmla", "fcvtl", "prfm", "fsqrt"))
    assert not any(routine in assembly for routine in ("fmaf", "expf", "__extendhfsf2", "__truncsfhf2"))
