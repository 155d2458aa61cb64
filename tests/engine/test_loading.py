import json
import os
import shutil

import pytest
from safetensors.torch import load_file, save_file
from support import cold_hash, python, random_tokens, save_model

from kvmemory import InputError, ModelError, load_engine
from kvmemory.engine import weights


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "copy")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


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
        lambda folder: (path := folder / "tokenizer.json").write_text(path.read_text().replace("endoftext", "end")),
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
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_type='yarn'"),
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
        load_engine(folder)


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
    tensors = load_file(folder / "model.safetensors")
    tensors["model.layers.1.self_attn.v_proj.weight"] *= 1e6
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
