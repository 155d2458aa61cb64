"""What Linux's control groups let this process use. In a container, the machine's own figures are too high."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
# For each version of cgroups: the files of the limit and of the use, and the prefix of the lines in memory.stat.
_MEMORY_FILES = [("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")]


def usable_cores() -> int:
    """The lower of the CPU affinity and the tightest quota."""
    # The standard library and psutil know no quota. joblib's cpu_count reads only the root group's, and rounds it up.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        quota = _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2 and min(quota) > 0:
            # Rounded down: threads that outrun the quota are all stopped until its next period.
            cores = min(cores, max(quota[0] // quota[1], 1))
    return cores


def free_bytes_by_group() -> Iterator[int]:
    """What is left under each memory limit, counting cached files as free."""
    for group in _groups("memory"):
        for limit_file, use_file, prefix in _MEMORY_FILES:
            numbers = _numbers(group, limit_file, use_file)
            if not numbers:
                continue
            limit, *used = numbers
            cached = re.findall(rf"^{prefix}(?:in)?active_file (\d+)$", _text(group / "memory.stat"), re.MULTILINE)
            yield limit - sum(used) + sum(map(int, cached))


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and its ancestors, in both versions. Each may set a limit."""
    own_groups = {}
    for line in _text(_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own_groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _text(_PROCESS / "mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind = filesystem.partition(" ")[0]
        options = filesystem.rpartition(" ")[2].split(",")
        if kind in own_groups and (kind == "cgroup2" or controller in options):
            root, mount_point = mount.split()[3:5]
            own = own_groups[kind]
            inner = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
            for group in inner, *inner.parents:
                yield Path(mount_point, group)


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
