"""The grid engine on a GPU. Skipped where there is none."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import pytest
import torch
from grid_support import (
    CAPTURED,
    EXACT,
    INEXACT,
    RECURRENT,
    WINDOW,
    check_decoding,
    check_grafts,
    check_snapshots,
    cublas_settings,
    distance,
    prefilled,
    restored,
    save_family,
    stock_logits,
    stock_model,
    stored_blocks,
)
from support import accept, cold_hash, python, random_tokens, turns

from kvmemory import Memory, ModelError, load_engine
from kvmemory.engine.base import logits_sha256
from kvmemory.engine.grid import graphs
from kvmemory.engine.grid.attention import has_flash
from kvmemory.engine.grid.buffers import Stack
from kvmemory.store.folder import blocks

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

TASK, SOLUTION, NEW = "Add 1 and 2.", "One and two make three. " * 40 + "The answer is 3.", "Add 30 and 4."
TOKENS = random_tokens(3000)
# Wide enough for cuBLAS and the attention kernels to choose by shape, and to split their sums.
WIDE = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 8, "max_position_embeddings": 4096}


@pytest.fixture(scope="module", params=["llama", "mixtral"], ids=["graphs", "experts"])
def folder(request, tmp_path_factory):
    options = WIDE | {"head_dim": 128, "initializer_range": 0.02}
    return save_family(tmp_path_factory.mktemp("gpu"), request.param, dtype="bfloat16", **options)


@pytest.fixture(scope="module", params=["bfloat16", "float16", "float32"])
def dtype(request):
    return request.param


@pytest.fixture(scope="module")
def engine(folder, dtype):
    return load_engine(folder, device="cuda", dtype=dtype)


def test_every_family_that_is_captured_in_graphs_is_tested():
    assert {name.split()[0] for name in EXACT | CAPTURED} >= graphs.FAMILIES


def test_the_flash_kernel_serves_the_16_bit_types():
    if not torch.backends.cuda.is_flash_attention_available() or torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this build or card has no flash attention")
    stacks = [Stack(2, 2, 128, dtype) for dtype in (torch.bfloat16, torch.float16, torch.float32)]
    assert [has_flash(stack, torch.device("cuda")) for stack in stacks] == [True, True, False]


@pytest.mark.parametrize("family", EXACT | CAPTURED)
def test_a_family_is_close_to_stock_and_grafts_exactly(tmp_path, family):
    folder, tokens = save_family(tmp_path, family), random_tokens(600)
    model = stock_model(folder)
    wanted = stock_logits(model, tokens)[-100:]
    for dtype, tolerance in ("float32", 1e-4), ("float16", 0.03), ("bfloat16", 0.15):
        engine = load_engine(folder, device="cuda", dtype=dtype)
        grain = 128 if family.split()[0] in graphs.FAMILIES else 256
        assert (engine.grain, engine.inexact) == (grain, "")
        found = engine.score(tokens, engine.new_state(), 100)
        # In 16 bits, rounding sends a few tokens to other experts.
        typical = max if dtype == "float32" else median
        assert typical(map(distance, found, wanted)) < tolerance < distance(found[1:], wanted[:-1])
        check_grafts(engine, [WINDOW - 1, WINDOW, WINDOW + 1, grain - 1, grain, grain + 1, 2 * grain - 8, 800])
        if dtype == "float32" or (dtype == "float16" and grain == 128):
            check_decoding(engine, model, 10 * tolerance)


@pytest.mark.parametrize("family", RECURRENT)
def test_a_recurrent_family_grafts_exactly_or_says_why_not(tmp_path, family):
    folder, tokens = save_family(tmp_path, family), random_tokens(600)
    engine = load_engine(folder, numerics="grid", device="cuda", dtype="float32")
    wanted = stock_logits(stock_model(folder), tokens)
    assert distance(engine.forward(tokens, engine.new_state()), wanted[-1]) < 1e-3 < distance(wanted[-2], wanted[-1])
    if engine.inexact:  # torch has no deterministic kernel for some of their sums.
        assert "recurrent layers" in engine.inexact and family != "lfm2"
    else:
        check_snapshots(engine)


def test_a_second_graft_comes_from_the_gpu_and_forgetting_frees_it(engine, store, monkeypatch):
    monkeypatch.setenv("KVMEMORY_CACHE_BYTES", "0")
    cold = cold_hash(engine, engine.chat.encode(turns(TASK, SOLUTION, NEW)))
    with Memory(store, engine) as memory:
        entry_id = memory.deposit(TASK, SOLUTION, verifier=accept).entry_id
        time.sleep(0.03)  # A file is not cached in the tick in which it was written.
        first = memory.solve(NEW, max_new_tokens=1)
        with monkeypatch.context() as patch:
            patch.setattr(blocks, "read_tensors", None)
            second = memory.solve(NEW, max_new_tokens=1)
        assert first.logits_sha256 == second.logits_sha256 == cold != cold_hash(engine, TOKENS)
        assert second.usage.grafted_tokens == first.usage.grafted_tokens > 0
        held, allocated = memory._store.blocks.cache.hot.size, torch.cuda.memory_allocated()
        memory.forget(entry_id)
        assert allocated - torch.cuda.memory_allocated() >= 0.9 * held > 0


@pytest.mark.parametrize("family", INEXACT)
def test_a_family_that_cannot_be_grafted_still_runs(tmp_path, family):
    folder = save_family(tmp_path, family)
    engine = load_engine(folder, device="cuda")
    assert INEXACT[family][1] in engine.inexact
    check_decoding(engine, stock_model(folder), 1e-2)


@torch.no_grad()
def test_stock_transformers_changes_its_hash_with_the_split(folder):
    model, ids = stock_model(folder).to("cuda", torch.bfloat16), torch.tensor([TOKENS], device="cuda")
    split = model(ids[:, -1:], cache=model(ids[:, :-1], use_cache=True).cache).logits[0, -1]
    assert logits_sha256(split.float().cpu().numpy()) != logits_sha256(stock_logits(model, TOKENS)[-1])


def test_no_split_and_no_repeat_changes_the_hash(engine):
    cold = cold_hash(engine, TOKENS)
    for cut in 1, 127, 128, 129, 1000, 2816, 2999:
        state = engine.new_state()
        list(engine.generate(engine.forward(TOKENS[:cut], state), state, 3))
        state.truncate(cut)
        assert logits_sha256(engine.forward(TOKENS[cut:], state)) == cold == cold_hash(engine, TOKENS)
    check_grafts(engine, [1023, 1024, 1025, 4000])


def test_threads_share_an_engine(engine):
    def reply(seed):
        tokens = random_tokens(600 + seed, seed)
        state = restored(engine, tokens[:512], stored_blocks(prefilled(engine, tokens[:512])))
        logits = engine.forward(tokens[512:], state)
        return logits_sha256(logits), list(engine.generate(logits, state, 8))

    alone = [reply(seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(reply, range(8))) == alone
    assert len({first for first, _ in alone}) == 8


def test_the_callers_torch_settings_change_no_hash_and_stay_as_they_were(engine, folder, dtype):
    cold, model = cold_hash(engine, TOKENS), stock_model(folder).cuda()
    stock = logits_sha256(stock_logits(model, TOKENS))
    changes = {"allow_tf32": True, "allow_fp16_accumulation": True, "allow_bf16_reduced_precision_reduction": False}
    with cublas_settings(**changes) as matmul:
        assert logits_sha256(stock_logits(model, TOKENS)) != stock
        math_only = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
        with math_only, torch.autocast("cuda"), torch.cuda.stream(torch.cuda.Stream()):
            late = load_engine(folder, device="cuda", dtype=dtype)
            assert late.fingerprint == engine.fingerprint
            assert cold_hash(engine, TOKENS) == cold_hash(late, TOKENS) == cold
            assert not torch.backends.cuda.flash_sdp_enabled()
        assert {name: getattr(matmul, name) for name in changes} == changes
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_graft_in_a_new_process_equals_a_cold_run(folder, store):
    expected = []
    for dtype in "float32", "bfloat16":
        engine = load_engine(folder, device="cuda", dtype=dtype)
        cold = cold_hash(engine, engine.chat.encode(turns(TASK, SOLUTION, NEW)))
        expected.append([960 - 960 % engine.grain, cold, True])
        with Memory(store, engine) as memory:
            memory.deposit(TASK, SOLUTION, verifier=accept)
            memory.solve(NEW, max_new_tokens=1)
    code = """
import json, sys, kvmemory
for dtype in "float32", "bfloat16":
    memory = kvmemory.Memory(sys.argv[1], kvmemory.load_engine(sys.argv[2], device="cuda", dtype=dtype))
    result = memory.solve(sys.argv[3], max_new_tokens=2)
    print(json.dumps([result.usage.grafted_tokens, result.logits_sha256, memory.audit().passed]))
"""
    assert [json.loads(line) for line in python(code, store, folder, NEW).splitlines()] == expected
    assert expected[0] != expected[1]


def test_the_gpu_has_a_fingerprint_of_its_own_and_the_checkpoints_type(folder):
    default, named = (load_engine(folder, device="cuda", dtype=dtype) for dtype in (None, "bfloat16"))
    assert default.fingerprint == named.fingerprint != load_engine(folder, dtype="bfloat16").fingerprint


def test_a_model_too_large_for_the_gpu_is_refused(tmp_path):
    path = save_family(tmp_path, "llama") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"intermediate_size": 2**32}))
    with pytest.raises(ModelError, match="memory of cuda:0 is free"):
        load_engine(tmp_path, device="cuda:0")
