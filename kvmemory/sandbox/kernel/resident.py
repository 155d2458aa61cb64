"""Runs in a worker process, which confines itself and then runs one plain program after another.

A process and a folder of its own would be nearly all the time of such a program. Here it runs on the same interpreter,
and so prints the same. The worker may open no file at all.
"""

import ast
import io
import os
import sys
from contextlib import redirect_stdout
from functools import cache
from typing import TYPE_CHECKING, Any

from . import landlock, nursery, seccomp
from .plain import is_plain, new_globals
from .system_calls import NUMBERS

assert sys.platform == "linux" or not TYPE_CHECKING  # Elsewhere it is never used, so mypy may skip it.

# The least that a run can be limited to. A program that needs more gets a process.
_MEMORY_BYTES = 64 * 2**20


def printed_by(code: str, output_bytes: int) -> str | None:
    """None unless the program is plain and ends well. It must then be run in a process of its own."""
    _confine()
    output = _Output(output_bytes)
    stream = io.TextIOWrapper(output, "utf-8", "surrogateescape")
    names = new_globals()
    try:
        tree = ast.parse(code.encode(errors="replace").decode().removeprefix("\ufeff"))
        if not is_plain(tree):
            return None
        with redirect_stdout(stream):
            exec(compile(tree, "program.py", "exec", dont_inherit=True), names)
        stream.flush()
    except Exception:
        return None
    finally:
        names.clear()
    return output.getvalue().decode(errors="replace")


class _Output(io.BytesIO):
    def __init__(self, most_bytes: int) -> None:
        super().__init__()
        self._most_bytes = most_bytes

    def write(self, data: Any) -> int:
        if self.tell() + len(data) > self._most_bytes:
            raise OverflowError
        return super().write(data)


@cache
def _confine() -> None:
    os.dup2(1, 2)  # It leads nowhere, where standard error is the caller's.
    sys.set_int_max_str_digits(0)
    nursery.lower_limit("RLIMIT_DATA", _MEMORY_BYTES)
    nursery.lower_limit("RLIMIT_CORE", 0)
    linux = nursery.Linux()
    linux.give_up_capabilities()
    linux.restrict(landlock.ruleset(readable=[], writable=[]))
    # With nobody listening, every referred call fails.
    os.close(linux.install_filter(NUMBERS["seccomp"], seccomp.job_filter()))
