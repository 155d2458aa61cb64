"""An agent that needs no framework. Its tools are plain typed functions."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Unpack

from kvmemory import Memory, Result, UnverifiedError, Why, python_tool
from kvmemory.loop import (
    AnswerStep,
    Call,
    Choices,
    Conversation,
    Json,
    Run,
    Settings,
    Steps,
    Task,
    Toolbox,
    ToolStep,
    Work,
    inputs,
)

from .arguments import runtime_of

__all__ = ["Agent", "AgentResult", "AnswerStep", "ToolStep", "python_tool"]


@dataclass(frozen=True, kw_only=True)
class AgentResult(Result):
    """`steps` are the tool calls and the answers in their order, rejected answers too."""

    steps: list[ToolStep | AnswerStep] = field(default_factory=list, compare=False)


class Agent:
    """Runs a task to its answer on the memory's model, and calls the tools itself. Threads and tasks may share one.

    A tool's name, docstring and type hints make its schema. A tool that raises, and a call with wrong arguments, become
    an error message for the model. A result that is no string is sent as JSON, and any is cut at 100,000 characters.

    `max_steps` bounds the model's replies in one run, over all attempts. At that limit the last calls are not made, and
    the answer is undecided. The `choices` are those of `kvmemory.loop.Settings`, and each call may give its own.
    """

    def __init__(
        self,
        memory: Memory,
        tools: Sequence[Callable[..., Any]] | None = None,
        *,
        system: str | None = None,
        max_steps: int = 10,
        **choices: Unpack[Choices],
    ) -> None:
        self._runtime = runtime_of(memory)
        self._toolbox = Toolbox(tools or [])
        self._system = system
        self._max_steps = inputs.whole("max_steps", max_steps, 1)
        self._settings = Settings().but(choices)

    def run(self, task: Task, **choices: Unpack[Choices]) -> AgentResult:
        return Work(self._work(task, choices, live=False)).finish()

    async def arun(self, task: Task, **choices: Unpack[Choices]) -> AgentResult:
        return await Work(self._work(task, choices, live=False)).finish_async()

    def stream(self, task: Task, **choices: Unpack[Choices]) -> Iterator[str | ToolStep | AgentResult]:
        """The model's text and each tool step as they come, then the result. Text that a verifier may reject waits."""
        return Work(self._work(task, choices, live=True)).stream()

    def astream(self, task: Task, **choices: Unpack[Choices]) -> AsyncIterator[str | ToolStep | AgentResult]:
        return Work(self._work(task, choices, live=True)).stream_async()

    def _work(self, task: Task, choices: Choices, live: bool) -> Steps[AgentResult]:
        settings = self._runtime.settings(self._settings, choices)
        conversation = Conversation.of_task(task, self._system, self._toolbox.tools)
        run = self._runtime.begin(conversation, settings, live=live)
        try:
            result = yield from self._act(run, list(conversation.turns))
        except UnverifiedError as error:
            raise UnverifiedError(_with_steps(error.result, run)) from None
        return _with_steps(result, run)

    def _act(self, run: Run, messages: list[Json]) -> Steps[Result]:
        while True:
            result = yield from run.step(messages, mend=False, most=self._max_steps)
            if not result.tool_calls:
                return result
            if len(run.replies) >= self._max_steps:
                run.conclude(result.text, messages, Why.STEP_LIMIT(limit=self._max_steps))
                return run.settle()
            messages.append({"role": "assistant", "content": result.text, "tool_calls": result.tool_calls})
            outcomes = {}
            for call in run.replies[-1].calls if run.replies else map(_planned, result.tool_calls):
                text, outcomes[call.id] = yield from self._toolbox.call(call, run.tool_call)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
            yield from run.observe(messages, outcomes)


def _planned(call: Json) -> Call:
    return Call.of(call["function"]["name"], call["function"]["arguments"], call["id"])


def _with_steps(result: Result, run: Run) -> AgentResult:
    values = {member.name: getattr(result, member.name) for member in fields(Result) if member.init}
    return AgentResult(**values, steps=run.steps or [AnswerStep(result.text, result.verdict)])
