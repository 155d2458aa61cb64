"""One pass of the decoder, compiled whole and cached between runs."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit, typeof
from numpy.typing import NDArray

from ...util.digest import digest
from ..base import BLOCK_TOKENS
from .attention import Pages, attend, rotate_and_keep
from .kernels import add_and_norm, gated_linear, linear, row_of
from .layout import HEAD, LAYER, Activations, Floats, Shape, Workspace
from .simd import KERNEL_OPTIONS
from .thread_pool import Place


@cache
def compiled_pass() -> Any:
    # numba's cache notices changes to this file and to a closure's values, but not to the kernels that it calls.
    sources = digest(BLOCK_TOKENS, [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))])
    revision = int(sources[:15], 16)

    # Rename it with any class of its arguments: numba unpickles an old cache of this name before it checks its age.
    def decoder_pass(
        place: Place,
        workspace: Workspace,
        shape: Shape,
        layers: NDArray[Any],
        head: NDArray[Any],
        rows: Activations,
        turns: tuple[Floats, Floats],
        pages: Pages,
        start: int,
        logits: Floats,
        overflow: Pages,
    ) -> int:
        residual, update, normed, qkv, attended, gated = rows
        update_gain = 0
        for layer in layers:
            add_and_norm(place, shape, residual, update, update_gain, layer.attention_gain, normed)
            linear(place, normed, layer.query_key_value, qkv)
            rotate_and_keep(place, shape, qkv, turns[layer.rotary], pages, layer, start, overflow)
            if layer.index == len(layers) - 1:
                # The state is complete. What follows serves only the logits, so only their tokens go on.
                if not len(logits):
                    return revision
                skip = len(residual) - len(logits)
                residual, update, normed = residual[skip:], update[skip:], normed[skip:]
                qkv, attended, gated, start = qkv[skip:], attended[skip:], gated[skip:], start + skip
            attend(place, shape, qkv, pages, layer, start, workspace.attention, attended)
            linear(place, attended, layer.output, update)
            add_and_norm(place, shape, residual, update, layer.attended_gain, layer.mlp_gain, normed)
            gated_linear(place, shape, normed, layer.gate_up, row_of(workspace.gates, 0), gated)
            linear(place, gated, layer.down, update)
            update_gain = layer.mlp_output_gain
        add_and_norm(place, shape, residual, update, update_gain, head[0].gain, normed)
        linear(place, normed, head[0].matrix, logits)
        return revision

    try:
        return njit(_signature(), nogil=True, cache=True, **KERNEL_OPTIONS)(decoder_pass)
    except (RuntimeError, OSError):  # No folder for the cache can be written, or its disk is full.
        return njit(_signature(), nogil=True, **KERNEL_OPTIONS)(decoder_pass)


def _signature() -> tuple[Any, ...]:
    """The same for every model. With it the pass is built at once, and never again for an argument of another type."""
    numbers, table = np.zeros(1, np.int64), np.zeros((1, 1), np.float32)
    shape = Shape(1, 1, 1, 1, 1, np.float32(1), np.float32(1), False)
    model = shape, np.zeros(1, LAYER), np.zeros(1, HEAD)
    rows = Activations(*[table] * len(Activations._fields))
    operands = numbers, Workspace(table, table), *model, rows, (table, table), numbers[None], 0, table, numbers
    return tuple(map(typeof, operands))
