"""Calls a function in a process that can be killed, which is the only time limit that works from every thread.

Pebble's pool does not serve. Its workers inherit the caller's environment, whose secrets stay in /proc even if they are
cleared. It cannot start in a daemon process, and fails after a fork. Unless forked, its workers run the user's script
again.
"""

import atexit
import faulthandler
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
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from ..util.cgroups import usable_cores
from ..util.forks import renew_in_children

# The sandbox's own workers need nothing that kvmemory/__init__.py imports, which would be most of their time to start.
_START = """
import importlib.util, sys
sys.path[:] = sys.argv[2:]
if sys.argv[1].startswith("kvmemory.sandbox."):
    sys.modules["kvmemory"] = importlib.util.module_from_spec(importlib.util.find_spec("kvmemory"))
from kvmemory.sandbox.workers import serve
serve(sys.argv[1])
"""
_START_SECONDS = 120
_GRACE_SECONDS = 5
_LONGEST_SECONDS = 2_000_000  # That every system can wait for.
_READ_BYTES = 65536
# The last two are Windows's, where platform.machine() reads the environment.
_NEEDED = "LD_LIBRARY_PATH", "PYTHONHOME", "SYSTEMROOT", "PROCESSOR_ARCHITECTURE"
_AT_ONCE = max(4, usable_cores())


class Unfinished(Exception):
    """The call gave no result. The text says why, as a clause such as "passed its time limit of 5 seconds"."""


class Late(Unfinished):
    """It was the time limit."""


class LastResult(Exception):
    """Raised in a worker, with its result, by a function that has left threads running. The worker is then ended."""


class Workers:
    """Processes for one function, which takes and returns JSON values. They start on first need, and are kept."""

    def __init__(self, function: str) -> None:
        self._function = function
        self._all: set[_Worker] = set()
        self.renew()
        renew_in_children(self)
        atexit.register(self.close)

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
            if reply.get("is_last"):
                self._drop(worker)
            else:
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

    def close(self) -> None:
        for worker in list(self._all):
            self._drop(worker)
        self._idle.clear()


class _Worker:
    def __init__(self, function: str) -> None:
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
        with suppress(OSError):  # It has ended, and reading says how.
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
        while not line.endswith(b"\n"):
            data = self._read_within(min(deadline - time.monotonic(), _LONGEST_SECONDS))
            if data is None:
                raise Late(f"passed its time limit of {seconds:g} seconds")
            if not data:
                raise Unfinished(f"ended with status {self.process.wait()}")
            line += data
        return json.loads(line)

    def _read_within(self, seconds: float) -> bytes | None:
        assert self.process.stdout
        if sys.platform == "win32":  # It cannot wait on a pipe with a time limit, but ending the worker ends the read.
            with ThreadPoolExecutor(1) as thread:
                reading = thread.submit(self.process.stdout.read, _READ_BYTES)
                try:
                    return reading.result(seconds)
                except TimeoutError:
                    return None
                finally:
                    if not reading.done():
                        self.process.kill()
        with selectors.DefaultSelector() as pipe:
            pipe.register(self.process.stdout, selectors.EVENT_READ)
            return self.process.stdout.read(_READ_BYTES) if pipe.select(seconds) else None


def bare_environment() -> dict[str, str]:
    """What Python needs to start, and nothing else of the caller's environment, which may hold secrets."""
    kept = {name: os.environ[name] for name in _NEEDED if name in os.environ}
    # A program that prints a set should print it the same way each time.
    return kept | {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}


def _end_after(seconds: int) -> None:
    """In case the caller dies meanwhile. 0 takes it back."""
    if sys.platform != "win32":
        signal.alarm(seconds)
    elif seconds:
        faulthandler.dump_traceback_later(seconds, exit=True, file=1)
    else:
        faulthandler.cancel_dump_traceback_later()


def serve(name: str) -> None:
    """A worker's whole life. It ends when its caller does, as its input then closes."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)

    def answer(work: Callable[..., object], *arguments: object) -> None:
        try:
            reply = json.dumps({"result": work(*arguments)})
        except LastResult as last:
            reply = json.dumps({"result": last.args[0], "is_last": True})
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
            _end_after(min(int(seconds) + _GRACE_SECONDS, _LONGEST_SECONDS))
            answer(pkgutil.resolve_name(name), *arguments)
            _end_after(0)
    os._exit(0)
