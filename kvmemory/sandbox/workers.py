"""Calls a function in a process that can be killed, which is the only time limit that works from every thread.

Pebble's pool does not serve. Its workers inherit the caller's environment, whose secrets stay in /proc even if they are
cleared. It cannot start in a daemon process, and fails after a fork. Unless forked, its workers run the user's script
again.
"""

import atexit
import json
import os
import pkgutil
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..domain.errors import KVMemoryError
from ..util.cgroups import usable_cores
from ..util.forks import renew_in_children

_START = "import sys; sys.path[:] = sys.argv[2:]; from kvmemory.sandbox.workers import serve; serve(sys.argv[1])"
_START_SECONDS = 120
_GRACE_SECONDS = 5
_AT_ONCE = max(4, usable_cores())


class Unfinished(Exception):
    """The call gave no result. The text says why, as a clause such as "passed its time limit of 5 seconds"."""


class Workers:
    """Processes for one function, which takes and returns JSON values. They start on first need, and are kept."""

    def __init__(self, function: str) -> None:
        self._function = function
        self._all: set[_Worker] = set()
        self.renew()
        renew_in_children(self)
        atexit.register(self._close)

    def renew(self) -> None:
        for worker in self._all:
            worker.disown()
        self._all = set()
        self._idle: list[_Worker] = []
        self._turns = threading.Semaphore(_AT_ONCE)

    def call(self, seconds: float, *arguments: object) -> Any:
        """Neither waiting for a turn nor starting a process counts towards `seconds`."""
        with self._turns:
            worker = self._take()
            try:
                reply = worker.call(seconds, arguments)
            except BaseException:
                self._drop(worker)
                raise
            self._idle.append(worker)
        if "error" in reply:
            raise Unfinished(reply["error"])
        return reply["result"]

    def _take(self) -> "_Worker":
        while True:
            try:
                worker = self._idle.pop()  # Not tested for first: another thread could take it in between.
            except IndexError:
                break
            if worker.process.poll() is None:
                return worker
            self._drop(worker)
        worker = _Worker(self._function)
        self._all.add(worker)
        return worker

    def _drop(self, worker: "_Worker") -> None:
        self._all.discard(worker)
        worker.stop()

    def _close(self) -> None:
        for worker in list(self._all):
            self._drop(worker)


class _Worker:
    def __init__(self, function: str) -> None:
        require_posix()
        self.process = subprocess.Popen(
            [sys.executable, "-X", "utf8", "-P", "-c", _START, function, *map(os.fspath, sys.path)],
            env=bare_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._started = False

    def call(self, seconds: float, arguments: object) -> Any:
        assert self.process.stdin
        if not self._started:
            greeting = self._read(_START_SECONDS)
            if "error" in greeting:
                raise Unfinished(greeting["error"])
            self._started = True
        rest = memoryview(json.dumps([seconds, arguments]).encode() + b"\n")
        with suppress(BrokenPipeError):
            while rest:
                rest = rest[self.process.stdin.write(rest) :]
        return self._read(seconds)

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.disown()

    def disown(self) -> None:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.close()
        self.process.stdout.close()
        self.process.poll()

    def _read(self, seconds: float) -> Any:
        assert self.process.stdout
        deadline = time.monotonic() + seconds
        line = bytearray()
        with selectors.DefaultSelector() as pipe:
            pipe.register(self.process.stdout, selectors.EVENT_READ)
            while not line.endswith(b"\n"):
                left = deadline - time.monotonic()
                if left <= 0:
                    raise Unfinished(f"passed its time limit of {seconds:g} seconds")
                if pipe.select(min(left, 3600)):
                    data = self.process.stdout.read(65536)
                    if not data:
                        raise Unfinished(f"ended with status {self.process.wait()}")
                    line += data
        return json.loads(line)


def bare_environment() -> dict[str, str]:
    """What Python needs to start, and nothing else of the caller's environment, which may hold secrets."""
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    # A program that prints a set should print it the same way each time.
    return kept | {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}


def require_posix() -> None:
    if os.name != "posix":
        raise KVMemoryError("This check runs in a POSIX process. Use Linux, macOS or WSL.")


def serve(name: str) -> None:
    """A worker's whole life. It ends when its caller does, as its input then closes."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)

    def answer(work: Callable[..., object], *arguments: object) -> None:
        try:
            reply = json.dumps({"result": work(*arguments)})
        except MemoryError:
            reply = json.dumps({"error": "passed its memory limit"})
        except Exception as error:
            reply = json.dumps({"error": f"raised {repr(error)[:300]}"})
        replies.write(reply.encode() + b"\n")
        replies.flush()

    with suppress(BrokenPipeError):
        answer(lambda: callable(pkgutil.resolve_name(name)))
        for line in requests:
            seconds, arguments = json.loads(line)
            signal.alarm(min(int(seconds) + _GRACE_SECONDS, 2**30))  # In case the caller has died meanwhile.
            answer(pkgutil.resolve_name(name), *arguments)
            signal.alarm(0)
    os._exit(0)
