"""Turns values into JSON and back, so that no code crosses with them.

Immutable values are copied. Lists, dicts and the like are copied too, and kept in step while both sides hold them.
Anything else stays where it is, and the other side gets a proxy. Whatever has an identity has a number, which is
positive if the tests' side gave it.
"""

from __future__ import annotations

import sys
from itertools import count
from operator import is_
from types import CodeType, FrameType, ModuleType, TracebackType

from .copied_types import CONTAINERS, CORES, VALUES, copied_class, name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .copied_types import Container
    from .proxies import Proxies

_SMALL = 2**63


def _holders(things: dict[int, Any], number: int) -> int:
    return sys.getrefcount(things[number])


_TABLE_ONLY = _holders({0: []}, 0)


class Codec:
    def __init__(self, proxies: Proxies, is_tests: bool) -> None:
        self._proxies = proxies
        self._is_tests = is_tests
        self._next = count(1) if is_tests else count(-1, -1)
        self._things: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}
        self._lent: set[int] = set()
        # Each shared container's items, as both sides last saw them.
        self._shared: dict[int, tuple[Container, list[Any]]] = {}
        self._new: dict[int, Any] = {}
        self._unsent: list[int] = []
        self._described: dict[int, Any] = {}
        self._dropped: list[int] = []
        # Filling a set can ask the other side for a hash, in the middle of a message.
        self._unpacking = 0
        self.sent_failed_assertion = False

    def has_lent(self, thing: object) -> bool:
        return self._numbers.get(id(thing)) in self._lent

    def pack(self, value: object) -> dict[str, Any]:
        if not self._unpacking:
            self._unsent += [number for number in self._shared if self._changed(number)]
        encoded = self._encode(value)
        contents = []
        while self._unsent:
            contents.append(self._contents(self._unsent.pop()))
        new, self._new = self._new, {}
        dropped = [] if self._unpacking else [number for number in list(self._shared) if self._drop_if_unheld(number)]
        return {"value": encoded, "new": list(new.items()), "contents": contents, "dropped": dropped}

    def unpack(self, message: dict[str, Any]) -> Any:
        self._described.update(message["new"])
        self._dropped += message["dropped"]
        self._unpacking += 1
        try:
            for number, encoded in reversed(message["contents"]):
                container = self._thing(number)
                items = [self._decode(item) for item in encoded]
                kind, _ = self._shared[number]
                kind.fill(container, items)
                self._shared[number] = kind, kind.items(container)
            value = self._decode(message["value"])
        finally:
            self._unpacking -= 1
        while self._dropped and not self._unpacking:
            self._drop(self._dropped.pop())
        return value

    def _changed(self, number: int) -> bool:
        kind, before = self._shared[number]
        now = kind.items(self._things[number])
        if kind.raw:
            return bool(now != before)
        return len(now) != len(before) or not all(map(is_, now, before))

    def _contents(self, number: int) -> tuple[int, list[Any]]:
        kind, _ = self._shared[number]
        items = kind.items(self._things[number])
        self._shared[number] = kind, items
        return number, [self._encode(item) for item in items]

    def _drop_if_unheld(self, number: int) -> bool:
        unheld = _holders(self._things, number) <= _TABLE_ONLY
        if unheld:
            self._drop(number)
        return unheld

    def _drop(self, number: int) -> None:
        del self._shared[number]
        thing = self._things.pop(number)
        del self._numbers[id(thing)]

    def _encode(self, value: Any) -> Any:
        kind = type(value)
        if kind is str or kind is float or kind is bool or value is None or (kind is int and -_SMALL < value < _SMALL):
            return value
        number = self._numbers.get(id(value))
        if number is not None:
            return ["thing", number]
        name = name_of(kind)
        if name in VALUES:
            take_apart, _ = VALUES[name]
            return ["value", name, *map(self._encode, take_apart(value))]
        if issubclass(kind, type):
            own_name = name_of(value)
            if copied_class(own_name) is value:
                return ["class", own_name]
        if issubclass(kind, BaseException):
            self.sent_failed_assertion |= issubclass(kind, AssertionError)
            if copied_class(name) is kind:
                return ["error", name, *map(self._encode, _error_parts(value))]
        if kind is TracebackType or (self._is_tests and issubclass(kind, FrameType | CodeType | ModuleType)):
            return None  # Through these the solution could reach the tests.
        return ["thing", self._introduce(value, name)]

    def _introduce(self, value: Any, name: str) -> int:
        number = self._register(next(self._next), value)
        container = CONTAINERS.get(name)
        if container and (name != "numpy.ndarray" or value.dtype.kind not in "OVT"):
            self._shared[number] = container, []
            self._unsent.append(number)
            description = ["container", name, *container.head(value)]
        elif issubclass(type(value), type):
            self._lent.add(number)
            description = ["class", *self._proxies.describe(value)]
        else:
            self._lent.add(number)
            core = next((CORES[base](value) for base in type(value).__mro__ if base in CORES), None)
            # The class of a bare object() would be copied, and a proxy needs one of its own.
            description = ["object", _Opaque if copied_class(name) is type(value) else type(value), core]
        self._new[number] = [self._encode(part) for part in description]
        return number

    def _register(self, number: int, thing: Any) -> int:
        self._things[number] = thing
        self._numbers[id(thing)] = number
        return number

    def _decode(self, encoded: Any) -> Any:
        if type(encoded) is not list:
            if type(encoded) is dict:
                raise ValueError("not a value")
            return encoded
        tag, name, *rest = encoded
        if tag == "thing":
            return self._thing(name)
        kind = copied_class(name)
        parts = [self._decode(part) for part in rest]
        if tag == "value":
            _, put_together = VALUES[name]
            return put_together(kind, *parts)
        # This side has not imported the error's module, so it can only be asking for Exception.
        return _error(kind or Exception, *parts) if tag == "error" else kind or Exception

    def _thing(self, number: int) -> Any:
        if number not in self._things:
            if (number > 0) == self._is_tests:
                raise ValueError("not a number that was given")
            tag, *parts = map(self._decode, self._described.pop(number))
            if tag == "container":
                kind = CONTAINERS[parts[0]]
                thing = kind.empty(copied_class(parts[0]), *parts[1:])
                self._shared[number] = kind, []
            else:
                thing = self._proxies.of_class(*parts) if tag == "class" else self._proxies.of_object(*parts)
            self._register(number, thing)
        return self._things[number]


class _Opaque:
    pass


def _error_parts(error: BaseException) -> list[Any]:
    arguments = error.args
    if isinstance(error, OSError) and error.filename is not None:
        arguments = (*arguments, error.filename)
    return [arguments, tuple(vars(error).items()), error.__cause__]


def _error(kind: Any, arguments: tuple[Any, ...], attributes: tuple[tuple[str, Any], ...], cause: Any) -> Any:
    if not issubclass(kind, BaseException):
        raise ValueError("not an error")
    error = kind.__new__(kind, *arguments)
    built_in = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    try:
        built_in.__init__(error, *arguments)
    except TypeError:
        error.args = arguments
    vars(error).update((name, value) for name, value in attributes if not name.startswith("__"))
    error.__cause__ = cause
    return error
