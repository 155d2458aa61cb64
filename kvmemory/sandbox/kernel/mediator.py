"""Decides the system calls that the filter refers: a job may change its own files and processes, and no others.

A call is let through only on the strength of its registers. What it has in memory, the job could change after the
check, so a call with a path is carried out here, on a file that has been opened and checked here.
"""

import ctypes
import errno
import os
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from .seccomp import SIGNALLING
from .system_calls import NUMBERS

assert sys.platform == "linux" or not TYPE_CHECKING  # Elsewhere it is never used, so mypy may skip it.
if sys.platform == "linux":
    import fcntl

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTICE, _REPLY = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CONTINUE = 1
_AT_CWD, _AT_NOFOLLOW = -100, 0x100
_TIME_NOW, _TIME_OMIT = 2**30 - 1, 2**30 - 2
_FLAGS_AT, _SA_RESTART = 8, 0x10000000
_PATH_BYTES = 4096
_NAMES = {number: name for name, number in NUMBERS.items()}


@dataclass(frozen=True)
class _Call:
    name: str
    thread: int
    arguments: tuple[int, ...]

    def integer(self, position: int) -> int:
        return ctypes.c_int(self.arguments[position]).value

    def read(self, address: int, size: int) -> bytes:
        with Path(f"/proc/{self.thread}/mem").open("rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def write(self, address: int, data: bytes) -> None:
        with Path(f"/proc/{self.thread}/mem").open("r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), data, address)


class Mediator:
    def __init__(self, listener: int, nursery: psutil.Process, folders: list[str], most_processes: int) -> None:
        self._listener = listener
        self._nursery = nursery
        self._folders = folders
        self._most_processes = most_processes
        # Never too few, so they are counted again only when it reaches the limit.
        self._processes = 1
        self._checks: dict[str, Callable[[_Call], None]] = {
            **dict.fromkeys(("fork", "vfork", "clone"), self._count_process),
            **dict.fromkeys((*SIGNALLING, "prlimit64", "sched_setaffinity"), self._require_own_process),
            "rt_sigaction": _restart_interrupted_calls,
        }
        self._actions: dict[str, Callable[[_Call], None]] = {
            "chmod": lambda call: self._chmod(call, _AT_CWD, *call.arguments[:2]),
            "fchmod": lambda call: self._chmod(call, call.integer(0), 0, call.arguments[1]),
            "fchmodat": lambda call: self._chmod(call, call.integer(0), *call.arguments[1:3]),
            "utimensat": self._touch,
            "truncate": self._truncate,
        }

    def answer(self) -> None:
        """Answers the call that is waiting, unless a signal has meanwhile taken it back."""
        notice = bytearray(_NOTICE.size)
        with suppress(FileNotFoundError, InterruptedError):
            fcntl.ioctl(self._listener, _RECEIVE, notice)
            ticket, thread, _, number, _, _, *arguments = _NOTICE.unpack(notice)
            error, flags = self._decide(_Call(_NAMES[number], thread, tuple(arguments)))
            fcntl.ioctl(self._listener, _SEND, _REPLY.pack(ticket, 0, -error, flags))

    def _decide(self, call: _Call) -> tuple[int, int]:
        try:
            if call.name in self._checks:
                self._checks[call.name](call)
                return 0, _CONTINUE
            self._actions[call.name](call)
        except OSError as error:
            return error.errno or errno.EPERM, 0
        except psutil.NoSuchProcess:
            return errno.ESRCH, 0
        except (psutil.Error, OverflowError, ValueError, struct.error):
            return errno.EINVAL, 0
        return 0, 0

    def _count_process(self, call: _Call) -> None:
        if self._processes >= self._most_processes:
            self._processes = len(self._nursery.children(recursive=True))
        if self._processes >= self._most_processes:
            raise OSError(errno.EAGAIN, "too many processes")
        self._processes += 1

    def _require_own_process(self, call: _Call) -> None:
        target = call.integer(0)
        if target > 0:
            is_own = self._nursery in psutil.Process(target).parents()
        else:
            # A job leads a session of its own, so a group that holds one of its processes holds no stranger.
            is_own = call.name == "kill" and (target == 0 or self._has_group(-target))
        if not is_own:
            raise OSError(errno.EPERM, "not one of the job's processes")

    def _has_group(self, group: int) -> bool:
        for process in self._nursery.children(recursive=True):
            with suppress(ProcessLookupError):
                if os.getpgid(process.pid) == group:
                    return group != 1  # To kill, -1 is not a group but everyone.
        os.killpg(group, 0)  # Raises if there is no such group, as the call itself would.
        return False

    def _chmod(self, call: _Call, folder: int, address: int, mode: int) -> None:
        with self._own_file(call, folder, address) as file:
            # A folder stays open to its owner, who has to measure it.
            file.chmod(mode & 0o777 | (0o500 if file.is_dir() else 0))

    def _truncate(self, call: _Call) -> None:
        with self._own_file(call, _AT_CWD, call.arguments[0]) as file:
            os.truncate(file, call.arguments[1])

    def _touch(self, call: _Call) -> None:
        _, address, times, flags = call.arguments[:4]
        wanted = call.read(times, 32) if times else struct.pack("4q", 0, _TIME_NOW, 0, _TIME_NOW)
        with self._own_file(call, call.integer(0), address, os.O_NOFOLLOW if flags & _AT_NOFOLLOW else 0) as file:
            facts, now = file.stat(), time.time_ns()
            before = facts.st_atime_ns, facts.st_mtime_ns
            read, written = (
                {_TIME_NOW: now, _TIME_OMIT: old}.get(nanoseconds, seconds * 10**9 + nanoseconds)
                for old, (seconds, nanoseconds) in zip(before, struct.iter_unpack("2q", wanted), strict=True)
            )
            os.utime(file, ns=(read, written))

    @contextmanager
    def _own_file(self, call: _Call, folder: int, address: int, flags: int = 0) -> Iterator[Path]:
        process = f"/proc/{call.thread}/"
        path = Path(process, "cwd" if folder == _AT_CWD else f"fd/{folder}")
        if address:
            name = os.fsdecode(call.read(address, _PATH_BYTES).partition(b"\0")[0])
            path /= process + name.removeprefix("/proc/self/") if name.startswith("/proc/self/") else name
        descriptor = os.open(path, os.O_PATH | flags)
        try:
            file = Path(f"/proc/self/fd/{descriptor}")
            if not any(file.readlink().is_relative_to(own) for own in self._folders):
                raise OSError(errno.EPERM, "outside the scratch folder")
            yield file
        finally:
            os.close(descriptor)


def _restart_interrupted_calls(call: _Call) -> None:
    """Adds SA_RESTART to a handler of SIGCHLD.

    A fork waits here for its answer. If a child ended just then, it would fail with EINTR, which no shell expects.
    """
    if call.arguments[1]:
        with suppress(OSError):
            address = call.arguments[1] + _FLAGS_AT
            (flags,) = struct.unpack("Q", call.read(address, 8))
            call.write(address, struct.pack("Q", flags | _SA_RESTART))
