"""A GGUF gives the bits that the same model gives in safetensors, which other tests hold to transformers."""

import numpy as np
import pytest
from ggufs import TYPES, tiny_gguf
from support import cold_hash, mean_divergence, random_tokens

from kvmemory import load_engine
from kvmemory.engine.gguf.locating import locate
from kvmemory.engine.gguf.model import GgufModel
from kvmemory.engine.gguf.spec import read_spec
from kvmemory.engine.gguf.weights import GgufWeights

SMALL = {"hidden": 72, "intermediate": 100, "head_size": 24}
TOKENS = random_tokens(100)
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 256}
LINEAR = {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
# The architecture and its sizes, what the file says, and what config.json says to mean the same.
MODELS = {
    "llama": ("llama", {}, {}, {}),
    "llama, tied and with biases": ("llama", {"tied": True, "biases": True}, {}, {}),
    "llama, linear": ("llama", {}, {"rope.scale_linear": 8.0}, LINEAR),
    "llama, unscaled": ("llama", {}, {"rope.scaling.type": "none", "rope.scaling.factor": 8.0}, {}),
    "qwen 2": ("qwen2", {}, {}, {}),
    "qwen 3, yarn": (
        "qwen3",
        {"tied": True},
        YARN,
        {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}},
    ),
    "gemma 3": ("gemma3", {"layers": 7, "tied": True}, {"rope.scaling.factor": 8.0}, LINEAR),
    "gemma 3, a pattern": (
        "gemma3",
        {},
        {"attention.sliding_window_pattern": [False, True], "rope.freq_base_swa": 500.0},
        {"layer_types": ["full_attention", "sliding_attention"], "rope_local_base_freq": 500},
    ),
    "gemma 3, the largest": ("gemma3", {"layers": 62}, {}, {"query_pre_attn_scalar": 18}),
    "gemma 3 from ollama": (
        "gemma3",
        {"layers": 34},
        {"vision.block_count": 2, "mm.tokens_per_image": 4, "rope.freq_base": None},
        LINEAR | {"rope_theta": 1e6},
    ),
}


def logits_hash(model):
    return cold_hash(load_engine(model, numerics="ordered", threads=1), TOKENS)


@pytest.mark.parametrize("case", MODELS)
def test_logits_have_the_bits_of_the_same_model_in_safetensors(case, tmp_path):
    architecture, sizes, keys, config = MODELS[case]
    model = tiny_gguf(architecture, "F16", **SMALL | sizes)
    file = model.save(tmp_path / "m.gguf", metadata={f"{architecture}.{key}": value for key, value in keys.items()})
    found = logits_hash(file)
    assert found == logits_hash(model.save_twin(tmp_path / "twin", **config))
    assert found != logits_hash(model.save_twin(tmp_path / "other", **config | {"rope_theta": 49_000}))


def test_joined_queries_keys_and_values_give_the_bits_of_separate_ones(tmp_path):
    model = tiny_gguf("llama", "F16", biases=True, **SMALL)

    def bits(letters):
        tensors, changes = model.file_tensors(), {}
        for end in "weight", "bias":
            names = [f"blk.0.attn_{letter}.{end}" for letter in letters]
            changes |= dict.fromkeys(names)
            changes[f"blk.0.attn_qkv.{end}"] = tensors[names[0]][0], np.concatenate([tensors[n][1] for n in names])
        return logits_hash(model.save(tmp_path / "joined.gguf", tensors=changes))

    assert logits_hash(model.save(tmp_path / "m.gguf")) == bits("qkv") != bits("qvk")


def test_float_types_may_be_mixed(tmp_path):
    model = tiny_gguf("llama", lambda name: TYPES[len(name) % 3], **SMALL)
    assert {kind for kind, _ in model.tensors.values()} == set(TYPES[:3])
    found = logits_hash(model.save(tmp_path / "m.gguf"))
    assert found == logits_hash(model.save_twin(tmp_path / "twin"))
    assert found != logits_hash(tiny_gguf("llama", "F32", **SMALL).save(tmp_path / "other.gguf"))


def test_llama_3s_divisors_mean_what_its_config_means(tmp_path):
    model = tiny_gguf("llama", "F32", **SMALL)
    turns = 128 * 50_000 ** -(np.arange(12) / 12) / (2 * np.pi)
    kept = np.clip((turns - 1) / 3, 0, 1)
    divisors = ("F32", (1 / (kept + (1 - kept) / 8)).astype(np.float32))
    scaling = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    twin = model.save_twin(tmp_path / "twin", rope_scaling=scaling | {"original_max_position_embeddings": 128})
    files = model.save(tmp_path / "a.gguf", tensors={"rope_freqs.weight": divisors}), model.save(tmp_path / "b.gguf")
    engines = [load_engine(source, threads=1) for source in (twin, *files)]
    expected, found, unscaled = (engine.score(TOKENS, engine.new_state(), len(TOKENS)) for engine in engines)
    assert mean_divergence(expected, found) < 1e-7 < 1e-3 < mean_divergence(expected, unscaled)


@pytest.mark.parametrize("count", [1, 7, 64, 100, 1000])
def test_rows_are_the_stored_blocks_in_transformers_order(tmp_path, count):
    kinds = iter(TYPES * 2)
    model = tiny_gguf("llama", lambda name: next(kinds), intermediate=256, heads=8, head_size=96)
    file = str(model.save(tmp_path / "m.gguf", parts=2))
    opened = GgufModel.open(file, locate(file))
    weights = GgufWeights(opened, read_spec(opened))
    for name, (kind, stored) in model.tensors.items():
        assert weights.type(name) == kind
        if stored.ndim == 2:
            pieces = [piece.copy() for piece in weights.rows(name, count)]
            assert [len(piece) for piece in pieces] == [
                len(stored[at : at + count]) for at in range(0, len(stored), count)
            ]
            assert np.concatenate(pieces).tobytes() == stored.tobytes()
    in_file, in_transformers = (
        model.file_tensors()["blk.0.attn_q.weight"],
        model.tensors["model.layers.0.self_attn.q_proj.weight"],
    )
    assert in_file[1].tobytes() != in_transformers[1].tobytes()
