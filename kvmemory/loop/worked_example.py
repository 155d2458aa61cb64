"""What an entry keeps of its episode's tool calls, to show a model how the work was done."""

import json
from collections.abc import Mapping, Sequence
from itertools import groupby

from ..domain.entry import Repair, earliest
from ..domain.messages import Json, call_number, tool_call
from ..domain.results import ToolStep
from .steps import ToolResult

# It needs neither every call nor all that each returned.
_SHOWN_CALLS = 20
_SHOWN_CHARACTERS = 2000


def shown_steps(results: Sequence[ToolResult]) -> list[Json]:
    """The calls that worked, as messages."""
    good = [result for result in results if not result.step.failed][-_SHOWN_CALLS:]
    messages: list[Json] = []
    number = 0
    for _, of_turn in groupby(good, key=lambda result: result.turn):
        steps = [result.step for result in of_turn]
        messages += _messages(steps, number, "")
        number += len(steps)
    return messages


def shown_extraction(results: Sequence[ToolResult], solution: str) -> list[Json]:
    """For extracted work: the call that held it, with its result as the answer. Without one, nothing."""
    for result in reversed(results):
        arguments = result.step.arguments
        values = arguments.values() if isinstance(arguments, Mapping) else ()
        holds_it = any(isinstance(value, str) and value.strip() == solution.strip() for value in values)
        if holds_it and not result.step.failed:
            call, returned = _messages([result.step], 0, solution)
            return [call, returned, {"role": "assistant", "content": returned["content"].strip() or "Done."}]
    return []


def repairs_among(results: Sequence[ToolResult]) -> list[Repair]:
    """Each failed call, with the next call of that tool that worked, if it had other arguments."""
    found = {}
    for bad in results:
        good = _next_that_worked(results, bad) if bad.step.failed else None
        if good and good.step.arguments != bad.step.arguments:
            found[bad.error_key] = Repair(
                error_key=bad.error_key,
                tool=bad.step.tool,
                failed=_cut(json.dumps(bad.step.arguments, ensure_ascii=False)),
                fixed=_cut(json.dumps(good.step.arguments, ensure_ascii=False)),
                stamps=bad.reading.stamps | good.reading.stamps,
                expires_at=earliest(bad.reading.expires_at, good.reading.expires_at),
            )
    return list(found.values())


def _next_that_worked(results: Sequence[ToolResult], bad: ToolResult) -> ToolResult | None:
    for result in results:
        if result.turn > bad.turn and result.step.tool == bad.step.tool and not result.step.failed:
            return result
    return None


def _messages(steps: Sequence[ToolStep], first_number: int, content: str) -> list[Json]:
    calls = []
    results = []
    for number, step in enumerate(steps, first_number):
        calls.append(tool_call(call_number(number), step.tool, step.arguments))
        results.append({"role": "tool", "tool_call_id": call_number(number), "content": _cut(step.result)})
    return [{"role": "assistant", "content": content, "tool_calls": calls}, *results]


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + " [...]"
