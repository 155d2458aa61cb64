"""How fast this many threads can read memory and do nothing with it. Decoding reads every weight for each token.

The limit is the quickest of six ways to read as many bytes as the weights have.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from common import timed
from numba import njit

from kvmemory.engine.ordered.simd import fetch, lane, load, splat

_AHEAD = 2**14


@njit(nogil=True)
def _read(start: int, size: int, streams: int, fetching: bool) -> float:
    sums, length = splat(0), size // streams // 128 * 128
    for offset in range(0, length, 128):
        for stream in range(streams):
            at = start + stream * length + offset
            if fetching:
                fetch(at + _AHEAD)
                fetch(at + _AHEAD + 64)
            sums = sums + (load(at) + load(at + 64))
    return lane(sums, 0)


class Reader:
    def __init__(self, size: int, threads: int) -> None:
        self._memory, self._pool = np.ones(size // 4, np.float32), ThreadPoolExecutor(threads)
        self._part = size // threads // 64 * 64 - 64
        self._starts = [-(-self._memory.ctypes.data // 64) * 64 + index * self._part for index in range(threads)]
        self._once(1, False)

    def seconds(self) -> float:
        """For all of it, in whichever way is quickest on this processor."""
        ways = [(streams, fetching) for streams in (1, 2, 4) for fetching in (False, True)]
        return min(sum(timed(self._once, *way) for _ in range(4)) / 4 for way in ways)

    def _once(self, streams: int, fetching: bool) -> None:
        list(self._pool.map(lambda start: _read(start, self._part, streams, fetching), self._starts))
