"""Calls plain functions as a model asks."""

import inspect
import json
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from ..domain.errors import InputError
from ..text.normalising import repaired
from ..text.tool_calls import Call
from ..util.work import Steps, Wait, Work, wait_for
from .outcome import Outcome
from .tool import tools_of

logger = logging.getLogger("kvmemory")

_RESULT_CHARACTERS = 100_000


class Toolbox:
    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        if not isinstance(functions, list | tuple) or not all(map(callable, functions)):
            raise InputError("An agent's tools must be a list of functions.")
        self.tools = tools_of(functions)
        self._by_name = {tool.name: tool for tool in self.tools}
        if len(self._by_name) < len(functions):
            raise InputError("Two tools have the same name. Rename one.")

    def call(self, call: Call, around: Callable[[], AbstractContextManager[Outcome]]) -> Work[tuple[str, Outcome]]:
        """What the model is told, and what became of the call. `around` is the run's `tool_call`.

        The arguments are checked against the function's types. Nothing that goes wrong here ends the episode.
        """
        return Work(self._call(call, around))

    def _call(self, call: Call, around: Callable[[], AbstractContextManager[Outcome]]) -> Steps[tuple[str, Outcome]]:
        try:
            function, arguments = self._prepare(call)
        except InputError as error:
            return str(error), Outcome(failed=True, ran=False)
        outcome = Outcome()

        def make() -> Any:
            nonlocal outcome
            with around() as outcome:
                value = function(**arguments)
                return wait_for(value) if inspect.isawaitable(value) else value

        async def make_async() -> Any:
            nonlocal outcome
            with around() as outcome:
                return await function(**arguments)

        try:
            value = yield Wait(make, make_async if inspect.iscoroutinefunction(function) else None)
            return _as_text(value), outcome
        except Exception as error:
            logger.info("The tool %s raised", call.name, exc_info=True)
            return _as_text(error_text(error)), replace(outcome, failed=True)

    def _prepare(self, call: Call) -> tuple[Callable[..., Any], dict[str, Any]]:
        if call.error or isinstance(call.arguments, str):
            raise InputError(call.complaint)
        tool = self._by_name.get(call.name)
        if tool is None:
            raise InputError(f"Error: there is no tool {call.name}. The tools are {', '.join(self._by_name)}.")
        return tool.functions[0], tool.checked(call.arguments)


def error_text(error: BaseException) -> str:
    """What a model is told of a tool that raised. One spelling lets a repair serve in every framework."""
    return f"Error: {type(error).__name__}: {error}"


def _as_text(value: object) -> str:
    if not isinstance(value, str):
        from pydantic_core import to_jsonable_python

        value = json.dumps(to_jsonable_python(repaired(value), fallback=str, bytes_mode="base64"), ensure_ascii=False)
    text = repaired(value)
    return text if len(text) <= _RESULT_CHARACTERS else f"{text[:_RESULT_CHARACTERS]} [cut: {len(text):,} in all]"
