"""Runs in a worker process. It starts a run's jobs, holds them to their limits together, and leaves none behind."""

import os
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from ..util.files import remove_tree

Plan = dict[str, Any]

_POLL_SECONDS = 0.02
# A short run is over by then, and Python takes half of it to start.
_UNMEASURED_SECONDS = 0.055
_THREADS_PER_PROCESS = 16
_FILE_BYTES = 4096  # What an empty file counts as.


def supervise(plan: Plan) -> tuple[int, str | None]:
    """The first job's exit status, and the limit that was passed."""
    _prepare()
    caller = os.getppid()
    launch = _unisolated
    if plan["isolated"]:
        from .isolation import launch
    gauges = _gauges(plan)
    groups: list[int] = []
    with ThreadPoolExecutor(len(plan["jobs"])) as threads:
        running = []
        try:
            deadline = time.monotonic() + plan["timeout"]
            for job in plan["jobs"]:
                running.append(threads.submit(launch, job, plan, groups))
            exceeded = None
            while not exceeded:
                has_ended = wait(running[:1], _POLL_SECONDS).done
                if has_ended or os.getppid() != caller:
                    break
                exceeded = _passed_limit(gauges, deadline)
        finally:
            _kill_all(running, groups)
            if os.getppid() != caller:
                remove_tree(Path(plan["root"]))
    return running[0].result(), exceeded or _output(plan) or gauges[-1].measure()


@cache
def _prepare() -> None:
    for number in signal.SIGTERM, signal.SIGALRM:
        signal.signal(number, lambda *_: sys.exit())  # So that `finally` runs.
    if sys.platform == "linux":
        from .privileges import adopt_orphans

        adopt_orphans()


def _unisolated(job: Plan, plan: Plan, groups: list[int]) -> int:
    environment = dict(variable.split("=", 1) for variable in job["environment"])
    with subprocess.Popen(job["command"], cwd=plan["folders"][0], env=environment, start_new_session=True) as child:
        groups.append(child.pid)
        return child.wait()


class _Gauge:
    """A measure that spends at most a tenth of the time on measuring."""

    def __init__(self, measure: Callable[[], str | None]) -> None:
        self.measure = measure
        self._due = time.monotonic() + _UNMEASURED_SECONDS

    def __call__(self) -> str | None:
        began = time.monotonic()
        if began < self._due:
            return None
        exceeded = self.measure()
        self._due = began + 10 * (time.monotonic() - began)
        return exceeded


def _gauges(plan: Plan) -> list[_Gauge]:
    most = _disk_bytes(plan["folders"], sys.maxsize) + plan["disk_bytes"]
    return [
        _Gauge(lambda: _output(plan)),
        _Gauge(lambda: _processes(plan)),
        _Gauge(lambda: "disk" if _disk_bytes(plan["folders"], most) >= most else None),
    ]


def _passed_limit(gauges: list[_Gauge], deadline: float) -> str | None:
    for gauge in gauges:
        exceeded = gauge()
        if exceeded:
            return exceeded
    return "time" if time.monotonic() > deadline else None


def _output(plan: Plan) -> str | None:
    written = sum(Path(name).stat().st_size for job in plan["jobs"] for name in job["files"][:2])
    return "output" if written > plan["output_bytes"] else None


def _processes(plan: Plan) -> str | None:
    memory = threads = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error), process.oneshot():
            resident = process.memory_info().rss
            if resident:
                threads += process.num_threads()
                memory += resident
    if memory > plan["memory_bytes"]:
        return "memory"
    return "process" if threads > plan["processes"] * len(plan["jobs"]) * _THREADS_PER_PROCESS else None


def _disk_bytes(folders: list[str], enough: int) -> int:
    total = 0
    waiting = list(folders)
    while waiting and total < enough:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    facts = entry.stat(follow_symlinks=False)
                    total += max(facts.st_size, _FILE_BYTES)
                    if stat.S_ISDIR(facts.st_mode):
                        waiting.append(entry.path)
    return total


def _kill_all(running: list[Future[int]], groups: list[int]) -> None:
    # A job that is still starting has no process yet, so this goes on until every thread has ended.
    while wait(running, 0).not_done:
        _kill_descendants()
        wait(running, 0.002)
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
    # Orphans have become this process's children. With none of those, nothing is left.
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                _kill_descendants()


def _kill_descendants() -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()
