"""Dataclasses to plain JSON values and back."""

import json
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def dump(record: object) -> dict[str, Any]:
    dumped: dict[str, Any] = json.loads(_encode(record))
    return dumped


def size(record: object) -> int:
    """Of its JSON, in characters."""
    return len(json.dumps(record, default=_fields, ensure_ascii=False))


def load(kind: type[T], dumped: object) -> T:
    """Raises ValueError if the values do not fit."""
    loaded: T = _adapter(kind).validate_python(dumped)  # type: ignore[arg-type]
    return loaded


def _fields(record: Any) -> dict[str, Any]:
    if hasattr(record, "keys"):
        return dict(record)
    return {name: getattr(record, name) for name in _names(record.__class__)}


_encode = json.JSONEncoder(default=_fields).encode


@cache
def _names(kind: Any) -> list[str]:
    return [member.name for member in fields(kind)]


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
