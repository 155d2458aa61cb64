"""The same task on live data: its calls are made again, and its answer stands if they give what they gave."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ..domain.causes import Cause, Why
from ..domain.entry import Entry
from ..domain.request import Request
from ..domain.trace import Trace, TracedCall
from ..text import sql
from .choosing import Usable
from .clock import holds_until, is_relative, message_holds_until
from .following import Next
from .varying_text import why_answer_varies, why_calls_vary
from .worked import MAX_CALLS, Opening


@dataclass(frozen=True, kw_only=True)
class Repeat:
    next: Next
    entry: Entry


def repeat(
    usable: Usable, request: Request, now: float, work: Sequence[TracedCall], reads: Collection[str]
) -> Repeat | Cause | None:
    """None if no entry with only declared calls has this task."""
    store, opening = usable.shelf.store, Opening.of(request)
    refusal = None
    with store.reading():
        rows = usable.shelf.with_calls(opening) if opening else []
        newest = store.entries.newest(request.opening_key) if rows else None
        rejected_at = max(store.decisions.rejections(request).values(), default=0) if rows else 0
        for row in rows:
            if row.certified_at < rejected_at:  # It may have made the very calls that were rejected.
                continue
            is_corrected = newest and newest.certified_at > row.certified_at and not newest.trace.get("calls")
            entry = None if row.withheld or is_corrected else store.entries.get(request.namespace, row.id)
            trace = Trace.read(entry.trace) if entry and entry.intact else None
            if not entry or not trace or not 0 < len(trace.calls) <= MAX_CALLS:
                continue
            if any(not call.effect or call.tool not in reads for call in trace.calls):
                continue
            if usable.why_withheld(entry.lasting):
                continue
            varying = why_calls_vary(request, entry)
            found = Why.ENTRY_WITHHELD(varying, entry=entry.id) if varying else _next(entry, trace, now, work)
            if isinstance(found, Next):
                found = replace(found, text=None) if why_answer_varies(request, entry) else found
                return Repeat(next=found, entry=entry)
            refusal = refusal or found
    return refusal


def dated(trace: Trace, task: str, solution: str) -> Trace | None:
    """With the time at which a date in its calls or its solution stops holding. None if it then says nothing."""
    ends, sources, beside = [], "", ""
    for at, call in enumerate(trace.calls):
        if at and call.turn != trace.calls[at - 1].turn:
            sources, beside = sources + beside, ""
        ends.append(holds_until(_values_of(call.arguments), trace.made_at, task, sources))
        beside += f"\n{call.result or ''}"
    if span := sql.query_in(solution):
        ends.append(holds_until(solution[slice(*span)], trace.made_at, task, sources + beside))
    elif is_relative(task) and not trace.calls:
        ends.append(holds_until(solution, trace.made_at, task, by_words=False))
    until, results = min(filter(None, ends), default=None), sources + beside
    answer_until = message_holds_until(solution, trace.made_at, task, results, task + results) if trace.calls else None
    return replace(trace, dated_until=until, answer_until=answer_until) if until or trace.calls else None


def _next(entry: Entry, trace: Trace, now: float, work: Sequence[TracedCall]) -> Next | Cause:
    if trace.dated_until is not None and now >= trace.dated_until:
        return Why.ENTRY_WITHHELD(Why.GUARD_CLOCK(), entry=entry.id)
    if [_outcome(call) for call in work] != [_outcome(call) for call in trace.calls[: len(work)]]:
        return Why.OTHER_RESULTS(entry=entry.id)
    if rest := trace.calls[len(work) :]:
        return Next(calls=tuple((call.tool, call.arguments) for call in rest if call.turn == rest[0].turn))
    is_sound = trace.last_message is None and (trace.answer_until is None or now < trace.answer_until)
    return Next(text=entry.solution if is_sound else None)


def _outcome(call: TracedCall) -> object:
    return call.tool, call.arguments, call.result_sha256


def _values_of(arguments: object) -> str:
    """With line ends as they are, so that a date after one is still seen."""
    return json.dumps(arguments, ensure_ascii=False).replace("\\n", "\n")
