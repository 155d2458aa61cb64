"""The model behind a memory, loaded on first need, and the state of its running episodes."""

import inspect
import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..domain.errors import InputError, ModelError
from ..domain.messages import Json
from ..domain.request import Request
from ..engine import load_engine
from ..store import Store
from ..util.forks import renew_in_children
from .pace import Pace
from .protocol import Session

if TYPE_CHECKING:
    from ..engine.base import Engine
    from .hosted import Hosted

# Episodes that wait for a tool keep their state in RAM. Beyond this much, the oldest lose it, and compute it again.
_PARKED_TOKENS = 16_384
_PARKED_EPISODES = 64


class LazyModel:
    def __init__(
        self,
        model: "str | os.PathLike[str] | Engine | None",
        hosted: "Hosted | None" = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(model, str | os.PathLike | None) and not hasattr(model, "new_state"):
            raise InputError(f"The model is a {type(model).__name__}. Give a hub name, a folder or load_engine(...).")
        known = [*inspect.signature(load_engine).parameters][1:]
        if not isinstance(options, Mapping | None) or not {*(options or ())} <= {*known}:
            raise InputError(f"engine_options is {options!r}. Give a dict with any of {', '.join(known)}.")
        if options and (hosted is not None or not isinstance(model, str | os.PathLike | None)):
            raise InputError(f"{min(options)} applies only to a local model that is still to be loaded. Leave it out.")
        self._model, self._hosted, self._options = model, hosted, dict(options or {})
        # The program may change its working directory before the model is needed.
        self._path = None
        if isinstance(model, str | os.PathLike) and os.path.exists(model):  # noqa: PTH110 (it never raises)
            self._path = Path(model).absolute()
        self._loaded: Engine | None = None
        self.pace = Pace()
        # By namespace and the id of the awaited call. The latest episode to finish is under None.
        self._parked: dict[tuple[str, str | None], Session] = {}
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self._lock, self._parking = threading.Lock(), threading.Lock()

    @property
    def is_local(self) -> bool:
        return self._model is not None and self._hosted is None

    @property
    def context_length(self) -> int | None:
        """If it is known without loading the model."""
        return getattr(self._loaded or self._model, "context_length", None)

    @property
    def name(self) -> str:
        is_named = isinstance(self._model, str | os.PathLike)
        return os.fspath(self._model) if is_named else getattr(self._model, "fingerprint", "none")  # type: ignore[arg-type]

    def engine(self, need: str) -> "Engine":
        """`need` says what the model is wanted for, in case there is none."""
        if self._model is None:
            raise ModelError(f"{need}, and there is no model to ask. Pass model= to Memory, or --model to the command.")
        if self._hosted is not None:
            raise ModelError(f"{need}, and a hosted model shows neither state nor logits. Use a local model.")
        if not isinstance(self._model, str | os.PathLike):
            return self._model
        with self._lock:
            if self._loaded is None:
                self._loaded = load_engine(self._path or self._model, **self._options)
            return self._loaded

    def session(
        self,
        store: Store,
        request: Request,
        need: str = "State cannot be built",
        messages: Sequence[Json] = (),
        *,
        stores: bool = True,
    ) -> Session:
        """The one that `messages` continue, if its state is still here, or else a new one.

        Without `stores`, it leaves no state in the store.
        """
        if self._hosted is not None:
            return self._hosted
        parked = self._take_parked(request.namespace, messages)
        if parked is not None:
            return parked
        engine = self.engine(need)
        from .graft import StoredStates  # These bring in the tokenizer's libraries, which a replay does without.
        from .local import LocalSession

        return LocalSession(engine, StoredStates(store, engine, request.namespace, stores=stores), self.pace)

    def resume(self, store: Store, request: Request) -> Session | None:
        """For an answer that the engine gave to another adapter: a session that can build its state."""
        return self.session(store, request, messages=[{"role": "assistant"}]) if self.is_local else None

    def park(self, session: Session | None, request: Request, call_id: str | None = None) -> None:
        """Keeps a session's state for the result of a tool call or, without one, for the user's next turn."""
        if session is None or not len(session):
            return
        with self._parking:
            if not call_id:
                self._parked = {key: waiting for key, waiting in self._parked.items() if key[1]}
            self._parked[request.namespace, call_id] = session
            while (
                len(self._parked) > _PARKED_EPISODES
                or sum(map(len, self._parked.values())) - len(session) > _PARKED_TOKENS
            ):
                del self._parked[next(iter(self._parked))]

    def _take_parked(self, namespace: str, messages: Sequence[Json]) -> Session | None:
        said = next((message for message in reversed(messages) if message["role"] == "assistant"), None)
        if said is None:
            return None
        awaited: list[str | None] = [str(call.get("id")) for call in said.get("tool_calls", ())]
        with self._parking:
            for call_id in awaited or [None]:
                if (namespace, call_id) in self._parked:
                    return self._parked.pop((namespace, call_id))
        return None

    def drop_state(self) -> None:
        with self._parking:
            self._parked = {}

    def unload(self) -> None:
        self.drop_state()
        with self._lock:
            self._loaded = None
        if self._hosted is not None:
            self._hosted.close()
