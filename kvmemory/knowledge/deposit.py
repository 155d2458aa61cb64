"""The only way into the store for what is certified here. The text is committed first, and its state follows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ..domain.entry import DAMAGED, Entry, Repair, says_replaced
from ..domain.errors import InputError
from ..domain.receipt import Receipt
from ..domain.request import Request
from ..domain.results import Deposit, sentence
from ..domain.settings import Policy
from ..domain.stamp_keys import DOCUMENT_KEY, ENTRY_KEY, TOOL_KEY
from ..domain.verdict import Identity, Verdict, Verifier
from ..domain.verifier import check
from ..families.answering import as_judged, consider, note_verdict, why_not_kept
from ..families.wording import certified_wording
from ..models.lazy import Voice
from ..stamps.freshness import Freshness
from ..stamps.lookups import MISSING, is_looked_up
from ..store import Store
from ..store.sql import ReadOnly
from ..store.versions import counts_lower
from ..text.sensitive import secret_in
from ..tools.declarations import NOT_KEPT
from ..tools.unkept import marks
from ..util.digest import sha256
from .stats import Ledger


def keep(
    store: Store,
    receipt: Receipt,
    verifier: Verifier,
    verdict: Verdict,
    voice: Voice | None,
    policy: Policy,
    *,
    is_late: bool = False,
) -> Deposit:
    """`is_late` is for a receipt that comes back after its call has ended."""
    if not verdict:
        return Deposit(verdict, None, f"not deposited: the verdict is {verdict}")
    if cause := receipt.barred or _contradiction(receipt.request.stamps, verdict):
        return Deposit(verdict, None, f"not deposited: {cause}")

    identity = Identity.of(verifier)
    if receipt.family_id:
        if cause := why_not_kept(store, receipt, verdict):
            return Deposit(verdict, None, f"not deposited: {cause}")
        receipt = replace(receipt, solution=as_judged(receipt, verifier))
    entry = receipt.entry(identity, verdict, store.now())
    freshness = _looked_up(store, entry)
    with store.writing():
        if cause := _erased(store, entry, receipt) or _corrected(store, entry, receipt.began_at, is_late):
            return Deposit(verdict, None, f"not deposited: {cause}")
        if receipt.family_id:
            note_verdict(store, receipt.request, receipt.family_id, verdict, identity)
        if twins := store.entries.twins(entry):
            entry = replace(entry, id=twins[0].id)
        # What it has been certified with since, such as its program's output or a new lifetime, is worth more.
        if is_late and (stored := store.entries.get(entry.namespace, entry.id)) and not freshness.why_withheld(stored):
            return Deposit(verdict, stored.id, f"entry {stored.id} has this answer already")
        entry, stale = _commit(store, entry, verdict, receipt.repairs, freshness, receipt.began_at)
    if stale:
        note = f"it is stale on arrival: {stale}"
    elif secret := secret_in(entry.turns):
        note = f"it is no example, since it holds {secret}"
    elif voice is None:
        note = "its state will be built on first use"
    else:
        work, note = voice.keep_state(receipt.request, entry)
        Ledger(store, entry.namespace, receipt.began_at).built_state(work)
    store.hold_budget()
    kind = entry.no_replay and f"it is only an example, since {entry.no_replay}"
    family = consider(store, entry, verifier) if policy.families != "off" and not stale else ""
    return Deposit(verdict, entry.id, sentence(f"deposited as entry {entry.id}", kind or "", note, family))


def reject(store: Store, receipt: Receipt, verifier: Verifier, verdict: Verdict) -> Deposit:
    """Withholds whatever gave, or would give, an answer that has failed a later check."""
    identity, request = Identity.of(verifier), receipt.request
    withheld = store.entries.mark_failed(request.key, sha256(receipt.solution), identity)
    fates = [f"entry {entry_id} is now withheld" for entry_id in withheld[:3]]
    if receipt.family_id and note_verdict(store, request, receipt.family_id, verdict, identity):
        fates.append(f"family {receipt.family_id} is now retired")
    return Deposit(verdict, None, sentence(f"not deposited: the verdict is {verdict}", *fates))


def recertify(store: Store, entry: Entry, verifier: Verifier, named: Mapping[str, str], ttl: float | None) -> Deposit:
    """Checks the stored solution, and stamps it with the versions that were current when the check began."""
    if not entry.intact:
        raise InputError(f"Entry {entry.id} cannot be certified again, as {DAMAGED}. Deposit its solution anew.")
    if entry.expires_at is not None and not (ttl := ttl or entry.lifetime):
        raise InputError(f"Entry {entry.id} had expired when it was stored, so its lifetime is unknown. Give a ttl.")
    freshness = Freshness(store, entry.namespace, named)
    try:
        # No check of an answer shows that a changed tool may still be skipped.
        current = {key: freshness.current(key) for key in entry.stamps.keys() - named if not key.startswith(TOOL_KEY)}
    except OSError as error:
        raise InputError(f"A file of entry {entry.id} cannot be read ({error}). Restore it first.") from None
    if gone := [key for key, each in current.items() if is_looked_up(key) and each == MISSING != entry.stamps[key]]:
        raise InputError(f"Entry {entry.id} depends on {gone[0]}, which is missing. Restore that, or forget the entry.")
    began_at = store.now()
    verdict, identity = check(verifier, entry.task, entry.solution), Identity.of(verifier)
    if verdict.status == "fail":
        discredit(store, entry.request, entry.solution, identity)
    if cause := _contradiction(named, verdict) if verdict else f"the verdict is {verdict}":
        return Deposit(verdict, None, f"not certified again: {cause}")
    stamps = {key: current.get(key) or each for key, each in entry.stamps.items()} | {**named}
    with store.writing():
        if store.entries.get(entry.namespace, entry.id) is None:
            return Deposit(verdict, None, "not certified again: it was forgotten meanwhile")
        freshness.publish()
        entry = replace(entry, stamps=stamps, expires_at=store.expiry(ttl), ttl=ttl)
        stale = renew(store, entry, identity, verdict, began_at)
    return Deposit(verdict, entry.id, sentence(f"entry {entry.id} is certified again", stale and f"yet {stale}"))


def renew(store: Store, entry: Entry, verifier: Identity, verdict: Verdict, began_at: float) -> str:
    """Records a new pass. The entry keeps its id, and so its state and what derives from it."""
    output = entry.output if verdict.output is None else verdict.output
    stamps, now = {**entry.stamps, **(verdict.depends_on or {})}, store.now()
    entry = replace(entry, verifier=verifier, checked=verdict.reason, output=output, stamps=stamps, ttl=entry.lifetime)
    entry = replace(entry, certified_at=now, withheld=None, imported_from=None)
    return _commit(store, entry, verdict, (), _looked_up(store, entry), began_at)[1] or ""


def discredit(store: Store, request: Request, solution: str, verifier: Identity) -> None:
    with suppress(ReadOnly):
        store.entries.mark_failed(request.key, sha256(solution), verifier)


def supersede(store: Store, entry: Entry) -> None:
    """An older answer with fewer stamps, or one that has failed, could otherwise come back when this goes stale."""
    for older in store.entries.rivals(entry):
        is_older = not entry.imported_from or older.certified_at < entry.certified_at
        if is_older and not says_replaced(older.withheld) and older.stamps.items() <= entry.stamps.items():
            whole = store.entries.get(entry.namespace, older.id)
            if whole and whole.intact and replaces(entry, whole):
                store.entries.mark_replaced(whole, entry.id)


def replaces(newer: Entry, older: Entry) -> bool:
    is_alike = bool(older.no_replay) == bool(newer.no_replay) and not _lags(newer, older)
    return is_alike and older.stamps.items() <= newer.stamps.items() and older.id not in newer.parents


def _lags(entry: Entry, other: Entry) -> bool:
    """Whether it seems to come from a worker that is still on an earlier version of the other's verifier."""
    others = other.verifier_stamps
    return any(counts_lower(version, others.get(key, "")) for key, version in entry.verifier_stamps.items())


def _contradiction(named: Mapping[str, str], verdict: Verdict) -> str:
    for key, found in (verdict.depends_on or {}).items():
        if named.get(key, found) != found:
            return f"the call names {key}={named[key]}, but the verifier found {found}"
    return ""


def _erased(store: Store, entry: Entry, receipt: Receipt) -> str:
    """Why storing it would put back something that has been erased or must not be kept, or ""."""
    namespace, erasures = entry.namespace, store.erasures
    if erasures.since(receipt.began_at, namespace):
        return "its namespace has been erased since the work began"
    is_gone = receipt.served_by and not store.entries.key_of(receipt.served_by)
    if erasures.since(0 if is_gone else receipt.began_at, namespace, entry.key):
        return "its task has been forgotten since the work began"
    if erasures.has_any(namespace, marks(entry.messages)):
        return NOT_KEPT
    for key in entry.stamps:
        if key.startswith((DOCUMENT_KEY, ENTRY_KEY)) and erasures.has(namespace, key):
            is_back = store.documents.stamped(namespace, key) or store.entries.key_of(key.removeprefix(ENTRY_KEY))
            if not is_back or erasures.since(receipt.began_at, namespace, key):
                return f"it derives from {key}, which has been forgotten"
    return ""


def _corrected(store: Store, entry: Entry, began_at: float, is_late: bool) -> str:
    """A model's answer yields to one that was supplied while it was being made, and a late one to any since."""
    for rival in store.entries.rivals(entry) if is_late or entry.source == "model" else ():
        is_later = rival.certified_at >= began_at and rival.solution_sha256 != entry.solution_sha256
        agrees = all(entry.stamps.get(key, version) == version for key, version in rival.stamps.items())
        if is_later and agrees and (is_late or (rival.source == "supplied" and not rival.withheld)):
            return f"entry {rival.id} has since been certified with another answer"
    return ""


def _looked_up(store: Store, entry: Entry) -> Freshness:
    """Hashes the entry's files, which is best done before the lock is taken."""
    freshness = Freshness(store, entry.namespace, for_anyone=True)
    freshness.why_stale({key: version for key, version in entry.stamps.items() if is_looked_up(key)}, None)
    return freshness


def _commit(
    store: Store, entry: Entry, verdict: Verdict, repairs: Sequence[Repair], freshness: Freshness, began_at: float
) -> tuple[Entry, str | None]:
    """Returns the entry as it is stored, and why it is already withheld from every caller, if it is."""
    with store.writing():
        entry = replace(entry, verifier_stamps=_name_versions(store, entry, verdict, began_at))
        cause, stored = freshness.why_withheld(entry), store.entries.get(entry.namespace, entry.id)
        if stored and (cause or _lags(entry, stored)) and not freshness.why_withheld(stored):
            return stored, None  # A late arrival does not undo a later certification of the same solution.
        store.entries.put(entry, wording=certified_wording(entry))
        store.repairs.put(entry.id, repairs)
        if not cause:
            supersede(store, entry)
    return entry, cause


def _name_versions(store: Store, entry: Entry, verdict: Verdict, began_at: float) -> dict[str, str]:
    """Returns the stamps of its verifier. One that declares no version is taken to be of the latest."""
    namespace, versions, stamps = entry.namespace, store.versions, {}
    for key, version in entry.stamps.items():
        is_live = key in (verdict.depends_on or ())
        if not is_looked_up(key):
            versions.name(namespace, key, version, began_at, is_live=is_live, yields=not is_live)
    for key, version in entry.verifier.stamps.items():
        if version:
            versions.name(namespace, key, version, began_at, is_live=key in entry.verifier.built_in_keys)
        latest = None if version else versions.latest(namespace, key)
        stamps[key] = latest.version if latest else version
    return stamps
