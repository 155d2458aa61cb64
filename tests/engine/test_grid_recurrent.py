"""Recurrent and hybrid models go on from snapshots on the grid engine, or are refused by name."""

import copy

import pytest
from grid_support import (
    RECURRENT,
    check_decoding,
    check_snapshots,
    distance,
    prefilled,
    restored,
    save_family,
    stock_logits,
    stock_model,
    stored_blocks,
)
from support import accept, block_files, cold_hash, random_tokens, turns

from kvmemory import InputError, Memory, load_engine
from kvmemory.engine.base import logits_sha256
from kvmemory.engine.grid import passes, probe

TASK, SOLUTION, NEW = "Add 1 and 2.", "One and two make three. " * 6, "Add 30 and 4."
TOKENS = random_tokens(200)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    return load_engine(save_family(tmp_path_factory.mktemp("hybrid"), "qwen3_next"), numerics="grid", threads=1)


@pytest.mark.parametrize("family", RECURRENT)
def test_a_family_is_close_to_stock_and_grafts_exactly(tmp_path, family):
    folder, tokens = save_family(tmp_path, family), TOKENS[:140]
    model = stock_model(folder)
    wanted = stock_logits(model, tokens)
    narrow = [("bfloat16", 0.15)] if family in ("qwen3_next", "jamba") else []  # They keep state in two types.
    for dtype, tolerance in *narrow, ("float32", 1e-5):
        engine = load_engine(folder, numerics="grid", threads=1, dtype=dtype)
        assert (engine.grain, engine.recurrent, engine.inexact) == (64, True, "")
        found = engine.score(tokens, engine.new_state(), len(tokens))
        assert distance(found, wanted) < tolerance < distance(found[1:], wanted[:-1])
        check_snapshots(engine)
    check_decoding(engine, model, 1e-3, length=62, count=4)


@pytest.mark.parametrize("cut", [1, 63, 64, 65, 128, 199])
def test_tokens_that_are_taken_back_leave_no_trace(engine, cut):
    state = engine.new_state()
    list(engine.generate(engine.forward(TOKENS[:cut], state), state, 4))
    state.truncate(cut)
    engine.forward(random_tokens(70, seed=1), state)
    strayed = copy.copy(state)
    state.truncate(cut)
    cold = cold_hash(engine, TOKENS)
    assert logits_sha256(engine.forward(TOKENS[cut:], state)) == cold != logits_sha256(engine.forward([5], strayed))


def test_a_state_goes_back_to_a_snapshot_and_keeps_only_a_few(engine):
    tokens, state = random_tokens(460), engine.new_state()
    for end in range(64, 460, 64):
        engine.forward(tokens[len(state) : end], state)
        state.keep_snapshot()
    list(engine.generate(engine.forward(tokens[448:], state), state, 9))
    assert [length for length in range(470) if state.export_snapshot(length)] == [64, 320, 384, 448]
    for asked, reached in (459, 448), (447, 384), (319, 64), (63, 0):
        engine.rewind(state, asked)
        assert len(state) == reached


def test_blocks_are_of_no_use_without_their_snapshot_or_with_one_that_does_not_fit(engine):
    made = prefilled(engine, TOKENS[:128])
    state, snapshot = restored(engine, TOKENS[:128], stored_blocks(made)), made.export_snapshot(128)
    for tokens, tensors in ([5], snapshot), ([], {}), ([], {name: part[..., 1:] for name, part in snapshot.items()}):
        with pytest.raises(InputError, match="does not continue"):
            state.append_snapshot(tokens, tensors)
    assert logits_sha256(engine.forward(TOKENS[128:], state)) == cold_hash(engine, TOKENS)


@pytest.mark.parametrize("family", ["qwen3_next", "mamba2"])
def test_a_memory_grafts_from_disk_and_rebuilds_what_is_lost(tmp_path, store, family):
    engine = load_engine(save_family(tmp_path / "model", family), numerics="grid", threads=1)
    with Memory(store, engine) as memory:
        memory.deposit(TASK, SOLUTION, verifier=accept)
    with Memory(store, engine) as memory:
        results = [memory.solve(NEW, max_new_tokens=2)]
        assert memory.audit().passed
        max(block_files(store), key=lambda path: path.stat().st_size).unlink()
        results += [memory.solve(NEW, max_new_tokens=2) for _ in range(2)]
    assert [(result.route, result.usage.grafted_tokens) for result in results] == [("graft", n) for n in (128, 0, 128)]
    cold, bare = (cold_hash(engine, engine.chat.encode(turns(*said))) for said in ((TASK, SOLUTION, NEW), (NEW,)))
    assert {result.logits_sha256 for result in results} == {cold} != {bare}


def test_a_model_that_drops_its_state_between_chunks_takes_the_text_route(tmp_path, monkeypatch):
    """transformers' scan for Mamba starts from zero, which moves a few tokens' logits by less than rounding may."""
    folder = save_family(tmp_path, "mamba")
    monkeypatch.setattr(passes._PassCache, "get_recurrent_states_to_keep", lambda *_: 0)
    engine = load_engine(folder, threads=1)
    assert "cannot be shown to go on exactly from a snapshot" in engine.inexact and not engine.recurrent
    check_decoding(engine, stock_model(folder), 1e-3, length=70, count=3)
    monkeypatch.setattr(probe, "_heeds_snapshot", lambda *_: True)
    assert not load_engine(folder, threads=1).inexact
