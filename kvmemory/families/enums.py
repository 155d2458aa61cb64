"""The values that a JSON schema lists for an argument."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..domain.entry import Entry
from ..tools.schemas import definition

_MOST_REFERENCES = 20


def enum_of(entry: Entry, tool: str, path: Sequence[str]) -> list[str] | None:
    """Without a tool, of the entry's response format."""
    schemas = [known.get("parameters") for known in map(definition, entry.tools) if known.get("name") == tool]
    root = next(iter(schemas), None) if tool else entry.form.get("schema")
    return _enum_at(root, path) if path and isinstance(root, Mapping) else None


def is_listed(entry: Entry, name: str) -> bool:
    """Whether any of the entry's tools has an argument of this name with an enum."""
    return any(enum_of(entry, str(definition(schema).get("name")), [name]) for schema in entry.tools)


def _enum_at(root: Mapping[str, Any], path: Sequence[str]) -> list[str] | None:
    """None unless the schema allows only listed values there."""
    schemas = _alternatives(root, root)
    for name in path:
        inner = [schema.get("items") if name == "[]" else _member(schema, "properties", name) for schema in schemas]
        schemas = [found for schema in inner for found in _alternatives(schema, root)]
    lists = [[schema["const"]] if "const" in schema else schema.get("enum") for schema in schemas]
    if not lists or not all(isinstance(items, list) for items in lists):
        return None
    return [str(item) for items in lists for item in items or ()]


def _alternatives(schema: object, root: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    found, waiting = [], [schema]
    for _ in range(_MOST_REFERENCES):
        if not waiting:
            break
        one = waiting.pop()
        if not isinstance(one, Mapping) or one.get("type") == "null":
            continue
        branches = one.get("anyOf") or one.get("oneOf") or one.get("allOf")
        if "$ref" in one:
            waiting.append(_member(root, *str(one["$ref"]).split("/")[1:]))
        elif isinstance(branches, list):
            waiting += branches
        else:
            found.append(one)
    return found


def _member(value: object, *names: str) -> object:
    for name in names:
        value = value.get(name) if isinstance(value, Mapping) else None
    return value
