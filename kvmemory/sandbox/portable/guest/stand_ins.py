"""Makes the guest act as the user's own Python does, where ordinary code would see a difference."""

import asyncio
import builtins
import functools
import operator
import selectors
import sys
import time
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from .gaps import is_library


def install(users_python: dict[str, Any]) -> None:
    for module, known in users_python["names"].items():
        _hide_newer_names(sys.modules[module], known)
    if users_python["version"] < [3, 12]:
        vars(builtins).update(sum=_uncompensated_sum)
    sys.maxsize = users_python["maxsize"]  # Code takes it for infinity.
    # The processor's clock would count from the build.
    vars(time).update(process_time=time.monotonic, process_time_ns=time.monotonic_ns)
    vars(asyncio.events).update(new_event_loop=_LoopWithoutSockets)
    vars(asyncio).update(new_event_loop=_LoopWithoutSockets)


def _hide_newer_names(module: ModuleType, known: list[str]) -> None:
    """From all but the guest's own library, which needs them."""
    newer = {name: vars(module).pop(name) for name in vars(module).keys() - known if not name.startswith("_")}

    def look_up(name: str) -> Any:
        if name in newer and is_library(sys._getframe(1).f_code):  # noqa: SLF001 (Python documents it)
            return newer[name]
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module).update(__getattr__=look_up)


def _uncompensated_sum(items: Iterable[Any], /, start: Any = 0, builtin: Any = sum) -> Any:
    """From 3.12 on, sum() makes up for the rounding of floats."""
    builtin((), start)  # It refuses strings.
    return functools.reduce(operator.add, items, start)


class _Sleeper(selectors.SelectSelector):
    def select(self, timeout: float | None = None) -> list[Any]:
        time.sleep(60 if timeout is None else max(timeout, 0))
        return []


class _LoopWithoutSockets(asyncio.SelectorEventLoop):
    """The pair of sockets in a loop is there for threads and signals to wake it, and the guest has neither."""

    def __init__(self) -> None:
        super().__init__(_Sleeper())

    def _make_self_pipe(self) -> None:
        pass

    _close_self_pipe = _write_to_self = _make_self_pipe
