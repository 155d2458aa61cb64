"""Names on a mock of the hub, and in a folder laid out as Ollama's."""

import json
import shutil
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from ggufs import tiny_gguf
from support import turns

from kvmemory import KVMemoryError, ModelError, load_engine
from kvmemory.cli import solving
from kvmemory.engine.gguf.locating import locate
from kvmemory.util.digest import sha256

MODEL = tiny_gguf(hidden=32, intermediate=32, heads=2, groups=1, head_size=16, layers=1)
REVISION = "1" * 40
FILES = [
    "README.md",
    "m-Q4_K_M.gguf",
    "m-UD-Q4_K_M.gguf",
    "m-IQ4_0.gguf",
    "m.q4_0.gguf",
    "m-BF16.gguf",
    "mmproj-F16.gguf",
    "m-f16.gguf",
    "m-f16-00001-of-00002.gguf",
    "m-f16-00002-of-00002.gguf",
    "Q8_0/m-Q8_0-00001-of-00002.gguf",
    "Q8_0/m-Q8_0-00002-of-00002.gguf",
    "small-Q6_K.gguf",
    "larger-Q6_K.gguf",
    "m-imatrix-Q5_K_S.gguf",
    "m-Q5_0.gguf",
    "old/m-Q5_0.gguf",
    "m-IQ4_XS.gguf",
    "m-UD-Q3_K_XL.gguf",
]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """It lists FILES, and downloads into a cache with the real layout."""
    hub = SimpleNamespace(downloads=[], is_up=True, folder=tmp_path / "models--owner--repo" / "snapshots" / REVISION)

    def model_info(repository, **options):
        if not hub.is_up or repository != "owner/repo":
            raise ConnectionError("No answer")
        return SimpleNamespace(sha=REVISION, siblings=[SimpleNamespace(rfilename=name) for name in FILES])

    def download(repository, file, revision):
        assert (repository, revision) == ("owner/repo", REVISION)
        path = hub.folder / file
        if not path.exists():
            assert hub.is_up
            hub.downloads.append(file)
            path.parent.mkdir(parents=True, exist_ok=True)
            MODEL.save(path)
        return str(path)

    monkeypatch.setattr("huggingface_hub.model_info", model_info)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    return hub


@pytest.mark.parametrize(
    ("tag", "files"),
    [
        ("Q4_K_M", FILES[1:2]),
        ("UD-Q4_K_M", FILES[2:3]),
        ("Q4_0", FILES[4:5]),
        ("F16", FILES[7:8]),
        ("q8_0", FILES[10:12]),
        ("small-Q6_K.gguf", FILES[12:13]),
        ("Q5_K_S", FILES[14:15]),
        ("m-Q5_0", FILES[15:16]),
    ],
)
def test_a_tag_downloads_its_own_files_only(hub, tag, files):
    assert locate(f"owner/repo:{tag}").files == [hub.folder / file for file in files]
    assert hub.downloads == files


def test_a_tag_that_matches_no_file_or_two_lists_the_choices(hub):
    with pytest.raises(ModelError, match=r"matches none .*m-Q4_K_M\.gguf"):
        load_engine("owner/repo:Q5_K_M")
    with pytest.raises(ModelError, match=r"matches 2 .*: larger-Q6_K\.gguf, small-Q6_K\.gguf\.$"):
        load_engine("owner/repo:Q6_K")
    with pytest.raises(ModelError, match=r": m-Q5_0\.gguf, old/m-Q5_0\.gguf\.$"):
        load_engine("https://huggingface.co/owner/repo:Q5_0")
    assert not hub.downloads


@pytest.mark.parametrize("tag", ["IQ4_XS", "Q3_K_XL"])
def test_a_file_that_is_named_for_another_type_is_not_downloaded(hub, tag):
    with pytest.raises(ModelError, match=f"as {tag}. Use a file whose types"):
        load_engine(f"owner/repo:{tag}")
    assert not hub.downloads


def test_a_downloaded_model_loads_without_the_hub(hub):
    fingerprint = load_engine("owner/repo:Q4_K_M", threads=1).fingerprint
    hub.is_up = False
    assert load_engine("hf.co/owner/repo:Q4_K_M", threads=1).fingerprint == fingerprint
    with pytest.raises(ModelError, match=r"did not supply the model 'owner/repo:Q4_0' \(No answer\)"):
        load_engine("owner/repo:Q4_0")


@pytest.fixture
def pull(tmp_path, monkeypatch):
    folder = tmp_path / "models"
    monkeypatch.setenv("OLLAMA_MODELS", str(folder))
    (folder / "blobs").mkdir(parents=True)

    def pull(path, **layers):
        listed = []
        for kind, content in layers.items():
            (folder / "blobs" / f"sha256-{sha256(content)}").write_bytes(content)
            listed.append({"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{sha256(content)}"})
        manifest = folder / "manifests" / path
        manifest.parent.mkdir(parents=True, exist_ok=True)
        config = {"config": listed.pop()} if "config" in layers else {}
        manifest.write_text(json.dumps({"schemaVersion": 2, "layers": listed} | config))
        return manifest

    return pull


NAMES = {
    "tiny": "registry.ollama.ai/library/tiny/latest",
    "Tiny:1.5B": "registry.ollama.ai/library/tiny/1.5b",
    "ann/tiny": "registry.ollama.ai/ann/tiny/latest",
    "hf.co/Owner/tiny-GGUF:q4_k_m": "hf.co/Owner/tiny-GGUF/Q4_K_M",
}


def test_ollamas_names(pull, tmp_path, monkeypatch):
    for path in NAMES.values():
        pull(path, license=b"Free", model=path.encode(), projector=b"Images")
    for name, path in NAMES.items():
        assert [file.read_text() for file in locate(f"ollama:{name}").files] == [path]
    monkeypatch.delenv("OLLAMA_MODELS")
    for home in "HOME", "USERPROFILE":
        monkeypatch.setenv(home, str(tmp_path))
    shutil.move(tmp_path / "models", tmp_path / ".ollama" / "models")
    assert locate("ollama:tiny").files[0].read_text() == NAMES["tiny"]


def test_what_ollama_lacks_is_named(pull):
    pull(NAMES["tiny"], model=b"a", adapter=b"b")
    pull(NAMES["ann/tiny"])
    pull(NAMES["Tiny:1.5B"]).write_text('{"layers": [{"digest": "../elsewhere"}]}')
    problems = {
        "tiny:7b": r"where it has ann/tiny:latest, tiny:1.5b, tiny:latest. Run `ollama pull tiny:7b`",
        "tiny": "has an adapter",
        "ann/tiny": "has no GGUF file",
        "tiny:1.5b": "the manifest .* digest '../elsewhere'",
        "../tiny": "as `ollama list` shows it",
        "": "as `ollama list` shows it",
    }
    for name, words in problems.items():
        with pytest.raises(KVMemoryError, match=words):
            load_engine(f"ollama:{name}")
    with pytest.raises(ModelError, match="give 'ollama:tiny:7b'"):
        load_engine("tiny:7b")


@pytest.mark.parametrize(
    ("marker", "prompt"),
    [
        ("<|im_start|>", "system\nBe brief.\nuser\nHi\nassistant\n"),
        ("<start_of_turn>", "<start_of_turn>user\nBe brief.\n\nHi<end_of_turn>\n<start_of_turn>model\n"),
        ("[INST]", "[INST] Be brief.\n\nHi [/INST]"),
        ("", "System:\nBe brief.\n\nUser:\nHi\n\nAssistant:\n"),
    ],
)
def test_a_file_without_a_template_follows_the_markers_of_ollamas(pull, tmp_path, marker, prompt):
    file = MODEL.save(tmp_path / "m.gguf", metadata={"tokenizer.chat_template": None})
    pull(NAMES["tiny"], model=file.read_bytes(), template=f"{marker}{{{{ .Prompt }}}}".encode())
    chat = load_engine("ollama:tiny", threads=1).chat
    assert chat.decode(chat.encode([{"role": "system", "content": "Be brief."}, *turns("Hi")])) == prompt


def test_a_file_without_a_template_follows_the_renderer_that_ollama_names(pull, tmp_path):
    file = MODEL.save(tmp_path / "m.gguf", metadata={"tokenizer.chat_template": None})
    pull(NAMES["tiny"], model=file.read_bytes(), template=b"{{ .Prompt }}", config=b'{"renderer": "gemma4"}')
    chat = load_engine("ollama:tiny", threads=1).chat
    assert chat.decode(chat.encode(turns("Hi"))) == "<|turn>user\nHi<turn|>\n<|turn>model\n"


def test_the_command_takes_these_names(pull, tmp_path, store):
    file = MODEL.save(tmp_path / "m.gguf")
    pull(NAMES["tiny"], model=file.read_bytes())
    arguments = ["Hi", "--json", "--max-new-tokens", "2", "--store", str(store), "--model"]
    results = [CliRunner().invoke(solving.solve, [*arguments, model]) for model in ("ollama:tiny", str(file))]
    first, second = (json.loads(result.stdout)["logits_sha256"] for result in results)
    assert first and first == second
