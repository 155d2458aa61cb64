"""Replays a pass from CUDA graphs, since launching its kernels from Python takes longer than running them.

A graph is bound to its addresses and shapes, and only attention depends on the state and its length. So the pass is
captured in pieces, from one attention to the next, and attention runs between the pieces on the state's own buffers.
"""

import gc
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface

from .attention import flash, has_flash, kernel_name, masked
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
    return model.device.type == "cuda" and config.model_type in FAMILIES and kernel_name(config) == "sdpa"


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
        call = partial(model, tokens[None], position_ids=positions[None], logits_to_keep=row, use_cache=False)
        call(attend=self._rehearse)  # Libraries set themselves up on first use, which no graph may hold.
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            self._begin_piece()
            try:
                self.logits: torch.Tensor = call(attend=self._cut, return_dict=True).logits[0]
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
    def __init__(self, model: Any, layout: Layout) -> None:
        self._model, self._grain = model, layout.grain  # The graphs hold only the addresses of the weights.
        gc.collect()  # Freeing an earlier engine's graphs in the middle of a capture would spoil it.
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        model.set_attn_implementation(_CUT)
        try:
            self._chunk, self._token = (_Recording(model, layout, rows, stream) for rows in (layout.grain, 1))
        finally:
            model.set_attn_implementation("sdpa")
        self._attend = flash if all(has_flash(stack, layout.device) for stack in layout.stacks) else masked

    def run(self, tokens: list[int], start: int, state: GridState, last: int) -> torch.Tensor:
        recording, rows = (self._token, 1) if len(tokens) == 1 else (self._chunk, self._grain)
        count, end, spare = len(tokens), start + len(tokens), [0] * (rows - len(tokens))
        logits = []
        for row in range(count - last, count):
            recording.inputs.copy_(torch.tensor([*tokens, *spare, *range(start, end), *spare, row]))
            for piece, step in zip(recording.pieces, recording.attentions, strict=False):
                piece.replay()
                keys, values = state.buffers.layer(step.layer)
                keys[start:end], values[start:end] = step.key[:count], step.value[:count]
                seen = slice(step.layer.first_visible(start), end)
                operands = step.query[None, :count], keys[None, seen], values[None, seen]
                step.result[:count] = self._attend(*operands, step.layer.window, step.scale)
            recording.pieces[-1].replay()
            logits.append(recording.logits.clone())
        return torch.cat(logits)


AttentionInterface.register(_CUT, _hand_over)
