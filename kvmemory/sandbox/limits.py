"""What a run may use, and which sandbox holds it to that."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, TypedDict

from ..domain import inputs
from ..domain.errors import InputError, KVMemoryError
from ..util.files import expand
from .paths import package_folders, standard_paths
from .scratch import Scratch, Unavailable, run_in_process

Sandbox = Literal["kernel", "portable", "unisolated"]

CHOICE = "KVMEMORY_SANDBOX"
OPT_IN = "KVMEMORY_ALLOW_UNISOLATED"

_MOST = 2**50
_TRIAL = """
import socket
for attempt in lambda: open({outside!r}), lambda: socket.socket().bind(("127.0.0.1", 0)):
    try:
        attempt()
    except PermissionError:
        print("refused")
"""


class Options(TypedDict, total=False):
    """The keywords of every verifier that runs code.

    timeout: Seconds on the clock. The default is 10. Waiting for another run to end does not count.
    memory_bytes: For all of a run's processes together. The default is 1 GiB, and the least is 64 MiB.
    output_bytes: Standard output and error together. The default is 1,000,000.
    disk_bytes: What the run may add to its folder. The default is 1 GiB, and the least is 1 MiB.
    processes: How many may run at one time, with 16 threads for each. The default is 64, and the most is 4,096.
        Starting more fails inside the code.
    readable: More files and folders that the code may read.
    allow_unisolated: Where the kernel cannot isolate, run what the portable sandbox cannot run anyway, with access to
        your files and network.
    """

    timeout: float
    memory_bytes: int
    output_bytes: int
    disk_bytes: int
    processes: int
    readable: Sequence[str | os.PathLike[str]]
    allow_unisolated: bool


@dataclass(frozen=True)
class Limits:
    timeout: float
    memory_bytes: int
    output_bytes: int
    disk_bytes: int
    processes: int
    readable: tuple[str, ...]
    # None leaves it to the first run, so that a verifier which is only asked for its identity starts no process.
    chosen: Sandbox | None = None
    # Where code that the portable sandbox cannot run is run again.
    fallback: Sandbox | None = None

    @classmethod
    def of(cls, options: Options, *, needs_processes: bool = False) -> "Limits":
        if unknown := options.keys() - Options.__optional_keys__:
            known = ", ".join(Options.__annotations__)
            raise InputError(f"There is no option {min(unknown)!r}. The sandbox's options are {known}.")
        return cls(
            inputs.seconds("timeout", options.get("timeout", 10)),
            inputs.whole("memory_bytes", options.get("memory_bytes", 2**30), 64 * 2**20, _MOST),
            inputs.whole("output_bytes", options.get("output_bytes", 1_000_000), 1, _MOST),
            inputs.whole("disk_bytes", options.get("disk_bytes", 2**30), 2**20, _MOST),
            inputs.whole("processes", options.get("processes", 64), 1, 4096),
            _existing(options.get("readable", ())),
            *_choice(inputs.flag("allow_unisolated", options.get("allow_unisolated", False)), needs_processes),
        )

    @property
    def sandbox(self) -> Sandbox:
        return self.chosen or ("kernel" if sys.platform == "linux" and not obstacle() else "portable")

    @property
    def isolated(self) -> bool:
        return "unisolated" not in (self.chosen, self.fallback)

    @property
    def settings(self) -> object:
        """The same in both sandboxes, so that what one has certified is replayed where the other is in use."""
        amounts = self.timeout, self.memory_bytes, self.output_bytes, self.disk_bytes, self.processes
        return *amounts, self.readable, self.isolated

    def can_read(self, path: str) -> bool:
        roots = *standard_paths(), *self.readable
        return not self.isolated or any(Path(path).resolve().is_relative_to(root) for root in roots)

    def can_import(self, path: str) -> bool:
        """Whether a module that the caller finds at `path` is installed, and not merely beside the caller's script."""
        roots = *package_folders(), *self.readable
        return any(Path(path).resolve().is_relative_to(Path(root).resolve()) for root in roots)

    def describe(self, limit: str) -> str:
        amount = {
            "time": f"{self.timeout:g} seconds",
            "memory": f"{self.memory_bytes:,} bytes",
            "output": f"{self.output_bytes:,} bytes",
            "disk": f"{self.disk_bytes:,} bytes",
            "process": f"{self.processes:,} processes",
        }
        return f"{limit} limit of {amount[limit]}"


def program_limits(*verifiers: object) -> Limits | None:
    """The first `program_limits` attribute among these: a `Program` has one, and so has whatever holds a `Program`."""
    for verifier in verifiers:
        limits = getattr(verifier, "program_limits", None)
        if isinstance(limits, Limits):
            return limits
    return None


@cache
def obstacle() -> str | None:
    """Why the kernel cannot isolate here, or None. A tiny program is started, and must be refused a file and a port."""
    if sys.platform not in ("linux", "darwin"):
        return "that takes Linux or macOS"
    limits = Limits(
        timeout=60, memory_bytes=2**30, output_bytes=2**20, disk_bytes=2**20, processes=1, readable=(), chosen="kernel"
    )
    with Scratch(limits) as elsewhere:
        try:
            run = run_in_process(_TRIAL.format(outside=str(elsewhere.file("outside"))), limits)
        except Unavailable as error:
            return str(error).removeprefix("the sandbox could not start the code: ")
    if run.exceeded or run.exit_code:
        return f"a trial program failed ({run.exceeded or run.last_error})"
    return None if run.output.split() == ["refused"] * 2 else "a trial program was not confined"


def _choice(opted_in: bool, needs_processes: bool) -> tuple[Sandbox | None, Sandbox | None]:
    """The sandbox, if it has to be settled now, and the fallback."""
    forced = os.environ.get(CHOICE, "")
    if forced not in ("", "kernel", "portable"):
        raise InputError(f"{CHOICE} is {forced!r}. Set it to kernel or portable, or unset it.")
    if forced == "kernel":
        if obstacle():
            raise KVMemoryError(f"{CHOICE} is kernel, but the kernel cannot isolate here: {obstacle()}. Unset it.")
        return "kernel", None
    if forced == "portable":
        if needs_processes:
            raise KVMemoryError(f"{CHOICE} is portable, and that sandbox cannot start a command. Unset it.")
        return "portable", None
    opted_in = (opted_in or os.environ.get(OPT_IN) == "1") and os.name == "posix"
    if not opted_in and not needs_processes:
        return None, None
    if obstacle() and not opted_in:
        advice = f"To run it with access to your files and network, pass allow_unisolated=True or set {OPT_IN}=1."
        raise KVMemoryError(
            f"This system cannot isolate a command: {obstacle()}. Nothing was run. "
            + (advice if os.name == "posix" else "Use WSL.")
        )
    with_processes: Sandbox = "unisolated" if obstacle() else "kernel"
    return (with_processes, None) if needs_processes else (None, with_processes)


def _existing(paths: object) -> tuple[str, ...]:
    if not isinstance(paths, list | tuple) or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(f"readable is {paths!r}. Give a list of paths.")
    for path in paths:
        if not os.fspath(path) or not expand(path).exists():
            raise InputError(f"readable names {os.fspath(path)!r}, which does not exist. Check the path.")
    return tuple(str(expand(path).resolve()) for path in paths)
