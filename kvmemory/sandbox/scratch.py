"""The caller's side of a run: it lays out a folder, hands it to a worker, and reads what was left there."""

import os
import signal
import site
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from ..domain.errors import KVMemoryError
from ..util.files import remove_tree
from .gauges import Outcome, Plan
from .paths import standard_paths
from .portable import image
from .workers import Late, Unfinished, Workers, bare_environment

if TYPE_CHECKING:
    from .limits import Limits

T = TypeVar("T")

_KEPT_ERRORS = 4096
_TIDYING_SECONDS = 30
_CONFINEMENT = "seatbelt" if sys.platform == "darwin" else "landlock"

_supervisors = Workers("kvmemory.sandbox.kernel.supervisor:supervise")
_residents = Workers("kvmemory.sandbox.kernel.resident:printed_by")
_hosts = Workers("kvmemory.sandbox.portable.host:run")


class Unavailable(KVMemoryError):
    """The sandbox could not run the code, which says nothing about the code."""


class Lacking(Unavailable):
    """The code needs something that a real process has, and the portable sandbox has not."""


@dataclass(frozen=True)
class Job:
    """One process and its children. The two jobs of a run share the work folder, but cannot see into each other.

    They are joined by a line, which each finds as `incoming` and `outgoing` in the module `_kvmemory_line`.
    """

    # A Python file and its arguments, or else a command.
    arguments: Sequence[str | Path]
    is_python: bool = True
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    # The file of the model's code. The portable sandbox holds it to the rules of the user's version of Python.
    code: Path | None = None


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

    def __init__(self, limits: "Limits") -> None:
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
        if "/" in name:
            path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(errors="replace"))
        return path

    def run(self, *jobs: Job) -> Run:
        """Starts one job, or two together. When the first ends or a limit is passed, every process is killed."""
        limits = self._limits
        planned = [self._plan(number, job) for number, job in enumerate(jobs)]
        folders = [str(self.work), str(self._home)]
        try:
            outcome = self._hand_over(vars(limits) | {"jobs": planned, "root": str(self.root), "folders": folders})
        except Unfinished as error:
            raise Unavailable(f"the sandbox {error}") from None
        if "obstacle" in outcome:
            raise Unavailable(f"the sandbox could not start the code: {outcome['obstacle']}")
        if "lacked" in outcome:
            raise Lacking(f"the code needs {outcome['lacked']}, which the portable sandbox lacks")
        exit_code, exceeded = outcome["exit_code"], outcome["exceeded"]
        output, errors = map(Path, planned[0]["streams"])
        with output.open("rb") as printed, errors.open("rb") as complained:
            complained.seek(max(errors.stat().st_size - _KEPT_ERRORS, 0))
            text = printed.read(min(limits.output_bytes, output.stat().st_size)).decode(errors="replace")
            last = complained.read().decode(errors="replace")
        if exceeded is None and exit_code and "MemoryError" in last.strip().rpartition("\n")[2].partition(":")[0]:
            exceeded = "memory"
        return Run(text, last, exit_code, exceeded)

    def _hand_over(self, plan: Plan) -> Outcome:
        sandbox, seconds = self._limits.sandbox, self._limits.timeout + _TIDYING_SECONDS
        if sandbox == "portable":
            outcome = _outcome(_hosts, seconds, plan | {"image": str(image.built())})
            if outcome.get("is_stale"):
                return _outcome(_hosts, seconds, plan | {"image": str(image.rebuilt())})
            return outcome
        confinement = _CONFINEMENT if sandbox == "kernel" else "none"
        plan |= {"confinement": confinement, "environment": _environment(), "standard_paths": standard_paths()}
        return _outcome(_supervisors, seconds, plan)

    def _plan(self, number: int, job: Job) -> Plan:
        home = str(self._home)
        return {
            "arguments": [str(argument) for argument in job.arguments],
            "is_python": job.is_python,
            "code": job.code and str(job.code),
            "environment": {"HOME": home, "TMPDIR": home, **job.environment},
            "readable": [*self._limits.readable, *map(str, job.readable)],
            "writable": [str(path) for path in job.writable],
            # Granted file by file, so that a job cannot put a link in the place of one.
            "streams": [str(self.file(f"{number}.{name}")) for name in ("output", "errors")],
        }


def _outcome(workers: Workers, seconds: float, plan: Plan) -> Outcome:
    outcome: Outcome = workers.call(seconds, plan)
    return outcome


def _environment() -> dict[str, str]:
    return {
        **bare_environment(),
        **{"PATH": search_path(), "LANG": "C.UTF-8", "PYTHONUTF8": "1", "PYTHONDONTWRITEBYTECODE": "1"},
        "GIT_CONFIG_NOSYSTEM": "1",  # git gives up on a configuration that it may not read.
        **({"PYTHONUSERBASE": site.getuserbase()} if site.ENABLE_USER_SITE else {"PYTHONNOUSERSITE": "1"}),
    }


def search_path() -> str:
    """The interpreter's own folder first, so that `python` and `pytest` are the caller's."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])


def in_scratch(limits: "Limits", work: Callable[[Scratch], T]) -> T:
    """Where the portable sandbox lacks something and the user has allowed another way, `work` is done again there."""
    try:
        with Scratch(limits) as scratch:
            return work(scratch)
    except Lacking:
        if limits.fallback is None:
            raise
    with Scratch(replace(limits, chosen=limits.fallback)) as scratch:
        return work(scratch)


def run_python(code: str, limits: "Limits") -> Run:
    if sys.platform == "linux" and limits.sandbox == "kernel":
        try:
            output = _residents.call(limits.timeout, code, limits.output_bytes)
        except Late:
            return Run("", "", -signal.SIGKILL, "time")
        except Unfinished:
            output = None
        if output is not None:
            return Run(output, "", 0, None)
    return run_in_process(code, limits)


def run_in_process(code: str, limits: "Limits") -> Run:
    def run(scratch: Scratch) -> Run:
        return scratch.run(Job(["program.py"], code=scratch.file("work/program.py", code)))

    return in_scratch(limits, run)
