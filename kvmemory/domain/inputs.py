"""Checks on what callers pass in, with the limits."""

import os
import reprlib
from collections.abc import Mapping

from .errors import InputError

MAX_TEXT = 4_000_000
MAX_NAME = 4_096
MAX_STAMPS = 10_000
MAX_SECONDS = 10**11


def text(what: str, value: object, *, limit: int = MAX_TEXT, blank: bool = False) -> str:
    if not isinstance(value, str):
        raise InputError(f"{what} is {reprlib.repr(value)}. Give a string.")
    if len(value) > limit:
        raise InputError(f"{what} has {len(value):,} characters. Shorten it to at most {limit:,}.")
    if not blank and not value.strip():
        raise InputError(f"{what} is empty. Give some text.")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{what} is not valid Unicode at character {error.start}. Give it as UTF-8.") from None
    return value


def cap_of(variable: str, default: int) -> int:
    setting = os.environ.get(variable) or str(default)
    if not setting.strip().isdecimal():
        raise InputError(f"{variable} is {setting!r}. Give a whole number of bytes, or 0 for no cache.")
    return int(setting)


def name(what: str, value: object) -> str:
    return text(what, value, limit=MAX_NAME)


def path(what: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not str(found := os.fspath(value)).strip() or "\0" in str(found):
        raise InputError(f"{what} is {reprlib.repr(value)}. Give a path.")
    return os.fsdecode(found)


def whole(what: str, value: object, least: int, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InputError(f"{what} is {reprlib.repr(value)}. Give a whole number, {least} or more.")
    if most is not None and value > most:
        raise InputError(f"{what} is too large. Give at most {most:,}.")
    return value


def flag(what: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{what} is {reprlib.repr(value)}. Give True or False.")
    return value


def seconds(what: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= MAX_SECONDS:
        raise InputError(f"{what} is {reprlib.repr(value)}. Give a number of seconds above 0, up to {MAX_SECONDS:,}.")
    return value


def stamps(depends_on: object) -> dict[str, str]:
    if depends_on is None:
        return {}
    if not isinstance(depends_on, Mapping):
        raise InputError(f"depends_on is {reprlib.repr(depends_on)}. Give a mapping such as {{'prices/sku-42': 'v7'}}.")
    if len(depends_on) > MAX_STAMPS:
        raise InputError(f"depends_on has {len(depends_on):,} keys. Use at most {MAX_STAMPS:,}: stamp a whole table.")
    return {
        name("A key of depends_on", key): name(f"The version of {key!r}", version)
        for key, version in depends_on.items()
    }
