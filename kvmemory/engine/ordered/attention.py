"""Causal grouped-query attention over paged float16 state, with or without a window."""

from typing import Any

import numpy as np

from ..base import BLOCK_TOKENS
from .kernels import VECTOR_BYTES, exp, norm_scale, row_of, total
from .layout import STRIP, Floats, Records, Shape, padded, table
from .matmul import TILE_ROWS, multiply
from .simd import LANES, Address, addresses, floats, if_less, kernel, lane, load, splat, store, store_half
from .thread_pool import JOB, THREADS, Place, claim

# Up to this many queries go through the state together, so that it is read that much less often.
_QUERIES_A_JOB = 8 * TILE_ROWS
# The keys of this many tokens share their cache lines, so one thread writes them all.
_TOKENS_A_JOB = 32
_HALF_LIMIT = 65504


def scratch(shape: Shape, length: int) -> Floats:
    """One thread's workspace for a job over `length` tokens. Each row holds a query, its result, then its scores."""
    return table(_QUERIES_A_JOB, 2 * padded(shape.head_size) + length)


@kernel
def _keys(pages: Address, index: int, shape: Shape, layer: int, group: int) -> Address:
    keys = addresses(pages)[2 * (index * shape.pairs + shape.pair)]
    return int(keys + (layer * shape.groups + group) * BLOCK_TOKENS * 2 * shape.head_size)


@kernel
def _values(pages: Address, index: int, shape: Shape, layer: int, group: int) -> Address:
    values = addresses(pages)[2 * (index * shape.pairs + shape.pair) + 1]
    return int(values + (layer * shape.groups + group) * BLOCK_TOKENS * 2 * padded(shape.head_size))


@kernel
def _norm_head(head: Address, gain: Address, shape: Shape) -> None:
    if gain:
        x, scale = floats(head), norm_scale(head, shape.head_size, shape.epsilon)
        for i in range(shape.head_size):
            x[i] = x[i] * scale * floats(gain)[i]


@kernel
def _rotate(head: Address, gain: Address, turns: Address, shape: Shape) -> None:
    """Norms one query or key if there is a gain, and turns it to its position."""
    x, turn, half = floats(head), floats(turns), shape.turned // 2
    _norm_head(head, gain, shape)
    for i in range(half):
        a, b, cosine, sine = x[i], x[half + i], turn[i], turn[half + i]
        x[i], x[half + i] = a * cosine - b * sine, b * cosine + a * sine


@kernel
def rotate_and_keep(place: Place, shape: Shape, qkv: Floats, turns: Floats, spans: Records, layer: Any) -> None:
    """Rotates queries and keys to their positions, and puts keys and values in the states."""
    jobs = 0
    for span in spans:
        jobs += shape.groups * _runs(span)
    while claim(place, jobs):
        run, group = divmod(place[JOB], shape.groups)
        for span in spans:
            if 0 <= run < _runs(span):
                first = run * _TOKENS_A_JOB - span.start % _TOKENS_A_JOB
                for token in range(max(first, 0), min(first + _TOKENS_A_JOB, span.rows)):
                    row = span.first + token
                    if not _keep(shape, row_of(qkv, row), row_of(turns, row), span, token, layer, group):
                        span.overflow = 1
            run -= _runs(span)


@kernel
def _runs(span: Any) -> int:
    return -(-(span.start % _TOKENS_A_JOB + span.rows) // _TOKENS_A_JOB)


@kernel
def _keep(shape: Shape, qkv: Address, turns: Address, span: Any, token: int, layer: Any, group: int) -> bool:
    """For one token and one group of heads. Says whether its key and value fit in float16."""
    size, sharing = shape.head_size, shape.heads // shape.groups
    for head in range(group * sharing, (group + 1) * sharing):
        _rotate(qkv + 4 * size * head, layer.query_gain, turns, shape)
    if layer.shared:
        return True
    at = qkv + 4 * (padded(shape.heads * size) + group * size)
    _rotate(at, layer.key_gain, turns, shape)
    _norm_head(at + 4 * padded(shape.groups * size), layer.value_gain, shape)
    key, value = floats(at), floats(at + 4 * padded(shape.groups * size))
    index, slot = divmod(span.start + token, BLOCK_TOKENS)
    keys = _keys(span.pages, index, shape, layer.index, group) + 2 * slot
    values = _values(span.pages, index, shape, layer.index, group) + 2 * slot * padded(size)
    fits = True
    for i in range(size):
        store_half(keys + 2 * i * BLOCK_TOKENS, key[i])
        store_half(values + 2 * i, value[i])
        fits &= (abs(key[i]) <= _HALF_LIMIT) & (abs(value[i]) <= _HALF_LIMIT)
    return fits


@kernel
def _weigh(scores: Address, first: int, end: int, width: int, scale: np.float32) -> np.float32:
    """Turns scores into softmax weights that are not yet divided by their sum, and returns that sum.

    Tokens before `first`, and from `end` to `width`, weigh exactly zero. That leaves a chain unchanged, so the other
    tokens of a pass cannot move this one's bits.
    """
    for token in range(first):
        floats(scores)[token] = -np.inf
    for token in range(end, width):
        floats(scores)[token] = -np.inf
    tops = load(scores)
    for at in range(scores, scores + 4 * width, VECTOR_BYTES):
        tops = if_less(tops, load(at), load(at), tops)
    top = lane(tops, 0)
    for index in range(LANES):
        top = max(top, lane(tops, index))
    sums = splat(0)
    for at in range(scores, scores + 4 * width, VECTOR_BYTES):
        weights = exp((load(at) - splat(top)) * splat(scale))
        store(at, weights)
        sums = sums + weights
    return total(sums)


@kernel
def _oldest(position: int, window: int) -> int:
    """The first token that this position sees."""
    return max(position + 1 - window, 0) if window else 0


@kernel
def _batches(place: Place, shape: Shape, span: Any) -> tuple[int, int]:
    """The size and number of equal batches of a group's queries: whole tiles, unless threads would lack a job."""
    queries = span.rows * (shape.heads // shape.groups)
    if not queries:
        return 0, 0
    batches = max(-(-queries // _QUERIES_A_JOB), place[THREADS] // shape.groups)
    if queries > TILE_ROWS and shape.groups * batches % place[THREADS]:
        batches += 1
    count = -(-queries // batches)
    if count > TILE_ROWS:
        count = -(-count // TILE_ROWS) * TILE_ROWS
    return count, -(-queries // count)


@kernel
def attend(place: Place, shape: Shape, qkv: Floats, spans: Records, layer: Any, workspace: Floats, out: Floats) -> None:
    jobs = 0
    for span in spans:
        jobs += shape.groups * _batches(place, shape, span)[1]
    # A thread's jobs only ever go up, so it walks through the spans once.
    index = passed = 0
    while claim(place, jobs):
        count, batches = _batches(place, shape, spans[index])
        while place[JOB] >= passed + shape.groups * batches:
            index, passed = index + 1, passed + shape.groups * batches
            count, batches = _batches(place, shape, spans[index])
        group, batch = divmod(place[JOB] - passed, batches)
        rows = min(count, spans[index].rows * (shape.heads // shape.groups) - batch * count)
        _attend(shape, qkv, spans[index], layer, group, batch * count, rows, workspace, out)


@kernel
def _attend(
    shape: Shape, qkv: Floats, span: Any, layer: Any, group: int, first: int, rows: int, workspace: Floats, out: Floats
) -> None:
    """For `rows` of a group's queries, from the span's `first` on."""
    size, sharing, pages, start = shape.head_size, shape.heads // shape.groups, span.pages, span.start
    width, stride = padded(size), workspace.strides[0]
    queries, results, scores = row_of(workspace, 0), row_of(workspace, 0) + 4 * width, row_of(workspace, 0) + 8 * width
    # Scores begin with a whole page, so a token's lane in the softmax follows from its position alone.
    opening = _oldest(start + first // sharing, layer.window) // BLOCK_TOKENS
    skipped = opening * BLOCK_TOKENS
    seen = start + (first + rows - 1) // sharing + 1 - skipped
    used = -(-seen // BLOCK_TOKENS)
    for row in range(rows):
        token, head = divmod(first + row, sharing)
        query = floats(row_of(qkv, span.first + token) + 4 * size * (group * sharing + head))
        for i in range(size):
            floats(queries + row * stride)[i] = query[i]
    for index in range(used):
        keys = _keys(pages, opening + index, shape, layer.index, group)
        ahead = _keys(pages, opening + min(index + 1, used - 1), shape, layer.index, group)
        target = scores + 4 * BLOCK_TOKENS * index
        multiply(rows, queries, stride, keys, 2 * BLOCK_TOKENS, target, stride, size, False, ahead)
    for row in range(rows):
        position = start + (first + row) // sharing
        oldest, end = _oldest(position, layer.window) - skipped, position + 1 - skipped
        # The query has served, so its first slot keeps the sum.
        weight = _weigh(scores + row * stride, oldest, end, LANES * -(-seen // LANES), shape.score_scale)
        floats(queries + row * stride)[0] = weight
    for index in range(used):
        values = _values(pages, opening + index, shape, layer.index, group)
        following = _values(pages, opening + min(index + 1, used - 1), shape, layer.index, group)
        weights, lines = scores + 4 * BLOCK_TOKENS * index, min(BLOCK_TOKENS, seen - BLOCK_TOKENS * index)
        for column in range(0, width, STRIP):
            strip, target, ahead = values + 2 * column, results + 4 * column, following + 2 * column * BLOCK_TOKENS
            multiply(rows, weights, stride, strip, 2 * width, target, stride, lines, index > 0, ahead)
    for row in range(rows):
        token, head = divmod(first + row, sharing)
        result, weight = floats(results + row * stride), floats(queries + row * stride)[0]
        attended = floats(row_of(out, span.first + token) + 4 * size * (group * sharing + head))
        for i in range(size):
            attended[i] = result[i] / weight
