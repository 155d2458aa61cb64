"""One call of the model: on a state's buffers, or on the model's own cache if it cannot be grafted."""

import inspect
from typing import Any, Protocol

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, LinearAttentionLayer

from .buffers import Buffers, Layer
from .state import GridState

# The name of the model's argument, and of its result.
_CACHE_NAMES = ("cache", "state")


class Passes(Protocol):
    def run(self, tokens: list[int], start: int, state: GridState, last: int) -> torch.Tensor:
        """Adds the state of `tokens` at position `start`, and returns the logits of the `last` of them."""


class Caller:
    """Hides how models differ in their arguments."""

    def __init__(self, model: Any) -> None:
        self.model, self._device = model, model.device
        names = inspect.signature(model.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in names), None)
        self._trims, self._takes_positions = "logits_to_keep" in names, "position_ids" in names
        # Dynamic scaling keeps the frequencies of the longest text so far, whoever's text it was.
        self._rotaries = [
            (module, dict(vars(module)), dict(module._buffers))  # noqa: SLF001 (torch's own table of them)
            for module in model.modules()
            if "dynamic" in str(getattr(module, "rope_type", ""))
        ]

    def __call__(self, tokens: list[int], cache: Any, last: int, start: int | None = None) -> tuple[torch.Tensor, Any]:
        """The logits of the `last` positions, and the model's cache or None. Without `start`, the model counts."""
        for module, attributes, buffers in self._rotaries:
            vars(module).clear()
            vars(module).update(attributes, _buffers=dict(buffers))
        options: dict[str, Any] = {"logits_to_keep": last} if self._trims else {}
        if start is not None and self._takes_positions:
            options["position_ids"] = torch.arange(start, start + len(tokens), device=self._device)[None]
        if self._cache_name:
            options |= {self._cache_name: cache, "use_cache": True}
        output = self.model(input_ids=torch.tensor([tokens], device=self._device), return_dict=True, **options)
        return output.logits[0, -last:], output.get(self._cache_name) if self._cache_name else None


class _BufferLayer(DynamicLayer):
    """One pass's view of a layer's buffers. With a window it shows the model only what the window can reach."""

    def __init__(self, buffers: Buffers, layer: Layer, length: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._buffers, self._layer, self._length = buffers, layer, length
        self.is_sliding, self.is_initialized = layer.window is not None, length > 0

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **options: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        start, end = self._length, self._length + key_states.shape[2]
        first = self._layer.first_visible(start)
        keys, values = (rows[first:end].unsqueeze(0).transpose(1, 2) for rows in self._buffers.layer(self._layer))
        keys[:, :, start - first :], values[:, :, start - first :] = key_states, value_states
        self.keys, self.values, self._length, self.is_initialized = keys, values, end, True
        return keys, values

    def get_seq_length(self) -> int:
        return self._length

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        first = self._layer.first_visible(self._length)
        return self._length + query_length - first, first

    def get_max_length(self) -> int:
        return self._layer.window or -1


class _HybridLayer(_BufferLayer, LinearAttentionLayer):  # type: ignore[misc, no-untyped-call]
    """For a layer that both attends and recurs."""

    lazy_initialization = LinearAttentionLayer.lazy_initialization  # type: ignore[assignment]

    def __init__(self, buffers: Buffers, layer: Layer, length: int, number_of_states: int) -> None:
        _BufferLayer.__init__(self, buffers, layer, length)
        LinearAttentionLayer.__init__(self, number_of_states)


class _PassCache(DynamicCache):
    steps = 0

    def get_recurrent_states_to_keep(self, layer_idx: int | None = None) -> int:
        """A recurrent layer takes this many of its tokens one by one, as it would for guesses."""
        return self.steps


class BufferPasses:
    def __init__(self, call: Caller, cache: Any, *, stepwise: bool = False) -> None:
        """`cache` is one that the model has filled. `stepwise` is for recurrent layers whose scan starts from zero."""
        self._call, self._stepwise = call, stepwise
        layers = dict(enumerate(cache.layers))
        self._recurrent = {
            index: layer.number_of_states for index, layer in layers.items() if isinstance(layer, LinearAttentionLayer)
        }
        self._idle = {
            index: layer for index, layer in layers.items() if index not in self._recurrent and layer.keys is None
        }

    def run(self, tokens: list[int], start: int, state: GridState, last: int) -> torch.Tensor:
        layout, cache, end = state.buffers.layout, _PassCache(), start + len(tokens)
        cache.layers = [self._view(state.buffers, index, start) for index in range(len(layout.layers))]
        cache.steps = len(tokens) if self._stepwise else 0
        if start and layout.slots:
            for slot, tensor in zip(layout.slots, state.snapshots[start], strict=True):
                slot.write(cache.layers, tensor, start)
        # Bamba, for one, counts from zero in every pass.
        logits, _ = self._call(tokens, cache, last, start if layout.slots else None)
        # A model swallows an argument that it does not know, and would then run as if nothing came before.
        if any(view.get_seq_length() != end for view in cache.layers if isinstance(view, _BufferLayer)):
            raise RuntimeError("it did not extend the cache that it was given")
        if layout.slots:
            state.snapshots[end] = tuple(slot.read(cache.layers) for slot in layout.slots)
        return logits

    def _view(self, buffers: Buffers, index: int, start: int) -> Any:
        layer, states = buffers.layout.layers[index], self._recurrent.get(index)
        if states is None:
            return _BufferLayer(buffers, layer, start) if layer else self._idle[index]
        return _HybridLayer(buffers, layer, start, states) if layer else LinearAttentionLayer(states)


class OwnCachePasses:
    """Runs a whole prompt at once, as transformers does. Without a usable cache, each further token does the same."""

    def __init__(self, call: Caller, continues: bool, restarts: set[int]) -> None:
        self._call, self._continues, self._restarts = call, continues, restarts

    def run(self, tokens: list[int], start: int, state: GridState, last: int) -> torch.Tensor:
        cache, state.cache = state.cache, None  # A pass that fails leaves it half changed.
        if cache is None or not start or start in self._restarts:
            tokens, cache = [*state.tokens[:start], *tokens], None
        logits, cache = self._call(tokens, cache, last)
        state.cache = cache if self._continues else None
        return logits
