"""One pass of the decoder, compiled whole and cached between runs."""

from functools import cache
from typing import Any

import numpy as np
from numba import njit, typeof

from .attention import attend, rotate_and_keep
from .compiling import cached, call_compiled, revision
from .kernels import add_and_norm, copy_floats, row_of
from .layout import HEAD, LAYER, SPAN, STRIP_RECORD, Activations, Floats, Model, Records, Shape, Workspace
from .linear import gated_linear, linear
from .simd import KERNEL_OPTIONS, kernel
from .thread_pool import Place, claim


@cache
def compiled_pass() -> Any:
    built = revision()

    # Rename it with any class of its arguments: numba unpickles an old cache of this name before it checks its age.
    def decoder_pass(
        place: Place,
        workspace: Workspace,
        model: Model,
        rows: Activations,
        turns: tuple[Floats, Floats],
        scored_turns: tuple[Floats, Floats],
        spans: Records,
        scored: Records,
        logits: Floats,
    ) -> int:
        """`scored` has the end of each of the `spans`, if any, whose logits are wanted, and their rows of `logits`."""
        shapes, strips, layers, heads = model
        residual, update, normed, qkv, attended, gated, layer_inputs, _ = rows
        head, rounded, unscaled = heads[0], row_of(rows.rounded, 0), np.float32(1)
        update_gain, scale = 0, unscaled
        if head.mix_inputs.kernel:
            linear(place, residual, rounded, strips, head.layer_inputs, qkv)
            _take(place, head.mix_inputs, len(residual), layer_inputs, qkv, spans)
        for layer in layers:
            shape = shapes[layer.local]
            add_and_norm(place, shape, residual, update, update_gain, scale, layer.attention_gain, normed)
            linear(place, normed, rounded, strips, layer.query_key_value, qkv)
            if layer.delta.kernel:
                _take(place, layer.delta, len(spans), qkv, attended, spans)
            else:
                rotate_and_keep(place, shape, qkv, turns[layer.local], spans, layer)
            if layer.completes:
                # What follows serves only the logits, so only their tokens go on.
                if not len(logits):
                    return built
                _gather(place, spans, scored, (residual, qkv, attended, layer_inputs))
                spans, turns, count = scored, scored_turns, len(logits)
                residual, update, normed = residual[:count], update[:count], normed[:count]
                attended, gated = attended[:count], gated[:count]
            if not layer.delta.kernel:
                attend(place, shape, qkv, spans, layer, workspace.attention, attended)
                _take(place, layer.gate, len(attended), attended, qkv, spans)
            linear(place, attended, rounded, strips, layer.output, update)
            add_and_norm(place, shape, residual, update, layer.attended_gain, unscaled, layer.mlp_gain, normed)
            gated_linear(place, shape, normed, rounded, strips, layer.gate_up, row_of(workspace.gates, 0), gated)
            linear(place, gated, rounded, strips, layer.down, update)
            update_gain, scale = layer.mlp_output_gain, layer.scale
            if layer.take_input.kernel:
                # Only the sum is used here, and not its norm.
                add_and_norm(place, shape, residual, update, update_gain, unscaled, layer.mlp_gain, normed)
                linear(place, residual, rounded, strips, layer.input_gate, gated)
                _take(place, layer.take_input, len(gated), gated, layer_inputs, spans)
                linear(place, gated, rounded, strips, layer.input_output, update)
                update_gain = layer.input_output_gain
        add_and_norm(place, shapes[0], residual, update, update_gain, scale, head.gain, normed)
        linear(place, normed, rounded, strips, head.matrix, logits)
        _take(place, head.cap, len(logits), logits, logits, spans)
        return built

    return cached(njit, _signature(), decoder_pass, nogil=True, **KERNEL_OPTIONS)


@kernel
def _take(place: Place, step: Any, count: int, x: Floats, y: Floats, spans: Records) -> None:
    """Takes a step if the model has it, for `count` rows or spans."""
    if step.kernel:
        tables = row_of(x, 0), x.strides[0], row_of(y, 0), y.strides[0]
        call_compiled(step.kernel, place.ctypes.data, step.settings, count, *tables, spans.ctypes.data)


@kernel
def _gather(place: Place, spans: Records, scored: Records, tables: tuple[Floats, ...]) -> None:
    while claim(place, 1):
        for index in range(len(spans)):
            span, end = spans[index], scored[index]
            source = span.first + span.rows - end.rows
            for table in tables:
                copy_floats(row_of(table, source), row_of(table, end.first), end.rows * table.shape[1])


def _signature() -> tuple[Any, ...]:
    """The same for every model. With it the pass is built at once, and never again for an argument of another type."""
    table, spans = np.zeros((1, 1), np.float32), np.zeros(1, SPAN)
    shape = Shape(1, 1, 1, 1, 1, 1, 1, np.float32(1), np.float32(1), False)
    model = Model((shape, shape), np.zeros(1, STRIP_RECORD), np.zeros(1, LAYER), np.zeros(1, HEAD))
    rows, turns = Activations(*[table] * len(Activations._fields)), (table, table)
    operands = np.zeros(1, np.int64), Workspace(table, table), model, rows, turns, turns, spans, spans, table
    return tuple(map(typeof, operands))
