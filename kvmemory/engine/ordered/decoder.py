"""One pass of a Llama decoder, compiled whole and cached between runs."""

from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numpy.typing import NDArray

from ...digest import digest
from ..base import BLOCK_TOKENS
from .attention import Pages, attend, rotate_and_keep
from .crew import Place
from .kernels import add_and_norm, gated_silu, linear
from .layout import Activations, Floats, Shape


@cache
def compiled_pass() -> Any:
    # numba's cache notices changes to this file and to a closure's values, but not to the kernels that it calls.
    sources = digest(BLOCK_TOKENS, [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))])
    revision = int(sources[:15], 16)

    def run(
        place: Place,
        room: Floats,
        shape: Shape,
        layers: NDArray[Any],
        head: NDArray[Any],
        rows: Activations,
        turns: Floats,
        pages: Pages,
        start: int,
        logits: Floats,
        overflow: Pages,
    ) -> int:
        residual, update, normed, qkv, attended, gate_up = rows
        for index in range(len(layers)):
            layer = layers[index]
            add_and_norm(place, residual, update, layer.attention_gain, normed, shape.hidden, shape.epsilon)
            linear(place, normed, layer.query_key_value, qkv)
            rotate_and_keep(place, shape, qkv, turns, pages, index, start, overflow)
            attend(place, shape, qkv, pages, index, start, room, attended)
            linear(place, attended, layer.output, update)
            add_and_norm(place, residual, update, layer.mlp_gain, normed, shape.hidden, shape.epsilon)
            linear(place, normed, layer.gate_up, gate_up)
            gated_silu(place, gate_up, shape.intermediate)
            linear(place, gate_up, layer.down, update)
        if len(logits):
            add_and_norm(place, residual, update, head[0].gain, normed, shape.hidden, shape.epsilon)
            linear(place, normed, head[0].matrix, logits)
        return revision

    try:
        return njit(nogil=True, cache=True, error_model="numpy")(run)
    except RuntimeError:  # No folder for the cache can be written.
        return njit(nogil=True, error_model="numpy")(run)
