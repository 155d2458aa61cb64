"""Loads a transformers checkpoint, and cuts a run of tokens into chunks at fixed positions."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import torch

from ...domain.errors import InputError, KVMemoryError, ModelError
from ...util.cgroups import usable_cores
from ...util.digest import digest
from ...util.progress import working
from ..base import Engine, Logits, State, logits_sha256
from ..chat import Chat
from ..checkpoint import Checkpoint, headline
from ..sampling import choose
from ..weights import open_safetensors
from .attention import kernel_name
from .config import Config
from .device import choose_dtype, describe, find_device, is_out_of_memory
from .hot_blocks import DeviceBlocks, give_way, with_room
from .loading import load_model, quietly, require_room, type_name
from .probe import make_plan
from .settings import Settings
from .state import GridState
from .tokenizer import find_chat

if TYPE_CHECKING:
    from ..constrained_decoding import Guide

T = TypeVar("T")
# Part of the fingerprint. Raise it with any change to the bits of the state or to the layout of a block.
NUMERICS = "grid-1"


class GridEngine(Engine):
    def __init__(self, checkpoint: Checkpoint, threads: int | None, device: str, dtype: str | None) -> None:
        self._name, self._device, self.threads = checkpoint.name, find_device(device), threads or usable_cores()
        self._settings = Settings(self._device, self.threads)
        config = self._settings.run(quietly()(lambda: Config(checkpoint)))
        self._dtype = choose_dtype(dtype, config.saved_dtype, self._device)
        give_way(self._device)
        self._load(lambda: require_room(checkpoint, config, self._device, self._dtype))
        self._chat = find_chat(checkpoint)
        weights = open_safetensors(checkpoint)
        with working("Loading weights"):
            model = self._load(lambda: load_model(checkpoint, config, self._device, self._dtype))
            plan = self._load(lambda: make_plan(model, config))
        self._passes, self._layout = plan.passes, plan.layout
        self._vocabulary = model.get_input_embeddings().num_embeddings
        self.context_length, self.grain, self.inexact = config.context, plan.layout.grain, plan.inexact
        self.recurrent = bool(plan.layout.slots)
        kernels = type(plan.passes).__name__, kernel_name(model.config), self.grain, type_name(self._dtype)
        self.fingerprint = digest(
            NUMERICS,
            config.contents,
            weights.digest(),
            self._chat and self._chat.digest,
            describe(self._device, self.threads),
            kernels,
            logits_sha256(plan.sample),
        )

    @property
    def chat(self) -> Chat:
        if self._chat is None:
            raise ModelError(f"The model {self._name!r} has no tokenizer.json. Save its tokenizer in the same folder.")
        return self._chat

    def new_state(self) -> GridState:
        return GridState(self._layout, self.fingerprint)

    def new_hot_blocks(self) -> DeviceBlocks | None:
        return None if self._device.type == "cpu" else DeviceBlocks(self._device)

    def rewind(self, state: State, length: int) -> None:
        state = self._own(state)
        state.truncate(max(length, 0))
        state.truncate(state.exact)

    def score(self, token_ids: Sequence[int], state: State, last: int) -> Logits:
        """The state does not depend on `last`, but the logits' bits may: it shapes the final matrix product."""
        state = self._own(state)
        new = self._checked(token_ids, len(state), last, self._vocabulary).tolist()
        before, tokens, rows = len(state), state.tokens + new, []
        try:
            # Whatever follows the last whole chunk is computed again, in the company that a cold run would give it.
            for start in range(state.exact, len(tokens), self.grain):
                chunk = tokens[start : start + self.grain]
                scored = min(start + len(chunk) - (len(tokens) - last), len(chunk))
                logits = self._pass(chunk, start, state, max(scored, 1), len(tokens))
                state.tokens += tokens[len(state) : state.held]
                state.exact = state.chunk_start(state.held)
                if scored > 0:
                    rows.append(logits)
        except BaseException:
            state.truncate(before)
            raise
        return np.concatenate(rows)

    def generate(
        self,
        logits: Logits,
        state: State,
        max_new_tokens: int,
        *,
        seed: int | None = None,
        guess: bool = True,
        guide: "Guide | None" = None,
    ) -> Iterator[list[int]]:
        """One token a pass. Checking guesses would change the shapes, and so the bits and at times the reply."""
        state, stop = self._own(state), self.chat.stop_tokens
        end = min(len(state) + max_new_tokens, self.context_length)
        for position in range(len(state), end):
            token = guide.choose(logits, seed, position) if guide else choose(logits, seed, position)
            yield [token]
            if token in stop or position + 1 == end:
                return
            if state.held < len(state):
                logits = self.forward([token], state)
            else:
                logits = self._pass([token], position, state, 1, position + 1)[0]
                state.tokens.append(token)

    def _own(self, state: State) -> GridState:
        if not isinstance(state, GridState) or state.fingerprint != self.fingerprint:
            raise InputError("This state was made by another model. Use this engine's new_state().")
        if state.buffers.layout != self._layout:
            raise InputError(f"This state is on {state.buffers.layout.device}. Use this engine's new_state().")
        state.settle()
        return state

    def _pass(self, tokens: list[int], start: int, state: GridState, last: int, room: int) -> Logits:
        def work() -> Logits:
            state.buffers.reserve(room, start)
            with torch.inference_mode():
                logits: Logits = self._passes.run(tokens, start, state, last).float().cpu().numpy()
            if not np.isfinite(logits.max(axis=-1)).all():  # Minus infinity is how some models forbid a token.
                raise FloatingPointError
            return logits

        state.begin_pass(start)
        when = f"between positions {start} and {start + len(tokens) - 1}"
        logits = self._run(lambda: with_room(self._device, work), when, repeatable=True)
        state.held = start + len(tokens)
        return logits

    def _load(self, work: Callable[[], T]) -> T:
        return self._run(quietly()(work), "while loading", repeatable=False)

    def _run(self, work: Callable[[], T], when: str, *, repeatable: bool) -> T:
        try:
            return self._settings.run(work, repeatable=repeatable)
        except KVMemoryError:
            raise
        except FloatingPointError:
            wider = ', or use dtype="float32"' if self._dtype == torch.float16 else ""
            raise ModelError(
                f"The model {self._name!r} overflowed {type_name(self._dtype)} or gave NaN {when}. "
                f"Check that the weights are sound{wider}."
            ) from None
        except Exception as error:  # Whatever a model's code raises.
            if is_out_of_memory(error):
                raise ModelError(
                    f"The model {self._name!r} ran out of memory on {self._device} {when}. "
                    "Use a shorter prompt or a smaller model."
                ) from error
            raise ModelError(
                f"The model {self._name!r} failed in transformers {when}: {headline(error)}. "
                "Check that transformers can run it on text alone."
            ) from error
