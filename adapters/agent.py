"""An agent that needs no framework. Its tools are plain typed functions."""

from collections.abc import AsyncIterator, Callable, Generator, Iterator, Sequence
from typing import Any, Unpack

from kvmemory import Memory
from kvmemory.domain import inputs
from kvmemory.domain.request import Request, Task
from kvmemory.domain.results import AnswerStep, ToolStep
from kvmemory.domain.settings import Choices, Settings
from kvmemory.loop.acting import AgentResult, Toolbox, act
from kvmemory.loop.episode import Journal
from kvmemory.text.normalising import repaired
from kvmemory.tools.python import python_tool
from kvmemory.tools.scopes import chosen
from kvmemory.util import work as driving

from .shell import require_memory

__all__ = ["Agent", "AgentResult", "AnswerStep", "ToolStep", "python_tool"]


class Agent:
    """`max_steps` bounds the model's replies in one run, over all attempts. Threads and tasks may share an agent."""

    def __init__(
        self,
        memory: Memory,
        tools: Sequence[Callable[..., Any]] | None = None,
        *,
        system: str | None = None,
        max_steps: int = 10,
        **choices: Unpack[Choices],
    ) -> None:
        self._memory, self._toolbox, self._system = require_memory(memory), Toolbox(tools or []), system
        self._max_steps, self._settings = inputs.whole("max_steps", max_steps, 1), Settings().but(choices)

    def run(self, task: Task, **choices: Unpack[Choices]) -> AgentResult:
        return driving.finish(self._work(task, choices, live=False))

    async def arun(self, task: Task, **choices: Unpack[Choices]) -> AgentResult:
        return await driving.finish_async(self._work(task, choices, live=False))

    def stream(self, task: Task, **choices: Unpack[Choices]) -> Iterator[str | ToolStep | AgentResult]:
        """The model's text and each tool step as they come, then the result. Text that a verifier may reject waits."""
        for event in driving.stream(self._work(task, choices, live=True)):
            yield event.value if isinstance(event, driving.Done) else event

    async def astream(self, task: Task, **choices: Unpack[Choices]) -> AsyncIterator[str | ToolStep | AgentResult]:
        async for event in driving.stream_async(self._work(task, choices, live=True)):
            yield event.value if isinstance(event, driving.Done) else event

    def _work(self, task: Task, choices: Choices, live: bool) -> Generator[Any, Any, AgentResult]:
        settings, tools = chosen(self._settings, self._memory._namespace, choices), self._toolbox.tools
        namespace = settings.namespace or self._memory._namespace
        task, system = repaired(task), repaired(self._system)
        request = Request.of(namespace, task, system, [each.schema for each in tools], settings.depends_on)
        run = self._memory._run(settings, Journal(request), tools, live=live)
        return (yield from act(run, self._toolbox, self._max_steps, task))
