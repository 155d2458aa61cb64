"""Spellings of a text that mean the same."""

import unicodedata
from collections.abc import Mapping
from typing import Any, TypeVar, cast

T = TypeVar("T")


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def normalise(text: str) -> str:
    """Only what cannot change a meaning: Unicode composition, line ends and outer whitespace."""
    return plain_line_ends(unicodedata.normalize("NFC", text)).strip()


def repaired(value: T) -> T:
    """Text or JSON values, with each lone surrogate spelled out as its escape, so that two texts stay different."""
    found: Any = value
    if isinstance(value, str):
        found = value if value.isascii() else value.encode(errors="backslashreplace").decode()
    elif isinstance(value, Mapping):
        found = {repaired(key) if isinstance(key, str) else key: repaired(inner) for key, inner in value.items()}
    elif isinstance(value, list | tuple):
        found = [repaired(inner) for inner in value]
    return cast(T, found)
