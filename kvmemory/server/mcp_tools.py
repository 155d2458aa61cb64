"""The memory as two tools for an MCP client. A model gives only texts, and the operator chooses all the rest."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Annotated, Literal

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

from ..domain import inputs
from ..domain.errors import KVMemoryError, ModelError
from ..domain.request import Request
from ..domain.settings import Settings
from ..knowledge import submitting
from ..memory import Memory

_INSTRUCTIONS = (
    "A memory of solutions that a verifier or a person has certified. Call recall before you work on a task. "
    "If it has no answer, solve the task, and then call submit with the same task."
)

Task = Annotated[str, Field(description="The whole task, in the words in which it was asked.")]


class Example(BaseModel):
    task: str
    solution: str


class Passage(BaseModel):
    document: str
    text: str


class Recalled(BaseModel):
    answer: str | None = Field(description="The certified answer to this very task, if there is one.")
    answer_id: str | None = Field(default=None, description="With this, a person can reject the answer.")
    examples: list[Example] = Field(default=[], description="Solutions of other tasks. They do not answer this one.")
    passages: list[Passage] = Field(default=[], description="Parts of stored documents that may help.")
    reason: str


class Submission(BaseModel):
    status: Literal["stored", "pending", "refused"] = Field(description="Only what is stored can be recalled.")
    answer_id: str | None = Field(description="With this, a person can approve or reject it.")
    reason: str


def create_server(memory: Memory, settings: Settings, system: str | None, system_key: str | None) -> MCPServer:
    """`memory` has no model. Of the `settings`, the verifier, the stamps and the lifetime count."""
    server = MCPServer("kvmemory", version=version("kvmemory"), instructions=_INSTRUCTIONS, log_level=None)
    verifier, stamps = settings.verifier, settings.depends_on

    @server.tool(annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False))
    def recall(task: Task) -> Recalled:
        """Looks up a task. Gives its certified answer, or else up to three solutions of similar tasks."""
        with _explained():
            with suppress(ModelError):  # Neither a replay nor a family has an answer.
                result = memory.solve(task, verifier=verifier, system=system, depends_on=stamps, system_key=system_key)
                return Recalled(answer=result.shown, answer_id=result.answer_id, reason=result.reason)
            found = memory.recall(task, system=system, depends_on=stamps, system_key=system_key)
        return Recalled(
            answer=None,
            examples=[Example(task=example.task, solution=example.solution) for example in found.examples],
            passages=[Passage(document=passage.name, text=passage.text) for passage in found.passages],
            reason=found.reason,
        )

    @server.tool(annotations=ToolAnnotations(destructive_hint=False, open_world_hint=False))
    def submit(task: Task, solution: Annotated[str, Field(description="The whole answer.")]) -> Submission:
        """Hands in your solution of a task. It is stored if the verifier passes it, and else may wait for a person."""
        with _explained():
            request = Request.of(memory.namespace, task, system, None, stamps, system_key)
            solution = inputs.text("The solution", solution)
            done = submitting.submit(memory.resources, request, solution, verifier, settings.ttl)
        return Submission(status=done.status, answer_id=done.answer_id, reason=done.reason)

    return server


@contextmanager
def _explained() -> Iterator[None]:
    """The SDK shows a client the message of no other error."""
    try:
        yield
    except KVMemoryError as error:
        raise ToolError(str(error)) from None
