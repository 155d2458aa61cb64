"""The child's first lines: it lowers its own limits, then runs program.py. A preexec_fn is unsafe beside threads."""

import math
import resource
import runpy
import sys

_FILE_BYTES = 64 * 2**20


def _lower(limit: int, value: int) -> None:
    _, hard = resource.getrlimit(limit)
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(limit, (value, value))


if __name__ == "__main__":
    # The parent keeps the time. This ends a busy loop even if the parent has died.
    _lower(resource.RLIMIT_CPU, math.ceil(float(sys.argv[1])) + 1)
    _lower(resource.RLIMIT_FSIZE, _FILE_BYTES)
    _lower(resource.RLIMIT_CORE, 0)
    if sys.platform != "darwin":  # macOS refuses this limit.
        _lower(resource.RLIMIT_AS, int(sys.argv[2]))
    del sys.argv[1:]
    sys.set_int_max_str_digits(0)
    runpy.run_path("program.py", run_name="__main__")
