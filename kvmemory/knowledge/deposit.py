"""The only way into the store for what is certified here. The text is committed first, and its state follows."""

from collections.abc import Sequence
from dataclasses import replace

from ..domain.causes import Cause, Why, present
from ..domain.entry import Entry
from ..domain.receipt import Receipt
from ..domain.request import Request
from ..domain.results import Deposit
from ..domain.stamp_keys import DOCUMENT_KEY, ENTRY_KEY
from ..domain.trace import Trace
from ..domain.verdict import Identity, Verdict, Verifier
from ..families.answering import as_judged, consider, note_verdict, why_not_kept
from ..families.repeats import dated
from ..models.protocol import Session
from ..store import Store
from ..text.sensitive import secret_in
from ..tools.scopes import check_nested
from ..tools.tool import Tool
from ..tools.tracing import calls_in_task, within_limit
from ..tools.unkept import marks
from .commit import commit, contradiction, files_looked_up
from .resources import Resources
from .stats import Ledger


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

    identity = Identity.of(verifier)
    trace = receipt.trace or Trace(made_at=receipt.began_at or store.now())
    receipt = replace(receipt, trace=dated(trace, receipt.request.task, receipt.solution))
    entry = receipt.entry(identity, verdict, store.now())
    freshness = files_looked_up(store, entry)
    with store.writing():
        if cause := _erased(store, entry, receipt) or _corrected(store, entry, receipt.began_at, is_late):
            return Deposit.refused(verdict, cause)
        if receipt.family_id:
            note_verdict(store, receipt.request, receipt.family_id, verdict, identity)
        if twins := store.entries.twins(entry):
            entry = replace(entry, id=twins[0].id)
        # What it has been certified with since, such as its program's output or a new lifetime, is worth more.
        stored = store.entries.get(entry.namespace, entry.id) if is_late else None
        if stored and not freshness.why_withheld(stored):
            return Deposit(verdict=verdict, entry_id=stored.id, causes=(Why.ALREADY_STORED(entry=stored.id),))
        entry, stale = commit(store, entry, verdict, receipt.repairs, freshness, receipt.began_at)

    state = Why.STALE_ON_ARRIVAL(stale) if stale else _build_state(store, entry, receipt, session)
    store.hold_budget()
    kind = Why.ONLY_EXAMPLE(receipt.no_replay) if receipt.no_replay else None
    family = consider(store, entry, verifier) if resources.policy.families != "off" and not stale else None
    causes = present(Why.DEPOSITED(entry=entry.id), kind, state, family)
    return Deposit(verdict=verdict, entry_id=entry.id, causes=causes)


def _build_state(store: Store, entry: Entry, receipt: Receipt, session: Session | None) -> Cause | None:
    """Returns why the entry has none."""
    if secret := secret_in(entry.turns):
        return Why.HOLDS_SECRET(secret=secret)
    if session is None:
        return Why.STATE_DEFERRED()
    work, lack = session.keep_state(receipt.request, entry)
    Ledger(store, entry.namespace, receipt.began_at).built_state(work)
    return lack


def _erased(store: Store, entry: Entry, receipt: Receipt) -> Cause | None:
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


def _corrected(store: Store, entry: Entry, began_at: float, is_late: bool) -> Cause | None:
    """A model's answer yields to one that was supplied while it was being made, and a late one to any since."""
    for rival in store.entries.rivals(entry) if is_late or entry.source == "model" else ():
        is_later = rival.certified_at >= began_at and rival.solution_sha256 != entry.solution_sha256
        agrees = all(entry.stamps.get(key, version) == version for key, version in rival.stamps.items())
        if is_later and agrees and (is_late or (rival.source == "supplied" and not rival.withheld)):
            return Why.CORRECTED(entry=rival.id)
    return None
