"""The model behind a memory, loaded on first need."""

import os
import threading
from typing import TYPE_CHECKING

from .engine import load_engine
from .errors import ModelError

if TYPE_CHECKING:
    from .engine.base import Engine


class LazyModel:
    def __init__(self, model: "str | os.PathLike[str] | Engine | None") -> None:
        self._model = model
        self._engine: Engine | None = None
        self._lock = threading.Lock()

    @property
    def given(self) -> bool:
        return self._model is not None

    def engine(self, need: str) -> "Engine":
        """`need` says what the model is wanted for, in case there is none."""
        from .engine.base import Engine

        if self._model is None:
            raise ModelError(f"{need}, and there is no model to ask. Pass model= to Memory, or --model to the command.")
        with self._lock:
            if self._engine is None:
                self._engine = self._model if isinstance(self._model, Engine) else load_engine(self._model)
            return self._engine

    def unload(self) -> None:
        with self._lock:
            self._engine = None
