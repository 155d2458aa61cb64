"""The memory stands in for the model: it repeats the calls of this very task, or follows a family.

It proposes calls as a model would, and runs nothing itself. Once it has handed over, the model has the episode.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ..domain.causes import Cause, Why, present
from ..domain.entry import Entry
from ..domain.errors import KVMemoryError, StoreError
from ..domain.messages import Json, calls_in, split_work
from ..domain.results import Result, Route
from ..domain.trace import TracedCall
from ..domain.verdict import Identity, Verdict
from ..families.answering import answer_by_plan, stands
from ..families.choosing import Move, Usable, choose
from ..families.following import Next
from ..families.repeats import Repeat, repeat
from ..families.retirement import note_outcome
from ..families.shelf import Shelf
from ..families.worked import Opening
from ..knowledge.later_checks import discredit
from ..knowledge.replay import earlier_pass, stands_undecided
from ..models.planned_calls import is_planned, planned_id
from ..models.protocol import Origin, Reply
from ..stamps.freshness import Freshness
from ..store.sql import ReadOnly
from ..text.tool_calls import Call
from .context import Context
from .deposit_and_retry_rules import decide, has_plan_finished, has_plan_written, may_keep, may_plan
from .judging import judge
from .keeping import computed, replayed
from .routing import by_family, stand_in
from .settling import by_memory
from .steps import Answer, Recalled, Shadowed, Unplanned
from .tracing import work_of

logger = logging.getLogger("kvmemory")


@dataclass(frozen=True, kw_only=True)
class HandOver:
    causes: tuple[Cause, ...] = ()
    # A family's solution that may not be served as it is.
    draft: str = ""
    # Whether the calls have been made, so that as a rule only the last message is left.
    is_at_end: bool = False


def plan_step(context: Context, messages: Sequence[Json]) -> Reply | Result | HandOver:
    """A reply has calls to propose, and a result is the answer."""
    episode, policy = context.episode, context.resources.policy
    if episode.last(Shadowed):
        return HandOver()
    if unplanned := episode.last(Unplanned):
        return HandOver(causes=(Why.NOT_PLANNED(unplanned.cause),))
    ids = [call["id"] for call in calls_in(split_work(messages)[1])]
    if (
        policy.families == "off"
        or not all(map(is_planned, ids))
        or not may_plan(episode, messages, context.tool_choice)
    ):
        return HandOver()
    work = work_of(context)
    if len(work) != len(ids):
        return HandOver()
    return _step(context, messages, work)


def step_after(context: Context, work: Sequence[TracedCall]) -> Reply | Result | HandOver:
    """What the memory would do if these calls had been made on the task, and no others."""
    request = context.episode.request
    context.episode.request = replace(request, messages=tuple(split_work(request.messages)[0]))
    return _step(context, context.episode.request.messages, work)


def _step(context: Context, messages: Sequence[Json], work: Sequence[TracedCall]) -> Reply | Result | HandOver:
    freshness = context.freshness()
    try:
        step = _Planner(context, messages, work, freshness).step()
    except StoreError:
        raise
    except KVMemoryError as error:
        return HandOver(causes=(Why.FAMILY_ERROR(error=str(error)),))
    except Exception as error:  # Tools return anything, and an agent must not fail where the model could go on.
        logger.warning("No plan could be followed.", exc_info=True)
        return HandOver(causes=(Why.FAMILY_ERROR(error=repr(error)),))
    if not isinstance(step, HandOver):
        freshness.versions.publish()
    return step


def note_models_answer(context: Context, verdict: Verdict | None) -> None:
    """The first verdict is a family's too, if that took every step, or one with a side effect.

    A pass of an answer that made no call, and is not stored for that, still shows that the wording has other steps.
    """
    episode = context.episode
    if verdict is None or verdict.form_only or episode.attempt > 1 or episode.bypass:
        return
    bar = decide(episode, context.settings).bar
    with context.storing(has_reply=True):
        if has_plan_finished(episode) or (has_plan_written(episode) and not verdict):
            _note(context, verdict)
        elif verdict and bar and bar.code is Why.ECHO:
            _note(context, Verdict("fail"))


class _Planner:
    def __init__(
        self, context: Context, messages: Sequence[Json], work: Sequence[TracedCall], freshness: Freshness
    ) -> None:
        self._context = context
        self._messages = messages
        self._work = work
        self._request = context.episode.request
        self._policy = context.resources.policy
        self._usable = Usable(Shelf(context.store, context.namespace), freshness, self._request.stamps)
        self._now = freshness.versions.now()

    def step(self) -> Reply | Result | HandOver:
        reads = [name for name, tool in self._context.tools.items() if tool.effect]
        repeated = repeat(self._usable, self._request, self._now, self._work, reads) if reads else None
        if isinstance(repeated, Repeat) and repeated.next != Next():
            return self._repeat(repeated)
        move = choose(self._usable, self._request, self._now, self._work, reads, self._policy)
        if isinstance(repeated, Repeat):  # Only the last message is left, for which a family may have a template.
            return self._follow(move) if isinstance(move, Move) and move.next.text else self._repeat(repeated)
        if isinstance(move, Move):
            return self._follow(move)
        is_noise = move and repeated and move.code is Why.FAMILY_TOO_YOUNG
        is_outdated = repeated is not None and repeated.code is Why.OTHER_RESULTS
        return HandOver(causes=present(repeated, None if is_noise else move), is_at_end=is_outdated)

    def _repeat(self, repeated: Repeat) -> Reply | Result | HandOver:
        context, entry = self._context, repeated.entry
        if repeated.next.calls:
            return self._proposal(repeated.next, Why.REPEATING(entry=entry.id), [entry])
        answer = self._judged(repeated.next, "replay", Why.SAME_RESULTS(entry=entry.id))
        if answer is None or context.settings.extract:
            return HandOver(causes=(Why.REPEAT_FINISHED(entry=entry.id),), is_at_end=True)
        verdict, verifier = answer.verdict, context.settings.verifier
        if verdict is None or verifier is None or stands_undecided(context.store, entry, verdict, self._policy):
            verdict = earlier_pass(entry)
        elif not verdict and not self._policy.is_scored:
            if verdict.status == "fail":
                discredit(context.store, entry.request, entry.solution, Identity.of(verifier))
            fate = Why.ENTRY_FAILED if verdict.status == "fail" else Why.ENTRY_UNDECIDED
            return HandOver(causes=(verdict.as_cause(fate, entry=entry.id),), is_at_end=True)
        stand_in(context, [entry])
        return replayed(context, by_memory(context, replace(answer, verdict=verdict), served_by=entry.id), entry)

    def _follow(self, move: Move) -> Reply | Result | HandOver:
        context, family = self._context, move.plan.id
        if context.settings.verifier is None and (hindrance := move.why_needs_verifier(self._policy)):
            return HandOver(causes=(hindrance,), draft=move.next.text or "")
        if move.next.calls:
            return self._proposal(move.next, Why.PLAN_PROPOSES(family=family), move.evidence, family)
        if not self._work:
            return self._solution(move)
        found = Why.FAMILY_ANSWERED(family=family, entries=[entry.id for entry in move.evidence])
        answer = self._judged(move.next, "family", found)
        if answer is None:
            return HandOver(causes=(Why.PLAN_FINISHED(family=family),), is_at_end=True)
        is_served, cause = self._stands(move, answer.verdict)
        self._note_own(move, answer.verdict)
        if not is_served:
            return HandOver(causes=present(cause), draft=answer.text)
        origin = replace(answer.origin, causes=present(found, cause))
        stand_in(context, move.evidence, family)
        result = by_memory(context, replace(answer, origin=origin), family_id=family, evidence=move.evidence)
        return computed(context, result, move.evidence)

    def _solution(self, move: Move) -> Result | HandOver:
        """Of a family without calls."""
        context, family = self._context, move.plan.id
        if context.settings.extract:
            return HandOver()
        answer = answer_by_plan(move, self._request, context.settings)
        if isinstance(answer, Cause):
            return HandOver(causes=(Why.FAMILY_PASSED_OVER(answer, family=family),))
        is_served, cause = self._stands(move, answer.verdict)
        self._note_own(move, answer.verdict)
        if not is_served:
            return HandOver(causes=present(cause), draft=answer.text)
        found = Why.FAMILY_ANSWERED(family=family, entries=[entry.id for entry in move.evidence])
        causes = present(*context.episode.recall_causes, found, cause)
        context.episode.add(Recalled(causes=causes, is_served=True))
        return by_family(context, answer, causes)

    def _stands(self, move: Move, verdict: Verdict | None) -> tuple[bool, Cause | None]:
        return stands(verdict, self._policy, move.plan.id, is_trusted=not move.doubt, is_approved=not move.unapproved)

    def _proposal(
        self, planned: Next, cause: Cause, entries: Sequence[Entry], family: str | None = None
    ) -> Reply | HandOver:
        if self._context.tool_choice == "none":
            return HandOver()
        stand_in(self._context, entries, family)
        route: Route = "family" if family else "replay"
        calls = [Call.of(tool, dict(arguments), planned_id()) for tool, arguments in planned.calls]
        return Reply(text="", calls=calls, origin=Origin(route=route, causes=(cause,)))

    def _judged(self, planned: Next, route: Route, cause: Cause) -> Answer | None:
        if planned.text is None or not may_keep(self._context.episode):
            return None
        reply = Reply(text=planned.text, origin=Origin(route=route, causes=(cause,)))
        return judge(self._context, reply, self._messages, by_model=False)

    def _note_own(self, move: Move, verdict: Verdict | None) -> None:
        if verdict is not None and not verdict.form_only and (move.doubt or not verdict):
            _note(self._context, verdict)


def _note(context: Context, verdict: Verdict) -> None:
    opening = Opening.of(context.episode.request)
    if opening and verdict.status != "undecided" and not context.resources.policy.is_scored:
        with suppress(ReadOnly):
            note_outcome(Shelf(context.store, context.namespace), opening, passed=bool(verdict))
