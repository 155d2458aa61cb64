"""Reads a GGUF's metadata as `Options` reads a config.json, so that no key is ignored by oversight."""

import re

from ...domain.errors import ModelError
from ..ordered.options import Options, Unsupported
from .model import GgufModel


class Metadata(Options):
    """The keys that begin with `prefix`, by the rest of their names. `harmless` matches those that may go unread."""

    def __init__(self, model: GgufModel, prefix: str, harmless: str = "(?!)") -> None:
        values = {key.removeprefix(prefix): value for key, value in model.metadata.items() if key.startswith(prefix)}
        super().__init__(model, values)
        self._prefix, self._harmless = prefix, re.compile(harmless, re.VERBOSE)

    def refuse_unread(self) -> None:
        for name in sorted(self._unread):
            if self._values[name] not in (0, [], "") and not self._harmless.fullmatch(name):
                raise self.unsupported(name, self._values[name])

    def invalid(self, name: str) -> ModelError:
        value = f"{self._values[name]!r:.200}" if name in self._values else "missing"
        return self._origin.damaged("the metadata", f"{self._prefix}{name} is {value}")

    def unsupported(self, name: str, value: object) -> Unsupported:
        return Unsupported(
            f"The model {self._origin.name!r} has {self._prefix}{name}={value!r:.200}, which the ordered engine does "
            "not implement. Use a GGUF of a plain Llama, Mistral, Qwen 2 to 3.5, or Gemma 3 or 4, or this model's "
            "safetensors."
        )
