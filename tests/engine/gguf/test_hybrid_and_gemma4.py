"""GGUF files of Qwen 3.5 and Gemma 4, laid out as llama.cpp's converter lays them out."""

import gguf
import numpy as np
import pytest
from ggufs import tiny_gguf, write_gguf
from safetensors.numpy import load_file
from support import (
    GEMMA_4,
    QWEN_3_5,
    accept,
    cold_hash,
    hash_in_pieces,
    mean_divergence,
    random_tokens,
    save_family,
    turns,
)

from kvmemory import Memory, ModelError, load_engine
from kvmemory.engine.gguf.weights import GgufWeights

TOKENS = random_tokens(100)
SIZES = {"dtype": "float32", "hidden_size": 64, "intermediate_size": 96}
KEYS = {
    "context_length": 1024,
    "embedding_length": 64,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.layer_norm_rms_epsilon": 1e-6,
}
QWEN_KEYS = KEYS | {
    "block_count": 4,
    "nextn_predict_layers": 1,
    "feed_forward_length": 96,
    "full_attention_interval": 2,
    "rope.dimension_count": 4,
    "rope.dimension_sections": [1, 1, 0, 0],
    "ssm.conv_kernel": 4,
    "ssm.state_size": 16,
    "ssm.group_count": 2,
    "ssm.time_step_rank": 4,
    "ssm.inner_size": 64,
}
GEMMA_KEYS = KEYS | {
    "block_count": 5,
    "feed_forward_length": [96, 96, 96, 192, 192],
    "attention.head_count_kv": [2, 1, 2, 2, 1],
    "attention.key_length": 32,
    "attention.key_length_swa": 16,
    "attention.sliding_window": 40,
    "attention.sliding_window_pattern": [True, False, True, True, False],
    "attention.shared_kv_layers": 2,
    "embedding_length_per_layer_input": 16,
    "final_logit_softcapping": 3.0,
    "rope.freq_base": 1e6,
}
VOCABULARY = {key: value for key, value in tiny_gguf(layers=0).metadata.items() if key.startswith("tokenizer.")}


def write(path, architecture, keys, tensors, kind="F32"):
    stored = {}
    for name, values in tensors.items():
        its_kind = kind if values.ndim == 2 and not values.shape[1] % 32 else "F32"
        stored[name] = its_kind, gguf.quantize(np.ascontiguousarray(values), gguf.GGMLQuantizationType[its_kind])
    metadata = {f"{architecture}.{key}": value for key, value in keys.items()}
    return write_gguf(path, architecture, metadata | VOCABULARY, stored)


def file_name(architecture, name):
    return gguf.get_tensor_name_map(architecture, 5).get_name(name, try_suffixes=(".weight", ".bias"))


def logits(model):
    engine = load_engine(model, numerics="ordered", threads=1)
    return engine.score(TOKENS, engine.new_state(), len(TOKENS))


def in_turn(rows):
    """The value heads of the two key heads alternate."""
    return rows.reshape(2, 2, -1, *rows.shape[1:]).swapaxes(0, 1).reshape(rows.shape)


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    options = QWEN_3_5 | SIZES | {"linear_value_head_dim": 16}
    folder = save_family(tmp_path_factory.mktemp("qwen"), "qwen3_5_text", **options)
    tensors = {"blk.3.nextn.enorm.weight": np.ones(64, np.float32)}
    for name, values in load_file(folder / "model.safetensors").items():
        name = name.replace("language_model.", "")
        if "in_proj_qkv" in name or "conv1d" in name:
            values = np.concatenate([values[:64], in_turn(values[64:])]).squeeze()
        elif "out_proj" in name:
            values = in_turn(values.T).T
        elif "linear_attn" in name and "norm" not in name:
            values = in_turn(-np.exp(values) if name.endswith("A_log") else values)
        elif "linear_attn" not in name and "norm" in name:
            values = values + np.float32(1)
        tensors[file_name(gguf.MODEL_ARCH.QWEN35, name.replace("dt_bias", "dt_proj.bias"))] = values
    return folder, tensors


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    options = GEMMA_4 | SIZES | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
    folder = save_family(tmp_path_factory.mktemp("gemma"), "gemma4_text", **options)
    tensors = {"rope_freqs.weight": np.array([1] * 4 + [1e30] * 12, np.float32)}
    for name, values in load_file(folder / "model.safetensors").items():
        tensors[file_name(gguf.MODEL_ARCH.GEMMA4, name.replace("layer_scalar", "layer_scalar.weight"))] = values
    return folder, tensors


def test_qwen_is_its_safetensors_but_for_the_order_of_its_heads(qwen, tmp_path):
    folder, tensors = qwen
    expected, found = logits(folder), logits(write(tmp_path / "a.gguf", "qwen35", QWEN_KEYS, tensors))
    misordered = tensors | {"blk.0.ssm_a": in_turn(tensors["blk.0.ssm_a"])}
    other = logits(write(tmp_path / "b.gguf", "qwen35", QWEN_KEYS, misordered))
    assert mean_divergence(expected, found) < 1e-7 < 1e-4 < mean_divergence(expected, other)


def test_joined_matrices_give_the_bits_of_separate_ones(qwen, tmp_path):
    def bits(**joins):
        tensors = dict(qwen[1])
        for name, parts in joins.items():
            layer = "blk.1" if name == "attn_qkv" else "blk.0"
            joined = [tensors.pop(f"{layer}.{part}.weight") for part in parts.split()]
            tensors[f"{layer}.{name}.weight"] = np.concatenate(joined)
        return logits(write(tmp_path / "m.gguf", "qwen35", QWEN_KEYS, tensors, "Q8_0")).tobytes()

    found = bits(
        attn_qkv="attn_q attn_k attn_v", attn_qkv_gate="attn_qkv attn_gate", ssm_beta_alpha="ssm_beta ssm_alpha"
    )
    assert bits() == found != bits(ssm_beta_alpha="ssm_alpha ssm_beta")


def test_queries_are_parted_from_their_gates_a_few_heads_at_a_time(qwen, tmp_path, monkeypatch):
    random, tensors = np.random.default_rng(0), dict(qwen[1])
    shapes = {"q": (8 * 2 * 48, 64), "k": (96, 64), "v": (96, 64), "output": (64, 384), "q_norm": 48, "k_norm": 48}
    tensors |= {f"blk.1.attn_{name}.weight": random.random(shape, np.float32) - 0.5 for name, shape in shapes.items()}
    keys = QWEN_KEYS | {"attention.head_count": 8, "attention.key_length": 48}
    file, counts, rows = write(tmp_path / "m.gguf", "qwen35", keys, tensors), [], GgufWeights.rows
    whole = logits(file)
    monkeypatch.setattr("kvmemory.engine.ordered.packing._PIECE_BYTES", 1)
    monkeypatch.setattr(GgufWeights, "rows", lambda self, name, count: counts.append(count) or rows(self, name, count))
    assert logits(file).tobytes() == whole.tobytes()
    assert max(counts) == 4 * 2 * 48


def test_ollamas_conversions_are_the_same_models(qwen, gemma, tmp_path):
    def fingerprint(architecture, keys, tensors):
        return load_engine(write(tmp_path / "m.gguf", architecture, keys, tensors), threads=1).fingerprint

    unused = dict.fromkeys(["v.blk.0.ln1.weight", "a.blk.0.ln1.weight", "mtp.fc.weight"], np.ones(8, np.float32))
    renamed = {name.replace("ssm_dt.bias", "ssm_dt"): values for name, values in qwen[1].items() if "nextn" not in name}
    keys = QWEN_KEYS | {
        "block_count": 3,
        "nextn_predict_layers": None,
        "attention.head_count_kv": [0, 2, 0],
        "ssm.v_head_reordered": True,
        "mrope_sections": [1, 1, 0],
        "rope.mrope_section": [1, 1, 0],
        "rope.mrope_interleaved": True,
        "image_token_id": 5,
        "vision_start_token_id": 6,
    }
    assert fingerprint("qwen35", keys, renamed | unused) == fingerprint("qwen35", QWEN_KEYS, qwen[1])
    keys = GEMMA_KEYS | {"audio.block_count": 1, "vision.block_count": 1}
    assert fingerprint("gemma4", keys, gemma[1] | unused) == fingerprint("gemma4", GEMMA_KEYS, gemma[1])


def test_gemma_has_the_bits_of_its_safetensors(gemma, tmp_path):
    folder, tensors = gemma
    found = logits(write(tmp_path / "a.gguf", "gemma4", GEMMA_KEYS, tensors))
    uncapped = logits(write(tmp_path / "b.gguf", "gemma4", GEMMA_KEYS | {"final_logit_softcapping": None}, tensors))
    assert logits(folder).tobytes() == found.tobytes() != uncapped.tobytes()


@pytest.mark.parametrize(
    ("model", "architecture", "keys"), [("qwen", "qwen35", QWEN_KEYS), ("gemma", "gemma4", GEMMA_KEYS)]
)
def test_quantised_weights_are_close_and_give_one_hash(request, tmp_path, store, model, architecture, keys):
    folder, tensors = request.getfixturevalue(model)
    file = write(tmp_path / "m.gguf", architecture, keys, tensors, "Q8_0")
    expected, found = logits(folder), logits(file)
    assert 0 < mean_divergence(expected, found) < 5e-3 < mean_divergence(expected[1:], found[:-1])
    one, three = (load_engine(file, threads=threads) for threads in (1, 3))
    hashes = {hash_in_pieces(engine, TOKENS, range(step, 100, step)) for engine in (one, three) for step in (1, 7, 100)}
    assert len(hashes) == 1
    assert cold_hash(one, [TOKENS[0] + 1, *TOKENS[1:]]) not in hashes
    task, solution, new = "Add 1 and 2.", "One and two make three. " * 3, "Add 30 and 4."
    with Memory(store, one) as memory:
        memory.deposit(task, solution, verifier=accept)
    with Memory(store, three) as memory:
        result = memory.solve(new, max_new_tokens=1)
    assert result.usage.grafted_tokens > len(solution)
    assert result.logits_sha256 == cold_hash(one, one.chat.encode(turns(task, solution, new)))


@pytest.mark.parametrize(
    ("architecture", "change"),
    [
        ("qwen35", {"ssm.inner_size": 128}),
        ("qwen35", {"ssm.state_size": 24}),
        ("qwen35", {"rope.dimension_count": 18}),
        ("qwen35", {"attention.recurrent_layers": [True, False]}),
        ("qwen35", {"nextn_predict_layers": 4}),
        ("qwen35", {"feed_forward_length": [96, 96, 64, 96]}),
        ("qwen35", {"attention.head_count_kv": [2, 0, 2, 0]}),
        ("qwen35", {"ssm.v_head_reordered": False}),
        ("gemma4", {"attention.head_count_kv": [0, 1, 0, 0, 1]}),
        ("gemma4", {"expert_count": 8}),
        ("gemma4", {"attention.shared_kv_layers": 4}),
        ("gemma4", {"attention.head_count_kv": [2, 1, 4, 2, 1]}),
    ],
    ids=str,
)
def test_what_cannot_run_is_refused_by_name(qwen, gemma, tmp_path, architecture, change):
    keys, (_, tensors) = (QWEN_KEYS, qwen) if architecture == "qwen35" else (GEMMA_KEYS, gemma)
    with pytest.raises(ModelError, match=f"{architecture}.{next(iter(change))}"):
        load_engine(write(tmp_path / "m.gguf", architecture, keys | change, tensors))
