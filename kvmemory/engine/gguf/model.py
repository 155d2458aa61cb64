"""A model's GGUF files, opened: one, or all the parts of a split."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...domain.errors import ModelError
from ..checkpoint import Origin
from ..weights import Stored, Versions
from .header import Header, read_header

SPLIT = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    files: list[Path]
    # Ollama keeps a template beside the file, in Go's template language. Only its markers are used.
    go_template: str = ""


@dataclass(frozen=True)
class GgufModel(Origin):
    metadata: dict[str, Any]
    # By llama.cpp's names.
    tensors: dict[str, Stored]
    versions: Versions
    go_template: str

    @classmethod
    def open(cls, name: str, location: Location) -> "GgufModel":
        origin = Origin(name)
        for path in location.files:
            if not path.is_file():
                raise ModelError(f"The model {name!r} lacks the file {path}. Download the whole model.")
        versions = Versions(location.files)
        headers = {path: _header(origin, path) for path in location.files}
        tensors: dict[str, Stored] = {}
        for index, (path, header) in enumerate(headers.items()):
            number, count = header.metadata.get("split.no", 0), header.metadata.get("split.count") or 1
            if (number, count) != (index, len(headers)):
                raise ModelError(
                    f"{path.name} of the model {name!r} has split.no={number!r:.20} and split.count={count!r:.20}, "
                    f"but was found as file {index + 1} of {len(headers)}. Keep all the parts of a split model in one "
                    "folder, under their own names, such as model-00001-of-00002.gguf."
                )
            twice = sorted(header.tensors.keys() & tensors.keys())
            if twice:
                raise origin.damaged(path.name, f"{twice[0]} is also in {tensors[twice[0]].path.name}")
            tensors |= {tensor: Stored(path, *extent) for tensor, extent in header.tensors.items()}
        return cls(name, headers[location.files[0]].metadata, tensors, versions, location.go_template)

    def has(self, layer: int, *names: str) -> bool:
        """Whether the layer has a tensor of any of these names."""
        return any(f"blk.{layer}.{name}" in self.tensors for name in names)


def parts(file: str) -> list[str]:
    """The names of all the parts of a split model, given that of any one."""
    split = SPLIT.search(file)
    if split is None or not int(split[2]):
        return [file]
    return [SPLIT.sub(f"-{number:05}-of-{split[2]}", file) for number in range(1, int(split[2]) + 1)]


def _header(origin: Origin, path: Path) -> Header:
    try:
        return read_header(path)
    except (OSError, ValueError) as error:
        raise origin.damaged(path.name, error) from error
