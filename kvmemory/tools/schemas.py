"""One spelling of a tool's schema, so that a function has the same key in every framework."""

import functools
import inspect
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from ..domain.errors import InputError
from ..domain.messages import Json, plain
from ..domain.stamp_keys import CODE, TOOL_KEY
from ..util.digest import digest
from .code import code_version
from .declarations import Declaration, declaration_of

_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_VALUES = ("default", "enum", "const", "examples")


@dataclass(frozen=True)
class Tool:
    schema: Json
    declaration: Declaration | None = None
    # A bare schema says nothing of what the tool does, so it cannot contradict an earlier declaration.
    is_bare: bool = False
    # What runs when it is called, as far as that is known.
    functions: tuple[Callable[..., Any], ...] = ()

    @property
    def name(self) -> str:
        return str(definition(self.schema).get("name", ""))

    @property
    def stamp(self) -> dict[str, str]:
        stamp = {TOOL_KEY + self.name: digest(self.schema, self.declaration and self.declaration.effect)[:16]}
        if self.declaration and self.functions:
            stamp[TOOL_KEY + self.name + CODE] = code_version(self.functions, self.declaration.effect == "pure")
        return stamp


def definition(schema: Json) -> Json:
    """Its name, description and parameters, with or without OpenAI's wrapper around them."""
    inner = schema.get("function")
    return inner if isinstance(inner, Mapping) else schema


def tools_of(given: object) -> list[Tool]:
    """From functions and JSON schemas. A schema is keyed as it was given."""
    if given is None:
        return []
    if not isinstance(given, list | tuple) or not all(
        isinstance(tool, Mapping | Tool) or callable(tool) for tool in given
    ):
        raise InputError(f"tools is {reprlib.repr(given)}. Give a list of functions or JSON schemas.")
    return [_of(tool) for tool in given]


def canonical(name: str, description: str | None, parameters: Json | None) -> Json:
    """OpenAI's form, without what frameworks add on their own: titles, references, and copies of the docstring."""
    description = inspect.cleandoc(description or "").strip()
    parameters = {"type": "object", "properties": {}, **tidy(parameters or {})}
    parameters.pop("description", None)
    for each in parameters["properties"].values():
        if isinstance(each, dict) and " ".join(each.get("description", "").split()) in " ".join(description.split()):
            each.pop("description", None)
    if not parameters.get("required"):
        parameters.pop("required", None)
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def tidy(schema: Json) -> dict[str, Any]:
    """A JSON schema without titles, and with every reference written out that is not recursive."""
    known = {
        f"#/{home}/{name}": each for home in ("$defs", "definitions") for name, each in schema.get(home, {}).items()
    }
    recursive = False

    def visit(node: Any, path: tuple[str, ...]) -> Any:
        nonlocal recursive
        if isinstance(node, list | tuple):
            return [visit(each, path) for each in node]
        if not isinstance(node, Mapping):
            return node
        if (reference := node.get("$ref")) in known and reference not in path:
            return visit({**known[reference], **{k: v for k, v in node.items() if k != "$ref"}}, (*path, reference))
        recursive |= reference is not None
        tidied = {}
        for key, value in node.items():
            if key in _NAMED_SCHEMAS and isinstance(value, Mapping):
                tidied[key] = {name: visit(each, path) for name, each in value.items()}
            elif key != "title":
                tidied[key] = value if key in _VALUES else visit(value, path)
        return tidied

    tidied: dict[str, Any] = visit({k: v for k, v in schema.items() if k not in ("$defs", "definitions")}, ())
    return visit(schema, ()) if recursive else tidied


def arguments_model(function: Callable[..., Any]) -> Any:
    """A pydantic model of the function's parameters. Its fields have them as aliases, so that any name is allowed."""
    import pydantic

    name = _name(function)
    try:
        parameters: Sequence[inspect.Parameter] = [*inspect.signature(function, eval_str=True).parameters.values()]
        fields: dict[str, Any] = {}
        for number, each in enumerate(parameters):
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise TypeError(f"its parameter {each.name} cannot be given by name")
            if each.name not in getattr(function, "keywords", ()):
                kind = Any if each.annotation is each.empty else each.annotation
                default = ... if each.default is each.empty else each.default
                fields[f"field{number}"] = _aliased(kind, each.name), default
        model = pydantic.create_model(name, **fields)
        model.model_json_schema()
    except (TypeError, ValueError, NameError, pydantic.PydanticUserError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The tool {name} has no JSON schema ({cause}). Give it named, typed parameters.") from None
    return model


def _aliased(kind: Any, name: str) -> Any:
    from pydantic import Field

    # As in both frameworks, `Annotated[int, "the count"]` describes the parameter.
    described = [Field(description=each) for each in getattr(kind, "__metadata__", ()) if isinstance(each, str)]
    return Annotated[kind, *described[:1], Field(alias=name)]


def _of(function: Tool | Json | Callable[..., Any]) -> Tool:
    if isinstance(function, Tool):
        return function
    if isinstance(function, Mapping):
        return Tool(plain("tools", function), is_bare=True)
    inner = function.func if isinstance(function, functools.partial) else function
    schema = canonical(_name(function), inner.__doc__, arguments_model(function).model_json_schema())
    return Tool(plain("tools", schema), declaration_of(function), functions=(function,))


def _name(function: Callable[..., Any]) -> str:
    name = getattr(function.func if isinstance(function, functools.partial) else function, "__name__", None)
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(f"The tool {reprlib.repr(function)} has no name. Give a function that was made with def.")
    return name
