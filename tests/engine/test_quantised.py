"""Whole models with quantised weights: one hash, and close to the same weights in float32."""

from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import numpy as np
import pytest
from ggufs import TYPES, tiny_gguf
from support import accept, cold_hash, hash_in_pieces, mean_divergence, random_tokens, turns

from kvmemory import Memory, ModelError, load_engine

TOKENS = random_tokens(110)


def mixed():
    """Every type, and different ones side by side in queries, keys and values, and in the gate and its twin."""
    types = cycle(TYPES)
    return lambda name: next(types)


MODELS = {
    "llama, mixed, with biases": lambda: tiny_gguf("llama", mixed(), biases=True),
    "qwen2, Q5_0, narrow": lambda: tiny_gguf("qwen2", "Q5_0", hidden=96, intermediate=160, head_size=24, tied=True),
    "qwen3, Q4_K": lambda: tiny_gguf("qwen3", "Q4_K"),
    "gemma3, Q6_K": lambda: tiny_gguf("gemma3", "Q6_K", tied=True),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]()


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    return model.save(tmp_path_factory.mktemp("quantised") / "model.gguf")


@pytest.fixture(scope="module")
def engine(path):
    return load_engine(path, threads=2)


def test_splits_threads_and_other_requests_change_no_bit(path, engine):
    cuts = [range(step, len(TOKENS), step) for step in (97, 37, 7, 5, 2, 1)]
    with ThreadPoolExecutor(len(cuts)) as pool:
        hashes = set(pool.map(lambda places: hash_in_pieces(engine, TOKENS, places), cuts))
    hashes |= {cold_hash(load_engine(path, threads=threads), TOKENS) for threads in (1, 5)}
    assert hashes == {cold_hash(engine, TOKENS)}
    assert cold_hash(engine, [*TOKENS[:-30], TOKENS[-30] + 1, *TOKENS[-29:]]) not in hashes


def test_logits_are_close_to_the_dequantised_weights_in_float32(model, engine, tmp_path):
    twin = load_engine(model.save_twin(tmp_path))
    expected, found = (side.score(TOKENS, side.new_state(), len(TOKENS)) for side in (twin, engine))
    assert 0 < mean_divergence(expected, found) < 1e-3
    assert mean_divergence(expected[1:], found[:-1]) > 0.1


def test_a_graft_from_disk_gives_the_cold_hash(engine, store):
    task, solution, new = "Add 1 and 2.", "One and two make three. " * 5, "Add 30 and 4."
    with Memory(store, engine) as memory:
        memory.deposit(task, solution, verifier=accept)
    with Memory(store, engine) as memory:
        result = memory.solve(new, max_new_tokens=1)
    assert result.usage.grafted_tokens == len(engine.chat.encode(turns(task, solution), reply=False))
    assert result.logits_sha256 == cold_hash(engine, engine.chat.encode(turns(task, solution, new)))


def test_a_block_with_a_damaged_scale_is_refused_by_name(tmp_path):
    model = tiny_gguf(types="Q4_K", layers=1)
    model.tensors["model.layers.0.mlp.up_proj.weight"][1][300].view(np.float16)[0] = np.nan
    with pytest.raises(ModelError, match=r"blk\.0\.ffn_up\.weight has a block whose scale is not a finite number"):
        load_engine(model.save(tmp_path / "model.gguf"))
