"""What is noted once an episode has its answer: its counts, and the answer itself for review or shadow."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ..domain.causes import Cause, Why
from ..domain.entry import Entry
from ..domain.errors import InputError, StoreError
from ..domain.receipt import Receipt
from ..domain.results import Result
from ..domain.review import Comparison, KeptAnswer, State
from ..domain.sameness import instance_name
from ..knowledge.commit import contradiction
from ..knowledge.pending import keep
from ..knowledge.replay import pass_on
from ..store.sql import ReadOnly
from .context import Context
from .steps import Shadowed


def replayed(context: Context, result: Result, entry: Entry) -> Result:
    if not context.is_aside:
        context.ledger.replayed(result, entry)
    return result


def computed(context: Context, result: Result, evidence: Sequence[Entry]) -> Result:
    """A family's answer is kept so that it can be corrected."""
    if context.is_aside:
        return result
    context.ledger.computed(result, evidence)
    receipt = _to_keep(context, result)
    if receipt is None:
        return result
    result = replace(result, answer_id=context.episode.answer_id(kept=instance_name(receipt), by_family=receipt))
    with suppress(StoreError):  # Its id still names the family.
        keep(context.store, context.resources.policy, _record(context, result, receipt), "closed")
    return result


def passed_on(context: Context, entries: Sequence[Entry]) -> None:
    if not context.episode.live and not context.is_aside:  # Only this caller can look live stamps up.
        for entry in entries:
            pass_on(context.store, entry)


def named(context: Context, result: Result) -> Result:
    """The model's answer, with the id under which it is to be kept."""
    receipt = _to_keep(context, result)
    return _named(context, result, receipt) if receipt else result


def kept(context: Context, result: Result, comparison: Comparison | None) -> Result:
    """The model's answer, after any deposit."""
    if comparison:
        context.ledger.compared(comparison, context.episode.bare_bills[: comparison.replies])
        agreement = (Why.SHADOW_AGREES if comparison.agrees else Why.SHADOW_DIFFERS)()
        result = replace(result, causes=(*result.causes, agreement))
    receipt = _to_keep(context, result)
    if receipt is None:
        return result
    result, wanted = _named(context, result, receipt), _state(context, result, comparison)
    record = replace(_record(context, result, receipt), comparison=comparison, trial=context.episode.trial)
    state: State | Cause
    try:
        state = keep(context.store, context.resources.policy, record, wanted)
    except ReadOnly:
        state = Why.READ_ONLY_STORE()
    except StoreError as error:  # An answer in hand is worth more.
        context.store.warn_once(error)
        state = Why.STORE_UNAVAILABLE(error=str(error))
    if wanted == "closed" or state in ("closed", "approved"):
        return result
    return replace(
        result, causes=(*result.causes, Why.NOT_PENDING(state) if isinstance(state, Cause) else Why.PENDING())
    )


def _state(context: Context, result: Result, comparison: Comparison | None) -> State:
    if comparison and comparison.is_allowed:
        if not comparison.agrees:
            return "disputed"
        if comparison.text is not None:
            return "closed"
    is_uncertified = result.verdict is None or result.verdict.status == "undecided"
    return "pending" if context.resources.policy.review and is_uncertified else "closed"


def _to_keep(context: Context, result: Result) -> Receipt | None:
    """With the stamps that its verifier found, such as those of a query's tables."""
    episode, verdict = context.episode, result.verdict
    if episode.bypass or not (context.resources.policy.review or episode.all(Shadowed)):
        return None
    try:
        receipt = Receipt.read(result.receipt)
    except InputError:  # It is longer than any solution may be.
        return None
    if receipt.barred or (verdict is not None and contradiction(receipt.request.stamps, verdict)):
        return None
    found = dict(verdict.depends_on or {}) if verdict is not None else {}
    trace = receipt.trace and replace(receipt.trace, reported=tuple(sorted({*receipt.trace.reported} - found.keys())))
    return replace(receipt, request=replace(receipt.request, stamps=found | dict(receipt.request.stamps)), trace=trace)


def _named(context: Context, result: Result, receipt: Receipt) -> Result:
    return replace(result, answer_id=context.episode.answer_id(result.entry_id, instance_name(receipt)))


def _record(context: Context, result: Result, receipt: Receipt) -> KeptAnswer:
    return KeptAnswer(
        id=result.answer_id,
        receipt=receipt,
        text=result.shown,
        route=result.route,
        reason=result.reason,
        verdict=result.verdict,
        approvers=context.resources.policy.approvers,
    )
