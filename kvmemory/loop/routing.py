"""An episode's route: a replay, else a family of programs, else `planning.py`, else the model and its example."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from ..domain.bills import Bill
from ..domain.causes import Cause, present
from ..domain.entry import Entry, earliest
from ..domain.messages import Json, split_work
from ..domain.receipt import Receipt
from ..domain.results import Example, Result
from ..domain.review import StandIn
from ..families.answering import FamilyAnswer, answer_by_family, draft_for
from ..knowledge.example_payoff import plan_trial
from ..knowledge.examples import find_examples
from ..knowledge.harmful_examples import Candidate
from ..knowledge.ledger import cheapest, chief_cause
from ..knowledge.replay import Replay, replay
from ..stamps.freshness import Freshness
from ..stamps.lookups import retaken
from ..store.sql import ReadOnly
from ..text import sql
from ..text.normalising import normalise
from .context import Context
from .deposit_and_retry_rules import why_not_served
from .keeping import computed, passed_on, replayed
from .steps import Recalled, Resumed, StoodIn, ToolCalls, Tried

_MOST_RESTED = 16

# Raises if the model cannot take the task. It is given the causes, to say why a model is needed at all.
RequireModel = Callable[[Sequence[Cause]], None]


def route(context: Context, messages: Sequence[Json], *, searches: bool = True) -> Result | None:
    """Adds the step `Recalled`. Returns the result of a replay, or of a family of programs."""
    episode = context.episode
    request = episode.request
    has_not_begun = len(messages) == len(request.messages) and messages and messages[-1]["role"] == "user"
    if has_not_begun and request.stamps:
        episode.request = replace(request, stamps=retaken(request.stamps))
    if not episode.bypass:
        with context.storing():
            if searches:
                return _search(context, messages)
            episode.began_at = episode.began_at or context.store.now()
    episode.add(Recalled())
    return None


def prepare_model(
    context: Context, require_model: RequireModel, causes: Sequence[Cause], draft: str, *, is_at_end: bool
) -> None:
    """Adds a `Recalled` that is no longer open, with the model's examples."""
    episode, store = context.episode, context.store
    recalled = Recalled(causes=(*episode.recall_causes, *causes))
    miss = chief_cause(recalled.causes)
    if not episode.bypass:
        with context.storing(has_reply=episode.last(ToolCalls) is not None):
            require_model(recalled.causes)  # First, so that a call that is refused for its length writes nothing.
            with suppress(ReadOnly):
                store.require_writable()
            freshness = context.freshness()
            freshness.versions.publish()
            is_local = context.resources.model.is_local
            # For a last message, a hosted model would only pay for an example. A small one needs it, and grafts it.
            if context.examples and not episode.part and (is_local or not is_at_end):
                recalled = _with_examples(context, freshness, recalled.causes, is_at_end=is_at_end)
            if is_local and context.resources.policy.families != "off":
                recalled = replace(recalled, draft=draft or draft_for(store, episode.request))
    episode.add(replace(recalled, miss=miss))


def by_family(context: Context, answer: FamilyAnswer, causes: tuple[Cause, ...]) -> Result:
    stand_in(context, answer.evidence, answer.family_id)
    passed_on(context, answer.evidence)
    return computed(context, _family_result(context, answer, causes), answer.evidence)


def stand_in(context: Context, entries: Sequence[Entry], family_id: str | None = None) -> None:
    """Adds the step that says what takes the model's place, unless the episode has that already."""
    taker = StandIn(entries=tuple(entry.id for entry in entries), family=family_id)
    if context.episode.stand_in != taker:
        spared = cheapest(entry for entry in entries if entry.trace.get("calls"))
        context.episode.add(
            StoodIn(stand_in=taker, bills=tuple(Bill(**bill) for bill in spared.bills) if spared else ())
        )


def _search(context: Context, messages: Sequence[Json]) -> Result | None:
    episode, store = context.episode, context.store
    obstacle = why_not_served(episode, context.settings, messages, context.tool_choice)
    glance = None if obstacle else store.glance(context.namespace, episode.request.key)
    episode.began_at = episode.began_at or (glance.now if glance else store.now())
    freshness = context.freshness(glance)
    result, causes = (None, (obstacle,)) if obstacle else _without_model(context, freshness)
    episode.add(Recalled(causes=causes, examples=episode.examples, is_served=bool(result), is_open=not result))
    return result


def _without_model(context: Context, freshness: Freshness) -> tuple[Result | None, tuple[Cause, ...]]:
    store, request = context.store, context.episode.request
    settings, policy = context.settings, context.resources.policy
    found, cause = replay(store, request, settings, policy, freshness)
    causes: tuple[Cause, ...] = (cause,)
    if found:
        freshness.versions.publish()
        context.episode.add(StoodIn(stand_in=StandIn(entries=(found.entry.id,))))
        passed_on(context, [found.entry])
        return replayed(context, _replay_result(context, found, causes), found.entry), causes

    freshness.versions.look_again()  # What follows takes long enough for a version to change.
    answer, family_causes = answer_by_family(store, request, settings, policy, freshness)
    causes += family_causes
    if answer is None:
        return None, causes
    freshness.versions.publish()
    return by_family(context, answer, causes), causes


def _with_examples(context: Context, freshness: Freshness, causes: tuple[Cause, ...], *, is_at_end: bool) -> Recalled:
    request = context.episode.request
    examples = find_examples(context.store, request, freshness)
    freshness.versions.publish()  # The tools may have looked up more.
    usable = [
        example
        for example in examples.found
        if f"{example.task}\n\n{example.solution}" not in request.task  # A retriever may have put it there.
        # Calls alone show no last message, and this very task would show one that is out of date.
        and not (is_at_end and (example.calls_only or normalise(example.task) == normalise(request.task)))
    ]
    unsent = _try(context, usable[0]) if usable else None
    return Recalled(
        causes=present(*causes, examples.lack, unsent),
        examples=context.episode.examples or tuple(map(Candidate.of, usable)),
        rested=tuple(examples.rested[:_MOST_RESTED]),
    )


def _try(context: Context, example: Example) -> Cause | None:
    """Decides whether the first attempt gets it, unless the work has begun. Returns why it does not."""
    episode, policy = context.episode, context.resources.policy
    if context.examples != "auto" or not policy.judges_examples or episode.trial or episode.last(Resumed):
        return None
    is_first_step = episode.stand_in is None and not split_work(episode.request.messages)[1]
    is_judged = is_first_step and (context.settings.verifier is not None or policy.review)
    trial, cause = plan_trial(context.store, episode.request, example, is_judged=is_judged)
    episode.add(Tried(trial=trial))
    return cause


def _replay_result(context: Context, found: Replay, causes: tuple[Cause, ...]) -> Result:
    episode, entry, verdict = context.episode, found.entry, found.verdict
    return Result(
        text=entry.solution,
        output=entry.output if verdict.output is None else verdict.output,
        route="replay",
        verdict=verdict,
        entry_id=entry.id,
        answer_id=episode.answer_id(entry.id),
        causes=causes,
        usage=context.spent(),
        receipt=Receipt.of_entry(episode.request, entry, episode.began_at).dumped(),
    )


def _family_result(context: Context, answer: FamilyAnswer, causes: tuple[Cause, ...]) -> Result:
    episode, ttl = context.episode, context.settings.ttl
    receipt = Receipt(
        request=replace(episode.request, stamps=answer.stamps | episode.reading.stamps),
        solution=answer.text,
        expires_at=earliest(answer.expires_at, ttl and episode.began_at + ttl),
        began_at=episode.began_at,
        ttl=earliest(ttl, *(entry.lifetime for entry in answer.evidence)),
        family_id=answer.family_id,
        output=answer.output or "",
        evidence=tuple(entry.id for entry in answer.evidence),
    )
    query = None if answer.output is not None or "```" not in answer.text else sql.query_in(answer.text)
    return Result(
        text=answer.text[slice(*query)] if query else answer.text,
        reply=answer.text if query else None,
        output=answer.output,
        route="family",
        answer_id=episode.answer_id(by_family=receipt),
        verdict=answer.verdict,
        causes=causes,
        usage=context.spent(),
        receipt=receipt.dumped(),
        evidence=[entry.id for entry in answer.evidence],
    )
