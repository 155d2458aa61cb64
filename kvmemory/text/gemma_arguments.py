"""Reads a call's arguments as Gemma 4 writes them: like JSON, with bare keys, and raw text between two marks."""

import json
import re
from typing import Any

QUOTE = '<|"|>'

_QUOTE = re.escape(QUOTE)
# A text may spell the mark, as long as nothing that could follow a value comes next.
_TEXT = re.compile(rf"\s*+{_QUOTE}(.*?){_QUOTE}(?=\s*+[,}}\]])", re.DOTALL)
_KEY = re.compile(rf'\s*+(?:{_QUOTE}(.*?){_QUOTE}|"([^"]*+)"|([^:,{{}}]++))\s*+:', re.DOTALL)
_OPENING = re.compile(r"\s*+([{\[])")
_MARK = re.compile(r"\s*+([,}\]]?)\s*+")
# The template prints a null as Python does.
_NONE = re.compile(r"\s*+None")
_SPACE = re.compile(r"\s*+")
_JSON = json.JSONDecoder(strict=False)


def read_arguments(text: str, position: int) -> tuple[Any, int] | None:
    """The value that begins here, and where it ends. None if it is broken."""
    try:
        return _value(text, position)
    except (ValueError, RecursionError):
        return None


def _value(text: str, position: int) -> tuple[Any, int]:
    if quoted := _TEXT.match(text, position):
        return quoted[1], quoted.end()
    if none := _NONE.match(text, position):
        return None, none.end()
    opening = _OPENING.match(text, position)
    if opening is None:
        return _JSON.raw_decode(text, _required(_SPACE, text, position).end())
    is_object, position = opening[1] == "{", opening.end()
    keys, values = list[str](), list[Any]()
    while (mark := _required(_MARK, text, position))[1] != ("}" if is_object else "]"):
        if mark[1] != ("," if values else ""):
            raise ValueError
        position = mark.end()
        if is_object:
            key = _required(_KEY, text, position)
            keys.append(key[1] or key[2] or (key[3] or "").strip())
            position = key.end()
        value, position = _value(text, position)
        values.append(value)
    return dict(zip(keys, values, strict=True)) if is_object else values, mark.end()


def _required(what: re.Pattern[str], text: str, position: int) -> re.Match[str]:
    match = what.match(text, position)
    if match is None:
        raise ValueError
    return match
