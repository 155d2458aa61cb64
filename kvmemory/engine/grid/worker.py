"""The one thread on which the grid engines use torch.

Autocast, grad mode, the default device, the CUDA stream and the OpenMP team all belong to a thread, so here they are
out of any caller's reach. Callers take turns, which also keeps their passes out of each other's buffers.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

import torch

from ...forks import renew_in_children

T = TypeVar("T")
_Job = tuple[Callable[[], Any], Future[Any]]


class _Worker:
    def __init__(self) -> None:
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self._starting = threading.Lock()
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def run(self, work: Callable[[], T]) -> T:
        if threading.current_thread() is self._thread:
            return work()
        with self._starting:
            if self._thread is None:
                # A daemon, unlike an executor, still serves threads that outlive the main one.
                thread = threading.Thread(target=self._serve, name="kvmemory-torch", daemon=True)
                thread.start()
                self._thread = thread
        outcome: Future[T] = Future()
        self._jobs.put((work, outcome))
        try:
            return outcome.result()
        finally:
            if not outcome.cancel() and not outcome.done():  # Interrupted, while the job still writes to a state.
                wait([outcome])

    def _serve(self) -> None:
        torch.set_flush_denormal(False)  # A thread inherits this from the one that started it.
        while True:
            _perform(*self._jobs.get())


def _perform(work: Callable[[], Any], outcome: Future[Any]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            with torch.no_grad():
                outcome.set_result(work())
        except BaseException as error:  # The caller raises it.
            outcome.set_exception(error)


on_worker = _Worker().run
