"""Reads a call's arguments as Qwen's newer models write them: `<parameter=NAME>`, the bare value, `</parameter>`."""

import json
import re
from collections.abc import Mapping
from typing import Any

_OPENING = re.compile(r"\s*+<parameter=([^<>\n]*+)>\n?")
# Nothing is escaped, so a value may hold the closing tag, as long as no other tag of the call follows it.
_CLOSING = re.compile(r"\n?</parameter>(?=\s*+(?:<parameter=|</function>))")
_END = re.compile(r"\s*+</function>")
# Templates print these as Python does.
_WORDS = {"True": "true", "False": "false", "None": "null"}
_TYPES: dict[type, set[str]] = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


def read_parameters(text: str, position: int, schema: object) -> tuple[dict[str, Any], int] | None:
    """The arguments that begin here, and where their function ends. None if it does not."""
    properties = schema.get("properties") if isinstance(schema, Mapping) else None
    arguments = {}
    while opening := _OPENING.match(text, position):
        closing = _CLOSING.search(text, opening.end())
        if closing is None:
            return None
        name = opening[1].strip()
        allowed = _allowed_types(properties.get(name) if isinstance(properties, Mapping) else None)
        arguments[name], position = _value(text[opening.end() : closing.start()], allowed), closing.end()
    end = _END.match(text, position)
    return (arguments, end.end()) if end else None


def _value(written: str, allowed: set[str]) -> Any:
    """Text has no quotes, so only the schema tells the number 7 from the text "7"."""
    try:
        value = json.loads(_WORDS.get(written.strip(), written), strict=False)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return written
    if isinstance(value, str) or ("string" in allowed and not allowed & _TYPES[type(value)]):
        return written
    return value


def _allowed_types(schema: object) -> set[str]:
    if not isinstance(schema, Mapping):
        return set()
    allowed = {name for name in _listed(schema.get("type")) if isinstance(name, str)}
    for value in _listed(schema.get("enum")) + _listed(schema.get("const")):
        allowed |= _TYPES.get(type(value), set())
    for branch in _listed(schema.get("anyOf")) + _listed(schema.get("oneOf")) + _listed(schema.get("allOf")):
        allowed |= _allowed_types(branch)
    return allowed


def _listed(value: object) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
