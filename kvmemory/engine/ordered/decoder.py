"""One pass of the decoder, compiled whole and cached between runs."""

from functools import cache
from typing import Any

import numpy as np
from numba import njit, typeof

from .attention import attend, rotate_and_keep
from .compiling import cached, revision
from .kernels import add_and_norm, move_rows, row_of
from .layout import HEAD, LAYER, SPAN, STRIP_RECORD, Activations, Floats, Model, Records, Shape, Workspace
from .linear import gated_linear, linear
from .simd import KERNEL_OPTIONS, kernel
from .thread_pool import Place, claim


@cache
def compiled_pass() -> Any:
    built = revision()

    # Rename it with any class of its arguments: numba unpickles an old cache of this name before it checks its age.
    def shared_pass(
        place: Place,
        workspace: Workspace,
        model: Model,
        rows: Activations,
        turns: tuple[Floats, Floats],
        spans: Records,
        scored: Records,
        logits: Floats,
    ) -> int:
        """`scored` has the end of each of the `spans`, if any, whose logits are wanted, and their rows of `logits`."""
        shape, strips, layers, head = model
        residual, update, normed, qkv, attended, gated, _ = rows
        rounded, update_gain = row_of(rows.rounded, 0), 0
        for layer in layers:
            add_and_norm(place, shape, residual, update, update_gain, layer.attention_gain, normed)
            linear(place, normed, rounded, strips, layer.query_key_value, qkv)
            rotate_and_keep(place, shape, qkv, turns[layer.rotary], spans, layer)
            if layer.index == len(layers) - 1:
                # The state is complete. What follows serves only the logits, so only their tokens go on.
                if not len(logits):
                    return built
                _gather(place, spans, scored, residual, qkv)
                spans, count = scored, len(logits)
                residual, update, normed = residual[:count], update[:count], normed[:count]
                attended, gated = attended[:count], gated[:count]
            attend(place, shape, qkv, spans, layer, workspace.attention, attended)
            linear(place, attended, rounded, strips, layer.output, update)
            add_and_norm(place, shape, residual, update, layer.attended_gain, layer.mlp_gain, normed)
            gated_linear(place, shape, normed, rounded, strips, layer.gate_up, row_of(workspace.gates, 0), gated)
            linear(place, gated, rounded, strips, layer.down, update)
            update_gain = layer.mlp_output_gain
        add_and_norm(place, shape, residual, update, update_gain, head[0].gain, normed)
        linear(place, normed, rounded, strips, head[0].matrix, logits)
        return built

    return cached(njit, _signature(), shared_pass, nogil=True, **KERNEL_OPTIONS)


@kernel
def _gather(place: Place, spans: Records, scored: Records, residual: Floats, qkv: Floats) -> None:
    while claim(place, 1):
        for index in range(len(spans)):
            span, end = spans[index], scored[index]
            source = span.first + span.rows - end.rows
            for table in residual, qkv:
                move_rows(row_of(table, source), row_of(table, end.first), end.rows * table.strides[0])


def _signature() -> tuple[Any, ...]:
    """The same for every model. With it the pass is built at once, and never again for an argument of another type."""
    table, spans = np.zeros((1, 1), np.float32), np.zeros(1, SPAN)
    shape = Shape(1, 1, 1, 1, 1, np.float32(1), np.float32(1), False)
    model = Model(shape, np.zeros(1, STRIP_RECORD), np.zeros(1, LAYER), np.zeros(1, HEAD))
    rows = Activations(*[table] * len(Activations._fields))
    operands = np.zeros(1, np.int64), Workspace(table, table), model, rows, (table, table), spans, spans, table
    return tuple(map(typeof, operands))
