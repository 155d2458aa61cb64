"""Which names of models stand for GGUF files. It imports little, since every model's name is asked about."""

import os
import re

from ...util.files import expand

OLLAMA = "ollama:"
_HUB = r"(?:(?:https://)?(?:hf|huggingface)\.co/)?"
ON_HUB = re.compile(rf"{_HUB}(?P<repository>\w[\w.-]*/\w[\w.-]*):(?P<tag>\w[\w./-]*)")


def is_gguf(model: object) -> bool:
    if not isinstance(model, str | os.PathLike):
        return False
    name = os.fspath(model)
    path = expand(name)
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        return False
    if name.lower().endswith(".gguf") or name.startswith(OLLAMA) or ON_HUB.fullmatch(name):
        return True
    if not os.path.isfile(path):  # noqa: PTH113
        return False
    try:
        with path.open("rb") as file:
            return file.read(4) == b"GGUF"
    except OSError:
        return False
