"""The caller's side of a run: it lays out a folder, hands it to a supervisor, and reads what was left there."""

import os
import re
import site
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from ..domain.errors import KVMemoryError
from ..util.files import remove_tree
from .limits import Limits
from .workers import Unfinished, Workers, bare_environment

_BOOTSTRAP = str(Path(__file__).with_name("bootstrap.py").resolve())
_KEPT_ERRORS = 4096
_TIDYING_SECONDS = 30
_SELF_CONTAINED = frozenset(
    """bisect calendar cmath collections datetime decimal fractions functools heapq itertools json math operator random
    re statistics string""".split()  # noqa: SIM905
)
_IMPORT = re.compile(r"[ \t]*+(?:from (\w++) import [\w, *]++|import ([\w, ]++))")

_supervisors = Workers("kvmemory.sandbox.supervisor:supervise")


class Unavailable(KVMemoryError):
    """The sandbox itself failed, which says nothing about the code."""


@dataclass(frozen=True)
class Job:
    """One process and its children. Jobs of a run share the work folder, but cannot see into each other."""

    # A Python file and its arguments, or else a command.
    arguments: Sequence[str | Path]
    is_python: bool = True
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    # Whether installed packages can be imported. Setting them up takes about half the time of a short run.
    has_packages: bool = True


@dataclass(frozen=True)
class Run:
    """How the first job ended."""

    output: str
    # The end of standard error.
    errors: str
    exit_code: int
    # Which limit stopped the run: "time", "memory", "output", "disk" or "process".
    exceeded: str | None

    @property
    def last_error(self) -> str:
        return self.errors.strip().rpartition("\n")[2][:300] or f"exit status {self.exit_code}"


class Scratch:
    """A temporary folder. Jobs start in `work`, and reach the rest of it only where they are given a path."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.root = Path(tempfile.mkdtemp(prefix="kvmemory-")).resolve()
        self.work, self._home = self.root / "work", self.root / "home"
        self.work.mkdir()
        self._home.mkdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        remove_tree(self.root)

    def file(self, name: str, text: str = "") -> Path:
        path = self.root / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(errors="replace"))
        return path

    def run(self, *jobs: Job) -> Run:
        """Starts the jobs together. When the first ends or a limit is passed, every process is killed."""
        limits = self._limits
        planned = [self._plan(number, job) for number, job in enumerate(jobs)]
        plan = asdict(limits) | {"jobs": planned, "root": str(self.root), "folders": [str(self.work), str(self._home)]}
        try:
            exit_code, exceeded = _supervisors.call(limits.timeout + _TIDYING_SECONDS, plan)
        except Unfinished as error:
            raise Unavailable(f"the sandbox {error}") from None
        output, errors, started = map(Path, planned[0]["files"])
        if not started.stat().st_size and not exceeded:
            raise Unavailable(f"the sandbox could not start Python (status {exit_code})")
        with output.open("rb") as printed, errors.open("rb") as complained:
            complained.seek(max(errors.stat().st_size - _KEPT_ERRORS, 0))
            text = printed.read(limits.output_bytes).decode(errors="replace")
            last = complained.read().decode(errors="replace")
        if exceeded is None and exit_code and "MemoryError" in last.strip().rpartition("\n")[2].partition(":")[0]:
            exceeded = "memory"
        return Run(text, last, exit_code, exceeded)

    def _plan(self, number: int, job: Job) -> dict[str, list[str]]:
        limits, home = self._limits, str(self._home)
        # Granted file by file, so that a job cannot put a link in the place of one.
        files = [str(self.file(f"{number}.{name}")) for name in ("output", "errors", "started")]
        environment = {
            **bare_environment(),
            **{"PATH": search_path(), "HOME": home, "TMPDIR": home, "LANG": "C.UTF-8", "PYTHONUTF8": "1"},
            "GIT_CONFIG_NOSYSTEM": "1",  # git gives up on a configuration that it may not read.
            "PYTHONDONTWRITEBYTECODE": "1",
            **({"PYTHONUSERBASE": site.getuserbase()} if site.ENABLE_USER_SITE else {}),
            **job.environment,
        }
        bounds = [int(limits.timeout) + 2, limits.memory_bytes, max(limits.disk_bytes, limits.output_bytes + 1)]
        flags, kind = "-P" if job.has_packages else "-PS", "python" if job.is_python else "command"
        command = [sys.executable, flags, _BOOTSTRAP, *files, *bounds, kind]
        return {
            "command": [str(argument) for argument in (*command, *job.arguments)],
            "environment": [f"{name}={value}" for name, value in environment.items()],
            "readable": [*limits.all_readable, _BOOTSTRAP, *map(str, job.readable)],
            "writable": [*files, os.devnull, *map(str, job.writable)],
            "files": files,
        }


def search_path() -> str:
    """The interpreter's own folder first, so that `python` and `pytest` are the caller's."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])


def run_python(code: str, limits: Limits) -> Run:
    with Scratch(limits) as scratch:
        scratch.file("work/program.py", code)
        return scratch.run(Job(["program.py"], has_packages=not _is_self_contained(code)))


def _is_self_contained(code: str) -> bool:
    """Whether each mention of importing is a plain statement, for a module that needs nothing installed."""
    for line in code.replace("\\\n", " ").splitlines():
        if "import" not in line:
            continue
        statement = _IMPORT.fullmatch(line)
        if not statement:
            return False
        modules = {name.split(" as ")[0].strip() for name in (statement[1] or statement[2]).split(",")}
        if not modules <= _SELF_CONTAINED:
            return False
    return True
