"""Runs in a worker process. It starts a run's jobs, holds them to their limits together, and leaves none behind."""

import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import psutil

from ..gauges import POLL_SECONDS, Gauges, Outcome, Plan
from . import landlock, mediator, nursery, seccomp
from .system_calls import NUMBERS

assert sys.platform != "win32" or not TYPE_CHECKING  # Elsewhere it is never used, so mypy may skip it.

_THREADS_PER_PROCESS = 16
_CORES = os.cpu_count() or 1

# By their confinement, and the position of their job in a run.
_nurseries: dict[tuple[str, int], "_Nursery"] = {}


class _NotStarted(Exception):
    pass


def supervise(plan: Plan) -> Outcome:
    _end_tidily_on_signals()
    try:
        return _run(plan)
    except BaseException as error:
        while _nurseries:
            _nurseries.popitem()[1].close()
        if isinstance(error, _NotStarted | OSError | EOFError):
            return {"obstacle": str(error) or "Python ended as it was starting"}
        raise


def _run(plan: Plan) -> Outcome:
    used = [_nursery_for(plan, position) for position in range(len(plan["jobs"]))]
    gauges = Gauges(plan, plan["folders"], lambda: _overuse(plan, used))
    with gauges:
        with ExitStack() as line:
            ends = [[line.enter_context(end).fileno()] for end in socket.socketpair()] if len(used) == 2 else [[]]
            for own, job, end in zip(used, plan["jobs"], ends, strict=True):
                own.start(job, plan, end)
        exceeded = _watch(used, gauges)
        exit_codes = [own.clear() for own in used]
        return {"exit_code": exit_codes[0], "exceeded": exceeded or gauges.passed_at_the_end()}


def _watch(used: list["_Nursery"], gauges: Gauges) -> str | None:
    """Until the first job ends or a limit is passed."""
    waiting = select.poll()
    waiting.register(used[0].channel.end, select.POLLIN)
    mediators = {listener: own.mediator for own in used for listener in own.listeners}
    for listener in mediators:
        waiting.register(listener, select.POLLIN)
    while True:
        for descriptor, event in waiting.poll(1000 * POLL_SECONDS):
            if descriptor not in mediators:
                return None
            if event & select.POLLIN:
                mediators[descriptor].answer()
            elif event & select.POLLHUP:
                waiting.unregister(descriptor)
        exceeded = gauges.passed()
        if exceeded:
            return exceeded


@cache
def _end_tidily_on_signals() -> None:
    for number in signal.SIGTERM, signal.SIGALRM:
        signal.signal(number, lambda *_: sys.exit())


def _nursery_for(plan: Plan, position: int) -> "_Nursery":
    key = plan["confinement"], position
    if key in _nurseries and not _nurseries[key].is_usable(plan["environment"]):
        _nurseries.pop(key).close()
    if key not in _nurseries:
        _nurseries[key] = _Nursery(plan["confinement"], plan["environment"])
    _nurseries[key].await_child()
    return _nurseries[key]


def _overuse(plan: Plan, used: list["_Nursery"]) -> str | None:
    memory = threads = 0
    for own in used:
        for process in own.descendants():
            with suppress(psutil.Error), process.oneshot():
                resident = process.memory_info().rss
                if resident:
                    threads += process.num_threads()
                    memory += resident
    if memory > plan["memory_bytes"]:
        return "memory"
    return "process" if threads > plan["processes"] * len(used) * _THREADS_PER_PROCESS else None


class _Nursery:
    """The supervisor's handle on a process that runs `nursery.py`, and on its one job."""

    def __init__(self, confinement: str, environment: dict[str, str]) -> None:
        self._confinement = confinement
        self._environment = environment
        self._child: int | None = None
        self.listeners: list[int] = []
        self.mediator: Any = None
        job_filter = _job_filter() if confinement == "landlock" else None
        ours, theirs = socket.socketpair()
        with theirs:
            self._started = subprocess.Popen(
                [sys.executable, "-P", nursery.__file__, str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self._process = psutil.Process(self._started.pid)
        self.channel = nursery.Channel(ours)
        self.channel.send((confinement, job_filter))

    def is_usable(self, environment: dict[str, str]) -> bool:
        return environment == self._environment and self._started.poll() is None

    def await_child(self) -> None:
        self._child, self.listeners = self._expect("ready")

    def start(self, job: Plan, plan: Plan, line: list[int]) -> None:
        readable = [*plan["standard_paths"], *job["readable"]]
        writable = [*plan["folders"], *job["streams"], *job["writable"], os.devnull]
        order = {
            **{name: job[name] for name in ("arguments", "is_python", "environment", "streams")},
            "folder": plan["folders"][0],
            "processor_seconds": (int(plan["timeout"]) + 2) * _CORES,
            "file_bytes": max(plan["disk_bytes"], plan["output_bytes"] + 1),
            "memory_bytes": plan["memory_bytes"],
        }
        if sys.platform == "linux" and self.listeners:
            self.mediator = mediator.Mediator(self.listeners[0], self._process, plan["folders"], plan["processes"])
            rules = landlock.ruleset(readable, writable)
            try:
                self.channel.send(order, [*line, rules])
            finally:
                os.close(rules)
        else:
            self.channel.send(order | {"readable": readable, "writable": writable}, line)
        self._expect("started")

    def descendants(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return self._process.children(recursive=True)
        return []

    def clear(self) -> int:
        """Kills whatever is left of the job, and gives its exit status."""
        if sys.platform != "linux" or not self._has_news(0):  # Only on Linux do its orphans come to the nursery.
            self._kill_group()
        exit_code: int = self._expect("ended")[0]
        while not self._has_news(2):
            self._kill_descendants()
        self._expect("cleared")
        self._forget_child()
        self.channel.send("next")
        return exit_code

    def close(self) -> None:
        self._kill_group()
        self._forget_child()  # With no listener left, every fork fails.
        while self._kill_descendants():
            pass
        self.channel.end.close()
        self._started.kill()
        self._started.wait()

    def _expect(self, wanted: str) -> tuple[Any, list[int]]:
        (news, detail), descriptors = self.channel.receive()
        if news != wanted:
            raise _NotStarted(detail if news == "failed" else f"Python ended with status {detail} as it was starting")
        return detail, descriptors

    def _has_news(self, milliseconds: int) -> bool:
        return bool(select.select([self.channel.end], [], [], milliseconds / 1000)[0])

    def _kill_group(self) -> None:
        if self._child:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child, signal.SIGKILL)

    def _kill_descendants(self) -> bool:
        """Whether any was still running."""
        was_running = False
        for process in self.descendants():
            with suppress(psutil.Error):
                process.kill()
                was_running |= process.status() != psutil.STATUS_ZOMBIE
        return was_running

    def _forget_child(self) -> None:
        self._child = None
        while self.listeners:
            os.close(self.listeners.pop())


def _job_filter() -> tuple[int, bytes]:
    if not NUMBERS or sys.maxsize < 2**32:
        raise _NotStarted("there is a filter only for 64-bit x86 and Arm")
    if not landlock.version():
        raise _NotStarted("Landlock is missing, switched off or blocked")
    return NUMBERS["seccomp"], seccomp.job_filter()
