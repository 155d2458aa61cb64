"""Threads that share one pass.

Every thread walks through the same steps. Within a step it claims jobs until none is left, and it leaves the step
when all of them are done. No job belongs to a thread beforehand, so a thread that starts late, or never, delays
nobody. numba's own pools do not serve: OpenMP's spinning starves other processes, and `workqueue` aborts when two
Python threads enter it.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from ...util.forks import renew_in_children
from .simd import I32, I64, call, instruction, kernel, pointer

# A thread's place in a pass: the address of the shared counts, the jobs of earlier steps, the job in hand or -1, and
# the number of threads.
Place = NDArray[np.int64]
_SHARED, _PASSED, JOB, THREADS = range(4)
_DONE = 128  # The count of finished jobs lies this many bytes after the count of claimed ones.
_SPINS = 4000


class ThreadPool:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self._helpers = ThreadPoolExecutor(max(self.threads - 1, 1), thread_name_prefix="kvmemory")

    def run(self, work: Callable[[int, Place], None]) -> None:
        """Calls `work(thread, place)` on each thread, and returns when every job is done."""
        counts = np.zeros(2 * _DONE, np.uint8)  # New for each pass: a late helper must find its own pass finished.

        def join(thread: int) -> None:
            work(thread, np.array([counts.ctypes.data, 0, -1, self.threads], np.int64))

        try:
            with suppress(RuntimeError):  # No helper starts once the interpreter is shutting down.
                for thread in range(1, self.threads):
                    self._helpers.submit(join, thread)
            join(0)
        except BaseException:
            join(0)  # After an interrupt too: the helpers must not outlast the memory that they write to.
            raise


@instruction(types.int64, types.int64)
def _read(builder: Any, address: Any) -> Any:
    return builder.load_atomic(pointer(builder, address, I64), "acquire", 8)


@instruction(types.void, types.int64)
def _increment(builder: Any, address: Any) -> None:
    builder.atomic_rmw("add", pointer(builder, address, I64), I64(1), "acq_rel")


@instruction(types.boolean, types.int64, types.int64)
def _increment_from(builder: Any, address: Any, expected: Any) -> Any:
    count = pointer(builder, address, I64)
    outcome = builder.cmpxchg(count, expected, builder.add(expected, I64(1)), "acq_rel", "acquire")
    return builder.extract_value(outcome, 1)


@instruction(types.void)
def _give_way(builder: Any) -> None:
    call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)


@kernel
def claim(place: Place, jobs: int) -> bool:
    """Finishes the job in hand and puts another of this step's `jobs` in place[JOB]. False once all are done."""
    shared = place[_SHARED]
    first = place[_PASSED]
    if place[JOB] >= 0:
        _increment(shared + _DONE)
    claimed = _read(shared)
    while claimed < first + jobs:
        if _increment_from(shared, claimed):
            place[JOB] = claimed - first
            return True
        claimed = _read(shared)
    spins = 0
    while _read(shared + _DONE) < first + jobs:
        spins += 1
        if spins > _SPINS:
            _give_way()
    place[_PASSED] = first + jobs
    place[JOB] = -1
    return False
