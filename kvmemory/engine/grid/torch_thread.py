"""Runs the grid engines' jobs one at a time, on a thread whose own torch settings are the plain ones.

Autocast, the default device, flushing of denormals, the CUDA stream and the OpenMP team all belong to a thread, so a
worker is out of any caller's reach. But a second OpenMP team stops both from spinning, which can halve their speed.
So the main thread does its own jobs on the CPU, as long as it has changed none of these.
"""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

import torch

from ...util.forks import renew_in_children

T = TypeVar("T")
_Job = tuple[Callable[[], Any], Future[Any]]


class _TorchThread:
    def __init__(self) -> None:
        self.renew()
        self._forked = False
        renew_in_children(self)

    def renew(self) -> None:
        self._forked = True  # The main thread of a forked child would wait for ever on its parent's OpenMP team.
        self._starting = threading.Lock()
        self._turn = threading.Lock()
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._worker: threading.Thread | None = None

    def run(self, device: torch.device, work: Callable[[], T]) -> T:
        if device.type == "cpu" and not self._forked and _is_plain_main_thread():
            return self._in_turn(work)
        with self._starting:
            if self._worker is None:
                # A daemon, unlike an executor, still serves threads that outlive the main one.
                worker = threading.Thread(target=self._serve, name="kvmemory-torch", daemon=True)
                worker.start()
                self._worker = worker
        outcome: Future[T] = Future()
        self._jobs.put((work, outcome))
        try:
            return outcome.result()
        finally:
            if not outcome.cancel() and not outcome.done():  # Interrupted, while the job still writes to a state.
                wait([outcome])

    def _in_turn(self, work: Callable[[], T]) -> T:
        with self._turn, torch.inference_mode(False), torch.no_grad():
            return work()

    def _serve(self) -> None:
        torch.set_flush_denormal(False)  # A thread inherits this from the one that started it.
        while True:
            self._perform(*self._jobs.get())

    def _perform(self, work: Callable[[], Any], outcome: Future[Any]) -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(self._in_turn(work))
            except BaseException as error:  # The caller raises it.
                outcome.set_exception(error)


def _is_plain_main_thread() -> bool:
    flushes = sys.float_info.min / 2 == 0
    function_modes = torch._C._len_torch_function_stack()  # noqa: SLF001 (torch has no public count)
    dispatch_modes = torch._C._len_torch_dispatch_stack()  # noqa: SLF001 (torch has no public count)
    is_plain = not (flushes or function_modes or dispatch_modes or torch.is_autocast_enabled("cpu"))
    return is_plain and threading.current_thread() is threading.main_thread()


in_turn = _TorchThread().run
