"""Tool calls with their whole results, as an entry's trace has them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..domain.messages import Json, split_work
from ..domain.results import ToolStep
from ..domain.trace import TracedCall
from ..text.tool_calls import call_of
from ..util.digest import sha256
from .declarations import Effect
from .tool import Tool

# Of one episode's results. Beyond that only their hashes are kept.
MAX_KEPT = 300_000


def traced(step: ToolStep, turn: int, effect: Effect | None) -> TracedCall:
    """A call that could not be made is like one of an undeclared tool: it is never made again."""
    return TracedCall(
        tool=step.tool,
        arguments={} if isinstance(step.arguments, str) else step.arguments,
        turn=turn,
        effect=None if isinstance(step.arguments, str) else effect,
        failed=step.failed,
        result=step.result,
        result_sha256=sha256(step.result),
    )


def calls_in_task(messages: Sequence[Json], tools: Mapping[str, Tool]) -> Iterator[TracedCall]:
    """Those that follow its last user message. Their turns are negative, so that an episode's own come after."""
    _, work = split_work(messages)
    results = {message.get("tool_call_id"): message["content"] for message in work if message["role"] == "tool"}
    for turn, message in enumerate(work, -len(work)):
        for written in message.get("tool_calls", ()):
            call, result = (
                call_of(written["function"]["name"], written["function"]["arguments"]),
                results.get(written["id"]),
            )
            step = ToolStep(call.name, call.arguments, result or "", bool(call.error) or result is None, {})
            yield traced(step, turn, tools[call.name].effect if call.name in tools else None)


def within_limit(calls: Iterable[TracedCall]) -> tuple[TracedCall, ...]:
    kept, room = [], MAX_KEPT
    for call in calls:
        fits = len(call.result or "") <= room
        room -= len(call.result or "") * fits
        kept.append(call if fits else replace(call, result=None))
    return tuple(kept)
