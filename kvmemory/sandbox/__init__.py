"""Runs untrusted Python in a child process, with limits on time, memory and output.

It does not isolate: the child can reach whatever files and network its user can.
"""

import os
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

_CHILD = str(Path(__file__).with_name("child.py"))
_KEPT_ERRORS = 4096
_POLL_SECONDS = 0.02

Exceeded = Literal["time", "memory", "output"] | None


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_bytes: int
    output_bytes: int


@dataclass(frozen=True)
class Run:
    output: str
    # The end of standard error.
    errors: str
    exit_code: int
    exceeded: Exceeded


def run_python(code: str, limits: Limits) -> Run:
    with tempfile.TemporaryDirectory(prefix="kvmemory-", ignore_cleanup_errors=True) as scratch:
        Path(scratch, "program.py").write_text(code, encoding="utf-8")
        # -P keeps the child's own folder off the path. -I would do that too, but it ignores PYTHONHASHSEED, and
        # a program that prints a set should print it the same way each time.
        command = [
            sys.executable,
            "-P",
            "-s",
            "-B",
            "-X",
            "utf8",
            _CHILD,
            str(limits.seconds),
            str(limits.memory_bytes),
        ]
        environment = {"HOME": scratch, "TMPDIR": scratch, "PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}
        environment |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        with subprocess.Popen(
            command,
            cwd=scratch,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as child:
            try:
                output, errors, exceeded = _watch(child, limits)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
    last = errors.decode(errors="replace")
    if exceeded is None and child.returncode and "MemoryError" in last.strip().rpartition("\n")[2]:
        exceeded = "memory"
    return Run(output.decode(errors="replace"), last, child.returncode, exceeded)


def _watch(child: "subprocess.Popen[bytes]", limits: Limits) -> tuple[bytes, bytes, Exceeded]:
    assert child.stdout and child.stderr
    deadline = time.monotonic() + limits.seconds
    output, errors = bytearray(), bytearray()
    exceeded: Exceeded = None
    with selectors.DefaultSelector() as pipes:
        pipes.register(child.stdout, selectors.EVENT_READ, output)
        pipes.register(child.stderr, selectors.EVENT_READ, errors)
        while exceeded is None:
            # The child's end is what counts, not the pipes': a process that it left behind may hold them open.
            ended = child.poll() is not None
            ready = pipes.select(0 if ended else _POLL_SECONDS if pipes.get_map() else 0.001)
            if ended and not ready:
                break
            for pipe, _ in ready:
                if data := os.read(pipe.fd, 65536):
                    pipe.data.extend(data)
                else:
                    pipes.unregister(pipe.fileobj)
            if len(output) + len(errors) > limits.output_bytes:
                exceeded = "output"
            elif time.monotonic() > deadline:
                exceeded = "time"
    return bytes(output[: limits.output_bytes]), bytes(errors[-_KEPT_ERRORS:]), exceeded
