"""Reads and checks what a user gives to any of the adapters."""

import reprlib
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from kvmemory import InputError, Memory, Runtime
from kvmemory.loop import Choices, Json

CHOICES = tuple(Choices.__annotations__)


def runtime_of(memory: object) -> Runtime:
    if not isinstance(memory, Memory):
        raise InputError(f"The memory is {reprlib.repr(memory)}. Give a kvmemory.Memory.")
    return memory.runtime


def own_choices(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Ours among the keywords of a framework's call."""
    refuse_misspelt(keywords)
    return {name: keywords[name] for name in CHOICES if name in keywords}


def refuse_misspelt(names: Iterable[str]) -> None:
    """Frameworks pass any keyword along, but a lost verifier or namespace must not go unnoticed."""
    for name in set(names) - {*CHOICES, "max_tokens"}:
        if meant := get_close_matches(name, CHOICES, 1, 0.82):
            raise InputError(f"There is no choice {name!r}. Write {meant[0]}.")


def schema_in(response_format: Any, schema_of: Callable[[Any], Json]) -> Json | None:
    """From OpenAI's spelling of a response format, or from what `schema_of` reads."""
    kind = response_format.get("type") if isinstance(response_format, Mapping) else None
    if response_format is None or kind == "text":
        return None
    if kind == "json_object":
        return {"type": "object"}
    try:
        return dict(response_format["json_schema"]["schema"] if kind == "json_schema" else schema_of(response_format))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"response_format cannot be used ({error}). Give a JSON schema or a pydantic model.") from None


def needs_extra(framework: str, error: ImportError) -> ImportError:
    extra = framework.lower()
    return ImportError(
        f"The {framework} adapter needs the extra kvmemory[{extra}] ({error}). "
        f'Run pip install -e ".[{extra}]" in your clone of kvmemory.'
    )
