"""Each architecture against its class in transformers: close logits, and exact grafts around windows and blocks."""

import json
import shutil

import numpy as np
import pytest
import torch
from support import (
    GEMMA_4,
    QWEN_3_5,
    accept,
    cold_hash,
    edit_config,
    mean_divergence,
    random_tokens,
    save_family,
    stock,
    turns,
)
from transformers import AutoConfig

from kvmemory import Memory, ModelError, load_engine
from kvmemory.engine.base import BLOCK_TOKENS, logits_sha256
from kvmemory.engine.checkpoint import Checkpoint
from kvmemory.engine.ordered.options import Unsupported
from kvmemory.engine.ordered.spec import read_spec

WINDOW, LENGTH = 40, 300
FULL, SLIDING = "full_attention", "sliding_attention"
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
LINEAR = {"rope_type": "linear", "factor": 8.0}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
GEMMA = {"sliding_window": WINDOW, "query_pre_attn_scalar": 24, "layer_types": [SLIDING, FULL, SLIDING]}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1}
UNIFIED = {"sliding_window": WINDOW, "global_head_dim": 80, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
NARROW = QWEN_3_5 | {
    "layer_types": ["linear_attention", "linear_attention", FULL],
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 48,
    "linear_conv_kernel_dim": 3,
    "attention_bias": True,
    "tie_word_embeddings": True,
    "rope_parameters": YARN | {"partial_rotary_factor": 0.5},
}
MODELS = {
    "llama 3": ("llama", {"rope_scaling": LLAMA3, "rope_theta": 5e5, "tie_word_embeddings": True}),
    "mistral": ("mistral", {"sliding_window": WINDOW, "dtype": "float16"}),
    "mistral, a window of two blocks": ("mistral", {"sliding_window": 2 * BLOCK_TOKENS, "num_key_value_heads": 1}),
    "qwen 2": ("qwen2", QWEN_WINDOW | {"dtype": "float32"}),
    "qwen 3": ("qwen3", {"head_dim": 24, "rope_scaling": YARN, "attention_bias": True}),
    "gemma 3": ("gemma3_text", GEMMA | {"head_dim": 256, "rope_scaling": LINEAR}),
    "gemma 3 with an image encoder": ("gemma3", GEMMA),
    "gemma 4 with an image encoder": ("gemma4", GEMMA_4),
    "gemma 4, keys as values": ("gemma4_unified_text", UNIFIED),
    "qwen 3.5 with an image encoder": ("qwen3_5", QWEN_3_5),
    "qwen 3.5, narrow heads": ("qwen3_5_text", NARROW),
}


@pytest.fixture(scope="module", params=MODELS)
def folder(request, tmp_path_factory):
    model_type, options = MODELS[request.param]
    return save_family(tmp_path_factory.mktemp("family"), model_type, **json.loads(json.dumps(options)))


@pytest.fixture(scope="module")
def engine(folder):
    return load_engine(folder, numerics="ordered", threads=2)


def divergence(folder, engine):
    tokens = random_tokens(LENGTH)
    return mean_divergence(
        stock(folder)(torch.tensor([tokens])).logits[0], engine.score(tokens, engine.new_state(), LENGTH)
    )


def spec_of(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return read_spec(Checkpoint.find(folder))


def test_logits_are_close_to_stock(folder, engine):
    assert divergence(folder, engine) < 2e-6


def test_control_a_small_misreading_of_the_config_would_show(folder, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    config = json.loads((other / "config.json").read_text())
    text = config.get("text_config", config)
    if text.get("sliding_window"):
        text["sliding_window"] += 1
    elif text["rope_parameters"]["rope_type"] == "default":
        text["rope_parameters"]["partial_rotary_factor"] *= 2
    else:
        text["rope_parameters"]["original_max_position_embeddings"] *= 4
    (other / "config.json").write_text(json.dumps(config))
    assert divergence(folder, load_engine(other, numerics="ordered")) > 2e-5


def test_grafts_are_exact_around_the_window_and_the_block_size(engine):
    tokens = random_tokens(LENGTH)
    edges = WINDOW, BLOCK_TOKENS, BLOCK_TOKENS + WINDOW, 2 * BLOCK_TOKENS, 3 * BLOCK_TOKENS
    for kept in [1, *(edge + step for edge in edges for step in (-1, 0, 1)), LENGTH - 20]:
        source, target = engine.new_state(), engine.new_state()
        engine.forward(tokens[:kept], source)
        for index, start in enumerate(range(0, kept + engine.recurrent, BLOCK_TOKENS)):
            part = source.tokens[start : start + BLOCK_TOKENS]
            if engine.recurrent and len(part) < BLOCK_TOKENS:
                target.append_snapshot(part, source.export_snapshot(kept))
            else:
                target.append_block(part, source.export_block(index))
        engine.rewind(target, kept)
        assert len(target) == kept
        for end in kept + 1, LENGTH:
            assert logits_sha256(engine.forward(tokens[len(target) : end], target)) == cold_hash(engine, tokens[:end])
    assert cold_hash(engine, [*tokens[:-30], tokens[-30] + 1, *tokens[-29:]]) != cold_hash(engine, tokens)


@pytest.mark.parametrize(("threads", "step"), [(1, 1), (3, 7), (7, 50)])
def test_no_split_and_no_thread_count_changes_any_logit(folder, engine, threads, step):
    tokens, other = random_tokens(150), load_engine(folder, numerics="ordered", threads=threads)
    state, pieces = other.new_state(), [tokens[start : start + step] for start in range(0, 150, step)]
    found = np.concatenate([other.score(piece, state, len(piece)) for piece in pieces])
    assert found.tobytes() == engine.score(tokens, engine.new_state(), 150).tobytes()
    assert found.tobytes() != engine.score([tokens[0] + 1, *tokens[1:]], engine.new_state(), 150).tobytes()


def test_solve_grafts_from_disk(engine, store):
    task, solution, new = "Add 1 and 2.", "One and two make three. " * 7, "Add 30 and 4."
    with Memory(store, engine) as memory:
        memory.deposit(task, solution, verifier=accept)
        result = memory.solve(new, max_new_tokens=2)
    assert result.usage.grafted_tokens > len(solution)
    assert result.logits_sha256 == cold_hash(engine, engine.chat.encode(turns(task, solution, new)))


@pytest.mark.parametrize(
    "config",
    [
        *({"model_type": name} for name in ("llama", "mistral", "qwen2", "qwen3", "gemma3_text", "gemma3")),
        *({"model_type": name} for name in ("qwen3_5", "qwen3_5_text", "gemma4", "gemma4_text", "gemma4_unified")),
        {"model_type": "qwen3_5_text", "full_attention_interval": 3, "partial_rotary_factor": 0.5},
        {"model_type": "qwen3_5_text", "rope_parameters": {"rope_theta": 1e7, "mrope_section": [11, 11, 10]}},
        {"model_type": "gemma4_text", "global_head_dim": 128, "num_global_key_value_heads": 1, "num_hidden_layers": 8},
        {"model_type": "gemma4_text", "attention_k_eq_v": True, "num_global_key_value_heads": 1},
        {"model_type": "llama", "rope_theta": 5e5, "rope_scaling": LLAMA3, "torch_dtype": "bfloat16"},
        {"model_type": "llama", "rope_scaling": {"type": "linear", "factor": 2.0}},
        {"model_type": "mistral", "sliding_window": None, "rope_theta": 1e6},
        {"model_type": "qwen2", "sliding_window": 32768, "use_sliding_window": False, "use_mrope": False},
        {"model_type": "qwen2", "use_sliding_window": True, "num_key_value_heads": None, "rope_scaling": YARN},
        {"model_type": "qwen3", "use_sliding_window": True, "max_window_layers": 0, "rope_scaling": None},
        {"model_type": "gemma3_text", "sliding_window_pattern": 2, "cache_implementation": "hybrid"},
        {"model_type": "gemma3_text", "rope_theta": 5e5, "rope_local_base_freq": 500, "attn_logit_softcapping": None},
        {"model_type": "gemma3", "text_config": {"hidden_size": 2560, "rope_scaling": LINEAR, "sliding_window": 1024}},
    ],
    ids=json.dumps,
)
def test_an_older_or_sparser_config_means_what_transformers_makes_of_it(tmp_path, config):
    sparse = spec_of(tmp_path, config)
    spelled_out = json.loads(AutoConfig.from_pretrained(tmp_path).to_json_string(use_diff=False))
    assert "rope_parameters" in spelled_out.get("text_config", spelled_out)
    assert spec_of(tmp_path, spelled_out) == sparse


def test_qwen_is_tied_if_either_part_of_its_config_says_so(tmp_path):
    def tied(outer, inner):
        text = {"tie_word_embeddings": inner}
        return spec_of(tmp_path, {"model_type": "qwen3_5", "tie_word_embeddings": outer, "text_config": text}).tied

    assert [tied(True, False), tied(False, True), tied(False, False)] == [True, True, False]


def test_mistral_with_layer_types_has_windows_in_those_layers_only(tmp_path):
    folder = save_family(tmp_path, "mistral", sliding_window=WINDOW)
    everywhere = load_engine(folder, numerics="ordered")
    edit_config(folder, layer_types=[FULL, SLIDING, FULL])
    assert divergence(folder, load_engine(folder, numerics="ordered")) < 2e-6 < divergence(folder, everywhere)


@pytest.mark.parametrize(
    "option",
    [
        {"final_logit_softcapping": 30.0},
        {"attn_logit_softcapping": 50.0},
        {"use_bidirectional_attention": True},
        {"hidden_activation": "relu"},
        {"per_layer_config": {"0": {"sliding_window": 8}}},
    ],
    ids=json.dumps,
)
def test_what_gemma_can_also_do_is_refused_by_name(tmp_path, option):
    for config in {"model_type": "gemma3_text"} | option, {"model_type": "gemma3", "text_config": option}:
        with pytest.raises(Unsupported, match=next(iter(option))):
            spec_of(tmp_path, config)


@pytest.mark.parametrize(
    ("model_type", "option"),
    [
        ("gemma4", {"enable_moe_block": True}),
        ("gemma4", {"use_bidirectional_attention": "all"}),
        ("gemma4", {"per_layer_config": {"5": {"head_dim": 64}}}),
        ("gemma4", {"layer_types": [FULL, SLIDING], "num_hidden_layers": 2}),
        ("gemma4", {"hidden_size_per_layer_input": 8}),
        ("gemma4", {"vocab_size_per_layer_input": 100}),
        ("qwen3_5", {"num_experts": 8}),
        ("qwen3_5", {"attn_output_gate": False}),
        ("qwen3_5", {"linear_value_head_dim": 24}),
        ("qwen3_5", {"partial_rotary_factor": 1.5}),
        ("qwen3_5", {"layer_types": [SLIDING] * 32}),
    ],
    ids=json.dumps,
)
def test_what_gemma_4_and_qwen_3_5_can_also_do_is_refused_by_name(tmp_path, model_type, option):
    with pytest.raises(Unsupported, match=next(iter(option))):
        spec_of(tmp_path, {"model_type": model_type, "text_config": option})


@pytest.mark.parametrize(
    ("model_type", "option"),
    [("gemma4_text", {"num_kv_shared_layers": 26}), ("qwen3_5_text", {"linear_num_value_heads": 24})],
)
def test_sizes_that_cannot_be_are_named(tmp_path, model_type, option):
    with pytest.raises(ModelError, match=f"{next(iter(option))} is"):
        spec_of(tmp_path, {"model_type": model_type} | option)
