"""The steps that only some models take, and that treat each row alone. Addresses and strides are in bytes.

Each changes `x` in place, from the same row of `y`. They have the operands that `compiled_step` gives every step.
"""

import numpy as np

from .kernels import VECTOR_BYTES, activate, exp, norm_scale, sigmoid
from .layout import ROWWISE
from .simd import Address, if_less, kernel, load, record_at, splat, store
from .thread_pool import JOB, Place, claim

_step_at = record_at(ROWWISE)


@kernel
def gate_attention(
    place: Place, settings: Address, rows: int, x: Address, x_row: int, y: Address, y_row: int, spans: Address
) -> None:
    """x *= sigmoid(y)."""
    step = _step_at(settings)
    while claim(place, rows):
        attended, gate = x + place[JOB] * x_row, y + place[JOB] * y_row + 4 * step.first
        for at in range(0, 4 * step.width, VECTOR_BYTES):
            store(attended + at, load(attended + at) * sigmoid(load(gate + at)))


@kernel
def mix_layer_inputs(
    place: Place, settings: Address, rows: int, x: Address, x_row: int, y: Address, y_row: int, spans: Address
) -> None:
    """x = (x + norm(y * scale)) / sqrt(2), for each layer's part of a row."""
    step = _step_at(settings)
    while claim(place, rows):
        for start in range(0, 4 * step.parts * step.width, 4 * step.width):
            embedded, projected = x + place[JOB] * x_row + start, y + place[JOB] * y_row + start
            for at in range(projected, projected + 4 * step.width, VECTOR_BYTES):
                store(at, load(at) * splat(step.scale))
            scale = splat(norm_scale(projected, step.width, step.epsilon))
            for at in range(0, 4 * step.width, VECTOR_BYTES):
                normed = load(projected + at) * scale * load(step.gain + at)
                store(embedded + at, (normed + load(embedded + at)) * splat(np.sqrt(np.float32(0.5))))


@kernel
def gate_layer_input(
    place: Place, settings: Address, rows: int, x: Address, x_row: int, y: Address, y_row: int, spans: Address
) -> None:
    """x = activation(x) * y."""
    step = _step_at(settings)
    while claim(place, rows):
        gate, layer_input = x + place[JOB] * x_row, y + place[JOB] * y_row + 4 * step.first
        for at in range(0, 4 * step.width, VECTOR_BYTES):
            store(gate + at, activate(load(gate + at), step.gelu != 0) * load(layer_input + at))


@kernel
def cap_logits(
    place: Place, settings: Address, rows: int, x: Address, x_row: int, y: Address, y_row: int, spans: Address
) -> None:
    """x = scale * tanh(x / scale). What is not finite becomes NaN, so that an overflow still shows."""
    step = _step_at(settings)
    while claim(place, rows):
        logits, cap = x + place[JOB] * x_row, splat(step.scale)
        for at in range(logits, logits + 4 * step.width, VECTOR_BYTES):
            logit = load(at)
            falling = exp(splat(-2) * if_less(logit, splat(0), splat(0) - logit, logit) / cap)
            size = cap * (splat(1) - falling) / (splat(1) + falling)
            store(at, if_less(logit, splat(0), splat(0) - size, size) + splat(0) * logit)
