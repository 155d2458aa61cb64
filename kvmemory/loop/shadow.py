"""Finds out what the memory would have done, leaves the episode to the model, and then compares the two.

A replay is looked up before the model begins, since its tools may publish versions that the memory would not have
known of. A plan is followed afterwards, through the results that the model's own calls got.
"""

import random
from collections.abc import Sequence
from dataclasses import replace

from ..domain.causes import Cause, Why, present
from ..domain.messages import Json, split_work
from ..domain.results import Result
from ..domain.review import Comparison
from ..domain.sameness import call_gist, gist
from ..domain.trace import Trace, TracedCall
from ..models.protocol import Reply
from .context import Context
from .planning import HandOver, plan_step, step_after
from .routing import route
from .steps import Recalled, Resumed, Shadowed, ToolResult
from .tracing import work_of

# Not the module's own generator, whose sequence a program may rely on.
_random = random.SystemRandom()


def begin_shadow(context: Context, messages: Sequence[Json]) -> bool:
    """Whether this episode is one, in which case it has been routed."""
    episode, policy = context.episode, context.resources.policy
    if not policy.shadow:
        return False
    # `solve` hands the step on from the call that began the work.
    step, causes = episode.last(Shadowed), tuple[Cause, ...]()
    if policy.is_shadow:
        if step is None or step.stand_in is None:
            step, causes = _foreseen(context, messages)
    elif step is None:
        is_begun = bool(split_work(messages)[1]) or episode.last(Resumed) is not None
        if is_begun or _random.random() >= policy.shadow:
            return False
        step, causes = _foreseen(context, messages)
        if step.stand_in is None or step.is_correction:
            return False
    route(context, messages, searches=False)
    shadowed = Why.SHADOWED(route=step.stand_in.route) if step.stand_in and step.is_allowed else None
    episode.add(step)
    episode.add(Recalled(causes=present(shadowed) or causes, is_open=True))
    return True


def compare(context: Context) -> Comparison | None:
    """None if the memory had nothing, if that was a correction, or if the model gave no whole answer."""
    episode = context.episode
    step = episode.last(Shadowed)
    if step is None or step.stand_in is None or step.is_correction or episode.answer.flaw or episode.bypass:
        return None
    with context.storing(has_reply=True):
        work = [call for call in work_of(context) if not call.failed]
        return _of_plan(context, step, work) if step.text is None else _of_answer(context, step, step.text, work)
    return None


def _foreseen(context: Context, messages: Sequence[Json]) -> tuple[Shadowed, tuple[Cause, ...]]:
    """What the memory would do first, or why nothing. In full shadow, a family that lacks an approval is tried too."""
    policy = context.resources.policy
    step, causes = Shadowed(), tuple[Cause, ...]()
    if not context.episode.bypass:
        with context.storing():
            step, causes = _first_move(context.aside(), messages)
            if step.stand_in is None and policy.is_shadow and policy.families != "off":
                unapproved, _ = _first_move(_unhindered(context), messages)
                if unapproved.stand_in and unapproved.stand_in.family:
                    step = replace(unapproved, is_allowed=False)
    return step, causes


def _first_move(aside: Context, messages: Sequence[Json]) -> tuple[Shadowed, tuple[Cause, ...]]:
    move: Reply | Result | HandOver = route(aside, messages) or plan_step(aside, messages)
    stand_in = aside.episode.stand_in
    if isinstance(move, HandOver) or stand_in is None:
        return Shadowed(), (*aside.episode.recall_causes, *(move.causes if isinstance(move, HandOver) else ()))
    entry = None if stand_in.family else aside.store.entries.get(aside.namespace, stand_in.entries[0])
    step = Shadowed(
        stand_in=stand_in, answer_id=aside.episode.answer_id(), is_correction=bool(entry and entry.is_correction)
    )
    return replace(step, text=move.shown, answer_id=move.answer_id) if isinstance(move, Result) else step, ()


def _unhindered(context: Context) -> Context:
    return context.aside(is_checked=False, families="always", plan_writes=True)


def _of_answer(context: Context, step: Shadowed, text: str, work: Sequence[TracedCall]) -> Comparison:
    """The same calls make the same answer in other words only if they gave the same results."""
    assert step.stand_in
    entry = None if step.stand_in.family else context.store.entries.get(context.namespace, step.stand_in.entries[0])
    trace = Trace.read(entry.trace) if entry else None
    own = [call for call in trace.calls if not call.failed] if trace else []
    is_same_work = bool(context.episode.all(ToolResult)) and _outcomes(own) == _outcomes(work)
    has_side_effect = any(result.ran and result.effect is None for result in context.episode.all(ToolResult))
    return Comparison(
        id=step.answer_id,
        stand_in=step.stand_in,
        agrees=not has_side_effect and (is_same_work or _is_same_answer(context, text)),
        calls=tuple((call.tool, call.arguments) for call in own),
        text=text,
        is_allowed=step.is_allowed,
        replies=len(context.episode.bare_bills),
    )


def _of_plan(context: Context, step: Shadowed, work: Sequence[TracedCall]) -> Comparison:
    """Where it would have handed over, the model's further calls would have been made all the same."""
    assert step.stand_in
    left, done, proposed = list(work), list[TracedCall](), list[tuple[str, Json]]()
    turn, has_all = 0, True
    while has_all:
        aside = context.aside(is_checked=False, families="always") if step.is_allowed else _unhindered(context)
        move = step_after(aside, done)
        if not isinstance(move, Reply):
            break
        for call in move.calls:
            assert not isinstance(call.arguments, str)
            proposed.append((call.name, call.arguments))
            wanted = call_gist(call.name, call.arguments)
            if made := next((one for one in left if call_gist(one.tool, one.arguments) == wanted), None):
                left.remove(made)
                done.append(replace(made, arguments=call.arguments, turn=turn))
            has_all = has_all and made is not None
        turn += 1
    text = move.shown if isinstance(move, Result) else None
    is_same_answer = text is not None and _is_same_answer(context, text) and all(call.effect for call in left)
    return Comparison(
        id=step.answer_id,
        stand_in=step.stand_in,
        agrees=has_all and bool(proposed) and (text is None or not left or is_same_answer),
        calls=tuple(proposed),
        text=text,
        is_allowed=step.is_allowed,
        replies=turn if text is None else len(context.episode.bare_bills),
    )


def _is_same_answer(context: Context, text: str) -> bool:
    answer = context.episode.answer
    said = [answer.text, answer.solution, (answer.verdict.output if answer.verdict is not None else None) or ""]
    return gist(text, with_prose=False) in [gist(one, with_prose=False) for one in said if one.strip()]


def _outcomes(calls: Sequence[TracedCall]) -> list[tuple[str, str]]:
    return sorted((call_gist(call.tool, call.arguments), call.result_sha256) for call in calls)
