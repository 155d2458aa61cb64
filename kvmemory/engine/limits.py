"""The memory that this process may still use, under the limits of the machine, its container and itself."""

import sys

import psutil

from ..domain.errors import ModelError
from ..util.cgroups import free_bytes_by_group


def free_memory() -> int:
    """The bytes that can still be allocated, counting cached files as free."""
    machine = psutil.virtual_memory()
    if sys.platform != "linux":
        return int(machine.total)  # These systems make room by compressing or paging out.
    import resource

    process = psutil.Process().memory_info()
    free = [machine.available, *free_bytes_by_group()]
    for kind, used in (resource.RLIMIT_AS, process.vms), (resource.RLIMIT_DATA, process.data):
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            free.append(limit - used)
    return max(int(min(free)), 0)


def require_memory(size: int, what: str, advice: str) -> None:
    """Linux grants memory that it does not have and kills the process later, so this asks beforehand."""
    free = free_memory()
    if size > free:
        raise ModelError(f"{what} needs {size / 1e6:,.0f} MB of memory, and {free / 1e6:,.0f} MB is free. {advice}")
