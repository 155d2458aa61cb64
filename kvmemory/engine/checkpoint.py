"""Finds a model's files, in a folder or on the hub."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..domain.errors import InputError, ModelError
from ..util.files import expand

_INDEX = "model.safetensors.index.json"
_SMALL_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    _INDEX,
]


@dataclass(frozen=True)
class Origin:
    """A model, by the name that the user gave."""

    name: str

    def damaged(self, file: str, cause: object) -> ModelError:
        return ModelError(f"Cannot use {file} of the model {self.name!r}: {cause}. Download or save the model again.")


@dataclass(frozen=True)
class Checkpoint(Origin):
    folder: Path
    on_hub: bool
    # The text of files that the folder lacks, converted from others that it has.
    derived: Mapping[str, str] = field(default_factory=dict, compare=False)

    @classmethod
    def find(cls, model: str | os.PathLike[str]) -> "Checkpoint":
        """Fetches the small files only, so that an unsupported model is refused before its weights are downloaded."""
        if not isinstance(model, str | os.PathLike) or not os.fspath(model).strip():
            raise InputError(f"The model is {model!r}. Give a hub name, a folder or an engine.")
        name = os.fspath(model)
        folder = expand(name)
        if os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
            checkpoint = cls(name, folder, on_hub=False)
        elif isinstance(model, os.PathLike) or folder.is_absolute() or name.startswith("."):
            raise ModelError(f"The model {name!r} is not a folder. Give the folder that holds its config.json.")
        elif re.fullmatch(r"\w[\w.-]+:\w[\w.-]*", name):
            raise ModelError(
                f"The model {name!r} is no folder and no hub name. If it is Ollama's, give 'ollama:{name}'."
            )
        else:
            checkpoint = cls(name, _download_small_files(name, _SMALL_FILES), on_hub=True)
        if not (checkpoint.folder / "config.json").is_file():
            models = (path for path in checkpoint.folder.glob("*.gguf") if "mmproj" not in path.name)
            gguf = min(models, default="a .gguf file")
            advice = f"{name}:Q4_K_M for a GGUF" if checkpoint.on_hub else f"the path of {gguf}"
            raise ModelError(
                f"The model {name!r} has no config.json. Give a checkpoint in the transformers format, or {advice}."
            )
        return checkpoint

    def fetch(self, files: list[str]) -> None:
        """Brings those of these small files that the hub has into the folder."""
        if self.on_hub and not all((self.folder / file).exists() for file in files):
            _download_small_files(self.name, files, self.folder.name)

    def text(self, file: str) -> str | None:
        if file in self.derived:
            return self.derived[file]
        try:
            return (self.folder / file).read_text(encoding="utf-8-sig")
        except FileNotFoundError:
            return None
        except (OSError, UnicodeError) as error:
            raise self.damaged(file, error) from error

    def settings(self, file: str) -> dict[str, Any]:
        """A JSON file's object, empty if there is no such file."""
        text = self.text(file)
        try:
            settings = {} if text is None else json.loads(text)
        except ValueError as error:
            raise self.damaged(file, error) from error
        if not isinstance(settings, dict):
            raise self.damaged(file, "it is not a JSON object")
        return settings

    def weight_files(self) -> list[Path]:
        names = ["model.safetensors"]
        # As in transformers, a single file wins over an index that an earlier save left behind.
        if not (self.folder / names[0]).exists():
            names = sorted(set(self.settings(_INDEX).get("weight_map", {}).values())) or names
        for name in names:
            if self.on_hub and not (self.folder / name).exists():
                self._download(name)
            if not (self.folder / name).is_file():
                raise ModelError(f"The model {self.name!r} has no {name}. Give a whole checkpoint in safetensors.")
        return [self.folder / name for name in names]

    def _download(self, file: str) -> None:
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download(self.name, file, revision=self.folder.name)
        except Exception as error:  # The hub's client raises its transport's errors, which share no base.
            raise ModelError(
                f"Cannot download {file} of the model {self.name!r} ({headline(error)}). "
                "Check the connection, and that the model has safetensors weights."
            ) from error


def _download_small_files(name: str, files: list[str], revision: str | None = None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

    class Silent(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=files, tqdm_class=Silent))
    except Exception as error:  # As in Checkpoint._download.
        raise ModelError(
            f"The model {name!r} is not a folder, and the hub did not supply it ({headline(error)}). "
            "Check the name (such as HuggingFaceTB/SmolLM2-360M-Instruct) and the connection; "
            "a gated model needs `hf auth login`."
        ) from error


def headline(error: Exception) -> str:
    """An error's first line, and the second if the first only announces it."""
    first, *rest = str(error).strip().splitlines() or [type(error).__name__]
    return (f"{first} {rest[0].strip()}" if first.endswith(":") and rest else first).rstrip(".")
