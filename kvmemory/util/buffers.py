"""Memory for blocks of state, reused once nothing refers to it.

The system clears and maps fresh memory a page at a time, which takes longer than reading and checking a block.
"""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

_MOST_SPARE_BYTES = 384 * 2**20
# Sizes are rounded up to this, with room for a header, so that a block's file and its tensors fit the same buffer.
_GRAIN, _HEADER = 2**16, 2**12
_ALIGNMENT = 64

# There is no lock, as a buffer can come back in the middle of anything. A deque's appends and pops are atomic.
_spare: dict[int, deque[NDArray[np.uint8]]] = {}


def borrow(size: int) -> NDArray[np.uint8]:
    """Bytes of any value that start on a cache line. They go back when the last view of them does."""
    capacity = -(-(size + _HEADER) // _GRAIN) * _GRAIN
    try:
        raw = _spare[capacity].pop()
    except LookupError:
        raw = np.empty(capacity, np.uint8)
    # Through a memoryview, so that numpy makes the loan, and not `raw`, the base of every view.
    loan = np.frombuffer(raw.data, np.uint8, size, -raw.ctypes.data % _ALIGNMENT)
    weakref.finalize(loan, _take_back, raw).atexit = False
    return loan


def spare_bytes() -> int:
    return sum(size * len(buffers) for size, buffers in _spare.copy().items())


def _take_back(raw: NDArray[np.uint8]) -> None:
    # The size that came back last goes to the end, so the longest unused is the first to be dropped.
    _spare[len(raw)] = same = _spare.pop(len(raw), deque())
    same.append(raw)
    excess = spare_bytes() - _MOST_SPARE_BYTES
    for size, buffers in _spare.copy().items():
        with suppress(IndexError):
            while excess > 0:
                buffers.popleft()
                excess -= size
