"""The policy that sandlock enforces with Landlock and seccomp.

Landlock guards the contents of files, but not their modes, owners or times, nor other processes' limits. The system
calls for those are refused here, or carried out on the job's behalf where the file is its own.
"""

import errno
import os
import platform
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sandlock import ExceptionPolicy, Handler, HandlerCtx, NotifAction, Sandbox

from .privileges import give_up_capabilities

_X86 = platform.machine() == "x86_64"  # Newer architectures lack the older calls.
_REFUSED = [
    *("setxattr", "lsetxattr", "fsetxattr", "setxattrat", "removexattr", "lremovexattr", "fremovexattr"),
    *("removexattrat", "file_setattr", "fchown", "fchownat", "ioprio_set", "setpriority", "mq_open", "mq_unlink"),
    *("sched_setscheduler", "sched_setparam", "sched_setattr", "memfd_create", "memfd_secret", "syslog"),
    *(("chown", "lchown", "utime", "utimes", "futimesat") if _X86 else ()),
]
_AT_CWD, _AT_NOFOLLOW = -100, 0x100
_TIME_NOW, _TIME_OMIT = 2**30 - 1, 2**30 - 2


def launch(job: dict[str, Any], plan: dict[str, Any], groups: list[int]) -> int:
    give_up_capabilities()
    sandbox = Sandbox(
        fs_readable=job["readable"],
        fs_writable=[*plan["folders"], *job["writable"]],
        cwd=plan["folders"][0],
        clean_env=True,
        env=dict(variable.split("=", 1) for variable in job["environment"]),
        max_processes=plan["processes"],
        extra_deny_syscalls=_REFUSED,
    )
    own = _OwnFiles(plan["folders"])
    rules: dict[str, Callable[[HandlerCtx], NotifAction]] = {
        "socket": lambda call: NotifAction.errno(errno.EACCES),
        "fallocate": lambda call: NotifAction.errno(errno.EOPNOTSUPP),  # It fills a disk faster than that is noticed.
        "fchmodat2": lambda call: NotifAction.errno(errno.ENOSYS),
        "prlimit64": _only_itself,
        "sched_setaffinity": _only_itself,
        "fchmod": lambda call: own.chmod(call, call.args[0], 0, call.args[1]),
        "fchmodat": lambda call: own.chmod(call, *call.args[:3]),
        "utimensat": own.touch,
    }
    if _X86:
        rules["chmod"] = lambda call: own.chmod(call, _AT_CWD, *call.args[:2])
    result = sandbox.run_with_handlers(job["command"], [(name, _Rule(rule)) for name, rule in rules.items()])
    return int(-result.signal if result.signal > 0 else result.exit_code)


class _Rule(Handler):  # type: ignore[misc]
    on_exception = ExceptionPolicy.DENY_EPERM

    def __init__(self, decide: Callable[[HandlerCtx], NotifAction]) -> None:
        self._decide = decide

    def handle(self, ctx: HandlerCtx) -> NotifAction:
        try:
            return self._decide(ctx)
        except OSError as error:
            return NotifAction.errno(error.errno or errno.EPERM)


def _only_itself(call: HandlerCtx) -> NotifAction:
    return NotifAction.continue_() if call.args[0] in (0, call.pid) else NotifAction.errno(errno.EPERM)


class _OwnFiles:
    """Acts on a file that it has itself opened and checked, so the job cannot swap the path in between."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def chmod(self, call: HandlerCtx, folder: int, address: int, mode: int) -> NotifAction:
        with self._open(call, folder, address) as file:
            # A folder stays open to its owner, who has to measure it.
            file.chmod(mode & 0o777 | (0o500 if file.is_dir() else 0))
        return NotifAction.returns(0)

    def touch(self, call: HandlerCtx) -> NotifAction:
        folder, address, times, flags = call.args[:4]
        wanted = call.read(times, 32) if times else struct.pack("4q", 0, _TIME_NOW, 0, _TIME_NOW)
        with self._open(call, folder, address, os.O_NOFOLLOW if flags & _AT_NOFOLLOW else 0) as file:
            facts, now = file.stat(), time.time_ns()
            before = facts.st_atime_ns, facts.st_mtime_ns
            read, written = (
                {_TIME_NOW: now, _TIME_OMIT: old}.get(nanoseconds, seconds * 10**9 + nanoseconds)
                for old, (seconds, nanoseconds) in zip(before, struct.iter_unpack("2q", wanted), strict=True)
            )
            os.utime(file, ns=(read, written))
        return NotifAction.returns(0)

    @contextmanager
    def _open(self, call: HandlerCtx, folder: int, address: int, flags: int = 0) -> Iterator[Path]:
        folder = (folder + 2**31) % 2**32 - 2**31
        path = Path(f"/proc/{call.pid}", "cwd" if folder == _AT_CWD else f"fd/{folder}")
        descriptor = os.open(path / call.read_cstr(address, 4096) if address else path, os.O_PATH | flags)
        try:
            file = Path(f"/proc/self/fd/{descriptor}")
            if not any(file.readlink().is_relative_to(own) for own in self._folders):
                raise OSError(errno.EPERM, "outside the scratch folder")
            yield file
        finally:
            os.close(descriptor)
