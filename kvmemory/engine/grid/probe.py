"""Runs a few tokens through a new model, to learn whether it is causal and what kind of state it keeps."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from transformers import cache_utils
from transformers.cache_utils import DynamicCache

from ..base import BLOCK_TOKENS, Logits
from ..checkpoint import headline
from .attention import fold_attention
from .buffers import Layer, Layout, Stack
from .config import Config
from .device import is_out_of_memory, tuned_kernels
from .graphs import GraphPasses, can_capture
from .passes import BufferPasses, Caller, OwnCachePasses, Passes
from .recurrent import find_slots
from .settings import refusing_chance
from .state import GridState

logger = logging.getLogger("kvmemory")

_WINDOW_MASKS = ("create_sliding_window_causal_mask", "create_chunked_causal_mask", "create_masks_for_generate")
_LAYER_KINDS = (
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.DummyLayer,
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
)
# Tokens in a chunk. A GPU spends most of a short pass on launching kernels, and more of it without graphs.
CPU_GRAIN, GRAPH_GRAIN, GPU_GRAIN = 64, 128, 256


@dataclass(frozen=True)
class Plan:
    passes: Passes
    layout: Layout
    inexact: str
    # Logits from the probe, which show some changes of arithmetic that no version number does.
    sample: Logits


def make_plan(model: Any, config: Config) -> Plan:
    call = Caller(model)
    vocabulary = model.get_input_embeddings().num_embeddings
    *tokens, other = (vocabulary * step // 17 for step in (3, 7, 5, 9, 4))
    whole, cache = call(tokens, None, len(tokens))
    if not torch.isfinite(whole.amax(-1)).all():
        raise FloatingPointError
    # Experts take their tokens in groups, so there a later token does move an earlier one's rounding.
    if not any("expert" in name or "moe" in name for name, _ in model.named_parameters()):
        changed, _ = call([*tokens[:-1], other], None, len(tokens))
        if _distance(changed[:-1], whole[:-1]) > 1e-5:
            raise config.not_causal("its logits depend on the tokens that follow")

    if not (inexact := _obstacle(cache, len(tokens), config, model.device)):
        for passes, layout in _candidates(call, cache):
            if (sample := _in_pieces(passes, layout, tokens)) is not None and _agree(sample, whole, model.dtype):
                return Plan(passes, layout, "", sample.float().cpu().numpy())
        if any(find_slots(cache)):
            inexact = "this model's recurrent layers cannot be shown to go on exactly from a snapshot"
        else:
            inexact, cache = "this model cannot go on from its cached keys and values alone", None
    continues = cache is not None and _agree(call(tokens[-1:], call(tokens[:-1], None, 1)[1], 1)[0], whole, model.dtype)
    # The whole context is one chunk, which is never complete.
    grain = (config.context // BLOCK_TOKENS + 1) * BLOCK_TOKENS
    passes = OwnCachePasses(call, continues, config.rotary_switches)
    return Plan(passes, Layout(model.device, grain), inexact, whole.float().cpu().numpy())


def _candidates(call: Caller, cache: Any) -> Iterator[tuple[Passes, Layout]]:
    """The ways to run in chunks, the fastest first."""
    if can_capture(call.model):
        layout = _lay_out(call.model, cache, GRAPH_GRAIN)
        try:
            yield GraphPasses(call.model, layout), layout
        except RuntimeError as error:
            logger.warning("The model could not be captured in CUDA graphs, so it runs slower: %s", headline(error))
    fold_attention(call.model)
    grain = CPU_GRAIN if call.model.device.type == "cpu" else GPU_GRAIN
    layout = _lay_out(call.model, cache, grain)
    yield BufferPasses(call, cache), layout
    if layout.slots:
        yield BufferPasses(call, cache, stepwise=True), layout


def _in_pieces(passes: Passes, layout: Layout, tokens: list[int]) -> torch.Tensor | None:
    """The last logits, after prefill and after decoding. None if the model cannot be run in this way."""
    state, half = GridState(layout, ""), len(tokens) // 2
    state.buffers.reserve(len(tokens), 0)
    try:
        with refusing_chance() if layout.slots else nullcontext():
            passes.run(tokens[:half], 0, state, 1)
            first = passes.run(tokens[half:], half, state, 1)
            if layout.slots and not _heeds_snapshot(passes, state, tokens[half:], half, first):
                return None
            again = passes.run(tokens[half:], half, state, 1)
            if layout.slots:  # There is no snapshot before the last token yet.
                passes.run(tokens[half:-1], half, state, 1)
            decoded = passes.run(tokens[-1:], len(tokens) - 1, state, 1)
    except Exception as error:  # The model has run on its own cache, so there is a slower way to fall back on.
        if is_out_of_memory(error):
            raise
        logger.warning("The model does not run with %s: %s", type(passes).__name__, headline(error))
        return None
    # State kept anywhere but in the cache would make the repeat differ.
    return torch.cat([first, decoded]) if torch.equal(first, again) else None


def _heeds_snapshot(passes: Passes, state: GridState, tokens: list[int], start: int, logits: torch.Tensor) -> bool:
    """Whether each kind of tensor in it moves the logits. A model that drops one may agree with itself all the same."""
    slots, snapshot = state.buffers.layout.slots, state.snapshots[start]
    for kind in {slot.kind for slot in slots}:
        parts = zip(slots, snapshot, strict=True)
        state.snapshots[start] = tuple(part + 16 if slot.kind == kind else part for slot, part in parts)
        if torch.equal(passes.run(tokens, start, state, 1), logits):
            return False
    state.snapshots[start] = snapshot
    return True


def _distance(found: torch.Tensor, wanted: torch.Tensor) -> float:
    found, wanted = (logits.float().clamp(min=-1e4) for logits in (found, wanted))
    return float((found - wanted).norm() / wanted.norm().clamp(min=1e-20))


def _agree(found: torch.Tensor, wanted: torch.Tensor, dtype: torch.dtype) -> bool:
    """Loosely: it is to notice a cache that is ignored or misread, and rounding can send a token to another expert."""
    return _distance(found, wanted[-1].expand_as(found)) < (0.01 if dtype == torch.float32 else 0.3)


def _obstacle(cache: Any, length: int, config: Config, device: torch.device) -> str:
    """Only kinds of cache that are known to hold nothing but keys, values and recurrent state are let through."""
    if kind := config.moving_rotary:
        return f"this model's {kind} rotary scaling makes earlier state depend on the text's length"
    if cache is None:
        return "this model keeps no cache of keys and values"
    if type(cache) is not DynamicCache or vars(cache).keys() != vars(DynamicCache()).keys():
        return f"this model's kind of cache, {type(cache).__name__}, holds more than keys and values"
    for layer in cache.layers:
        if type(layer) not in _LAYER_KINDS:
            return f"this model's cache has layers of the kind {type(layer).__name__}, which cannot be restored exactly"
    is_recurrent = any(find_slots(cache))
    if is_recurrent and (package := tuned_kernels(device)):
        return f"{package} chooses the kernels of this model's recurrent layers anew in each process"
    used: list[Any] = [layer for layer in cache.layers if getattr(layer, "keys", None) is not None]
    is_ragged = any(layer.get_seq_length() != length or layer.keys.shape[:-3] != (1,) for layer in used)
    if is_ragged or not (used or is_recurrent):
        return "this model's cache does not hold one key and value for each token"
    return ""


def _lay_out(model: Any, cache: Any, grain: int) -> Layout:
    counts: Counter[tuple[int, int, torch.dtype]] = Counter()

    def place(tensor: torch.Tensor) -> tuple[int, int]:
        kind = tensor.shape[1], tensor.shape[3], tensor.dtype
        counts[kind] += 1
        return list(counts).index(kind), counts[kind] - 1

    # transformers trims the cache of any model whose config names a window, even one that attends to everything.
    sources = {sys.modules[type(module).__module__] for module in model.modules()}
    windowed = any(hasattr(source, name) for source in sources for name in _WINDOW_MASKS)
    layers: list[Layer | None] = [None] * len(cache.layers)
    for index, layer in enumerate(cache.layers):
        if getattr(layer, "keys", None) is not None:
            window = layer.sliding_window if layer.is_sliding and windowed else None
            layers[index] = Layer(place(layer.keys), place(layer.values), window)
    stacks = tuple(Stack(count, *kind) for kind, count in counts.items())
    return Layout(model.device, grain, stacks, tuple(layers), tuple(find_slots(cache)))
