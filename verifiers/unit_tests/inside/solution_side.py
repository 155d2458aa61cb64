"""Loads the solution and does what the tests ask. Nothing here is trusted: the solution can change all of it."""

from __future__ import annotations

import io
import os
import sys
from types import FunctionType, ModuleType, new_class

from .effects import record
from .peer import Peer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_DECORATORS: dict[str, Any] = {"property": property, "classmethod": classmethod, "staticmethod": staticmethod}


class SolutionSide(Peer):
    def __init__(self, path: str) -> None:
        super().__init__(is_tests=False)
        self._path = path

    def carry_out(self, action: str, target: Any, *rest: Any) -> Any:
        if action == "load":
            record(self.effects, logs=target)
            module = sys.modules["solution"] = ModuleType("solution")
            module.__file__ = self._path
            with io.FileIO(self._path) as file:
                exec(compile(file.read().decode("utf-8-sig"), "solution.py", "exec", dont_inherit=True), vars(module))
            return module
        if action == "subclass":
            members = {name: _bound(each) if kind == "method" else each for name, kind, each in rest[1]}
            members |= {name: _DECORATORS[kind](each) for name, kind, each in rest[1] if kind in _DECORATORS}
            return new_class(target, rest[0], exec_body=lambda body: body.update(members))
        if action == "super":
            return getattr(super(target, rest[0]), rest[1])
        if action == "fields":
            return tuple(_fields(target).values())
        if action == "discerns":
            return not any(_equal(target, other) for other in _strangers(target))
        return super().carry_out(action, target, *rest)

    def broken(self, error: Exception) -> NoReturn:
        if isinstance(error, MemoryError | RecursionError):
            self._outgoing.write(b'{"gave up": "%s"}\n' % type(error).__name__.encode())
            self._outgoing.flush()
        os._exit(1)


def _bound(function: Any) -> Any:
    return lambda *arguments, **keywords: function(*arguments, **keywords)


def _fields(value: object) -> dict[str, Any]:
    state: Any = object.__getstate__(value)
    return {name: each for part in (state if type(state) is tuple else [state]) for name, each in (part or {}).items()}


def _strangers(value: object) -> list[object]:
    """Things that nothing honest equals: a bare object, and one of its own class with other contents."""
    try:
        twin = object.__new__(type(value))
        for name in (fields := _fields(value)):
            object.__setattr__(twin, name, object())
    except (TypeError, AttributeError):
        return [object()]
    return [object(), twin] if fields and isinstance(type(value).__eq__, FunctionType) else [object()]


def _equal(one: object, other: object) -> bool:
    try:
        return bool(one == other)
    except Exception:
        return False


def main(path: str) -> None:
    SolutionSide(path).serve()
