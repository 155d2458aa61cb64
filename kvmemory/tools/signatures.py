"""A plain function's parameters, as a schema and as a check on a model's arguments."""

import functools
import inspect
import reprlib
from collections.abc import Callable
from typing import Annotated, Any

from ..domain.errors import InputError
from ..domain.messages import Json


def arguments_model(function: Callable[..., Any]) -> Any:
    """A pydantic model of the function's parameters. Its fields have them as aliases, so that any name is allowed."""
    import pydantic

    name = name_of(function)
    try:
        parameters = inspect.signature(function, eval_str=True).parameters.values()
        fields: dict[str, Any] = {}
        for number, parameter in enumerate(parameters):
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"its parameter {parameter.name} cannot be given by name")
            if parameter.name not in getattr(function, "keywords", ()):
                kind = Any if parameter.annotation is parameter.empty else parameter.annotation
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"field{number}"] = _aliased(kind, parameter.name), default
        model = pydantic.create_model(name, **fields)
        model.model_json_schema()
    except (TypeError, ValueError, NameError, pydantic.PydanticUserError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The tool {name} has no JSON schema ({cause}). Give it named, typed parameters.") from None
    return model


def _aliased(kind: Any, name: str) -> Any:
    from pydantic import Field

    # As in both frameworks, `Annotated[int, "the count"]` describes the parameter.
    described = [Field(description=note) for note in getattr(kind, "__metadata__", ()) if isinstance(note, str)]
    return Annotated[kind, *described[:1], Field(alias=name)]


def name_of(function: Callable[..., Any]) -> str:
    name = getattr(function.func if isinstance(function, functools.partial) else function, "__name__", None)
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(f"The tool {reprlib.repr(function)} has no name. Give a function that was made with def.")
    return name


def checked_arguments(model: Any, name: str, arguments: Json) -> dict[str, Any]:
    """Converted to the parameters' types. An InputError says what is wrong, in words for the model."""
    from pydantic import ValidationError

    names = {member.alias: own_name for own_name, member in model.model_fields.items()}
    if unknown := arguments.keys() - names.keys():
        raise InputError(f"Error: {name} has no argument {min(unknown)}. It takes {', '.join(names) or 'none'}.")
    try:
        checked = model.model_validate(arguments)
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()]
        raise InputError(f"Error: wrong arguments for {name}. {'; '.join(problems)}.") from None
    return {alias: getattr(checked, own_name) for alias, own_name in names.items()}
