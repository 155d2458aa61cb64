"""Notices when code meets something that WebAssembly lacks, even if it catches the error and carries on."""

import errno
import re
import sys
from collections.abc import Callable
from types import CodeType, ModuleType

_LIBRARIES = "/0/", "/python/", "<frozen "
# A name that one of these lacks is the code's own mistake. Others differ by system, or have dropped names since 3.11.
_WHOLE = """
    array bisect builtins calendar cmath collections copy dataclasses datetime decimal fractions functools heapq
    itertools json math operator random re statistics string
"""
_TOO_WIDE = re.compile(r"\bC (?:unsigned )?(?:long|s?size_t)|index-sized|maxsize|too (?:many items|long)")
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]")
_TOOL = 4


def is_library(code: CodeType) -> bool:
    return code.co_filename.startswith(_LIBRARIES)


def watch(report: Callable[[str], None], own_folders: list[str], is_on_windows: bool) -> None:
    def raised(code: CodeType, offset: int, error: BaseException) -> None:
        # Libraries try what a system may lack, and cope. An error counts once it has reached other code.
        if not is_library(code):
            gap = _gap(error, own_folders, is_on_windows)
            if gap:
                report(gap[:200].encode(errors="replace").decode())

    monitoring = vars(sys)["monitoring"]
    monitoring.use_tool_id(_TOOL, "kvmemory")
    monitoring.register_callback(_TOOL, monitoring.events.RAISE, raised)
    monitoring.set_events(_TOOL, monitoring.events.RAISE)


def _may_lack_names(module: str | None) -> bool:
    return str(module).partition(".")[0] in sys.stdlib_module_names and module not in _WHOLE.split()


def _gap(error: BaseException, own_folders: list[str], is_on_windows: bool) -> str | None:
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"the module {error.name}"
    if isinstance(error, ImportError) and _may_lack_names(error.name):
        return f"{error.name}.{getattr(error, 'name_from', '')}"
    if isinstance(error, AttributeError) and type(error.obj) is ModuleType:
        is_gap = _may_lack_names(error.obj.__name__) and not str(error.name).startswith("__")
        return f"{error.obj.__name__}.{error.name}" if is_gap else None
    if isinstance(error, OSError):
        if error.errno in (errno.ENOTSUP, errno.ENOSYS):
            return f"a service of the system ({error.strerror})"
        path = error.filename
        if isinstance(path, str) and _ABSOLUTE.match(path) and not path.startswith(tuple(own_folders)):
            return "a file of the system"
        if is_on_windows and path and isinstance(error, PermissionError):
            return "a use of a file that Windows refuses, such as removing an open one"
    if type(error).__name__ == "ZoneInfoNotFoundError":
        return "time zones"
    message = error.args[0] if error.args and type(error.args[0]) is str else ""
    if type(error) is RuntimeError and "new thread" in message:
        return "threads"
    if type(error) is RecursionError and "Stack overflow" in message:
        return "a deeper stack"
    if type(error) in (OverflowError, ValueError) and _TOO_WIDE.search(message):
        return "sizes of more than 32 bits"
    return None
