"""Memory for blocks of state, reused once nothing refers to it.

The system clears and maps fresh memory a page at a time, which takes longer than reading and checking a block.
"""

import mmap
import sys
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

_MOST_SPARE_BYTES = 384 * 2**20
# Sizes are rounded up to this, with room for a header, so that a block's file and its tensors fit the same buffer.
_GRAIN, _HEADER = 2**16, 2**12
_ALIGNMENT, _HUGE_PAGE = 64, 2**21

# There is no lock, as a buffer can come back in the middle of anything. A deque's appends and pops are atomic.
_spare: dict[int, deque[NDArray[np.uint8]]] = {}


def borrow(size: int) -> NDArray[np.uint8]:
    """Bytes of any value that start on a cache line. They go back when the last view of them does."""
    capacity = -(-(size + _HEADER) // _GRAIN) * _GRAIN
    try:
        raw = _spare[capacity].pop()
    except LookupError:
        raw = _fresh(capacity)
    # Through a memoryview, so that numpy makes the loan, and not `raw`, the base of every view.
    loan = np.frombuffer(raw.data, np.uint8, size, -raw.ctypes.data % _ALIGNMENT)
    weakref.finalize(loan, _take_back, raw).atexit = False
    return loan


def spare_bytes() -> int:
    return sum(size * len(buffers) for size, buffers in _spare.copy().items())


def _fresh(size: int) -> NDArray[np.uint8]:
    """In huge pages as far as it fills them, since one is mapped much sooner than its 512 small ones."""
    if sys.platform != "linux" or size < _HUGE_PAGE:
        return np.empty(size, np.uint8)
    try:
        mapping = mmap.mmap(-1, size + _HUGE_PAGE, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(error.strerror) from error
    whole = np.frombuffer(mapping, np.uint8)
    start = -whole.ctypes.data % _HUGE_PAGE
    with suppress(OSError):  # A kernel may be built without them.
        mapping.madvise(mmap.MADV_HUGEPAGE, start, size - size % _HUGE_PAGE)
    return whole[start : start + size]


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
