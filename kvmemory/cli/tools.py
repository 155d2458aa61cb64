"""The tools that `--tools` names: a JSON file of schemas, or an agent's own in a Python module."""

import json
import pkgutil
import re
from collections.abc import Iterable
from typing import Any

import click

from ..domain.errors import InputError
from ..domain.input_files import SAVE, read_saved
from ..domain.inputs import MAX_TEXT
from ..domain.user_modules import import_named

_ADAPTERS = {"langchain_core": "langchain", "llama_index": "llamaindex"}
_PYTHON_NAME = re.compile(r"\w+(?:\.\w+)*:\w+(?:\.\w+)*")


def load_tools(sources: Iterable[str]) -> list[Any]:
    """In their order, which is part of a task's key."""
    tools: list[Any] = []
    for source in sources:
        is_python = _PYTHON_NAME.fullmatch(source)
        found = import_named("--tools", source, "a tool or a list of tools") if is_python else _read(source)
        tools += found if isinstance(found, list | tuple) else [found]
    return [_as_its_adapter_sees_it(tool) for tool in tools]


def _read(path: str) -> object:
    text = read_saved(path, None, 4 * MAX_TEXT, SAVE)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). Give --tools a list of schemas, or MODULE:NAME.") from None


def _as_its_adapter_sees_it(tool: object) -> object:
    packages = {base.__module__.partition(".")[0] for base in type(tool).__mro__}
    for package, adapter in _ADAPTERS.items():
        if package in packages:
            return pkgutil.resolve_name(f"kvmemory.adapters.{adapter}.conversion:tool_of")(tool)
    return tool


tools_flag = click.option(
    "--tools",
    "sources",
    multiple=True,
    metavar="FILE|MODULE:NAME",
    help="The agent's tools: a JSON file of schemas, or a Python tool or list of them. May be repeated.",
)
