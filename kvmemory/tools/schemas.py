"""One spelling of a tool's schema, so that a function has the same key in every framework."""

import inspect
from collections.abc import Mapping
from typing import Any

from ..domain.errors import InputError
from ..domain.messages import Json

_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_VALUES = ("default", "enum", "const", "examples")
# References to references can double a schema at each level.
_MOST_PARTS = 200_000


def definition(schema: Json) -> Json:
    """Its name, description and parameters, with or without OpenAI's wrapper around them."""
    inner = schema.get("function")
    return inner if isinstance(inner, Mapping) else schema


def canonical(name: str, description: str | None, parameters: Json | None) -> Json:
    """OpenAI's form, without what frameworks add on their own: titles, references, and copies of the docstring."""
    description = inspect.cleandoc(description or "").strip()
    parameters = {"type": "object", "properties": {}, **tidy(parameters or {})}
    parameters.pop("description", None)
    for inner in parameters["properties"].values():
        if isinstance(inner, dict) and " ".join(inner.get("description", "").split()) in " ".join(description.split()):
            inner.pop("description", None)
    if not parameters.get("required"):
        parameters.pop("required", None)
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def tidy(schema: Json) -> dict[str, Any]:
    """A JSON schema without titles, and with every reference written out that is not recursive."""
    known = {
        f"#/{home}/{name}": inner for home in ("$defs", "definitions") for name, inner in schema.get(home, {}).items()
    }
    recursive = False
    parts = 0

    def visit(node: Any, path: tuple[str, ...]) -> Any:
        nonlocal recursive, parts
        parts += 1
        if parts > _MOST_PARTS:
            raise InputError(f"A schema has over {_MOST_PARTS:,} parts once its references are written out. Shrink it.")
        if isinstance(node, list | tuple):
            return [visit(inner, path) for inner in node]
        if not isinstance(node, Mapping):
            return node
        if (reference := node.get("$ref")) in known and reference not in path:
            return visit({**known[reference], **{k: v for k, v in node.items() if k != "$ref"}}, (*path, reference))
        recursive |= reference is not None
        tidied = {}
        for key, value in node.items():
            if key in _NAMED_SCHEMAS and isinstance(value, Mapping):
                tidied[key] = {name: visit(inner, path) for name, inner in value.items()}
            elif key != "title":
                tidied[key] = value if key in _VALUES else visit(value, path)
        return tidied

    tidied: dict[str, Any] = visit({k: v for k, v in schema.items() if k not in ("$defs", "definitions")}, ())
    return visit(schema, ()) if recursive else tidied
