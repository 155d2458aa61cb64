"""A tool as the memory knows it, from whichever framework."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from ..domain.errors import InputError
from ..domain.json_values import as_json
from ..domain.messages import Json, calls_in, plain
from ..domain.stamp_keys import CODE, TOOL_KEY
from ..util.digest import digest
from .code import code_version
from .declarations import Declaration, Effect, declaration_of
from .provider_tools import provider_kind, provider_schema
from .schemas import canonical, definition
from .signatures import arguments_model, checked_arguments, name_of


@dataclass(frozen=True, kw_only=True)
class Tool:
    schema: Json
    declaration: Declaration | None = None
    # A bare schema says nothing of what the tool does, so it cannot contradict an earlier declaration.
    is_bare: bool = False
    # What runs when it is called, as far as that is known.
    functions: tuple[Callable[..., Any], ...] = ()

    @classmethod
    def of(cls, given: "Tool | Json | Callable[..., Any]") -> "Tool":
        """From a typed function, or from a JSON schema, which is keyed as it is given."""
        if isinstance(given, Tool):
            return given
        if isinstance(given, Mapping):
            return cls(schema=plain("tools", given), is_bare=True)
        if not callable(given):
            raise InputError(f"{reprlib.repr(given)} is not a tool. Give a function or a JSON schema.")
        inner = given.func if isinstance(given, partial) else given
        parameters = arguments_model(given).model_json_schema()
        return cls.described(name_of(given), inner.__doc__, parameters, functions=[given], declared=[given])

    @classmethod
    def described(
        cls,
        name: str,
        description: str | None,
        parameters: Json | None,
        *,
        functions: Sequence[Callable[..., Any]],
        declared: Sequence[object],
    ) -> "Tool":
        """From a framework's tool. `pure` or `read_only` is looked for on the `declared` objects."""
        return cls(
            schema=plain("tools", canonical(name, description, parameters)),
            declaration=declaration_of(*declared),
            functions=tuple(functions),
        )

    @classmethod
    def in_provider_form(cls, given: object) -> "Tool | None":
        """From a provider's own tool, or from Gemini's list of functions. None for anything else."""
        if provider_kind(given):
            return cls.of(provider_schema(as_json(given)))
        if isinstance(given, Mapping) and "function_declarations" in given:
            return cls.of(as_json(given))
        return None

    @property
    def name(self) -> str:
        return str(definition(self.schema).get("name", ""))

    @property
    def effect(self) -> Effect | None:
        return self.declaration.effect if self.declaration else None

    @property
    def provider_kind(self) -> str:
        """What it is called if the provider runs it, or ""."""
        return provider_kind(self.schema)

    @property
    def stamp(self) -> dict[str, str]:
        if self.is_bare:
            return {}
        stamp = {TOOL_KEY + self.name: digest(self.schema, self.effect)[:16]}
        if self.declaration and self.functions:
            stamp[TOOL_KEY + self.name + CODE] = code_version(self.functions, self.effect == "pure")
        return stamp

    def checked(self, arguments: Json) -> dict[str, Any]:
        """For one that was made of a function: a model's arguments in its types. An InputError is for the model."""
        return checked_arguments(self._arguments_model, self.name, arguments)

    @cached_property
    def _arguments_model(self) -> Any:
        return arguments_model(self.functions[0])


def tools_of(given: object) -> list[Tool]:
    if given is None:
        return []
    if isinstance(given, list | tuple) and all(isinstance(tool, Mapping | Tool) or callable(tool) for tool in given):
        return [Tool.of(tool) for tool in given]
    raise InputError(f"tools is {reprlib.repr(given)}. Give a list of functions or JSON schemas.")


def tools_called(messages: Sequence[Json], tools: Mapping[str, Tool], *, unless: tuple[Effect, ...]) -> list[str]:
    """The names of those that the messages call, in order of name, less those that are declared so."""
    names = {call["function"]["name"] for call in calls_in(messages)}
    return sorted(name for name in names if name not in tools or tools[name].effect not in unless)
