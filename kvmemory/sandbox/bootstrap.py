"""A job's first lines: it redirects its output, lowers its own limits, and becomes the job.

Every import is paid for on every run, so it has none of kvmemory, and `posix` in place of `os`.
"""

import posix
import resource
import sys


def _lower(limit: int, value: int) -> None:
    _, hard = resource.getrlimit(limit)
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(limit, (value, value))


def _main(output: str, errors: str, started: str, seconds: str, memory: str, size: str, kind: str, *job: str) -> None:
    for number, path in (1, output), (2, errors):
        opened = posix.open(path, posix.O_WRONLY | posix.O_APPEND)
        posix.dup2(opened, number)
        posix.close(opened)
    # The supervisor keeps the time. This ends a busy loop even if the supervisor has died.
    _lower(resource.RLIMIT_CPU, int(seconds) * (posix.cpu_count() or 1))
    _lower(resource.RLIMIT_FSIZE, int(size))
    _lower(resource.RLIMIT_CORE, 0)
    if sys.platform == "linux":  # Not RLIMIT_AS: many runtimes reserve far more addresses than they use.
        _lower(resource.RLIMIT_DATA, int(memory))
    opened = posix.open(started, posix.O_WRONLY)
    posix.write(opened, b"1")
    posix.close(opened)
    if kind == "command":
        import os
        import signal

        for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
            signal.signal(ignored_by_python, signal.SIG_DFL)
        try:
            os.execvp(job[0], job)
        except OSError as error:
            print(f"{job[0]}: {error.strerror}", file=sys.stderr)
            sys.exit(127)
    if sys.flags.no_site:
        import builtins

        vars(builtins).update(exit=sys.exit, quit=sys.exit)
    sys.argv[:] = job
    sys.set_int_max_str_digits(0)
    main = sys.modules["__main__"] = type(sys)("__main__")
    main.__file__ = job[0]
    with open(job[0], encoding="utf-8") as file:  # noqa: PTH123 (importing pathlib would slow every run)
        code = compile(file.read().removeprefix("\ufeff"), job[0], "exec")
    exec(code, vars(main))


if __name__ == "__main__":
    _main(*sys.argv[1:])
