"""Turns a journal whose last attempt is over into a receipt and a result."""

from dataclasses import replace

from ..domain.receipt import Receipt
from ..domain.request import Request
from ..domain.results import Result, sentence
from ..domain.settings import Settings
from ..tools.declarations import earliest
from .episode import Journal


def receipt_of(journal: Journal, settings: Settings) -> Receipt:
    answer, reading, spent, extracts = journal.last, journal.reading(), journal.usage, settings.extract is not None
    if barred := answer.flaw or answer.doubt or reading.barred:
        return _barred(journal, barred)
    return Receipt(
        request=replace(journal.request, stamps=reading.stamps),
        solution=answer.solution,
        expires_at=reading.expires_at,
        steps=tuple(journal.shown_for(answer.solution) if extracts else journal.shown()),
        repairs=tuple(journal.repairs()),
        no_replay="it is extracted work" if extracts else journal.no_replay,
        source="model",
        cost_tokens=spent.computed_tokens,
        cost_seconds=spent.seconds,
        bare_tokens=journal.bare.computed_tokens,
        bare_seconds=journal.bare.seconds,
        began_at=journal.began_at,
        ttl=earliest(settings.ttl, reading.ttl),
    )


def prospect(journal: Journal, settings: Settings) -> tuple[str | None, str]:
    """The id of the entry that the answer is to become, and else why it becomes none."""
    answer = journal.last
    if answer.verdict is None or settings.verifier is None:
        return None, sentence(answer.flaw, "not deposited: there is no verifier")
    if not answer.verdict:
        cause = journal.side_effect if journal.attempt < settings.attempts else ""
        return None, sentence(f"not deposited: the verdict is {answer.verdict}", cause and f"not retried: {cause}")
    if (receipt := receipt_of(journal, settings)).barred or journal.bypass:
        return None, "not deposited" if journal.bypass else f"not deposited: {receipt.barred}"
    return receipt.entry_id(answer.verdict), ""


def result_of(journal: Journal, settings: Settings, entry_id: str | None, fate: str) -> Result:
    answer, bypass = journal.last, journal.bypass and f"the memory was not used: {journal.bypass}"
    retried = f"attempt {journal.attempt} of {settings.attempts}" if journal.attempt > 1 else ""
    return Result(
        text=answer.text,
        output=None if answer.verdict is None else answer.verdict.output,
        route=answer.route,
        verdict=answer.verdict,
        entry_id=entry_id,
        reason=sentence(bypass, journal.recalled or "", retried, answer.reason, fate),
        logits_sha256=answer.logits_sha256,
        usage=journal.usage,
        receipt=receipt_of(journal, settings).dumped(),
    )


def _barred(journal: Journal, cause: str) -> Receipt:
    """What may not be stored is in no receipt either."""
    return Receipt(Request(journal.request.namespace, None, (), (), {}), "", barred=cause)
