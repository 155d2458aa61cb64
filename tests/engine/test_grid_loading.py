"""Which engine a model gets, what its fingerprint holds, and what is refused before any work."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
import transformers
from grid_support import prefilled, save_family
from safetensors.torch import load_file, save_file
from support import cold_hash, python, random_tokens, turns
from tokenizers import Tokenizer

from kvmemory import InputError, ModelError, load_engine
from kvmemory.engine.base import logits_sha256
from kvmemory.engine.grid import buffers, loading
from kvmemory.engine.grid.engine import GridEngine
from kvmemory.engine.grid.passes import BufferPasses

TOKENS = random_tokens(70)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_family(tmp_path_factory.mktemp("grid"), "gpt_neox")


@pytest.fixture(scope="module")
def engine(original):
    return load_engine(original, threads=1)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def test_auto_takes_the_grid_engine_only_where_the_ordered_one_does_not_apply(tiny, tiny_folder, original, engine):
    assert isinstance(engine, GridEngine) and not isinstance(tiny, GridEngine)
    assert isinstance(load_engine(tiny_folder, dtype=torch.float32, device=torch.device("cpu")), GridEngine)
    with pytest.raises(ModelError, match="model_type='gpt_neox'"):
        load_engine(original, numerics="ordered")


def test_auto_takes_the_grid_engine_on_an_old_processor(tiny_folder, monkeypatch):
    monkeypatch.setattr("kvmemory.engine.ordered.processors.missing_instructions", lambda: ["fma"])
    assert isinstance(load_engine(tiny_folder), GridEngine)
    with pytest.raises(ModelError, match="lacks fma"):
        load_engine(tiny_folder, numerics="ordered")


def test_without_torch_the_error_names_the_need_and_the_install_command(original):
    code = """
import sys, kvmemory
sys.modules["torch"] = None
for options in {}, {"numerics": "grid"}, {"device": "cuda"}:
    try:
        kvmemory.load_engine(sys.argv[1], **options)
    except kvmemory.ModelError as error:
        print(error)
"""
    needs = ["model_type='gpt_neox'", "numerics='grid'", "device='cuda'"]
    for line, need in zip(python(code, original).splitlines(), needs, strict=True):
        assert need in line and 'pip install -e ".[grid]"' in line


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"device": "tpu"}, "device is 'tpu'"),
        ({"device": "cuda:x"}, "device is 'cuda:x'"),
        ({"device": 0}, "device is '0'"),
        ({"dtype": "int8"}, "dtype is 'int8'"),
        ({"numerics": "ordered", "device": "cuda"}, "device='cuda'"),
        ({"numerics": "ordered", "dtype": "bfloat16"}, "dtype='bfloat16'"),
    ],
)
def test_a_bad_option_is_named(original, options, named):
    with pytest.raises(InputError, match=named):
        load_engine(original, **options)


def test_a_gpu_that_is_not_there_is_an_error(original):
    with pytest.raises(ModelError, match=r"device is 'cuda:99'.*GPU"):
        load_engine(original, device="cuda:99")


@pytest.mark.parametrize(
    ("saved", "native", "bits"), [("bfloat16", True, 16), ("bfloat16", False, 32), ("float16", True, 32)]
)
def test_a_checkpoint_keeps_its_type_where_the_processor_has_it(tmp_path, monkeypatch, saved, native, bits):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    state = prefilled(load_engine(save_family(tmp_path, "gpt2", dtype=saved)), TOKENS)
    assert {tensor.itemsize * 8 for tensor in state.export_block(0).values()} == {bits}


def test_names_paths_and_shards_change_neither_fingerprint_nor_hash(engine, tmp_path):
    folder = save_family(tmp_path, "gpt_neox", shard_size="60KB")
    edit_config(folder, _name_or_path="another/name")
    other = load_engine(folder, threads=1)
    assert len(list(folder.glob("*.safetensors"))) > 2
    assert (other.fingerprint, cold_hash(other, TOKENS)) == (engine.fingerprint, cold_hash(engine, TOKENS))


def test_the_fingerprint_follows_whatever_moves_bits(engine, folder, monkeypatch):
    def fingerprint(**options):
        return load_engine(folder, **{"threads": 1} | options).fingerprint

    assert fingerprint() == engine.fingerprint
    found = [engine.fingerprint, fingerprint(threads=2), fingerprint(dtype="bfloat16"), fingerprint(dtype="float16")]
    for change in (
        # The probe never sees this token, so only the weights' hash can notice.
        lambda: edit_weights(folder, lambda tensors: tensors["gpt_neox.embed_in.weight"][258].neg_()),
        lambda: edit_config(folder, max_position_embeddings=512),
        lambda: (folder / "chat_template.jinja").write_text("{{ messages }}"),
        lambda: monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "OTHER"),
        lambda: monkeypatch.setattr("kvmemory.engine.grid.device.version", lambda package: "0"),
        lambda: monkeypatch.setenv("MKL_CBWR", "AUTO"),
    ):
        change()
        found.append(fingerprint())
    assert len(set(found)) == len(found)


def test_a_loaded_engine_does_not_follow_its_file(engine, folder):
    loaded, path = load_engine(folder, threads=1), folder / "model.safetensors"
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert cold_hash(loaded, TOKENS) == cold_hash(engine, TOKENS)


def test_loading_prints_nothing_and_leaves_the_logging_as_it_was(original, capfd):
    before = transformers.logging.get_verbosity()
    load_engine(original)
    assert capfd.readouterr() == ("", "") and transformers.logging.get_verbosity() == before


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "novel", "auto_map": {"AutoConfig": "code.Config"}}, "model_type='novel'.*never run"),
        ({"model_type": "t5"}, "not a causal.*an encoder and a decoder"),
        ({"model_type": "bert"}, "not a causal.*an encoder"),
        ({"model_type": "vit"}, "not a causal"),
        ({"is_causal": False}, "not a causal.*is_causal=False"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_size": "wide"}, "config.json.*hidden_size"),
        ({"hidden_act": "novel"}, "config.json.*novel"),
        ({"max_position_embeddings": 0}, "context length is 0"),
        ({"intermediate_size": 64}, r"config.json says \(64, 64\)"),
        ({"num_hidden_layers": 3}, "layers.2.* is missing"),
        ({"num_hidden_layers": 1}, "no place for gpt_neox.layers.1"),
        ({"attention_bias": False}, "no place for .*dense.bias"),
        ({"hidden_size": 2**21}, r"needs [\d,.]+ MB in float32.*RAM is free"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused_by_name(folder, changes, named):
    edit_config(folder, **changes)
    with pytest.raises(ModelError, match=named):
        load_engine(folder, numerics="grid")


def test_a_model_that_looks_ahead_is_found_out(tmp_path):
    config = transformers.XLNetConfig(vocab_size=259, d_model=32, n_layer=1, n_head=2, d_inner=32)
    transformers.XLNetLMHeadModel(config).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="depend on the tokens that follow"):
        load_engine(tmp_path)


def test_a_model_that_ignores_the_cache_takes_the_text_route(original, engine, monkeypatch):
    forward = transformers.GPTNeoXModel.forward
    monkeypatch.setattr(
        transformers.GPTNeoXModel, "forward", lambda *a, **named: forward(*a, **named | {"cache": None})
    )
    forgetful = load_engine(original, threads=1)
    assert "cannot go on from its cached keys" in forgetful.inexact
    state = forgetful.new_state()
    reply = list(forgetful.generate(forgetful.forward(TOKENS, state), state, 5))
    with pytest.raises(ModelError, match="did not extend the cache"):
        cold_hash(engine, TOKENS)
    monkeypatch.undo()
    state = engine.new_state()
    assert list(engine.generate(engine.forward(TOKENS, state), state, 5)) == reply


def test_a_config_cannot_ask_for_a_kernel_from_the_hub(engine, folder):
    edit_config(folder, attn_implementation="someone/some-kernel")
    assert cold_hash(load_engine(folder, threads=1), TOKENS) == cold_hash(engine, TOKENS)


def test_a_model_that_would_fit_in_half_the_memory_says_so(original, monkeypatch):
    monkeypatch.setattr(loading, "free_bytes", lambda device: (original / "model.safetensors").stat().st_size * 0.7)
    with pytest.raises(ModelError, match='dtype="bfloat16"'):
        load_engine(original)
    assert load_engine(original, dtype="bfloat16").grain == 64


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_truncated_file_is_named(folder, file):
    os.truncate(folder / file, (folder / file).stat().st_size // 2)
    with pytest.raises(ModelError, match=file):
        load_engine(folder)


def test_pickled_weights_are_not_read(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(ModelError, match="in safetensors"):
        load_engine(folder)


def test_spare_tensors_of_a_sound_checkpoint_are_let_through(engine, folder):
    spare = {"gpt_neox.layers.0.attention.mask": torch.ones(2, dtype=torch.bool), "value_head.0.weight": torch.ones(2)}
    edit_weights(folder, lambda tensors: tensors.update(spare))
    assert cold_hash(load_engine(folder, threads=1), TOKENS) == cold_hash(engine, TOKENS)


def test_overflow_is_an_error_at_loading(folder):
    edit_weights(folder, lambda tensors: tensors["gpt_neox.layers.0.mlp.dense_4h_to_h.weight"].mul_(1e5))
    with pytest.raises(ModelError, match=r'overflowed float16.*dtype="float32"'):
        load_engine(folder, dtype="float16")
    assert np.isfinite((engine := load_engine(folder)).forward(TOKENS, engine.new_state())).all()


def test_nan_in_a_later_pass_is_an_error_and_leaves_the_state_alone(folder):
    edit_weights(folder, lambda tensors: tensors["gpt_neox.embed_in.weight"][258].fill_(torch.nan))
    engine = load_engine(folder)
    state = prefilled(engine, [5, 6])
    with pytest.raises(ModelError, match="NaN between positions 64 and 72"):
        engine.forward([7] * 65 + [258] + [7] * 5, state)
    assert state.tokens == [5, 6] and np.isfinite(engine.forward([7], state)).all()


def test_running_out_of_memory_is_explained(engine, monkeypatch):
    monkeypatch.setattr(BufferPasses, "run", lambda *arguments: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(ModelError, match="ran out of memory on cpu"):
        cold_hash(engine, TOKENS)


def test_state_that_would_not_fit_is_refused_beforehand(engine, monkeypatch):
    monkeypatch.setattr(buffers, "_ASK_BYTES", 0)
    monkeypatch.setattr(buffers, "free_bytes", lambda device: 400_000)
    state = prefilled(engine, TOKENS)
    with pytest.raises(ModelError, match="ran out of memory on cpu"):
        engine.forward(random_tokens(900), state)
    assert logits_sha256(engine.forward([5], state)) == cold_hash(engine, [*TOKENS, 5])


def test_an_older_kind_of_tokenizer_is_converted(engine, folder):
    Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    settings = {"tokenizer_class": "GPT2Tokenizer", "eos_token": "<|im_end|>", "bos_token": "<|im_start|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    assert load_engine(folder).chat.encode(turns("Zoë, 12")) == engine.chat.encode(turns("Zoë, 12"))
    (folder / "vocab.json").unlink()
    with pytest.raises(ModelError, match="no tokenizer"):
        load_engine(folder).chat.encode([])


@pytest.mark.parametrize("tokens", [[], [259], [-1], [1.5], [[1]], [[1], 2], "abc", [5] * 1025])
def test_bad_token_ids_are_refused_and_leave_the_state_alone(engine, tokens):
    state = engine.new_state()
    with pytest.raises(InputError):
        engine.forward(tokens, state)
    assert len(state) == 0


def test_state_and_blocks_of_another_model_are_refused(engine, tiny, original):
    other = load_engine(original, dtype="bfloat16")
    for state in other.new_state(), tiny.new_state():
        with pytest.raises(InputError, match="another model"):
            engine.forward([5], state)
    with pytest.raises(InputError, match="does not continue"):
        engine.new_state().append_block(TOKENS[:64], prefilled(other, TOKENS).export_block(0))
    with pytest.raises(InputError, match="does not continue"):
        prefilled(engine, [5]).append_block(TOKENS[:64], prefilled(engine, TOKENS).export_block(0))
