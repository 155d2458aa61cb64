"""An episode whose tools are plain functions, which kvmemory calls itself."""

import inspect
import json
import logging
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields
from typing import Any

from ..domain import inputs
from ..domain.errors import InputError, UnverifiedError
from ..domain.messages import Json
from ..domain.request import Task, with_own_ids
from ..domain.results import AnswerStep, Result, ToolStep
from ..models.protocol import observation
from ..text.normalising import repaired
from ..text.tool_calls import Call
from ..tools.calls import Outcome
from ..tools.declarations import Reading, listening
from ..tools.schemas import arguments_model, tools_of
from ..util.work import Wait, wait_for
from .run import Run

logger = logging.getLogger("kvmemory")

_RESULT_CHARACTERS = 100_000


@dataclass(frozen=True)
class AgentResult(Result):
    """`steps` are the tool calls and the answers in their order, rejected answers too."""

    steps: list[ToolStep | AnswerStep] = field(default_factory=list, compare=False)


class Toolbox:
    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        if not isinstance(functions, list | tuple) or not all(map(callable, functions)):
            raise InputError("An agent's tools must be a list of functions.")
        self.tools = tools_of(functions)
        self._functions = {
            tool.name: (each, arguments_model(each)) for tool, each in zip(self.tools, functions, strict=True)
        }
        if len(self._functions) < len(functions):
            raise InputError("Two tools have the same name. Rename one.")

    def call(
        self, call: Call, around: Callable[[], AbstractContextManager[None]]
    ) -> Generator[Any, Any, tuple[str, Outcome]]:
        """What the model is told, and what became of the call. Nothing that goes wrong here ends the episode."""
        try:
            function, arguments = self._prepare(call)
        except InputError as error:
            return str(error), Outcome(failed=True, ran=False)
        heard: list[Reading] = []

        def make() -> Any:
            with around(), listening() as reading:
                heard.append(reading)
                value = function(**arguments)
                return wait_for(value) if inspect.isawaitable(value) else value

        async def make_async() -> Any:
            with around(), listening() as reading:
                heard.append(reading)
                return await function(**arguments)

        try:
            value = yield Wait(make, make_async if inspect.iscoroutinefunction(function) else None)
            return _as_text(value), Outcome(reading=heard[0])
        except Exception as error:
            logger.info("The tool %s raised", call.name, exc_info=True)
            return _as_text(failure(error)), Outcome(failed=True, reading=heard[0])

    def _prepare(self, call: Call) -> tuple[Callable[..., Any], dict[str, Any]]:
        if call.error or isinstance(call.arguments, str):
            raise InputError(observation(call))
        if call.name not in self._functions:
            raise InputError(f"Error: there is no tool {call.name}. The tools are {', '.join(self._functions)}.")
        function, model = self._functions[call.name]
        names = {each.alias: name for name, each in model.model_fields.items()}
        if unknown := call.arguments.keys() - names.keys():
            raise InputError(
                f"Error: {call.name} has no argument {min(unknown)}. It takes {', '.join(names) or 'none'}."
            )
        try:
            checked = model.model_validate(call.arguments)
        except ValueError as error:
            problems = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]  # type: ignore[attr-defined]
            raise InputError(f"Error: wrong arguments for {call.name}. {'; '.join(problems)}.") from None
        return function, {alias: getattr(checked, name) for alias, name in names.items()}


def failure(error: BaseException) -> str:
    return f"Error: {type(error).__name__}: {error}"


def act(run: Run, toolbox: Toolbox, max_steps: int, task: Task = "") -> Generator[Any, Any, AgentResult]:
    """Yields the model's text as it comes and each step as it ends. A step is one reply of the model."""
    inputs.whole("max_steps", max_steps, 1)
    messages: list[Json] = with_own_ids(run.journal.request, task)
    steps: list[ToolStep | AnswerStep] = []
    try:
        while True:
            judged = len(run.judged)
            result = yield from run.step(messages, mend=False, most=max_steps)
            steps += run.judged[judged:]
            if not result.tool_calls:
                break
            if len(run.replies) >= max_steps:
                run.conclude(result.text, messages, f"the step limit of {max_steps} was reached")
                result = run.settle()
                break
            said = repaired(result.text)
            messages.append({"role": "assistant", "content": said, "tool_calls": result.tool_calls})
            outcomes = {}
            for call_id, call in zip(run.replies[-1].call_ids, run.replies[-1].calls, strict=True):
                text, outcomes[call_id] = yield from toolbox.call(call, run.nested)
                messages.append({"role": "tool", "tool_call_id": call_id, "content": text})
            for made in run.observe(messages, outcomes):
                steps.append(made.step)
                yield made.step
    except UnverifiedError as error:
        raise UnverifiedError(_with_steps(error.result, [*steps, *run.judged[judged:]])) from None
    return _with_steps(result, steps or [AnswerStep(result.text, result.verdict)])


def _with_steps(result: Result, steps: list[ToolStep | AnswerStep]) -> AgentResult:
    return AgentResult(**{each.name: getattr(result, each.name) for each in fields(Result)}, steps=steps)


def _as_text(value: object) -> str:
    if not isinstance(value, str):
        from pydantic_core import to_jsonable_python

        value = json.dumps(to_jsonable_python(repaired(value), fallback=str, bytes_mode="base64"), ensure_ascii=False)
    text = repaired(value)
    return text if len(text) <= _RESULT_CHARACTERS else f"{text[:_RESULT_CHARACTERS]} [cut: {len(text):,} in all]"
