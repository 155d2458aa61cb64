"""Nothing but the tokens decides a hash on the grid engine."""

import copy
import json
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from grid_support import prefilled, restored, save_family, stock_logits, stock_model, stored_blocks
from hypothesis import given
from hypothesis import strategies as st
from support import accept, cold_hash, python, random_tokens, turns

from kvmemory import InputError, Memory, ModelError, load_engine
from kvmemory.engine.base import logits_sha256
from kvmemory.engine.grid.passes import BufferPasses

TASK, SOLUTION, NEW = "Add 1 and 2.", "One and two make three. " * 40 + "The answer is 3.", "Add 30 and 4."
TOKENS = random_tokens(300)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    # Wide enough for torch to choose its kernels by shape, and to use its threads.
    options = {"hidden_size": 256, "intermediate_size": 1024, "head_dim": 64, "max_position_embeddings": 2048}
    return save_family(tmp_path_factory.mktemp("grid"), "mistral", **options)


@pytest.fixture(scope="module")
def engine(folder):
    return load_engine(folder, numerics="grid", threads=1)


@pytest.fixture
def passes(monkeypatch):
    """The position and the length of every pass."""
    seen, run = [], BufferPasses.run

    def counted(self, tokens, start, *rest):
        seen.append((start, len(tokens)))
        return run(self, tokens, start, *rest)

    monkeypatch.setattr(BufferPasses, "run", counted)
    return seen


@torch.no_grad()
def test_stock_transformers_changes_its_hash_with_the_split(folder):
    model, ids = stock_model(folder), torch.tensor([TOKENS])
    split = model(ids[:, 299:], cache=model(ids[:, :299], use_cache=True).cache).logits[0, -1]
    assert logits_sha256(split.numpy()) != logits_sha256(stock_logits(model, TOKENS)[-1])


@given(st.lists(st.tuples(st.sampled_from(["feed", "stray", "decode", "move"]), st.integers(1, 299)), max_size=4))
def test_no_history_of_a_state_changes_the_hash(engine, steps):
    state = engine.new_state()
    for step, length in steps:
        state.truncate(length - 1)
        logits = engine.forward(TOKENS[len(state) : length], state)
        if step == "stray":
            engine.forward(random_tokens(70, seed=1), state)
        elif step == "decode":
            list(engine.generate(logits, state, 3))
        elif step == "move":
            state = restored(engine, state.tokens, stored_blocks(state))
        state.truncate(length)
    assert logits_sha256(engine.forward(TOKENS[len(state) :], state)) == cold_hash(engine, TOKENS)


def test_decoded_state_is_neither_reused_nor_exported(engine):
    state = engine.new_state()
    reply = [token for (token,) in engine.generate(engine.forward(TOKENS[:120], state), state, 20)]
    tokens = TOKENS[:120] + reply
    assert len(state) == 139 and [bool(block) for block in stored_blocks(state)] == [True, False, False]
    rewound = copy.copy(state)
    engine.rewind(rewound, 139)
    assert len(rewound) == 64
    trusting = copy.copy(state)
    trusting.exact = 128  # The control: decoded state does differ from prefilled state.
    assert logits_sha256(engine.forward(tokens[-1:], trusting)) != cold_hash(engine, tokens)
    assert logits_sha256(engine.forward(tokens[-1:], state)) == cold_hash(engine, tokens)


def test_a_reply_depends_on_its_seed_and_not_on_a_graft(engine):
    def reply(state, seed):
        return list(engine.generate(engine.forward(TOKENS[len(state) :], state), state, 12, seed=seed))

    grafted = restored(engine, TOKENS[:256], stored_blocks(prefilled(engine, TOKENS[:256])))
    assert reply(grafted, 1) == reply(engine.new_state(), 1) != reply(engine.new_state(), 2)


def test_generation_ends_with_the_context(tmp_path):
    engine = load_engine(save_family(tmp_path, "gpt2", n_positions=70), threads=1)
    state = engine.new_state()
    assert len(list(engine.generate(engine.forward(TOKENS[:66], state), state, 50))) == 4
    engine.forward([5], state)
    with pytest.raises(InputError, match="context of 70"):
        engine.forward([5], state)


def test_usage_counts_what_was_really_computed(engine, store, passes):
    with Memory(store, engine) as memory:
        memory.deposit(TASK, SOLUTION, verifier=accept)
        passes.clear()
        usage = memory.solve(NEW, max_new_tokens=1).usage
    prompt = engine.chat.encode(turns(TASK, SOLUTION, NEW))
    assert passes[0][0] == usage.grafted_tokens == 960
    assert sum(length for _, length in passes) == usage.prefilled_tokens == len(prompt) - 960


def test_a_graft_in_a_new_process_equals_a_cold_run(folder, store):
    colds = []
    for dtype in "float32", "bfloat16":
        engine = load_engine(folder, threads=2, dtype=dtype)
        colds.append(cold_hash(engine, engine.chat.encode(turns(TASK, SOLUTION, NEW))))
        with Memory(store, engine) as memory:
            memory.deposit(TASK, SOLUTION, verifier=accept)
            memory.solve(NEW, max_new_tokens=1)
    code = """
import json, sys, kvmemory
for dtype in "float32", "bfloat16":
    memory = kvmemory.Memory(sys.argv[1], kvmemory.load_engine(sys.argv[2], threads=2, dtype=dtype))
    result = memory.solve(sys.argv[3], max_new_tokens=2)
    found = [result.usage.grafted_tokens, result.logits_sha256, memory.audit().passed, "numba" in sys.modules]
    print(json.dumps(found))
"""
    found = [json.loads(line) for line in python(code, store, folder, NEW).splitlines()]
    assert found == [[960, cold, True, False] for cold in colds] and colds[0] != colds[1]


def test_entries_that_share_the_start_of_a_long_chunk_keep_their_own_state(tmp_path, store, monkeypatch):
    monkeypatch.setattr("kvmemory.engine.grid.probe.CPU_GRAIN", 256)
    run = BufferPasses.run

    def like_experts(self, tokens, start, state, last):
        logits = run(self, tokens, start, state, last)
        keys, _ = state.buffers.layer(state.buffers.layout.layers[0])
        keys[start] += sum(tokens) / 1e4  # The whole chunk shows in its first token's state.
        return logits

    engine = load_engine(save_family(tmp_path / "model", "mixtral"), threads=1)
    monkeypatch.setattr(BufferPasses, "run", like_experts)
    with Memory(store, engine) as memory:
        for task in TASK, NEW:
            memory.deposit(task, SOLUTION[:300], verifier=accept, system="Be brief. " * 15)
        report = memory.audit()
    assert [each.grafted_tokens for each in report.comparisons] == [256, 256] and report.passed


def test_an_audit_finds_state_that_is_not_exact(engine, store, monkeypatch):
    export = type(engine.new_state()).export_block
    with monkeypatch.context() as patch, Memory(store, engine) as memory:
        patch.setattr(
            type(engine.new_state()), "export_block", lambda *where: {k: v ^ 64 for k, v in export(*where).items()}
        )
        memory.deposit(TASK, SOLUTION, verifier=accept)
        report = memory.audit()
    assert (report.grafted, report.different, report.passed) == (1, 1, False)


@contextmanager
def other_settings():
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    torch.set_default_dtype(torch.float64)
    torch.set_flush_denormal(True)
    try:
        with (
            torch.backends.flags(fp32_precision="bf16"),
            torch.autocast("cpu"),
            torch.enable_grad(),
            torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        ):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(threads)


def settings_now():
    with ThreadPoolExecutor(1) as pool:
        threads = torch.get_num_threads(), pool.submit(torch.get_num_threads).result()
    backends = torch.backends.mkldnn.matmul.fp32_precision, torch.backends.cuda.flash_sdp_enabled()
    return threads, backends, torch.get_default_dtype(), torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")


def test_the_callers_torch_settings_change_no_hash_and_stay_as_they_were(engine, folder):
    model, cold, untouched = stock_model(folder), cold_hash(engine, TOKENS), settings_now()
    stock = logits_sha256(stock_logits(model, TOKENS))
    with other_settings():
        before = settings_now()
        late = load_engine(folder, numerics="grid", threads=1)
        assert late.fingerprint == engine.fingerprint
        assert cold_hash(engine, TOKENS) == cold_hash(late, TOKENS) == cold
        assert settings_now() == before
        assert logits_sha256(stock_logits(model, TOKENS)) != stock
    assert settings_now() == untouched


def test_a_pass_is_repeated_if_a_setting_moves_under_it(engine, monkeypatch):
    cold, run, disturbances = cold_hash(engine, TOKENS), BufferPasses.run, [1]

    def disturbed(*arguments):
        if disturbances and disturbances.pop():
            torch.backends.cuda.enable_flash_sdp(False)
        return run(*arguments)

    monkeypatch.setattr(BufferPasses, "run", disturbed)
    try:
        assert cold_hash(engine, TOKENS) == cold
        assert not torch.backends.cuda.flash_sdp_enabled()
        disturbances += [1] * 3
        with pytest.raises(ModelError, match="keeps changing"):
            cold_hash(engine, TOKENS)
    finally:
        torch.backends.cuda.enable_flash_sdp(True)


def test_threads_share_engines(engine, folder):
    engines = [engine, load_engine(folder, threads=2, dtype="bfloat16")]
    jobs = [(engines[seed % 2], random_tokens(150, seed)) for seed in range(8)]
    alone = [cold_hash(*job) for job in jobs]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda job: cold_hash(*job), jobs)) == alone
    assert len(set(alone)) == len(jobs)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_goes_on_with_the_engine(folder):
    engine = load_engine(folder, numerics="grid", threads=2)
    cold, context = cold_hash(engine, TOKENS), multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(cold_hash(engine, TOKENS)), daemon=True)
    child.start()
    assert results.get(timeout=60) == cold
    child.join()


def test_an_interrupted_forward_leaves_the_state_as_it_was(engine, monkeypatch):
    state, run = prefilled(engine, TOKENS[:100]), BufferPasses.run

    def interrupted(self, tokens, start, *rest):
        if start == 192:
            raise KeyboardInterrupt
        return run(self, tokens, start, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(BufferPasses, "run", interrupted)
        engine.forward(random_tokens(150, seed=1), state)
    assert state.tokens == TOKENS[:100]
    assert logits_sha256(engine.forward(TOKENS[100:], state)) == cold_hash(engine, TOKENS)


@pytest.mark.real_model
def test_gpt2_deposits_grafts_and_passes_its_audit(store):
    with Memory(store, "openai-community/gpt2") as memory:
        memory.deposit(TASK, SOLUTION, verifier=accept)
        result = memory.solve(NEW, max_new_tokens=6)
        report = memory.audit([NEW])
    assert (result.route, result.usage.grafted_tokens) == ("graft", 256)
    assert report.passed and result.logits_sha256 == report.comparisons[0].cold_sha256
    assert "One and two" in result.text  # Only the grafted example has these words.
