import os
import shutil

import pytest
from safetensors.torch import load, load_file, save_file
from support import cold_hash, edit_config, python, random_tokens, save_model

from kvmemory import InputError, ModelError, load_engine
from kvmemory.engine import limits, weights


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "copy")


def test_a_sharded_checkpoint_is_the_same_model(tiny, tmp_path):
    sharded = load_engine(save_model(tmp_path, shard_size="40KB"))
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert cold_hash(sharded, random_tokens(70)) == cold_hash(tiny, random_tokens(70))
    assert sharded.fingerprint == tiny.fingerprint


def test_the_fingerprint_ignores_names_and_paths(tiny, folder):
    edit_config(folder, _name_or_path="another/name")
    assert load_engine(folder).fingerprint == tiny.fingerprint


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: edit_config(folder, rms_norm_eps=0.1),
        lambda folder: edit_config(folder, rope_parameters={"rope_type": "default", "rope_theta": 99.0}),
        lambda folder: (folder / "chat_template.jinja").write_text("{{ messages }}"),
        lambda folder: (path := folder / "tokenizer.json").write_bytes(path.read_bytes().replace(b"endoftext", b"end")),
    ],
)
def test_the_fingerprint_follows_config_template_and_tokenizer(tiny, folder, change):
    change(folder)
    assert load_engine(folder).fingerprint != tiny.fingerprint


def test_the_weight_hash_is_cached_but_notices_one_bit_under_the_old_date(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr(weights, "_SETTLED_NS", -(10**9))
    before = load_engine(folder).fingerprint
    with monkeypatch.context() as patch:
        patch.delattr(weights.Weights, "_compute_hashes")
        assert load_engine(folder).fingerprint == before

    path = folder / "model.safetensors"
    status, data = path.stat(), bytearray(path.read_bytes())
    data[-2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert load_engine(folder).fingerprint != before


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "gpt2"}, "model_type='gpt2'"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type='dynamic'"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "rope_type='longrope'"),
        ({"rope_parameters": {"mrope_section": [2, 3, 3]}}, "mrope_section"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"rope_parameters": {"rope_type": "llama3", "factor": 8}}, "low_freq_factor"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"is_causal": False}, "is_causal"),
        ({"sliding_window": 16}, "sliding_window"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "layer_types='linear_attention'"),
        ({"an_option_of_the_future": 0}, "an_option_of_the_future"),
        ({"model_type": "mistral", "attention_bias": True}, "attention_bias"),
        ({"model_type": "mistral", "sliding_window": -1}, "sliding_window"),
        ({"model_type": "qwen2"}, "k_proj.bias is missing"),
        ({"model_type": "qwen3", "layer_types": ["sliding_attention"] * 2}, "sliding_window"),
        ({"tie_word_embeddings": "no"}, "tie_word_embeddings"),
        ({"vocab_size": 10**11}, "needs [\\d,]+ MB of memory"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"intermediate_size": 64}, r"config.json says \(72, 64\)"),
        ({"num_hidden_layers": 3}, "layers.2.* is missing"),
        ({"num_hidden_layers": 1}, "no place for model.layers.1"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused_by_name(folder, changes, named):
    edit_config(folder, **changes)
    with pytest.raises(ModelError, match=named):
        load_engine(folder, numerics="ordered")


def test_options_that_cannot_matter_are_accepted(tiny, folder):
    edit_config(
        folder, unsloth_fixed=True, temperature=0.6, use_mrope=False, sliding_window=None, torch_dtype="float16"
    )
    assert load_engine(folder, numerics="ordered").fingerprint == tiny.fingerprint


def test_reading_the_config_does_not_import_the_compiler(tiny_folder):
    code = """
import sys
from kvmemory.engine.checkpoint import Checkpoint
from kvmemory.engine.ordered.spec import read_spec
print(read_spec(Checkpoint.find(sys.argv[1])).layers, "numba" in sys.modules)
"""
    assert python(code, tiny_folder) == "2 False"


def test_a_model_too_large_for_memory_is_refused_before_a_weight_is_read(tmp_path, monkeypatch):
    folder = save_model(tmp_path, dtype="float32")
    monkeypatch.setattr(limits, "free_memory", lambda: (folder / "model.safetensors").stat().st_size * 3 // 4)
    monkeypatch.delattr(weights.Weights, "pieces")
    with pytest.raises(ModelError, match=r"MB of memory.*smaller model"):
        load_engine(folder, numerics="ordered")


def test_a_tensor_in_two_shards_is_refused(tmp_path):
    first, second, *_ = sorted(save_model(tmp_path, shard_size="40KB").glob("*.safetensors"))
    save_file(load_file(first) | load_file(second), tmp_path / "both")
    (tmp_path / "both").replace(second)
    with pytest.raises(ModelError, match="is also in"):
        load_engine(tmp_path)


def test_tensors_of_mixed_types_are_widened_without_loss(tiny, folder):
    tensors = load((folder / "model.safetensors").read_bytes())
    save_file({name: each.float() if "k_proj" in name else each for name, each in tensors.items()}, folder / "mixed")
    (folder / "mixed").replace(folder / "model.safetensors")
    assert cold_hash(load_engine(folder), random_tokens(9)) == cold_hash(tiny, random_tokens(9))


@pytest.mark.real_model
def test_state_stored_by_the_first_release_is_still_found_and_still_exact(smollm):
    assert smollm.fingerprint == "c459cce3020393a01d7431b8d96739cfcb082c7f50e889b172f61f24fa755420"
    assert cold_hash(smollm, random_tokens(100)) == "e05f6b56ff29b9364b80868aa208cce443a89d6c034a2cbde5c365b5fd0733b4"


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_truncated_file_is_named(folder, file):
    os.truncate(folder / file, (folder / file).stat().st_size // 2)
    with pytest.raises(ModelError, match=file):
        load_engine(folder)


def test_a_model_without_a_tokenizer_runs_on_ids(tiny, folder):
    (folder / "tokenizer.json").unlink()
    engine = load_engine(folder)
    assert cold_hash(engine, [5, 6]) == cold_hash(tiny, [5, 6])
    with pytest.raises(ModelError, match="no tokenizer"):
        engine.chat.encode([])


def test_state_that_overflows_float16_is_an_error(folder):
    tensors = load((folder / "model.safetensors").read_bytes())
    name = "model.layers.1.self_attn.v_proj.weight"
    tensors[name] = tensors[name] * 1e6
    save_file(tensors, folder / "changed")
    (folder / "changed").replace(folder / "model.safetensors")
    with pytest.raises(ModelError, match="float16"):
        cold_hash(load_engine(folder), [5, 6])


@pytest.mark.parametrize("tokens", [[], [259], [-1], [1.5], [[1]], "abc", [5] * 1025])
def test_bad_token_ids_are_refused_and_leave_the_state_alone(tiny, tokens):
    state = tiny.new_state()
    with pytest.raises(InputError):
        tiny.forward(tokens, state)
    assert len(state) == 0


def test_another_models_state_is_refused(tiny, tmp_path):
    with pytest.raises(InputError, match="another model"):
        tiny.forward([5], load_engine(save_model(tmp_path, seed=1)).new_state())


def test_a_later_process_compiles_nothing_and_needs_no_torch(tiny, tiny_folder):
    code = """
import sys, kvmemory
kvmemory.load_engine(sys.argv[1])
from kvmemory.engine.ordered.decoder import compiled_pass
stats = compiled_pass().stats
print(sum(stats.cache_hits.values()), sum(stats.cache_misses.values()), "torch" in sys.modules)
"""
    assert python(code, tiny_folder) == "1 0 False"
