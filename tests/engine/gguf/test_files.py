"""What is wrong with a GGUF is refused by name, before any weight is used."""

import shutil
import struct

import gguf
import numpy as np
import pytest
from ggufs import tiny_gguf, write_gguf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import accept, cold_hash, random_tokens, turns

from kvmemory import InputError, Memory, ModelError, load_engine
from kvmemory.engine.gguf.chat import read_chat
from kvmemory.engine.gguf.header import Strings, read_header
from kvmemory.engine.gguf.locating import locate
from kvmemory.engine.gguf.model import GgufModel
from kvmemory.engine.gguf.spec import read_spec
from kvmemory.engine.gguf.weights import GgufWeights
from kvmemory.engine.ordered.tensor_names import find_names
from kvmemory.engine.weights import Weights

SIZES = {"hidden": 32, "intermediate": 32, "heads": 2, "groups": 1, "head_size": 16, "layers": 1}
MODEL = tiny_gguf(**SIZES)
UP = "blk.0.ffn_up.weight"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return MODEL.save(tmp_path_factory.mktemp("gguf") / "model.gguf")


@pytest.fixture
def refusal(monkeypatch):
    monkeypatch.delattr(Weights, "pieces")

    def refusal(model, **options):
        with pytest.raises((ModelError, InputError)) as raised:
            load_engine(model, **options)
        return str(raised.value)

    return refusal


def test_a_memory_grafts_on_a_gguf(file, store):
    task, solution, new = "Add 1 and 2.", "One and two make three. " * 7, "Add 30 and 4."
    with Memory(store, file) as memory:
        memory.deposit(task, solution, verifier=accept)
    with Memory(store, str(file)) as memory:
        result = memory.solve(new, max_new_tokens=2)
    engine = load_engine(file, threads=1)
    assert result.usage.grafted_tokens > len(solution)
    assert result.logits_sha256 == cold_hash(engine, engine.chat.encode(turns(task, solution, new)))
    assert result.logits_sha256 != cold_hash(engine, engine.chat.encode(turns(task, solution, task)))


def test_the_fingerprint_follows_the_contents_and_not_the_name_or_the_splitting(file, tmp_path):
    def fingerprint(model):
        return load_engine(model, threads=1).fingerprint

    expected = fingerprint(file)
    first = MODEL.save(tmp_path / "split.gguf", parts=3, metadata={"general.name": "Another"})
    same = first, tmp_path / "split-00002-of-00003.gguf", shutil.copy(file, tmp_path / "without-an-ending")
    assert {fingerprint(model) for model in same} == {expected}
    kind, stored = MODEL.file_tensors()[UP]
    changes = [
        {"tensors": {UP: (kind, np.roll(stored, 1))}},
        {"metadata": {"llama.rope.freq_base": 1e4}},
        {"metadata": {"tokenizer.chat_template": "{{ messages }}"}},
        {"metadata": {"tokenizer.ggml.pre": "qwen2"}},
    ]
    assert expected not in {fingerprint(MODEL.save(tmp_path / "other.gguf", **change)) for change in changes}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("general.type", "adapter"),
        ("llama.expert_count", 8),
        ("llama.attention.scale", 0.5),
        ("llama.attention.causal", False),
        ("llama.attention.sliding_window", 16),
        ("llama.attention.value_length", 8),
        ("llama.rope.dimension_count", 8),
        ("llama.rope.scaling.type", "longrope"),
        ("llama.final_logit_softcapping", 30.0),
        ("llama.pooling_type", 3),
        ("llama.block_count", "two"),
        ("llama.context_length", None),
        ("prism.hadamard.version", 1),
        ("tokenizer.ggml.model", "bert"),
        ("tokenizer.ggml.pre", "newest"),
        ("tokenizer.ggml.pre", None),
        ("tokenizer.ggml.remove_extra_whitespaces", True),
        ("tokenizer.ggml.token_type", [1, 1]),
        ("tokenizer.ggml.tokens", ["a", "a"]),
    ],
)
def test_metadata_that_is_wrong_or_would_change_the_arithmetic(refusal, tmp_path, key, value):
    assert key in refusal(MODEL.save(tmp_path / "m.gguf", metadata={key: value}))


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        (UP, ("Q4_1", np.zeros((32, 20), np.uint8)), f"stores {UP} as Q4_1"),
        (UP, ("IQ4_NL", np.zeros((32, 18), np.uint8)), f"stores {UP} as IQ4_NL"),
        ("output_norm.weight", ("Q8_0", np.zeros(34, np.uint8)), "stores output_norm.weight as Q8_0"),
        (UP, None, f"{UP} is missing"),
        (UP, ("F32", np.zeros((8, 32), np.float32)), f"{UP} is (8, 32), but the metadata says (32, 32)"),
        ("blk.0.ffn_gate_inp.weight", ("F32", np.zeros(1, np.float32)), "no place for blk.0.ffn_gate_inp.weight"),
        ("output.bias", ("F32", np.zeros(1, np.float32)), "no place for output.bias"),
    ],
)
def test_a_tensor_that_does_not_fit(refusal, tmp_path, name, tensor, words):
    assert words in refusal(MODEL.save(tmp_path / "m.gguf", tensors={name: tensor}))


def test_a_type_newer_than_the_library_and_an_unknown_architecture(refusal, file, tmp_path):
    entry = UP.encode() + struct.pack("<IQQ", 2, 32, 32)
    (tmp_path / "m.gguf").write_bytes(file.read_bytes().replace(entry + b"\x01", entry + b"\xf0"))
    assert f"stores {UP} as type 240" in refusal(tmp_path / "m.gguf")
    assert "general.architecture='mamba'" in refusal(write_gguf(tmp_path / "m.gguf", "mamba", {}, {}))


def test_a_cut_file_a_missing_part_and_what_is_no_gguf(refusal, file, tmp_path):
    whole, cut = file.read_bytes(), tmp_path / "cut.gguf"
    for length in 6, 100, 2000, len(whole) - 40:
        cut.write_bytes(whole[:length])
        assert "cut.gguf" in refusal(cut) and "cut short" in refusal(cut)
    for other in b"", b"version https://git-lfs.github.com/spec/v1":
        cut.write_bytes(other)
        assert "not a GGUF file" in refusal(cut)
    assert "is not a file" in refusal(tmp_path / "absent.gguf")
    first = MODEL.save(tmp_path / "m.gguf", parts=2)
    assert "split.count=2" in refusal(shutil.copy(first, tmp_path / "renamed.gguf"))
    (tmp_path / "m-00002-of-00002.gguf").unlink()
    assert "m-00002-of-00002.gguf" in refusal(first)
    (tmp_path / "a-mmproj.gguf").touch()
    assert f"the path of {cut}" in refusal(tmp_path)


@pytest.mark.parametrize("text", [b"general.architecture", b"<|im_end|>", UP.encode()])
def test_a_damaged_length_is_not_believed_and_not_called_a_cut(refusal, file, tmp_path, monkeypatch, text):
    monkeypatch.setattr("kvmemory.engine.gguf.header._MOST_HEADER_BYTES", 20_000)
    whole, damaged = file.read_bytes(), tmp_path / "m.gguf"
    for length in len(whole) // 2, 2**63:
        damaged.write_bytes(whole.replace(struct.pack("<Q", len(text)) + text, struct.pack("<Q", length) + text))
        assert "a length in its header is damaged" in refusal(damaged)


def test_a_file_may_have_its_own_alignment(file, tmp_path, monkeypatch):
    monkeypatch.setattr("gguf.gguf_writer.GGUF_DEFAULT_ALIGNMENT", 4096)
    aligned = MODEL.save(tmp_path / "m.gguf", metadata={"general.alignment": 4096})
    assert not any(extent.start % 4096 for extent in read_header(aligned).tensors.values())
    assert load_engine(aligned, threads=1).fingerprint == load_engine(file, threads=1).fingerprint


@pytest.mark.parametrize("cached", ["{}", "null"])
def test_cached_hashes_that_are_not_of_these_tensors_are_computed_again(file, tmp_path, monkeypatch, cached):
    monkeypatch.setattr("kvmemory.engine.weights.user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr("kvmemory.engine.weights._SETTLED_NS", -(10**9))
    expected = load_engine(file, threads=1).fingerprint
    (cache,) = tmp_path.glob("weights/*.json")
    cache.write_text(cached)
    assert load_engine(file, threads=1).fingerprint == expected


@pytest.mark.parametrize(("option", "value"), [("numerics", "grid"), ("device", "cuda"), ("dtype", "float16")])
def test_only_the_ordered_engine_runs_one_and_nothing_is_downloaded_to_say_so(refusal, option, value):
    assert f"Leave out {option}={value!r}" in refusal("owner/repo:Q4_K_M", **{option: value})


def test_a_file_without_a_vocabulary_runs_on_token_ids(file, tmp_path):
    engine = load_engine(MODEL.save(tmp_path / "m.gguf", metadata={"tokenizer.ggml.model": "none"}), threads=1)
    assert cold_hash(engine, random_tokens(5)) == cold_hash(load_engine(file, threads=1), random_tokens(5))
    with pytest.raises(ModelError, match="no tokenizer"):
        engine.chat.encode(turns("Hi"))


WORDS = st.sampled_from(["a", " ", "\0", "größer 語🙂", "long" * 99])
SCALARS = [st.integers(-(2**31), 2**31 - 1), st.floats(width=32, allow_nan=False), st.booleans(), WORDS]


@settings(max_examples=20)
@given(st.lists(st.one_of(*SCALARS, *(st.lists(kind, min_size=1, max_size=4) for kind in SCALARS)), max_size=5))
def test_a_header_reads_as_the_librarys_own_reader_has_it(file, values):
    metadata = {f"key.{number}": value for number, value in enumerate(values)}
    path = write_gguf(file.with_name("header.gguf"), "llama", metadata, dict([*MODEL.file_tensors().items()][:3]))
    header = read_header(path)
    found = {key: list(value) if isinstance(value, Strings) else value for key, value in header.metadata.items()}
    assert found == {"general.architecture": "llama"} | metadata
    assert header.tensors == {
        tensor.name: (
            tensor.tensor_type.name,
            tensor.data.shape,
            tensor.data_offset,
            tensor.data_offset + tensor.n_bytes,
        )
        for tensor in gguf.GGUFReader(path).tensors
    }


def test_damage_anywhere_in_a_header_is_a_model_error_or_harmless(file):
    whole, random, refused = file.read_bytes(), np.random.default_rng(0), 0
    end = min(extent.start for extent in read_header(file).tensors.values())
    vocabulary = range(whole.index(b"<|im_end|>"), whole.index(b"tokenizer.ggml.merges") - 40)
    for number, at in enumerate(random.choice([at for at in range(end) if at not in vocabulary], 150)):
        damaged = file.with_name(f"damaged-{number}.gguf")
        damaged.write_bytes(whole[:at] + bytes([random.choice([0, 1, 9, 128, 255])]) + whole[at + 1 :])
        try:
            model = GgufModel.open("m", locate(str(damaged)))
            spec, _ = read_spec(model), read_chat(model)
            find_names(spec, GgufWeights(model, spec))
        except ModelError:
            refused += 1
    assert refused > 75
