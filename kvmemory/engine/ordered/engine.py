"""Loads a checkpoint, and cuts a run of tokens into passes."""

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
from . import attention
from .decoder import compiled_pass
from .layout import STRIP, Activations, Floats, Shape, Workspace, activations, padded, table
from .packing import PackedModel
from .rotary import Rotary
from .spec import Spec
from .state import OrderedState
from .thread_pool import ThreadPool

# Part of the fingerprint. Raise it with any change to the bits of the state or to the layout of a block.
NUMERICS = "ordered-1"
_PASS_TOKENS = 96
# Asking how much memory is free takes about a millisecond, so it is done once for this much new state.
_UNCHECKED_BYTES = 2**25


class OrderedEngine(Engine):
    def __init__(self, name: str, spec: Spec, chat: Chat | None, weights: Weights, threads: int | None) -> None:
        self._name, self._spec, self.context_length = name, spec, spec.context
        self.threads = threads or usable_cores()
        self._chat = chat
        self._model = PackedModel(spec, weights)
        self._require_memory(self._model.size)
        self._shape = Shape(
            spec.hidden,
            spec.intermediate,
            spec.heads,
            spec.groups,
            spec.head_size,
            epsilon=np.float32(spec.epsilon),
            score_scale=np.float32(1) / np.sqrt(np.float32(spec.score_divisor or spec.head_size)),
            gelu=spec.activation == "gelu",
        )
        self._unchecked_bytes = 0
        self._pool = ThreadPool(self.threads)
        # These belong to whoever has the pool's turn.
        self._rotary = Rotary(spec.head_size, spec.theta, spec.scaling)
        self._local_rotary = Rotary(spec.head_size, *spec.local_rotary) if spec.local_rotary else self._rotary
        self._rows = activations(self._shape, _PASS_TOKENS)
        self._workspaces: list[Workspace] = []
        self._workspace_tokens = 0
        with self._model.loading(self.threads), working("Preparing kernels (compiled once, then cached)"):
            self._run = compiled_pass()
        self.fingerprint = digest(NUMERICS, spec.identity(), weights.digest(), self._chat and self._chat.digest)

    @property
    def chat(self) -> Chat:
        if self._chat is None:
            raise ModelError(f"The model {self._name!r} has no tokenizer.json. Save its tokenizer in the same folder.")
        return self._chat

    def new_state(self) -> OrderedState:
        return OrderedState(self._spec, self.fingerprint)

    def score(self, token_ids: Sequence[int], state: State, last: int) -> Logits:
        # The kernels trust every address and index, so all of them are checked here.
        if not isinstance(state, OrderedState) or state.fingerprint != self.fingerprint:
            raise InputError("This state was made by another model. Use this engine's new_state().")
        tokens = self._checked(token_ids, len(state), last, self._spec.vocabulary)
        self._require_room(state, len(state) + len(tokens))
        logits = np.empty((last, padded(self._spec.vocabulary)), np.float32)
        unscored = len(tokens) - last
        for first in range(0, len(tokens), _PASS_TOKENS):
            end = min(first + _PASS_TOKENS, len(tokens))
            self._pass(tokens[first:end], state, logits[max(first - unscored, 0) : max(end - unscored, 0)])
        return np.ascontiguousarray(logits[:, : self._spec.vocabulary])

    def _require_memory(self, size: int) -> None:
        require_memory(size, f"The model {self._name!r}", "Use a smaller model, or free memory.")

    def _require_room(self, state: OrderedState, length: int) -> None:
        self._unchecked_bytes += (growth := state.growth(length))
        if growth and self._unchecked_bytes > _UNCHECKED_BYTES:
            size = max(growth, _UNCHECKED_BYTES) - spare_bytes()
            require_memory(size, f"Growing the state to {length:,} tokens", "Shorten the prompt, or free memory.")
            self._unchecked_bytes = 0

    def _pass(self, tokens: NDArray[np.int64], state: OrderedState, logits: Floats) -> None:
        start, end = len(state), len(state) + len(tokens)
        pages, overflow = state.reserve(end), np.zeros(1, np.int64)
        with self._pool.taking_turn():
            workspaces = self._workspaces_for(end)
            rows = Activations(*(activation[: len(tokens)] for activation in self._rows))
            turns = self._rotary.turns(start, len(tokens)), self._local_rotary.turns(start, len(tokens))
            rows.residual[:] = rows.update[:] = 0
            rows.residual[:, : self._spec.hidden] = self._model.embed(tokens)
            operands = self._shape, self._model.layers, self._model.head, rows, turns, pages, start, logits, overflow
            self._pool.run(lambda thread, place: self._run(place, workspaces[thread], *operands))
        if overflow[0] or not np.isfinite(logits).all():
            raise ModelError(
                f"The model {self._name!r} overflowed its float16 state or its logits, between positions {start} and "
                f"{end - 1}. Check that the weights are sound. If they are, use numerics='grid', whose state has a "
                "wider range."
            )
        state.tokens += tokens.tolist()

    def _workspaces_for(self, length: int) -> list[Workspace]:
        if length > self._workspace_tokens:
            length = min(2 * length, self.context_length)
            self._workspaces = [
                Workspace(attention.scratch(self._shape, length), table(_PASS_TOKENS, 2 * STRIP))
                for _ in range(self.threads)
            ]
            self._workspace_tokens = length
        return self._workspaces
