"""The one place that decides whether an episode's answer may be deposited, replayed or retried.

Everything here is read from the episode's steps. Nothing here asks a store, a model or a verifier.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..domain.causes import Cause, Why
from ..domain.messages import Json, split_work
from ..domain.settings import Settings
from ..models.planned_calls import is_planned
from ..models.protocol import requires_call
from ..text.normalising import repaired
from ..tools.tool import Tool, tools_called
from .episode import Episode
from .steps import Answer, Barred, Recalled, Shadowed, ToolResult, Unsafe


@dataclass(frozen=True, kw_only=True)
class Decision:
    """About an episode's latest answer."""

    # Why it may never be stored, whatever a verifier says of it now or later.
    bar: Cause | None
    # Why it is not deposited now.
    no_deposit: Cause | None
    # Why its entry would be only an example.
    no_replay: Cause | None
    # Whether another attempt follows, and why none does although one is wanted and allowed.
    retry: bool
    no_retry: Cause | None


def decide(episode: Episode, settings: Settings) -> Decision:
    answer = episode.answer
    bar = answer.flaw or _doubt(episode) or episode.reading.barred
    side_effect = _side_effect(episode)
    # A reply that must be JSON or a call, and is not a whole one, is asked for again even with no verifier.
    is_wanting = (answer.needs_form and answer.flaw is not None) if answer.verdict is None else not answer.verdict
    # A check of form that has found no fault would say the same of any other attempt.
    is_well_formed = answer.verdict is not None and answer.verdict.form_only and answer.verdict.status == "undecided"
    wants_retry = is_wanting and not is_well_formed and episode.attempt < settings.attempts
    return Decision(
        bar=bar,
        no_deposit=_no_deposit(episode, settings) or bar,
        no_replay=Why.EXTRACTED() if settings.extract else side_effect or _unrepeatable(episode),
        retry=wants_retry and not side_effect,
        no_retry=side_effect if wants_retry else None,
    )


def why_not_served(episode: Episode, settings: Settings, messages: Sequence[Json], tool_choice: str) -> Cause | None:
    """Why no stored answer can stand in for the model in this call."""
    if len(messages) > len(episode.request.messages):
        return Why.MID_EPISODE()
    if [message["content"] for message in messages] != [message["content"] for message in episode.request.messages]:
        return Why.TASK_CHANGED()
    if settings.extract is not None:
        return Why.EXTRACTING()
    return Why.CALL_REQUIRED() if requires_call(tool_choice) else None


def may_plan(episode: Episode, messages: Sequence[Json], tool_choice: str) -> bool:
    """Whether the memory may take the model's next step."""
    asked, keyed = (
        [message["content"] for message in split_work(turns)[0]] for turns in (messages, episode.request.messages)
    )
    is_hindered = episode.bypass or episode.last(Unsafe) or episode.last(Answer) or requires_call(tool_choice)
    return asked == keyed and bool(messages) and messages[-1]["role"] in ("user", "tool") and not is_hindered


def has_plan_finished(episode: Episode) -> bool:
    """Whether a family took every step, and left only the last message to the model."""
    return any(cause.code is Why.PLAN_FINISHED for cause in episode.recall_causes)


def has_plan_written(episode: Episode) -> bool:
    return any(is_planned(result.id) and result.effect is None for result in episode.all(ToolResult))


def why_no_calls(episode: Episode, tools: Mapping[str, Tool]) -> Cause | None:
    """Why a retry's tool calls must not be made. The task itself may hold a call that changed something."""
    if episode.attempt > 1 and (written := _written_in_task(episode, tools)):
        return Why.RETRY_CALLS_TOOL(tool=written[0])
    return None


def has_written(episode: Episode, tools: Mapping[str, Tool]) -> bool:
    """Whether an undeclared tool has run, in the episode or in the steps that its task holds."""
    return bool(_written_in_task(episode, tools) or _undeclared(episode))


def may_keep(episode: Episode) -> bool:
    """False once its conversation holds a result that must not be kept, which bars the later turns too."""
    is_barred = any(step.cause.code is Why.NOT_KEPT for step in episode.all(Barred))
    return not is_barred and all(result.reading.keep for result in episode.all(ToolResult))


def _no_deposit(episode: Episode, settings: Settings) -> Cause | None:
    verdict = episode.answer.verdict
    if verdict is None or settings.verifier is None:
        return Why.NO_VERIFIER()
    if not verdict:
        return verdict.as_cause(Why.NOT_PASSED)
    shadowed = episode.last(Shadowed)
    if shadowed and shadowed.stand_in and shadowed.text is not None and not shadowed.stand_in.family:
        return Why.HAS_ENTRY(entry=shadowed.stand_in.entries[0])
    return Why.NO_MEMORY() if episode.bypass else None


def _doubt(episode: Episode) -> Cause | None:
    """Why a whole answer is still not this task's to keep."""
    answer = episode.answer
    if repaired(answer.text) != answer.text:
        return Why.INVALID_UNICODE()
    if answer.is_task_changed:
        return Why.TASK_CHANGED()
    if episode.awaited:
        return Why.CALL_LOST()
    recalled = episode.last(Recalled)
    if recalled and recalled.is_served:
        return Why.SERVED_ALREADY()
    _, work_in_task = split_work(episode.request.messages)
    if work_in_task or any(result.ran for result in episode.all(ToolResult)):
        return None
    # An echo that was edited, or written again after feedback, is still one.
    for attempt in reversed(episode.all(Answer)):
        if attempt.example_tools:
            return Why.ECHO(tool=attempt.example_tools[0])
    return None


def _side_effect(episode: Episode) -> Cause | None:
    """Why doing the episode again, or skipping it, could matter to the world."""
    if unsafe := episode.all(Unsafe):
        return unsafe[0].cause
    undeclared = _undeclared(episode)
    return Why.UNDECLARED_TOOL(tool=undeclared[0]) if undeclared else None


def _unrepeatable(episode: Episode) -> Cause | None:
    """Why its tools could give other results although every stamp holds."""
    for result in episode.all(ToolResult):
        if result.ran and result.effect == "read_only" and not result.step.stamps:
            return Why.NO_STAMPS(tool=result.step.tool)
        if result.reading.unrepeatable:
            return Why.UNREPEATABLE_TOOL(result.reading.unrepeatable, tool=result.step.tool)
    return None


def _undeclared(episode: Episode) -> list[str]:
    return [result.step.tool for result in episode.all(ToolResult) if result.ran and result.effect is None]


def _written_in_task(episode: Episode, tools: Mapping[str, Tool]) -> list[str]:
    _, work = split_work(episode.request.messages)
    return tools_called(work, tools, unless=("pure", "read_only"))
