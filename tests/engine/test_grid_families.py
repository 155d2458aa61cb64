"""Every family computes what transformers computes, and is either grafted exactly or refused by name."""

import pytest
from grid_support import (
    EXACT,
    INEXACT,
    WINDOW,
    check_decoding,
    check_grafts,
    distance,
    save_family,
    stock_logits,
    stock_model,
)
from support import accept, block_files, cold_hash, random_tokens, turns

from kvmemory import Memory, load_engine
from kvmemory.engine.base import logits_sha256

LENGTHS = [63, 64, 65, WINDOW - 1, WINDOW, WINDOW + 1, 128, 330]


@pytest.mark.parametrize("family", EXACT)
def test_a_family_is_close_to_stock_and_grafts_exactly(tmp_path, family):
    folder, tokens = save_family(tmp_path, family), random_tokens(230)
    model = stock_model(folder)
    wanted = stock_logits(model, tokens)
    for dtype, tolerance in ("float32", 1e-4), ("bfloat16", 0.15):
        engine = load_engine(folder, numerics="grid", threads=1, dtype=dtype)
        assert (engine.grain, engine.inexact) == (64, "")
        found = engine.score(tokens, engine.new_state(), len(tokens))
        assert distance(found, wanted) < tolerance < distance(found[1:], wanted[:-1])
        check_grafts(engine, LENGTHS)
        if dtype == "float32":
            check_decoding(engine, model, 1e-3)


@pytest.mark.parametrize("family", INEXACT)
def test_a_family_that_cannot_be_grafted_says_why_and_still_runs(tmp_path, store, family):
    folder, tokens = save_family(tmp_path / "model", family), random_tokens(200)
    engine = load_engine(folder, threads=1)
    assert INEXACT[family][1] in engine.inexact
    check_decoding(engine, stock_model(folder), 1e-3)

    state = engine.new_state()
    cold = engine.forward(tokens, state)
    assert distance(cold, stock_logits(stock_model(folder), tokens)[-1]) < 1e-4
    engine.forward(random_tokens(90), state)  # A longer text must leave no trace in the model.
    state.truncate(70)
    assert logits_sha256(engine.forward(tokens[70:], state)) == logits_sha256(cold) != cold_hash(engine, tokens[1:])

    task, solution, new = "Add 1 and 2.", "One and two make three. " * 4, "Add 30 and 4."
    with Memory(store, engine) as memory:
        memory.deposit(task, solution, verifier=accept)
        result = memory.solve(new, max_new_tokens=2)
        (comparison,) = memory.audit().comparisons
    prompt = engine.chat.encode(turns(task, solution, new))
    assert (result.route, result.logits_sha256) == ("text", cold_hash(engine, prompt))
    assert (result.usage.grafted_tokens, result.usage.prefilled_tokens) == (0, len(prompt))
    assert engine.inexact in result.reason and engine.inexact in comparison.reason
    assert not block_files(store)
