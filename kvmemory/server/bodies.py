"""Reads a request's JSON, and keeps track of which of its fields have been understood."""

import json
import reprlib
from typing import Any, TypeVar

from ..domain.errors import InputError
from ..domain.messages import Json

T = TypeVar("T")

_KINDS = {str: "a string", int: "a whole number", bool: "true or false", list: "a list", dict: "an object"}


def read_json(body: bytes, nesting: int) -> dict[str, Any]:
    too_deep = f"The body nests more than {nesting} levels deep. Flatten it, or raise nesting."
    try:
        value = _DECODER.decode(body.decode("utf-8-sig"))
    except RecursionError:
        raise InputError(too_deep) from None
    except ValueError as error:
        raise InputError(f"The body is not JSON in UTF-8 ({error}).") from None
    if not isinstance(value, dict):
        raise InputError(f"The body is {reprlib.repr(value)}. Give a JSON object.")
    if body.count(b"{") + body.count(b"[") > nesting and _is_deeper(value, nesting):
        raise InputError(too_deep)
    return value


def _is_deeper(value: object, nesting: int) -> bool:
    level: list[Any] = [value]
    for _ in range(nesting):
        inside = (outer.values() if isinstance(outer, dict) else outer for outer in level)
        level = [inner for values in inside for inner in values if isinstance(inner, dict | list)]
    return bool(level)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a number")


_DECODER = json.JSONDecoder(parse_constant=_refuse)


class Fields:
    """A JSON object that is read field by field. What is never read is its `rest`, and goes into the task's key."""

    def __init__(self, value: object, path: str = "") -> None:
        if not isinstance(value, dict):
            raise InputError(f"{path} is {reprlib.repr(value)}. Give an object.")
        self.value: dict[str, Any] = value
        self.path = path
        self._read: set[str] = set()
        self._inner: list[Fields] = []

    def take(self, name: str, kind: type[T]) -> T | None:
        self._read.add(name)
        found = self.value.get(name)
        if found is not None and type(found) is not kind:
            raise InputError(f"{self._path_of(name)} is {reprlib.repr(found)}. Give {_KINDS[kind]}.")
        return found

    def need(self, name: str, kind: type[T]) -> T:
        found = self.take(name, kind)
        if found is None:
            raise InputError(f"{self._path_of(name)} is missing. Give {_KINDS[kind]}.")
        return found

    def inner(self, name: str) -> "Fields":
        self._inner.append(Fields(self.take(name, dict) or {}, self._path_of(name)))
        return self._inner[-1]

    def each(self, name: str, *, apart: bool = False) -> list["Fields"]:
        """The objects in a list. The rest of those that are taken `apart` is no part of this one's."""
        path = self._path_of(name)
        found = [Fields(value, f"{path}[{index}]") for index, value in enumerate(self.take(name, list) or ())]
        if not apart:
            self._inner += found
        return found

    def text(self, name: str) -> str:
        """A string, or a list of parts that are all text."""
        if not isinstance(self.value.get(name), list):
            return self.take(name, str) or ""
        return "\n".join(part.as_text() for part in self.each(name))

    def as_text(self) -> str:
        if (kind := self.need("type", str)) != "text":
            raise self.unreadable(kind)
        self.skip("cache_control", "parsed_output")
        return self.need("text", str)

    def skip(self, *names: str) -> None:
        """For fields that cannot change an answer."""
        self._read.update(names)

    def unreadable(self, kind: str) -> InputError:
        return InputError(f"{self.path} is of the type {reprlib.repr(kind)}, which the memory cannot read.")

    @property
    def rest(self) -> Json:
        """By path. Null and an empty list are how SDKs spell a field that is not set."""
        unread = self.value.keys() - self._read
        found = {self._path_of(name): self.value[name] for name in unread if self.value[name] not in (None, [])}
        for inner in self._inner:
            found |= inner.rest
        return found

    def _path_of(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name
