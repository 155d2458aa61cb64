"""The model behind a memory, loaded on first need."""

import os
import threading
from typing import TYPE_CHECKING

from .engine import load_engine
from .errors import InputError, ModelError
from .forks import renew_in_children
from .request import Request
from .store import Store

if TYPE_CHECKING:
    from .engine.base import Engine
    from .episode import Episode


class LazyModel:
    def __init__(self, model: "str | os.PathLike[str] | Engine | None") -> None:
        if not isinstance(model, str | os.PathLike | None) and not hasattr(model, "new_state"):
            raise InputError(f"The model is a {type(model).__name__}. Give a hub name, a folder or load_engine(...).")
        self._model = model
        self._loaded: Engine | None = None
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self._lock = threading.Lock()

    @property
    def given(self) -> bool:
        return self._model is not None

    def engine(self, need: str) -> "Engine":
        """`need` says what the model is wanted for, in case there is none."""
        if self._model is None:
            raise ModelError(f"{need}, and there is no model to ask. Pass model= to Memory, or --model to the command.")
        if not isinstance(self._model, str | os.PathLike):
            return self._model
        with self._lock:
            if self._loaded is None:
                self._loaded = load_engine(self._model)
            return self._loaded

    def episode(self, store: Store, request: Request, need: str = "State cannot be built") -> "Episode":
        engine = self.engine(need)
        from .episode import Episode  # Brings in the tokenizer's libraries, which a replay does without.

        return Episode(engine, store, request)

    def unload(self) -> None:
        with self._lock:
            self._loaded = None
