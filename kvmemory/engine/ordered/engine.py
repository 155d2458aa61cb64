"""Loads a checkpoint, and checks what it is asked before the kernels see it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...domain.errors import InputError, ModelError
from ...util.buffers import spare_bytes
from ...util.cgroups import usable_cores
from ...util.digest import digest
from ...util.progress import working
from ..base import Engine, Logits, State
from ..chat import Chat
from ..limits import require_memory
from ..weights import Weights
from .hybrid_state import HybridState
from .packing import PackedModel
from .passes import Passes
from .scheduler import Job, Scheduler
from .spec import Spec
from .state import OrderedState
from .steps import delta_settings

# Part of the fingerprint. Raise it with any change to the bits of the state or to the layout of a block.
NUMERICS = "ordered-1"
# Asking how much memory is free takes about a millisecond, so it is done once for this much new state.
_UNCHECKED_BYTES = 2**25


class OrderedEngine(Engine):
    def __init__(self, name: str, spec: Spec, chat: Chat | None, weights: Weights, threads: int | None) -> None:
        self._name, self._spec, self.context_length = name, spec, spec.context
        self.threads = threads or usable_cores()
        self._chat, self.recurrent = chat, spec.delta is not None
        packed = PackedModel(spec, weights)
        self._require_memory(packed.size)
        self._unchecked_bytes = 0
        self._scheduler = Scheduler()
        with packed.loading(self.threads), working("Preparing kernels (compiled once, then cached)"):
            self._passes = Passes(spec, packed, self.threads)
        self.fingerprint = digest(NUMERICS, spec.identity(), weights.digest(), self._chat and self._chat.digest)

    @property
    def chat(self) -> Chat:
        if self._chat is None:
            raise ModelError(f"The model {self._name!r} has no tokenizer.json. Save its tokenizer in the same folder.")
        return self._chat

    def new_state(self) -> OrderedState:
        if self._spec.delta:
            return HybridState(self._spec, self.fingerprint, delta_settings(self._spec.delta))
        return OrderedState(self._spec, self.fingerprint)

    def rewind(self, state: State, length: int) -> None:
        state.truncate(length)
        if isinstance(state, HybridState):
            state.truncate(state.computed)

    def score(self, token_ids: Sequence[int], state: State, last: int) -> Logits:
        # The kernels trust every address and index, so all of them are checked here.
        if not isinstance(state, OrderedState) or state.fingerprint != self.fingerprint:
            raise InputError("This state was made by another model. Use this engine's new_state().")
        tokens = self._checked(token_ids, len(state), last, self._spec.vocabulary)
        if isinstance(state, HybridState) and state.computed < len(state):
            behind = np.array(state.tokens[state.computed :], np.int64)
            state.truncate(state.computed)
            self._extend(behind, state, 0)
        return self._extend(tokens, state, last)

    def _extend(self, tokens: NDArray[np.int64], state: OrderedState, last: int) -> Logits:
        start, end = len(state), len(state) + len(tokens)
        self._require_room(state, end)
        job = Job(tokens, start, state.reserve(end), np.empty((last, self._spec.vocabulary), np.float32), state)
        if isinstance(state, HybridState):
            job.advance = state.begin(len(tokens) if job.is_reply and len(tokens) > 1 else 0)
        try:
            self._scheduler.finish(job, self._passes.run)
        finally:
            done = tokens[: job.done].tolist()
            if isinstance(state, HybridState) and job.advance:
                state.finish(job.advance, done)
            else:
                state.tokens += done
        if job.overflowed:
            raise ModelError(
                f"The model {self._name!r} overflowed its float16 state or its logits, between positions "
                f"{len(state)} and {end - 1}. Check that the weights are sound. If they are, run them from "
                "safetensors with numerics='grid', whose state has a wider range."
            )
        return job.logits

    def _require_memory(self, size: int) -> None:
        require_memory(size, f"The model {self._name!r}", "Use a smaller model, or free memory.")

    def _require_room(self, state: OrderedState, length: int) -> None:
        self._unchecked_bytes += (growth := state.growth(length))
        if growth and self._unchecked_bytes > _UNCHECKED_BYTES:
            size = max(growth, _UNCHECKED_BYTES) - spare_bytes()
            require_memory(size, f"Growing the state to {length:,} tokens", "Shorten the prompt, or free memory.")
            self._unchecked_bytes = 0
