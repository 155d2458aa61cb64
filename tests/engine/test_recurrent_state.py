"""A hybrid's state is that of its tokens, however it came by them."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import QWEN_3_5, cold_hash, random_tokens, save_family, state_bytes

from kvmemory import InputError, load_engine
from kvmemory.engine.base import logits_sha256
from kvmemory.engine.ordered import scheduler

TOKENS = random_tokens(150)


@pytest.fixture(scope="module", params=[128, 48], ids=["wide heads", "narrow heads"])
def engine(request, tmp_path_factory):
    options = QWEN_3_5 | {"linear_value_head_dim": request.param}
    return load_engine(save_family(tmp_path_factory.mktemp("hybrid"), "qwen3_5_text", **options), threads=2)


def after(engine, tokens):
    engine.forward(tokens, state := engine.new_state())
    return state


@pytest.mark.parametrize("pass_tokens", [scheduler.PASS_TOKENS, 5])
def test_guesses_that_fail_leave_no_trace(engine, monkeypatch, pass_tokens):
    monkeypatch.setattr(scheduler, "PASS_TOKENS", pass_tokens)
    for kept in range(12):
        state = after(engine, TOKENS[:60])
        engine.score(TOKENS[60:72], state, 12)
        guessed = state.export_snapshot(72)["recurrent"].tobytes()
        engine.rewind(state, 60 + kept)
        assert len(state) == 60 + kept
        assert state_bytes(state) == state_bytes(after(engine, TOKENS[: 60 + kept]))
        assert guessed not in state_bytes(state)


def test_a_reply_with_wrong_guesses_has_the_state_of_its_tokens_and_computes_nothing_again(engine, monkeypatch):
    plain = after(engine, TOKENS[:-1])
    reply = [
        token for settled in engine.generate(engine.forward([9], plain), plain, 40, guess=False) for token in settled
    ]
    state = after(engine, TOKENS[:-1])
    state.draft_tokens = [token + (index % 9 == 8) for index, token in enumerate(reply)]
    logits, run, shares = engine.forward([9], state), engine._passes.run, []
    monkeypatch.setattr(engine._passes, "run", lambda taken: shares.append(taken[0][1]) or run(taken))
    passes = list(engine.generate(logits, state, 40))
    assert [token for settled in passes for token in settled] == reply
    assert len(passes) == len(shares) + 1 < len(reply) < sum(shares)
    assert state_bytes(state) == state_bytes(plain) == state_bytes(after(engine, state.tokens))


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.sampled_from(["add", "guess", "keep", "truncate", "rewind"]), st.integers(1, 70)), min_size=6)
)
def test_any_history_gives_the_cold_hash(engine, history):
    state = engine.new_state()
    for seed, (action, count) in enumerate(history[:12]):
        if action == "add":
            engine.forward(random_tokens(count, seed), state)
        elif action == "guess":
            engine.score(random_tokens(count % 12 + 1, seed), state, count % 12 + 1)
        elif action == "keep":
            state.keep_snapshot()
        elif action == "truncate":
            state.truncate(length := max(len(state) - count // 4, 0))
            assert len(state) == length
        else:
            engine.rewind(state, max(len(state) - count // 4, 0))
    tokens = [*state.tokens, 7]
    assert logits_sha256(engine.forward([7], state)) == cold_hash(engine, tokens) != cold_hash(engine, [8, *tokens])


def test_rewinding_goes_to_the_nearest_snapshot_and_few_are_kept(engine):
    state = engine.new_state()
    for start in range(0, 100, 10):
        engine.forward(TOKENS[start : start + 10], state)
        state.keep_snapshot()
    found = []
    for length in 100, 95, 80, 79, 25, 9:
        engine.rewind(state, length)
        found.append(len(state))
    assert found == [100, 90, 80, 30, 20, 0]


def test_a_copy_is_independent(engine):
    state = after(engine, TOKENS[:30])
    other = copy.copy(state)
    state.truncate(3)
    engine.forward(random_tokens(40, seed=1), state)
    assert logits_sha256(engine.forward(TOKENS[30:], other)) == cold_hash(engine, TOKENS)


def test_a_snapshot_that_does_not_fit_is_refused(engine):
    snapshot = after(engine, TOKENS[:10]).export_snapshot(10)
    wrong = [
        (TOKENS[:9], snapshot),
        ([], snapshot),
        (TOKENS[:10], {name: tensor for name, tensor in snapshot.items() if name != "recurrent"}),
        (TOKENS[:10], snapshot | {"recurrent": snapshot["recurrent"][:, :-16]}),
    ]
    for tokens, tensors in wrong:
        with pytest.raises(InputError, match="does not continue"):
            engine.new_state().append_snapshot(tokens, tensors)
    engine.new_state().append_snapshot(TOKENS[:10], snapshot)
