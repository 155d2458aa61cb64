"""The cores and the memory that this process may use. In a container, the machine's own figures are too high."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from ..domain.errors import ModelError

_PROCESS = Path("/proc/self")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        quota = _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2 and min(quota) > 0:
            # Rounded down: threads that outrun the quota are all stopped until its next period.
            cores = min(cores, max(quota[0] // quota[1], 1))
    return cores


def free_memory() -> int:
    """The bytes that can still be allocated, counting cached files as free."""
    if sys.platform != "linux":
        return int(psutil.virtual_memory().total)  # These systems make room by compressing or paging out.
    import resource

    machine, process = psutil.virtual_memory(), psutil.Process().memory_info()
    rooms = [machine.available]
    for kind, used in (resource.RLIMIT_AS, process.vms), (resource.RLIMIT_DATA, process.data):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            rooms.append(limit - used)
    for group in _groups("memory"):
        for files, prefix in (
            (("memory.max", "memory.current"), ""),
            (("memory.limit_in_bytes", "memory.usage_in_bytes"), "total_"),
        ):
            if numbers := _numbers(group, *files):
                cached = re.findall(rf"^{prefix}(?:in)?active_file (\d+)$", _text(group / "memory.stat"), re.MULTILINE)
                rooms.append(numbers[0] - sum(numbers[1:]) + sum(map(int, cached)))
    return max(int(min(rooms)), 0)


def require_memory(size: int, what: str, advice: str) -> None:
    """Linux grants memory that it does not have and kills the process later, so this asks beforehand."""
    if size > (free := free_memory()):
        raise ModelError(f"{what} needs {size / 1e6:,.0f} MB of memory, and {free / 1e6:,.0f} MB is free. {advice}")


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and its ancestors, in both versions. Each may set a limit."""
    paths = {}
    for line in _text(_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _text(_PROCESS / "mountinfo").splitlines():
        mount, system = (part.split() for part in line.partition(" - ")[::2])
        if system and system[0] in paths and (system[0] == "cgroup2" or controller in system[-1].split(",")):
            root, folder, own = mount[3], Path(mount[4]), paths[system[0]]
            inner = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
            yield from (folder / each for each in (inner, *inner.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    """Empty if the files are missing, or say "max"."""
    with suppress(ValueError):
        return [int(word) for file in files for word in _text(group / file).split()]
    return []


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
