"""The only way into the store for what is certified here. The text is committed first, and its state follows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..domain.causes import Cause, Why, present
from ..domain.entry import Entry
from ..domain.marks import REJECTED, REVOKED
from ..domain.receipt import Receipt
from ..domain.request import Request
from ..domain.results import Deposit
from ..domain.stamp_keys import DOCUMENT_KEY, ENTRY_KEY
from ..domain.trace import Trace
from ..domain.verdict import Identity, Verdict, Verifier
from ..families.answering import as_judged, consider, note_verdict, why_not_kept
from ..families.repeats import dated
from ..models.protocol import Session
from ..stamps.freshness import Freshness
from ..store import Store
from ..text.sensitive import secret_in
from ..tools.scopes import check_nested
from ..tools.tool import Tool
from ..tools.tracing import calls_in_task, within_limit
from ..tools.unkept import marks
from .commit import commit, contradiction, files_looked_up, is_rejected
from .example_payoff import note_unaided
from .ledger import Ledger
from .resources import Resources


def deposit_supplied(
    resources: Resources,
    request: Request,
    solution: str,
    verifier: Verifier,
    ttl: float | None,
    tools: Sequence[Tool] = (),
) -> Deposit:
    """A solution that the caller has written."""
    store = resources.store
    began_at = store.now()
    verdict = check_nested(verifier, request, solution)
    receipt = Receipt(request=request, solution=solution, began_at=began_at, ttl=ttl, expires_at=store.expiry(ttl))
    if calls := within_limit(calls_in_task(request.messages, {tool.name: tool for tool in tools})):
        receipt = replace(receipt, trace=Trace(made_at=began_at, calls=calls, own_expires_at=receipt.expires_at))
    return deposit_with_state(resources, receipt, verifier, verdict)


def deposit_with_state(
    resources: Resources, receipt: Receipt, verifier: Verifier, verdict: Verdict, *, is_late: bool = False
) -> Deposit:
    """With the state of the memory's own model, whoever found the solution."""
    model = resources.model
    session = model.session(resources.store, receipt.request) if verdict and model.is_local else None
    return deposit(resources, receipt, verifier, verdict, session, is_late=is_late)


def deposit(
    resources: Resources,
    receipt: Receipt,
    verifier: Verifier,
    verdict: Verdict,
    session: Session | None,
    *,
    is_late: bool = False,
) -> Deposit:
    """`session` builds the entry's state. `is_late` is for a receipt that comes back after its call has ended."""
    store = resources.store
    if not verdict:
        return Deposit.refused(verdict, verdict.as_cause(Why.NOT_PASSED))
    if cause := receipt.barred or contradiction(receipt.request.stamps, verdict):
        return Deposit.refused(verdict, cause)
    if receipt.family_id:
        if cause := why_not_kept(store, receipt, verdict):
            return Deposit.refused(verdict, cause)
        receipt = replace(receipt, solution=as_judged(receipt, verifier))

    stored = store_entry(store, receipt, Identity.of(verifier), verdict, is_late=is_late)
    if isinstance(stored, Cause):
        return Deposit.refused(verdict, stored)
    entry, stale = stored.entry, stored.stale
    if not stored.is_new:
        return Deposit(verdict=verdict, entry_id=entry.id, causes=stored.causes)
    state = None if stale else _build_state(store, entry, receipt, session)
    store.hold_budget()
    family = consider(store, entry, verifier) if resources.policy.families != "off" and not stale else None
    return Deposit(verdict=verdict, entry_id=entry.id, causes=present(*stored.causes, state, family))


@dataclass(frozen=True)
class Stored:
    entry: Entry
    # Why it is withheld already.
    stale: Cause | None = None
    is_new: bool = True
    no_replay: Cause | None = None

    @property
    def causes(self) -> tuple[Cause, ...]:
        entry = self.entry
        if not self.is_new:
            return (Why.ALREADY_STORED(entry=entry.id),)
        kind = Why.ONLY_EXAMPLE(self.no_replay) if self.no_replay else None
        return present(Why.DEPOSITED(entry=entry.id), kind, self.stale and Why.STALE_ON_ARRIVAL(self.stale))


def store_entry(
    store: Store, receipt: Receipt, identity: Identity, verdict: Verdict, *, is_late: bool, outranks: bool = False
) -> Stored | Cause:
    """Only the text. One that `outranks` does not yield to what has been certified since it was made."""
    trace = receipt.trace or Trace(made_at=receipt.began_at or store.now())
    receipt = replace(receipt, trace=dated(trace, receipt.request.task, receipt.solution))
    entry = receipt.entry(identity, verdict, store.now())
    freshness = files_looked_up(store, entry)
    with store.writing(entry.namespace):
        if cause := why_erased(store, entry, receipt) or (Why.REJECTED() if is_rejected(store, entry) else None):
            return cause
        if not outranks and (cause := _corrected(store, entry, receipt.began_at, is_late, freshness)):
            return cause
        if receipt.family_id:
            note_verdict(store, receipt.request, receipt.family_id, verdict, identity)
        if twins := store.entries.twins(entry):
            entry = replace(entry, id=twins[0].id)
        # What it has been certified with since, such as its program's output or a new lifetime, is worth more.
        stored = store.entries.get(entry.namespace, entry.id) if is_late else None
        if stored and not freshness.why_withheld(stored) and not (outranks and entry.source == "supplied"):
            return Stored(stored, is_new=False)
        entry, stale = commit(store, entry, verdict, receipt.repairs, freshness, receipt.began_at)
        note_unaided(store, entry.id, receipt.is_unaided)
        if not stale and not entry.no_replay:
            store.answers.settle(entry.key)
    return Stored(entry, stale, no_replay=receipt.no_replay)


def _build_state(store: Store, entry: Entry, receipt: Receipt, session: Session | None) -> Cause | None:
    """Returns why the entry has none."""
    if secret := secret_in(entry.turns):
        return Why.HOLDS_SECRET(secret=secret)
    if session is None:
        return Why.STATE_DEFERRED()
    work, lack = session.keep_state(receipt.request, entry)
    Ledger(store, entry.namespace, receipt.began_at).built_state(work)
    return lack


def why_erased(store: Store, entry: Entry, receipt: Receipt) -> Cause | None:
    """Why storing it would put back something that has been erased or must not be kept."""
    namespace, erasures = entry.namespace, store.erasures
    if erasures.since(receipt.began_at, namespace):
        return Why.NAMESPACE_ERASED()
    is_gone = receipt.served_by and not store.entries.key_of(receipt.served_by)
    if erasures.since(0 if is_gone else receipt.began_at, namespace, entry.key):
        return Why.TASK_FORGOTTEN()
    if erasures.has_any(namespace, marks(entry.messages)):
        return Why.NOT_KEPT()
    for key in entry.stamps:
        if key.startswith((DOCUMENT_KEY, ENTRY_KEY)) and erasures.has(namespace, key):
            is_back = store.documents.stamped(namespace, key) or store.entries.key_of(key.removeprefix(ENTRY_KEY))
            if not is_back or erasures.since(receipt.began_at, namespace, key):
                return Why.SOURCE_FORGOTTEN(key=key)
    return None


def _corrected(store: Store, entry: Entry, began_at: float, is_late: bool, freshness: Freshness) -> Cause | None:
    """A model's answer yields to one that was supplied while it was being made, and a late one to any since.

    Both also yield to a reviewer's correction for as long as that replays.
    """
    for rival in store.entries.rivals(entry) if is_late or entry.source == "model" else ():
        if rival.mark.other in (REJECTED, REVOKED):
            continue
        is_later = rival.certified_at >= began_at and rival.solution_sha256 != entry.solution_sha256
        agrees = all(entry.stamps.get(key, version) == version for key, version in rival.stamps.items())
        if is_later and agrees and (is_late or (rival.source == "supplied" and not rival.withheld)):
            return Why.CORRECTED(entry=rival.id)
        if agrees and rival.source == "supplied" and rival.solution_sha256 != entry.solution_sha256:
            whole = store.entries.get(entry.namespace, rival.id)
            if whole and whole.is_correction and not whole.no_replay and not freshness.why_withheld(whole):
                return Why.CORRECTION_STANDS(entry=rival.id)
    return None
