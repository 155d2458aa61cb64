"""What a run may use, and whether this system can hold it to that."""

import ctypes
import os
import site
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TypedDict

from ..domain import inputs
from ..domain.errors import InputError, KVMemoryError
from ..util.files import expand
from .workers import require_posix

OPT_IN = "KVMEMORY_ALLOW_UNISOLATED"

_LANDLOCK_CREATE_RULESET = 444
_LANDLOCK_NEEDED = 6  # The first that keeps signals inside a sandbox.
_MOST = 2**50
_SYSTEM = [
    *(f"{root}/{folder}" for root in ("", "/usr", "/usr/local") for folder in ("bin", "sbin", "lib", "lib64")),
    *("/usr/libexec", "/usr/include", "/usr/local/include", "/usr/share", "/etc/ld.so.cache", "/etc/localtime"),
    *("/etc/mime.types", "/etc/ssl/openssl.cnf", "/dev/zero", "/dev/random", "/dev/urandom"),
]


class Options(TypedDict, total=False):
    """The keywords of every verifier that runs code.

    timeout: Seconds on the clock. The default is 10. Waiting for another run to end does not count.
    memory_bytes: For all of a run's processes together. The default is 1 GiB, and the least is 64 MiB.
    output_bytes: Standard output and error together. The default is 1,000,000.
    disk_bytes: What the run may add to its folder. The default is 1 GiB, and the least is 1 MiB.
    processes: How many may run at one time, with 16 threads for each. The default is 64, and the most is 4,096.
        Starting more fails inside the code.
    readable: More files and folders that the code may read.
    allow_unisolated: Where the system cannot isolate, run the code anyway, with access to your files and network.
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
    isolated: bool

    @classmethod
    def of(cls, options: Options) -> "Limits":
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
            _isolates(inputs.flag("allow_unisolated", options.get("allow_unisolated", False))),
        )

    @property
    def settings(self) -> object:
        return astuple(self)

    @property
    def all_readable(self) -> list[str]:
        return [*_standard_paths(), *self.readable]

    def can_read(self, path: str) -> bool:
        return not self.isolated or any(Path(path).resolve().is_relative_to(root) for root in self.all_readable)

    def can_import(self, path: str) -> bool:
        """Whether a module that the caller finds at `path` is installed, and not merely beside the caller's script."""
        return any(Path(path).resolve().is_relative_to(Path(root).resolve()) for root in (*_sites(), *self.readable))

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
    """Why this system cannot isolate, or None."""
    if sys.platform != "linux":
        return "it is not Linux"
    if ctypes.CDLL(None).syscall(_LANDLOCK_CREATE_RULESET, None, ctypes.c_size_t(0), 1) < _LANDLOCK_NEEDED:
        return "it needs Linux 6.12 or later with Landlock enabled"
    return None if find_spec("sandlock") else "the sandlock package is not installed"


def _isolates(opted_in: bool) -> bool:
    require_posix()
    if (cause := obstacle()) and not opted_in and os.environ.get(OPT_IN) != "1":
        raise KVMemoryError(
            f"This system cannot isolate generated code: {cause}. Nothing was run. To run it with access to your "
            f"files and network, pass allow_unisolated=True or set {OPT_IN}=1."
        )
    return cause is None


def _existing(paths: object) -> tuple[str, ...]:
    if not isinstance(paths, list | tuple) or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(f"readable is {paths!r}. Give a list of paths.")
    for path in paths:
        if not os.fspath(path) or not expand(path).exists():
            raise InputError(f"readable names {os.fspath(path)!r}, which does not exist. Check the path.")
    return tuple(str(expand(path).resolve()) for path in paths)


@cache
def _standard_paths() -> list[str]:
    """The system's programs and the interpreter's own files. Not its whole prefix, which may be a project's root."""
    prefixes = [Path(sys.prefix), Path(sys.base_prefix)]
    paths: list[str | Path] = [
        *_SYSTEM,
        *(prefix / part for prefix in prefixes for part in ("bin", "lib", "lib64", "pyvenv.cfg", "share/zoneinfo")),
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib")),
        *_sites(),
        sys.executable,
    ]
    return sorted({str(Path(path).resolve()) for path in paths if Path(path).exists()})


def _sites() -> list[str]:
    return site.getsitepackages() + ([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])
