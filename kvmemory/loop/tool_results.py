"""Makes `ToolResult` steps of the results that have come back among a conversation's messages."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..domain.causes import Cause, Why
from ..domain.messages import Json
from ..domain.results import ToolStep
from ..knowledge.repairs import find_repair
from ..tools.outcome import Outcome
from ..tools.reports import Reading
from ..tools.tool import Tool
from .context import Context
from .episode import Episode
from .steps import IssuedCall, Recalled, ToolResult

_UNKNOWN = Outcome()


class _Turn(NamedTuple):
    """The calls of one reply, and their results by id."""

    calls: Sequence[Json]
    results: dict[str, str]


def take_results(context: Context, messages: Sequence[Json], outcomes: Mapping[str, Outcome]) -> list[ToolResult]:
    """Adds those of the awaited calls, or at first those of any calls that the episode is joined after.

    Calls in the task itself are not the episode's: they are in its key, so a replay skips none of them.
    """
    episode = context.episode
    awaited = episode.awaited
    if awaited:
        new = _from_calls_on(messages, awaited)
    elif episode.last(Recalled) is None:
        new = messages[len(episode.request.messages) :]
    else:
        return []
    before = episode.last(ToolResult)
    results = list(_results(awaited, _turns(new), context.tools, outcomes, before.turn + 1 if before else 0))
    for result in results:
        episode.add(_published(context, result))
    return results


def with_hints(episode: Episode, messages: Sequence[Json]) -> list[Json]:
    """The messages, with a known repair after each error that has one."""
    hints = {(result.id, result.step.result): result.hint for result in episode.all(ToolResult) if result.hint}
    hinted = []
    for message in messages:
        hint = hints.get((message.get("tool_call_id", ""), message["content"]))
        hinted.append({**message, "content": f"{message['content']}\n\n{hint}"} if hint else message)
    return hinted


def _published(context: Context, result: ToolResult) -> ToolResult:
    """Publishes the versions that the tool read, and looks up a repair if it failed."""
    if context.episode.bypass:
        return result
    store, reading = context.store, result.reading
    with context.storing():
        freshness = context.freshness(reported=result.step.stamps)
        freshness.versions.publish()
        if reading.expires_at is not None:  # A tool knows only this machine's clock.
            result = replace(result, reading=replace(reading, expires_at=reading.expires_at + store.skew()))
        if result.step.failed and not context.resources.policy.is_shadow:
            result = replace(result, hint=find_repair(store, context.namespace, result.error_key, freshness))
    return result


def _from_calls_on(messages: Sequence[Json], awaited: Sequence[IssuedCall]) -> Sequence[Json]:
    ids = [call.id for call in awaited]
    for index in reversed(range(len(messages))):
        if [call["id"] for call in messages[index].get("tool_calls", ())] == ids:
            return messages[index:]
    return ()


def _turns(messages: Sequence[Json]) -> list[_Turn]:
    turns = []
    for message in messages:
        if message.get("tool_calls"):
            turns.append(_Turn(message["tool_calls"], {}))
        elif message["role"] == "tool" and turns:
            turns[-1].results[message.get("tool_call_id", "")] = message["content"]
    return turns


def _results(
    awaited: Sequence[IssuedCall],
    turns: Sequence[_Turn],
    tools: Mapping[str, Tool],
    outcomes: Mapping[str, Outcome],
    first_turn: int,
) -> Iterator[ToolResult]:
    """A framework may have edited or dropped a call. It is then taken to have run, and nothing is stored."""
    if not turns:
        for lost in awaited:
            yield _barred(_result(lost, None, first_turn, _UNKNOWN), Why.CALL_LOST())
    for number, turn in enumerate(turns):
        seen = [IssuedCall.of(call, tools) for call in turn.calls]
        issued = awaited if awaited and number == 0 else seen
        shares_id = len({call.id for call in seen}) < len(seen)
        for before, now in zip(issued, seen, strict=True):
            is_edited = (now.name, now.arguments) != (before.name, before.arguments)
            call = now if is_edited else before
            result = _result(call, turn.results.get(call.id), first_turn + number, outcomes.get(call.id, _UNKNOWN))
            if is_edited:
                result = _barred(result, Why.CALL_EDITED())
            elif shares_id:
                result = _barred(result, Why.SHARED_CALL_ID())
            yield result


def _result(call: IssuedCall, text: str | None, turn: int, outcome: Outcome) -> ToolResult:
    reading, heard = Reading(stamps=dict(call.stamp)), outcome.reading
    if heard:
        reading.absorb(heard)
    elif outcome.ran and not outcome.failed and (call.effect == "read_only" or not call.is_known):
        reading.bar(Why.TOOL_UNHEARD(tool=call.name))
    step = ToolStep(
        tool=call.name,
        arguments=call.arguments if isinstance(call.arguments, str) else dict(call.arguments),
        result=text or "",
        failed=outcome.failed or not outcome.ran or text is None or bool(heard and heard.raised),
        stamps=dict(heard.stamps) if heard else {},
    )
    return ToolResult(id=call.id, turn=turn, step=step, ran=outcome.ran, effect=call.effect, reading=reading)


def _barred(result: ToolResult, cause: Cause) -> ToolResult:
    reading = Reading(barred=cause)
    reading.absorb(result.reading)
    return replace(result, ran=True, reading=reading)  # Whichever outcome was really this call's, it may have run.
