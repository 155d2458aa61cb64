"""Verdicts that come after an answer has been given or stored."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from ..domain.causes import Cause, Why, present
from ..domain.entry import Entry
from ..domain.errors import InputError
from ..domain.receipt import Receipt
from ..domain.request import Request
from ..domain.results import Deposit
from ..domain.stamp_keys import TOOL_KEY
from ..domain.trace import Trace
from ..domain.verdict import Identity, Verdict, Verifier
from ..domain.verifier import check
from ..families.answering import as_judged, note_verdict
from ..families.repeats import dated
from ..families.retirement import note_outcome
from ..families.shelf import Shelf
from ..families.worked import Opening
from ..stamps.lookups import MISSING, is_looked_up
from ..stamps.versions import CallVersions
from ..store import Store
from ..store.sql import ReadOnly
from ..tools.scopes import check_nested, nested
from ..util import records
from ..util.digest import sha256
from .commit import commit, contradiction, files_looked_up
from .deposit import deposit_with_state
from .resources import Resources

_MOST_NAMED = 3


def certify(resources: Resources, receipt: Receipt, verifier: Verifier) -> Deposit:
    """Deposits the receipt's answer on a pass, and withholds whatever gave it on a fail."""
    if receipt.barred:
        return Deposit.refused(Verdict("undecided", str(receipt.barred)), receipt.barred)
    verdict = check_nested(verifier, receipt.request, as_judged(receipt, verifier))
    if verdict.status == "fail":
        return _reject(resources.store, receipt, Identity.of(verifier), verdict)
    return deposit_with_state(resources, receipt, verifier, verdict, is_late=True)


def recertify(store: Store, entry: Entry, verifier: Verifier, named: Mapping[str, str], ttl: float | None) -> Deposit:
    """Checks the stored solution, and stamps it with the versions that were current when the check began."""
    if not entry.intact:
        raise InputError(f"Entry {entry.id} cannot be certified again, as {Why.DAMAGED()}. Deposit its solution anew.")
    if entry.expires_at is not None:
        ttl = ttl or entry.lifetime
        if not ttl:
            raise InputError(
                f"Entry {entry.id} had expired when it was stored, so its lifetime is unknown. Give a ttl."
            )
    versions = CallVersions(store, entry.namespace, named=named)
    stamps = _current_stamps(entry, versions, named)
    began_at = store.now()
    with nested(entry.namespace):
        verdict = check(verifier, entry.task, entry.solution)
    identity = Identity.of(verifier)
    if verdict.status == "fail":
        discredit(store, entry.request, entry.solution, identity)
    refusal = contradiction(named, verdict) if verdict else verdict.as_cause(Why.NOT_PASSED)
    if refusal:
        return Deposit(verdict=verdict, causes=(Why.NOT_RECERTIFIED(refusal),))
    with store.writing(entry.namespace):
        if store.entries.get(entry.namespace, entry.id) is None:
            return Deposit(verdict=verdict, causes=(Why.NOT_RECERTIFIED(Why.FORGOTTEN_MEANWHILE()),))
        versions.publish()
        entry = replace(entry, stamps=stamps, expires_at=store.expiry(ttl), ttl=ttl)
        stale = renew(store, entry, identity, verdict, began_at)
    causes = present(Why.RECERTIFIED(entry=entry.id), stale and Why.STILL_WITHHELD(stale))
    return Deposit(verdict=verdict, entry_id=entry.id, causes=causes)


def renew(store: Store, entry: Entry, verifier: Identity, verdict: Verdict, began_at: float) -> Cause | None:
    """Records a new pass, and returns why the entry is still withheld. It keeps its id, state and descendants."""
    entry = replace(
        entry,
        verifier=verifier,
        checked=verdict.reason,
        output=entry.output if verdict.output is None else verdict.output,
        stamps={**entry.stamps, **(verdict.depends_on or {})},
        ttl=entry.lifetime,
        certified_at=store.now(),
        withheld=None,
        imported_from=None,
    )
    if entry.trace and not entry.trace.get("calls"):  # Its dates have passed today too.
        trace = dated(Trace(made_at=entry.certified_at), entry.task, entry.solution)
        entry = replace(entry, trace=records.dump(trace) if trace else {})
    _, stale = commit(store, entry, verdict, (), files_looked_up(store, entry), began_at)
    return stale


def discredit(store: Store, request: Request, solution: str, verifier: Identity) -> None:
    with suppress(ReadOnly):
        store.entries.mark_failed(request, sha256(solution), verifier)


def _reject(store: Store, receipt: Receipt, verifier: Identity, verdict: Verdict) -> Deposit:
    withheld = store.entries.mark_failed(receipt.request, sha256(receipt.solution), verifier)
    effects = [Why.NOW_WITHHELD(entry=entry_id) for entry_id in withheld[:_MOST_NAMED]]
    if receipt.family_id and note_verdict(store, receipt.request, receipt.family_id, verdict, verifier):
        effects.append(Why.NOW_RETIRED(family=receipt.family_id))
    elif receipt.trace and receipt.trace.by_plan and (opening := Opening.of(receipt.request)):
        note_outcome(Shelf(store, receipt.request.namespace), opening, passed=False)
    return Deposit.refused(verdict, verdict.as_cause(Why.NOT_PASSED), *effects)


def _current_stamps(entry: Entry, versions: CallVersions, named: Mapping[str, str]) -> dict[str, str]:
    stamps = {**entry.stamps, **named}
    for key, old in entry.stamps.items():
        if key in named or key.startswith(TOOL_KEY):  # No check of an answer shows that a changed tool may be skipped.
            continue
        try:
            stamps[key] = versions.current(key) or old
        except OSError as error:
            raise InputError(f"A file of entry {entry.id} cannot be read ({error}). Restore it first.") from None
        if is_looked_up(key) and stamps[key] == MISSING != old:
            raise InputError(f"Entry {entry.id} depends on {key}, which is missing. Restore that, or forget the entry.")
    return stamps
