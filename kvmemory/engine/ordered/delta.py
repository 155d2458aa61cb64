"""Qwen 3.5's gated delta layer, between its two matrices. Addresses and strides are in bytes.

Each head keeps a matrix S, with a line for each number of a key. For each token, in order:

    q, k, v = silu(the convolution of the last few tokens' projections), with q and k of length one
    S       = decay * S + outer(k, change), where change = strength * (v - k @ (decay * S))
    output  = norm(q @ S) * silu(z)

Lanes spread across the columns of S, and threads across heads, so every sum is one chain. A pass reads one copy of the
recurrent state and writes another, so a pass that is run again, or whose tokens are taken back, has changed nothing.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import cfunc, types

from .compiling import cached, revision
from .kernels import VECTOR_BYTES, activate, copy_floats, exp, norm_scale, sigmoid
from .layout import DELTA, SPAN, padded
from .simd import LANES, Address, Lanes, floats, fma, if_less, kernel, load, record_at, splat, store
from .thread_pool import JOB, Place, claim

_SPAN_BYTES = SPAN.itemsize
_delta_at, _span_at = record_at(DELTA), record_at(SPAN)
# A matrix is held as bands of this many columns, each of which stays in the first-level cache for all the tokens.
_BAND = 4 * LANES


@kernel
def channels(delta: Any) -> int:
    """The numbers of a token's queries, keys and values."""
    return int(2 * delta["key_heads"] * delta["key_size"] + delta["value_heads"] * delta["value_size"])


@kernel
def state_width(delta: Any) -> int:
    """The numbers that a layer keeps: each head's matrix, then the projections that the convolution still needs."""
    return int(delta["value_heads"] * delta["key_size"] * delta["value_size"] + (delta["taps"] - 1) * channels(delta))


@kernel
def journal_width(delta: Any) -> int:
    """What a layer notes of a token: its projections, then each head's key, change and decay."""
    return int(channels(delta) + delta["value_heads"] * (delta["key_size"] + delta["value_size"] + LANES))


@kernel
def _matrix(delta: Any, state: Address, layer: int, head: int) -> Address:
    return int(state + 4 * (layer * state_width(delta) + head * delta.key_size * delta.value_size))


@kernel
def _history(delta: Any, state: Address, layer: int) -> Address:
    return _matrix(delta, state, layer, delta.value_heads)


@kernel
def _entry(delta: Any, journal: Address, row: int, layer: int) -> Address:
    return int(journal + 4 * (row * delta.layers + layer) * journal_width(delta))


@kernel
def _note(delta: Any, entry: Address, head: int) -> Address:
    return int(entry + 4 * (channels(delta) + head * (delta.key_size + delta.value_size + LANES)))


@kernel
def _band(delta: Any) -> int:
    return LANES if delta.value_size % _BAND else _BAND


@kernel
def _projection(delta: Any, history: Address, x: Address, x_row: int, row: int) -> Address:
    """Rows before the first are in the history."""
    return int(x + row * x_row if row >= 0 else history + 4 * (delta.taps - 1 + row) * channels(delta))


@kernel
def _softplus(x: Lanes) -> Lanes:
    """max(x, 0) + log(1 + y), for y = exp(-|x|). That logarithm is 2 * atanh(y / (2 + y))."""
    y = exp(if_less(x, splat(0), x, splat(0) - x))
    ratio = y / (splat(2) + y)
    series = splat(2 / 15)
    for coefficient in (2 / 13, 2 / 11, 2 / 9, 2 / 7, 2 / 5, 2 / 3, 2.0):
        series = fma(series, ratio * ratio, splat(coefficient))
    return fma(series, ratio, if_less(x, splat(0), splat(0), x))


@kernel
def mix(
    place: Place, settings: Address, count: int, x: Address, x_row: int, out: Address, out_row: int, spans: Address
) -> None:
    """A row of `x` has the projections, then z, the strengths and the decays, each from a strip of its own on."""
    delta = _delta_at(settings)
    sharing, key_bytes = delta.value_heads // delta.key_heads, 4 * delta.key_size
    while claim(place, count * delta.key_heads):
        index, group = divmod(place[JOB], delta.key_heads)
        span = _span_at(spans + index * _SPAN_BYTES)
        rows, outputs = x + span.first * x_row, out + span.first * out_row
        query, key = group * key_bytes, (delta.key_heads + group) * key_bytes
        for at in query, key:
            _convolve(delta, span, rows, x_row, at, delta.key_size)
        for row in range(rows, rows + span.rows * x_row, x_row):
            _rescale(row + query, delta.key_size, np.float32(delta.key_size))
            _rescale(row + key, delta.key_size, np.sqrt(np.float32(delta.key_size)))
        for member in range(sharing):
            head = group + member * delta.key_heads if delta.tiled else group * sharing + member
            value = 2 * delta.key_heads * key_bytes + 4 * head * delta.value_size
            _convolve(delta, span, rows, x_row, value, delta.value_size)
            for column in range(0, delta.value_size, _band(delta)):
                _recur(delta, span, head, column, rows, x_row, (query, key, value), outputs, out_row)
            for row in range(span.rows):
                at = 4 * head * delta.value_size
                _gate(delta, outputs + row * out_row + at, rows + row * x_row + 4 * padded(channels(delta)) + at)


@kernel
def _convolve(delta: Any, span: Any, x: Address, x_row: int, first: int, width: int) -> None:
    """In place, for `width` channels from the byte `first` on. So the last row goes first."""
    history, following = _history(delta, span.before, delta.index), _history(delta, span.after, delta.index)
    stride = 4 * channels(delta)
    for slot in range(delta.taps - 1):
        kept = _projection(delta, history, x, x_row, span.rows - delta.taps + 1 + slot)
        copy_floats(kept + first, following + slot * stride + first, width)
    for row in range(span.rows - 1, -1, -1):
        if span.journal:
            copy_floats(x + row * x_row + first, _entry(delta, span.journal, row, delta.index) + first, width)
        for at in range(first, first + 4 * width, VECTOR_BYTES):
            mixed = splat(0)
            for tap in range(delta.taps):
                earlier = _projection(delta, history, x, x_row, row - delta.taps + 1 + tap)
                mixed = fma(load(earlier + at), load(delta.filters + tap * stride + at), mixed)
            store(x + row * x_row + at, activate(mixed, False))


@kernel
def _rescale(x: Address, width: int, divisor: np.float32) -> None:
    """To a mean square of one, and then divided."""
    scale = splat(norm_scale(x, width, np.float32(1e-6) / np.float32(width)) / divisor)
    for at in range(x, x + 4 * width, VECTOR_BYTES):
        store(at, load(at) * scale)


@kernel
def _recur(
    delta: Any,
    span: Any,
    head: int,
    column: int,
    x: Address,
    x_row: int,
    places: tuple[int, int, int],
    out: Address,
    out_row: int,
) -> None:
    """Takes one band of a head's matrix through the span's tokens. `places` are those of q, k and v in a row."""
    line, size = 4 * _band(delta), delta.key_size
    # The band is four vectors wide. In a narrow one, all four are the same.
    one = VECTOR_BYTES if _band(delta) == _BAND else 0
    two, three = 2 * one, 3 * one
    source = _matrix(delta, span.before, delta.index, head) + 4 * column * size
    target = _matrix(delta, span.after, delta.index, head) + 4 * column * size
    strengths = 4 * (padded(channels(delta)) + padded(delta.value_heads * delta.value_size))
    decays = strengths + 4 * padded(delta.value_heads)
    for row in range(span.rows):
        token = x + row * x_row
        query, key, value = floats(token + places[0]), floats(token + places[1]), token + places[2] + 4 * column
        strength = sigmoid(splat(floats(token + strengths)[head]))
        step = _softplus(splat(floats(token + decays)[head] + floats(delta.step_biases)[head]))
        decay = exp(splat(floats(delta.rates)[head]) * step)

        a = b = c = d = splat(0)
        for i in range(size):
            at, k = source + i * line, splat(key[i])
            a, b = fma(k, load(at), a), fma(k, load(at + one), b)
            c, d = fma(k, load(at + two), c), fma(k, load(at + three), d)
        change = (
            strength * (load(value) - decay * a),
            strength * (load(value + one) - decay * b),
            strength * (load(value + two) - decay * c),
            strength * (load(value + three) - decay * d),
        )

        a = b = c = d = splat(0)
        for i in range(size):
            at, k, q = source + i * line, splat(key[i]), splat(query[i])
            updated = (
                fma(k, change[0], decay * load(at)),
                fma(k, change[1], decay * load(at + one)),
                fma(k, change[2], decay * load(at + two)),
                fma(k, change[3], decay * load(at + three)),
            )
            _store_band(target + i * line, one, updated)
            a, b, c, d = fma(q, updated[0], a), fma(q, updated[1], b), fma(q, updated[2], c), fma(q, updated[3], d)
        _store_band(out + row * out_row + 4 * (head * delta.value_size + column), one, (a, b, c, d))
        source = target

        if span.journal:
            note = _note(delta, _entry(delta, span.journal, row, delta.index), head)
            copy_floats(token + places[1], note, size)
            _store_band(note + 4 * (size + column), one, change)
            store(note + 4 * (size + delta.value_size), decay)


@kernel
def _store_band(at: Address, step: int, band: tuple[Lanes, Lanes, Lanes, Lanes]) -> None:
    store(at, band[0])
    store(at + step, band[1])
    store(at + 2 * step, band[2])
    store(at + 3 * step, band[3])


@kernel
def _gate(delta: Any, x: Address, z: Address) -> None:
    scale = splat(norm_scale(x, delta.value_size, delta.epsilon))
    for at in range(0, 4 * delta.value_size, VECTOR_BYTES):
        store(x + at, load(x + at) * scale * load(delta.gain + at) * activate(load(z + at), False))


@cache
def compiled_replay() -> Any:
    built = revision()

    def replay(settings: Address, before: Address, after: Address, journal: Address, rows: int) -> int:
        """Makes the state after the first `rows` tokens of a journal, with the operations that `_recur` used."""
        delta = _delta_at(settings)
        for layer in range(delta.layers):
            for head in range(delta.value_heads):
                for column in range(0, delta.value_size, _band(delta)):
                    _replay_band(delta, layer, head, column, before, after, journal, rows)
            history, entries = _history(delta, before, layer), _entry(delta, journal, 0, layer)
            for slot in range(delta.taps - 1):
                stride = 4 * delta.layers * journal_width(delta)
                kept = _projection(delta, history, entries, stride, rows - delta.taps + 1 + slot)
                copy_floats(kept, _history(delta, after, layer) + 4 * slot * channels(delta), channels(delta))
        return built

    return cached(cfunc, types.int64(*[types.int64] * 5), replay, error_model="numpy", _nrt=False)


@kernel
def _replay_band(
    delta: Any, layer: int, head: int, column: int, before: Address, after: Address, journal: Address, rows: int
) -> None:
    line, size = 4 * _band(delta), delta.key_size
    source = _matrix(delta, before, layer, head) + 4 * column * size
    target = _matrix(delta, after, layer, head) + 4 * column * size
    for row in range(rows):
        note = _note(delta, _entry(delta, journal, row, layer), head)
        change, decay = note + 4 * (size + column), load(note + 4 * (size + delta.value_size))
        for i in range(size):
            k = splat(floats(note)[i])
            for at in range(0, line, VECTOR_BYTES):
                store(target + i * line + at, fma(k, load(change + at), decay * load(source + i * line + at)))
        source = target
