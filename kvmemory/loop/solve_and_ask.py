"""`Memory.solve` and `Memory.ask`: a whole run in one call, on the memory's own model."""

from collections.abc import Sequence
from dataclasses import replace

from ..documents.search import find_passages
from ..domain.causes import Why
from ..domain.messages import Json
from ..domain.request import Request, Task, with_own_ids
from ..domain.results import Result
from ..domain.settings import Settings
from ..knowledge.resources import Resources
from ..tools.reports import Reading, tell
from ..tools.tool import Tool
from .context import Context
from .episode import Episode
from .run import Run
from .steps import Resumed, Shadowed, Step, StoodIn, ToolCalls, Tried
from .waiting import Paused, Waiting


def solve(
    resources: Resources, waiting: Waiting, request: Request, task: Task, tools: Sequence[Tool], settings: Settings
) -> Result:
    """The calls that are the steps of one piece of work are tied together by the ids of their tool calls."""
    messages = with_own_ids(request, task)
    episode = _continued(waiting, request, messages)
    run = Run(Context(resources, settings, episode, tools))
    result = run.step(messages).finish()
    if result.tool_calls:  # The next call is a run of its own, which will not count this one.
        run.count(result)
        waiting.put((request.scope, run.awaited[0]), Paused(episode=_handed_on(episode)))
    return result


def ask(resources: Resources, namespace: str, question: str, settings: Settings) -> Result:
    sources = find_passages(resources.store, namespace, question, 1)
    if sources:
        (source,) = sources
        request = Request.of(namespace, question, source.part.prompt, None, source.stamp)
        episode = Episode(request=request, part=source.id)
        tell(Reading(stamps=dict(source.stamp)))  # A tool that asks has read the document.
        cause = Why.SOURCE(name=source.name, line=source.line, score=source.score)
    else:
        episode = Episode(request=Request.of(namespace, question, None, None, None))
        cause = Why.NO_DOCUMENT()
    result = Run(Context(resources, settings, episode)).step(episode.request.messages).finish()
    return replace(result, causes=(cause, *result.causes), sources=sources)


def _handed_on(episode: Episode) -> Episode:
    """The work keeps its example, and what has been erased since its first step stays so. No task is held."""
    resumed = Resumed(examples=episode.examples, origin=episode.all(ToolCalls)[-1].origin)
    steps: list[Step] = [resumed, *filter(None, [episode.last(Tried), episode.last(Shadowed), episode.last(StoodIn)])]
    return Episode(request=Request(namespace=episode.request.namespace), steps=steps, began_at=episode.began_at)


def _continued(waiting: Waiting, request: Request, messages: Sequence[Json]) -> Episode:
    replies = [message for message in messages if "tool_calls" in message]
    if replies and messages[-1]["role"] == "tool":
        paused = waiting.get((request.scope, replies[-1]["tool_calls"][0]["id"]))
        if paused:
            return Episode(request=request, steps=[*paused.episode.steps], began_at=paused.episode.began_at)
    return Episode(request=request)
