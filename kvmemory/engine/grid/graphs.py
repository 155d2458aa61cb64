"""Replays a pass from CUDA graphs, since launching its kernels from Python takes longer than running them.

A graph is bound to its addresses and shapes, and only attention depends on the state and its length. So the pass is
captured in pieces, from one attention to the next, and attention runs between the pieces on the state's own buffers.
"""

import gc
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AttentionInterface

from .attention import folded
from .buffers import Layer, Layout
from .state import GridState

_CUT = "kvmemory_graph_cut"
# Dense models with plain causal or sliding attention, which learn where they are from position_ids alone.
FAMILIES = frozenset(
    "cohere exaone4 gemma gemma3_text glm4 gpt2 gpt_neox granite llama ministral mistral olmo2 olmo3 phi phi3 "  # noqa: SIM905
    "qwen2 qwen3 smollm3 starcoder2".split()
)


def can_capture(model: Any) -> bool:
    config = model.config
    return model.device.type == "cuda" and config.model_type in FAMILIES and config._attn_implementation == "sdpa"


@dataclass(frozen=True)
class _Attention:
    """What one piece leaves, and where the next looks for the result. Each tensor is [rows, heads, size]."""

    layer: Layer
    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    result: torch.Tensor
    scale: float | None


class _Recording:
    """A pass of `rows` tokens. Fewer leave the last rows stale, which no other row reads."""

    def __init__(self, model: Any, layout: Layout, rows: int, stream: torch.cuda.Stream) -> None:
        self._layout = layout
        # The tokens, their positions, and the row that gives the logits.
        self.inputs = torch.zeros(2 * rows + 1, dtype=torch.int64, device=layout.device)
        self.pieces: list[torch.cuda.CUDAGraph] = []
        self.attentions: list[_Attention] = []
        self._results: dict[torch.Size, torch.Tensor] = {}
        self._pool = torch.cuda.graph_pool_handle()
        tokens, positions, row = torch.split(self.inputs, [rows, rows, 1])
        options = {"input_ids": tokens[None], "position_ids": positions[None], "logits_to_keep": row}
        options |= {"use_cache": False, "return_dict": True}
        model(**options, attend=self._rehearse)  # Libraries set themselves up on first use, which no graph may hold.
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            self._begin_piece()
            try:
                self.logits: torch.Tensor = model(**options, attend=self._cut).logits[0]
            finally:
                self.pieces[-1].capture_end()

    def _begin_piece(self) -> None:
        self.pieces.append(torch.cuda.CUDAGraph())
        self.pieces[-1].capture_begin(self._pool, capture_error_mode="thread_local")

    def _rehearse(self, index: int, scale: float | None, query: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
        return self._results.setdefault(query.shape, query.new_zeros(query.shape))

    def _cut(self, index: int, scale: float | None, *operands: torch.Tensor) -> torch.Tensor:
        query, key, value = operands
        self.pieces[-1].capture_end()
        self._begin_piece()
        layer, result = self._layout.layers[index], self._results[query.shape]
        assert layer is not None
        self.attentions.append(_Attention(layer, query, key, value, result, scale))
        return result


def _hand_over(module: Any, *operands: Any, attend: Any, scaling: float | None = None, **_: Any) -> tuple[Any, None]:
    return attend(module.layer_idx, scaling, *(tensor[0].transpose(0, 1) for tensor in operands[:3]))[None], None


class GraphPasses:
    def __init__(self, model: Any, layout: Layout, grain: int) -> None:
        self._model, self._grain = model, grain  # The graphs hold only the addresses of the weights.
        gc.collect()  # Freeing an earlier engine's graphs in the middle of a capture would spoil it.
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        model.set_attn_implementation(_CUT)
        try:
            self._chunk, self._token = (_Recording(model, layout, rows, stream) for rows in (grain, 1))
        finally:
            model.set_attn_implementation("sdpa")
        self._flash = torch.cuda.get_device_capability(layout.device) >= (8, 0) and all(
            stack.dtype.itemsize == 2 and stack.size % 8 == 0 and stack.size <= 192 for stack in layout.stacks
        )

    def run(self, tokens: list[int], start: int, state: GridState, last: int) -> torch.Tensor:
        recording, rows = (self._token, 1) if len(tokens) == 1 else (self._chunk, self._grain)
        spare = [0] * (rows - len(tokens))
        logits = []
        for row in range(len(tokens) - last, len(tokens)):
            recording.inputs.copy_(torch.tensor([*tokens, *spare, *range(start, start + len(tokens)), *spare, row]))
            masks: dict[int | None, torch.Tensor] = {}
            for piece, attention in zip(recording.pieces, recording.attentions, strict=False):
                piece.replay()
                self._attend(attention, state, start, len(tokens), masks)
            recording.pieces[-1].replay()
            logits.append(recording.logits.clone())
        return torch.cat(logits)

    def _attend(
        self, step: _Attention, state: GridState, start: int, rows: int, masks: dict[int | None, torch.Tensor]
    ) -> None:
        end, first, window = start + rows, step.layer.first_visible(start), step.layer.window
        keys, values = state.buffers.layer(step.layer)
        keys[start:end], values[start:end] = step.key[:rows], step.value[:rows]
        operands = step.query[None, :rows], keys[None, first:end], values[None, first:end]
        if self._flash:
            # The public function has no window, and aligns its causal mask with the first key instead of the last.
            reach = {"window_size_left": window - 1, "window_size_right": 0} if window and end - first > window else {}
            mixed = torch.ops.aten._flash_attention_forward.default(
                *operands, None, None, rows, end - first, 0.0, rows > 1, False, scale=step.scale, **reach
            )[0]
        else:
            if rows > 1 and window not in masks:
                mask = torch.ones(1, 1, rows, end - first, dtype=torch.bool, device=keys.device).tril(start - first)
                masks[window] = mask.triu(start - first - window + 1) if window else mask
            query, keys, values = (operand.transpose(1, 2) for operand in operands)
            mixed = folded(query, keys, values, masks.get(window), step.scale)
        step.result[:rows] = mixed


AttentionInterface.register(_CUT, _hand_over)
