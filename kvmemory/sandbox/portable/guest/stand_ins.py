"""Makes the guest act as the user's own Python does, where ordinary code would see a difference."""

import asyncio
import builtins
import functools
import operator
import selectors
import sys
import time
from collections.abc import Iterable
from typing import Any


def install(users_python: dict[str, Any]) -> None:
    for module, known in users_python["names"].items():
        for newer in vars(sys.modules[module]).keys() - known:
            if not newer.startswith("_"):
                delattr(sys.modules[module], newer)
    if users_python["version"] < [3, 12]:
        vars(builtins).update(sum=_uncompensated_sum)
    sys.maxsize = users_python["maxsize"]  # type: ignore[misc]  # Code takes it for infinity.
    vars(asyncio.events).update(new_event_loop=_LoopWithoutSockets)
    vars(asyncio).update(new_event_loop=_LoopWithoutSockets)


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
