"""A script that keeps Python started, and forks it for each job.

The child is forked before its job is known, and only the child reads the job. So nothing of one run is in the memory of
the next. Whatever is imported here is in every job, so there is nothing of kvmemory.
"""

from __future__ import annotations

import array
import ctypes
import gc
import marshal
import os
import signal
import socket
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

assert sys.platform != "win32" or not TYPE_CHECKING  # Elsewhere it is never used, so mypy may skip it.
if sys.platform != "win32":
    import resource

_PRELOADED = "collections", "functools", "itertools", "json", "math", "numbers", "re", "typing", "warnings"
_LENGTH_BYTES = 4
_MOST_DESCRIPTORS = 2
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 1, 36, 38
_CAPABILITY_VERSION, _READ_SEARCH = 0x20080522, 1 << 2
_SET_FILTER, _WITH_LISTENER = 1, 8
_LANDLOCK_RESTRICT_SELF = 446
# nono lets a process reach every system service, and some of those start programs outside the sandbox.
_SEATBELT_RULES = (
    "(deny mach-lookup)",
    '(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))',
    "(deny ipc-posix-shm*)",
    "(allow file-read-metadata)",
)


class Channel:
    """Carries plain values and open files between the supervisor and a nursery. A job closes it before it runs."""

    def __init__(self, end: socket.socket) -> None:
        self.end = end

    def send(self, message: Any, descriptors: Sequence[int] = ()) -> None:
        data = marshal.dumps(message)
        data = len(data).to_bytes(_LENGTH_BYTES) + data
        attached = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
        sent = self.end.sendmsg([data], attached)
        if sent < len(data):
            self.end.sendall(data[sent:])

    def receive(self) -> tuple[Any, list[int]]:
        length, descriptors, _, _ = socket.recv_fds(self.end, _LENGTH_BYTES, _MOST_DESCRIPTORS)
        if not length:
            raise EOFError
        data, size = b"", int.from_bytes(length)
        while len(data) < size:
            more = self.end.recv(size - len(data))
            if not more:
                raise EOFError
            data += more
        return marshal.loads(data), descriptors


class Linux:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)

    def call(self, function: str, *arguments: Any) -> int:
        words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
        result: int = getattr(self._libc, function)(*words)
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    def set(self, option: int, value: int) -> None:
        self.call("prctl", option, value, 0, 0, 0)

    def give_up_capabilities(self) -> None:
        """Root could otherwise raise its limits, or make a device file for a disk.

        Root still reads what Landlock grants, whoever owns it: the interpreter may be in another user's home.
        """
        header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
        self.call("capget", header, sets)
        kept = sets[0] & _READ_SEARCH
        self.call("capset", header, (ctypes.c_uint32 * 6)(kept, kept, 0, 0, 0, 0))
        self.set(_SET_NO_NEW_PRIVS, 1)

    def restrict(self, ruleset: int) -> None:
        self.call("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)
        os.close(ruleset)

    def install_filter(self, seccomp: int, instructions: bytes) -> int:
        """The descriptor on which the supervisor hears of referred calls."""
        held = ctypes.create_string_buffer(instructions)
        program = (ctypes.c_uint64 * 2)(len(instructions) // 8, ctypes.addressof(held))
        return self.call("syscall", seccomp, _SET_FILTER, _WITH_LISTENER, program)


_linux = Linux() if sys.platform == "linux" else None


def _fork_for_each_job(channel: Channel) -> None:
    """Returns in each child. The nursery stays, as the parent of whatever a job orphans, until none of that is left."""
    while child := os.fork():
        ended, status = os.wait()
        while ended != child:
            ended, status = os.wait()
        has_left_some = _has_children(os.WNOHANG)
        channel.send(("ended", os.waitstatus_to_exitcode(status)))
        while has_left_some:
            has_left_some = _has_children(0)
        channel.send(("cleared", None))
        channel.receive()  # Until this comes, the supervisor may kill any child.


def _has_children(options: int) -> bool:
    try:
        os.waitpid(-1, options)
    except ChildProcessError:
        return False
    return True


def _take_job(channel: Channel, confinement: str, seccomp: tuple[int, bytes]) -> dict[str, Any]:
    os.setsid()
    listeners = []
    if _linux:
        _linux.set(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        listeners = [_linux.install_filter(*seccomp)] if confinement == "landlock" else []
    channel.send(("ready", os.getpid()), listeners)
    for listener in listeners:
        os.close(listener)
    order, descriptors = channel.receive()
    job: dict[str, Any] = order
    os.chdir(job["folder"])
    os.environ.update(job["environment"])
    for number, path in enumerate(job["streams"], 1):
        opened = os.open(path, os.O_WRONLY | os.O_APPEND)
        os.dup2(opened, number)
        os.close(opened)
    if _linux and confinement == "landlock":
        _linux.restrict(descriptors.pop())
    elif confinement == "seatbelt":
        _apply_seatbelt(job["readable"], job["writable"])
    if descriptors:
        _offer_line(descriptors[0])
    # The supervisor keeps the time. This ends a busy loop even if the supervisor has died.
    lower_limit("RLIMIT_CPU", job["processor_seconds"])
    lower_limit("RLIMIT_FSIZE", job["file_bytes"])
    lower_limit("RLIMIT_CORE", 0)
    if _linux:  # Not RLIMIT_AS: many runtimes reserve far more addresses than they use.
        lower_limit("RLIMIT_DATA", job["memory_bytes"])
    return job


def _apply_seatbelt(readable: list[str], writable: list[str]) -> None:
    nono = __import__("nono_py")  # Only now: macOS's frameworks do not survive a fork.
    granted = nono.CapabilitySet()
    for paths, mode in (readable, nono.AccessMode.READ), (writable, nono.AccessMode.READ_WRITE):
        for path in paths:
            allow = granted.allow_path if os.path.isdir(path) else granted.allow_file  # noqa: PTH112
            allow(path, mode)
    granted.block_network()
    if sys.platform == "darwin":
        for rule in _SEATBELT_RULES:
            granted.platform_rule(rule)
    nono.apply(granted)


def _offer_line(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    line = sys.modules["_kvmemory_line"] = type(sys)("_kvmemory_line")
    vars(line).update(incoming=os.fdopen(descriptor, "rb"), outgoing=os.fdopen(descriptor, "wb", closefd=False))


def lower_limit(name: str, value: int) -> None:
    limit = getattr(resource, name)
    _, hard = resource.getrlimit(limit)
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(limit, (value, value))


def _become_command(arguments: list[str]) -> None:
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(arguments[0], arguments)
    except OSError as error:
        print(f"{arguments[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


def _run_script(arguments: list[str]) -> None:
    sys.argv[:] = arguments
    sys.set_int_max_str_digits(0)
    main = sys.modules["__main__"] = type(sys)("__main__")
    main.__file__ = arguments[0]
    with open(arguments[0], "rb") as file:  # noqa: PTH123 (pathlib would be in every job)
        code = compile(file.read().decode("utf-8-sig"), arguments[0], "exec", dont_inherit=True)
    exec(code, vars(main))


def _main(descriptor: str) -> None:
    channel = Channel(socket.socket(fileno=int(descriptor)))
    try:
        (confinement, seccomp), _ = channel.receive()
        if _linux:
            _linux.set(_SET_CHILD_SUBREAPER, 1)
            _linux.set(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        if _linux and confinement != "none":
            _linux.give_up_capabilities()
        for module in _PRELOADED:
            __import__(module)
        gc.freeze()  # A child's collector then leaves these pages alone, and they are not copied.
        _fork_for_each_job(channel)
        job = _take_job(channel, confinement, seccomp)
    except (EOFError, ConnectionError):
        os._exit(0)
    except Exception as error:
        channel.send(("failed", str(error)))
        os._exit(1)
    channel.send(("started", None))
    channel.end.close()
    (_run_script if job["is_python"] else _become_command)(job["arguments"])


if __name__ == "__main__":
    _main(*sys.argv[1:])
