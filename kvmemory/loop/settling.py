"""Turns an episode into a receipt and a result, and deposits its answer if the decision allows that."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..domain.causes import Cause, Why, present
from ..domain.entry import Entry, earliest
from ..domain.receipt import Receipt
from ..domain.request import Request
from ..domain.results import Deposit, Result
from ..knowledge.deposit import deposit
from ..models.protocol import Origin, Reply, Session
from ..store.sql import ReadOnly
from .context import Context
from .deposit_and_retry_rules import decide
from .episode import Episode
from .steps import Answer, Recalled, ToolResult
from .tracing import trace_of
from .worked_example import repairs_among, shown_extraction, shown_steps


def deposited(context: Context, session: Callable[[], Session | None]) -> Result:
    """`session` gives what builds the entry's state."""
    _start_ttl(context)
    context.spent()
    episode, verifier = context.episode, context.settings.verifier
    decision = decide(episode, context.settings)
    verdict = episode.answer.verdict
    if decision.no_deposit is None:
        assert verifier is not None and verdict is not None
        with context.storing(has_reply=True):
            try:
                kept = deposit(context.resources, receipt_of(context), verifier, verdict, session())
            except ReadOnly:
                kept = Deposit.refused(verdict, Why.READ_ONLY_STORE())
            return _answered(context, kept.entry_id, kept.causes)
    return _as_decided(context)


def undeposited(context: Context) -> Result:
    """With the id of the entry that the answer is to become."""
    _start_ttl(context)
    return _as_decided(context)


def by_memory(
    context: Context,
    answer: Answer,
    *,
    served_by: str | None = None,
    family_id: str | None = None,
    evidence: Sequence[Entry] = (),
) -> Result:
    """Of an answer that follows the memory's own calls. No model had a part in it, so nothing is deposited."""
    episode, ids = context.episode, [entry.id for entry in evidence]
    _start_ttl(context)
    episode.add(answer)
    receipt = replace(receipt_of(context), served_by=served_by, family_id=family_id, evidence=tuple(ids))
    result = Result(
        text=answer.text,
        output=answer.verdict.output if served_by and answer.verdict else None,
        route=answer.origin.route,
        verdict=answer.verdict,
        entry_id=served_by,
        answer_id=episode.answer_id(served_by, by_family=receipt if family_id else None),
        causes=answer.origin.causes if served_by else _causes(context, answer.origin, ()),
        usage=context.spent(),
        receipt=receipt.dumped(),
        evidence=ids,
    )
    episode.add(Recalled(causes=episode.recall_causes, is_served=True))
    return result


def paused(context: Context, reply: Reply) -> Result:
    """Of a reply with tool calls, which is no answer."""
    cause = Why.CALLS_TOOL()
    return Result(
        text=reply.text,
        route=reply.origin.route,
        answer_id=context.episode.answer_id(),
        causes=_causes(context, reply.origin, [cause]),
        logits_sha256=reply.origin.logits_sha256,
        usage=context.spent(),
        tool_calls=reply.tool_calls,
        receipt=_barred(context, cause).dumped(),
    )


def receipt_of(context: Context) -> Receipt:
    episode, settings = context.episode, context.settings
    decision = decide(episode, settings)
    if decision.bar:
        return _barred(context, decision.bar)
    solution, results, reading = episode.answer.solution, episode.all(ToolResult), episode.reading
    spent, bare = episode.usage, episode.bare_usage
    return Receipt(
        request=replace(episode.request, stamps=reading.stamps),
        solution=solution,
        expires_at=reading.expires_at,
        steps=tuple(shown_extraction(results, solution) if settings.extract else shown_steps(results)),
        repairs=tuple(repairs_among(results)),
        no_replay=decision.no_replay,
        source="model",
        cost_tokens=spent.computed_tokens,
        cost_seconds=spent.seconds,
        bare_tokens=bare.computed_tokens,
        bare_seconds=bare.seconds,
        began_at=episode.began_at,
        ttl=earliest(settings.ttl, reading.ttl),
        trace=trace_of(context),
        bills=tuple(episode.bare_bills),
        is_unaided=_is_unaided(episode),
    )


def _is_unaided(episode: Episode) -> bool | None:
    """Whether the first attempt passed, if that had no example. Else the entry is taken to be like its example."""
    if episode.all(Answer)[0].origin.route == "cold" and episode.stand_in is None:
        return episode.attempt == 1
    return episode.trial.is_unaided if episode.trial else None


def _as_decided(context: Context) -> Result:
    decision = decide(context.episode, context.settings)
    answer = context.episode.answer
    if decision.no_deposit is None:
        assert answer.verdict is not None
        return _answered(context, receipt_of(context).entry_id(answer.verdict), ())
    flaw = answer.flaw if answer.verdict is None else None  # A verdict names the flaw itself.
    no_retry = decision.no_retry and Why.NOT_RETRIED(decision.no_retry)
    return _answered(context, None, present(flaw, Why.NOT_DEPOSITED(decision.no_deposit), no_retry))


def _answered(context: Context, entry_id: str | None, fate: Sequence[Cause]) -> Result:
    answer = context.episode.answer
    return Result(
        text=answer.text,
        output=None if answer.verdict is None else answer.verdict.output,
        route=answer.origin.route,
        verdict=answer.verdict,
        entry_id=entry_id,
        answer_id=context.episode.answer_id(entry_id),
        causes=_causes(context, answer.origin, fate),
        logits_sha256=answer.origin.logits_sha256,
        usage=context.spent(),
        receipt=receipt_of(context).dumped(),
    )


def _causes(context: Context, origin: Origin, fate: Sequence[Cause]) -> tuple[Cause, ...]:
    episode = context.episode
    bypassed = episode.bypass and Why.BYPASSED(episode.bypass)
    retried = Why.RETRIED(attempt=episode.attempt, attempts=context.settings.attempts) if episode.attempt > 1 else None
    return present(bypassed, *episode.recall_causes, retried, *origin.causes, *fate)


def _barred(context: Context, cause: Cause) -> Receipt:
    """What may not be stored is in no receipt either."""
    return Receipt(request=Request(namespace=context.namespace), solution="", barred=cause)


def _start_ttl(context: Context) -> None:
    episode, ttl = context.episode, context.settings.ttl
    if ttl is None:
        return
    episode.expires_at = time.time() + ttl
    if not episode.bypass:
        with context.storing(has_reply=True):
            episode.expires_at = context.store.expiry(ttl)
