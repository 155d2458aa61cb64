"""The two routes that do not ask the model: replay, and then family."""

from collections.abc import Callable
from dataclasses import replace

from ..domain.entry import Entry
from ..domain.receipt import Receipt
from ..domain.results import Result, Usage, sentence
from ..domain.settings import Policy, Settings
from ..domain.verdict import Verdict
from ..families.answering import Computed, compute
from ..knowledge.replay import pass_on, replay
from ..knowledge.stats import Ledger
from ..stamps.freshness import Freshness
from ..store import Store
from ..tools.declarations import earliest
from .episode import Journal


def answer_unasked(
    store: Store, journal: Journal, settings: Settings, policy: Policy, freshness: Freshness, spent: Callable[[], Usage]
) -> Result | None:
    """Leaves the reason in the journal, with an answer or without."""
    request, ledger = journal.request, Ledger(store, journal.request.namespace, journal.began_at)
    found, journal.recalled = replay(store, request, settings, policy, freshness)
    if found:
        freshness.publish()
        ledger.replayed(result := _replayed(journal, *found, spent()), found[0])
        entries = [found[0]]
    else:
        freshness.glance = None  # What follows takes long enough for a version to change.
        computed, reason = compute(store, request, settings, policy, freshness)
        journal.recalled = sentence(journal.recalled, reason)
        if computed is None:
            return None
        freshness.publish()
        ledger.computed(result := _computed(journal, computed, settings.ttl, spent()), computed.evidence)
        entries = computed.evidence
    for entry in () if journal.live else entries:  # Only this caller can look live stamps up.
        pass_on(store, entry)
    return result


def _replayed(journal: Journal, entry: Entry, verdict: Verdict, usage: Usage) -> Result:
    output = entry.output if verdict.output is None else verdict.output
    receipt = Receipt.of_entry(journal.request, entry, journal.began_at).dumped()
    return Result(entry.solution, output, "replay", verdict, entry.id, journal.recalled or "", None, usage, [], receipt)


def _computed(journal: Journal, found: Computed, ttl: float | None, usage: Usage) -> Result:
    receipt = Receipt(
        replace(journal.request, stamps=found.stamps | journal.reading().stamps),
        found.text,
        earliest(found.expires_at, ttl and journal.began_at + ttl),
        began_at=journal.began_at,
        ttl=earliest(ttl, *(entry.lifetime for entry in found.evidence)),
        family_id=found.family_id,
        output=found.output,
    )
    return Result(
        text=found.text,
        output=found.output,
        route="family",
        verdict=found.verdict,
        entry_id=None,
        reason=journal.recalled or "",
        logits_sha256=None,
        usage=usage,
        receipt=receipt.dumped(),
        evidence=[each.id for each in found.evidence],
    )
