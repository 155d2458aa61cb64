"""Causal grouped-query attention over paged float16 state."""

import numpy as np
from numpy.typing import NDArray

from ..base import BLOCK_TOKENS
from .crew import JOB, Place, claim
from .kernels import VECTOR_BYTES, exp, row_of, total
from .lanes import LANES, Address, floats, if_less, kernel, lane, load, splat, store, store_half
from .layout import FLOAT16, STRIP, Floats, Shape, aligned_zeros, padded
from .tiles import TILE_ROWS, multiply

Pages = NDArray[np.int64]

# The queries of this many tokens go through the state together, so that it is read that much less often.
_TOKENS_A_JOB = 2 * TILE_ROWS
_HALF_LIMIT = 65504


def scratch(shape: Shape, length: int) -> Floats:
    """One thread's room for a job over `length` tokens. Each row holds a query, its result, then its scores."""
    width = 2 * padded(shape.head_size) + padded(length) + LANES
    return aligned_zeros((_TOKENS_A_JOB * shape.heads // shape.groups, width), np.float32)


@kernel
def _page(pages: Pages, index: int, shape: Shape, layer: int, group: int) -> tuple[Address, Address, int]:
    """One group's keys and values in a page, and the bytes from one token's value to the next."""
    value_row = 2 * padded(shape.head_size)
    before = (layer * shape.groups + group) * BLOCK_TOKENS
    return pages[index, 0] + before * 2 * shape.head_size, pages[index, 1] + before * value_row, value_row


@kernel
def rotate_and_keep(
    place: Place, shape: Shape, qkv: Floats, turns: Floats, pages: Pages, layer: int, start: int, overflow: Pages
) -> None:
    """Rotates queries and keys to their positions, and puts keys and values in the state."""
    size, half = shape.head_size, shape.head_size // 2
    while claim(place, len(qkv)):
        row = place[JOB]
        turn = floats(row_of(turns, row))
        for head in range(shape.heads + shape.groups):
            x = floats(row_of(qkv, row) + 4 * size * head)
            for i in range(half):
                a, b, cosine, sine = x[i], x[half + i], turn[i], turn[half + i]
                x[i], x[half + i] = a * cosine - b * sine, b * cosine + a * sine
        index, slot = divmod(start + row, BLOCK_TOKENS)
        fits = True
        for group in range(shape.groups):
            key = floats(row_of(qkv, row) + 4 * size * (shape.heads + group))
            value = floats(row_of(qkv, row) + 4 * size * (shape.heads + shape.groups + group))
            keys, values, value_row = _page(pages, index, shape, layer, group)
            for i in range(size):
                store_half(keys + 2 * (i * BLOCK_TOKENS + slot), key[i])
                store_half(values + slot * value_row + 2 * i, value[i])
                fits &= (abs(key[i]) <= _HALF_LIMIT) & (abs(value[i]) <= _HALF_LIMIT)
        if not fits:
            overflow[0] = 1


@kernel
def _weigh(scores: Address, seen: int, width: int, scale: np.float32) -> np.float32:
    """Turns scores into softmax weights that are not yet divided by their sum, and returns that sum.

    Tokens from `seen` to `width` weigh exactly zero. That leaves a chain unchanged, so a later token in the same
    pass cannot move an earlier one's bits.
    """
    for token in range(seen, width):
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
def attend(
    place: Place, shape: Shape, qkv: Floats, pages: Pages, layer: int, start: int, room: Floats, out: Floats
) -> None:
    size, sharing = shape.head_size, shape.heads // shape.groups
    width, stride = padded(size), room.strides[0]
    queries, results, scores = row_of(room, 0), row_of(room, 0) + 4 * width, row_of(room, 0) + 8 * width
    scale = np.float32(1) / np.sqrt(np.float32(size))
    batches = -(-len(qkv) // _TOKENS_A_JOB)
    while claim(place, shape.groups * batches):
        group, batch = divmod(place[JOB], batches)
        first = batch * _TOKENS_A_JOB
        tokens = min(_TOKENS_A_JOB, len(qkv) - first)
        rows, seen = tokens * sharing, start + first + tokens
        used = -(-seen // BLOCK_TOKENS)
        for row in range(rows):
            query = floats(row_of(qkv, first + row // sharing) + 4 * size * (group * sharing + row % sharing))
            for i in range(size):
                floats(queries + row * stride)[i] = query[i]
        for index in range(used):
            keys, _, _ = _page(pages, index, shape, layer, group)
            target = scores + 4 * BLOCK_TOKENS * index
            multiply(FLOAT16, rows, queries, stride, keys, 2 * BLOCK_TOKENS, target, stride, size, False)
        for row in range(rows):
            # The query has served, so its first slot keeps the sum.
            visible = start + first + row // sharing + 1
            floats(queries + row * stride)[0] = _weigh(scores + row * stride, visible, LANES * -(-seen // LANES), scale)
        for index in range(used):
            _, values, value_row = _page(pages, index, shape, layer, group)
            weights, depth = scores + 4 * BLOCK_TOKENS * index, min(BLOCK_TOKENS, seen - BLOCK_TOKENS * index)
            for column in range(0, width, STRIP):
                strip, target = values + 2 * column, results + 4 * column
                multiply(FLOAT16, rows, weights, stride, strip, value_row, target, stride, depth, index > 0)
        for row in range(rows):
            result, weight = floats(results + row * stride), floats(queries + row * stride)[0]
            head = floats(row_of(out, first + row // sharing) + 4 * size * (group * sharing + row % sharing))
            for i in range(size):
                head[i] = result[i] / weight
