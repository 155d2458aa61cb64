"""One SHA-256, however the tokens are fed. Stock transformers is the control, and the reference for closeness."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    SMOLLM,
    cold_hash,
    hash_in_pieces,
    mean_divergence,
    on_hub,
    random_tokens,
    save_model,
    state_bytes,
    stock,
    turns,
)

from kvmemory import load_engine
from kvmemory.engine.base import BLOCK_TOKENS, logits_sha256

SHAPES = {
    "head-16": {},
    "head-80": {"head_dim": 80, "num_attention_heads": 3, "num_key_value_heads": 1, "hidden_size": 150},
    "head-128-tied": {"head_dim": 128, "num_key_value_heads": 4, "hidden_size": 64, "tie_word_embeddings": True},
    "float16-head-6": {"dtype": "float16", "head_dim": 6, "hidden_size": 20, "intermediate_size": 7},
    "float32-biases": {"dtype": "float32", "attention_bias": True, "mlp_bias": True, "rope_theta": 500.0},
}
LENGTH = 150


@pytest.fixture(scope="module", params=[*SHAPES, pytest.param(SMOLLM, marks=pytest.mark.real_model)])
def model(request, tmp_path_factory):
    if request.param == SMOLLM:
        return on_hub(SMOLLM)
    return save_model(tmp_path_factory.mktemp("shape"), **SHAPES[request.param])


@pytest.fixture(scope="module")
def engine(model):
    return load_engine(model, threads=2)


def test_pieces_of_any_size_give_one_hash(engine):
    tokens = random_tokens(LENGTH)
    hashes = {hash_in_pieces(engine, tokens, range(step, LENGTH, step)) for step in (LENGTH, 97, 64, 37, 7, 5, 2, 1)}
    assert len(hashes) == 1
    assert cold_hash(engine, [tokens[0] + 1, *tokens[1:]]) not in hashes


def test_control_stock_transformers_does_not(model):
    reference, tokens = stock(model), torch.tensor([random_tokens(LENGTH)])

    def stock_hash(step):
        cache = None
        for start in range(0, LENGTH, step):
            output = reference(tokens[:, start : start + step], cache=cache, use_cache=True)
            cache = output.cache
        assert cache.get_seq_length() == LENGTH
        return logits_sha256(output.logits[0, -1].numpy())

    whole = stock_hash(LENGTH)
    assert stock_hash(LENGTH) == whole
    assert any(stock_hash(step) != whole for step in (37, 7, 1))


def test_every_single_cut_gives_one_hash(tiny):
    tokens = random_tokens(200)
    assert {hash_in_pieces(tiny, tokens, [cut]) for cut in range(1, 200)} == {cold_hash(tiny, tokens)}


@given(cuts=st.sets(st.integers(1, 299), max_size=12), seed=st.integers(0, 99))
def test_any_set_of_cuts_gives_one_hash(tiny, cuts, seed):
    tokens = random_tokens(300, seed)
    assert hash_in_pieces(tiny, tokens, cuts) == cold_hash(tiny, tokens)


@pytest.mark.parametrize("threads", [1, 5])
def test_the_thread_count_changes_nothing(model, engine, threads):
    other = load_engine(model, threads=threads)
    assert cold_hash(other, random_tokens(LENGTH)) == cold_hash(engine, random_tokens(LENGTH))
    assert other.fingerprint == engine.fingerprint


def test_state_made_by_decoding_equals_state_made_by_prefill(engine):
    decoded, prefilled = engine.new_state(), engine.new_state()
    prompt = engine.chat.encode(turns("Count from one to thirty in words."))
    for _ in engine.generate(engine.forward(prompt, decoded), decoded, 50, seed=1):
        pass
    assert len(decoded) > len(prompt) + 10
    engine.forward(decoded.tokens, prefilled)
    assert state_bytes(decoded) == state_bytes(prefilled)
    assert engine.forward([7], decoded).tobytes() == engine.forward([7], prefilled).tobytes()


@pytest.mark.parametrize("kept", [1, 63, 64, 65, 128, LENGTH - 1])
def test_exported_blocks_graft_at_any_token(engine, kept):
    tokens, source, target = random_tokens(LENGTH), engine.new_state(), engine.new_state()
    engine.forward(tokens[:kept] + random_tokens(9, seed=5), source)
    for index, start in enumerate(range(0, len(source), BLOCK_TOKENS)):
        target.append_block(source.tokens[start : start + BLOCK_TOKENS], source.export_block(index))
    target.truncate(kept)
    assert logits_sha256(engine.forward(tokens[kept:], target)) == cold_hash(engine, tokens)


def test_logits_are_close_to_stock_float32(model, engine):
    text = "The tide went out, and 23 boats lay on the sand until evening.\ndef area(w, h):\n    return w * h\n" * 12
    tokens = engine.chat.encode(turns(text))[:400]
    expected = stock(model)(torch.tensor([tokens])).logits[0]
    found = engine.score(tokens, engine.new_state(), len(tokens))
    assert found.dtype == np.float32
    assert mean_divergence(expected, found) < 1e-5
    assert mean_divergence(expected[1:], found[:-1]) > 1e-2


def test_logits_stay_close_at_the_end_of_a_long_context(tmp_path):
    folder, tokens = save_model(tmp_path, max_position_embeddings=4096), random_tokens(4096)
    engine = load_engine(folder)
    expected = stock(folder)(torch.tensor([tokens])).logits[0, -200:]
    assert mean_divergence(expected, engine.score(tokens, engine.new_state(), 200)) < 1e-5


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copied_state_is_independent(tiny, duplicate):
    tokens, state = random_tokens(40), tiny.new_state()
    tiny.forward(tokens[:30], state)
    other = duplicate(state)
    state.truncate(3)
    tiny.forward(random_tokens(40, seed=1), state)
    assert logits_sha256(tiny.forward(tokens[30:], other)) == cold_hash(tiny, tokens)
