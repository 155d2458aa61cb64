"""The only way into the store for what is certified here. The text is committed first, and its state follows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from .entry import DAMAGED, FAILED, Entry, Repair
from .errors import InputError
from .families.answering import consider
from .keys import TOOL_KEY
from .lookups import MISSING, is_looked_up
from .model import Voice
from .receipt import Receipt
from .results import Deposit, sentence
from .settings import Policy
from .stamps import Freshness
from .stats import Ledger
from .store import Store
from .store.sql import ReadOnly
from .verdict import Identity, Verdict, Verifier, check


def keep(
    store: Store, receipt: Receipt, verifier: Verifier, verdict: Verdict, voice: Voice | None, policy: Policy
) -> Deposit:
    if not verdict:
        return Deposit(verdict, None, f"not deposited: the verdict is {verdict}")
    if cause := receipt.barred or _contradiction(receipt.request.stamps, verdict):
        return Deposit(verdict, None, f"not deposited: {cause}")

    entry = receipt.entry(Identity.of(verifier), verdict, store.now())
    entry, stale = _commit(store, entry, receipt.repairs, is_new=True)
    if stale:
        note = f"it is stale on arrival: {stale}"
    elif voice is None:
        note = "its state will be built on first use"
    else:
        work, note = voice.keep_state(receipt.request, entry)
        Ledger(store, entry.namespace).built_state(work)
    store.hold_budget()
    kind = entry.no_replay and f"it is only an example, since {entry.no_replay}"
    family = consider(store, entry, verifier) if policy.families != "off" and not stale else ""
    return Deposit(verdict, entry.id, sentence(f"deposited as entry {entry.id}", kind or "", note, family))


def recertify(store: Store, entry: Entry, verifier: Verifier, named: Mapping[str, str], ttl: float | None) -> Deposit:
    """Checks the stored solution, and stamps it with the versions that were current when the check began."""
    if not entry.intact:
        raise InputError(f"Entry {entry.id} cannot be certified again, as {DAMAGED}. Deposit its solution anew.")
    freshness = Freshness(store, entry.namespace, named)
    try:
        # No check of an answer shows that a changed tool may still be skipped.
        current = {key: freshness.current(key) for key in entry.stamps.keys() - named if not key.startswith(TOOL_KEY)}
    except OSError as error:
        raise InputError(f"A file of entry {entry.id} cannot be read ({error}). Restore it first.") from None
    if gone := [key for key, each in current.items() if is_looked_up(key) and each == MISSING != entry.stamps[key]]:
        raise InputError(f"Entry {entry.id} depends on {gone[0]}, which is missing. Restore that, or forget the entry.")
    verdict, identity = check(verifier, entry.task, entry.solution), Identity.of(verifier)
    if verdict.status == "fail":
        discredit(store, entry, identity)
    if cause := _contradiction(named, verdict) if verdict else f"the verdict is {verdict}":
        return Deposit(verdict, None, f"not certified again: {cause}")
    stamps = {key: current.get(key) or each for key, each in entry.stamps.items()} | {**named}
    ttl = ttl or entry.lifetime
    with store.writing():
        if store.entries.get(entry.namespace, entry.id) is None:
            return Deposit(verdict, None, "not certified again: it was forgotten meanwhile")
        freshness.publish()
        stale = renew(store, replace(entry, stamps=stamps, expires_at=store.expiry(ttl), ttl=ttl), identity, verdict)
    return Deposit(verdict, entry.id, sentence(f"entry {entry.id} is certified again", stale and f"yet {stale}"))


def renew(store: Store, entry: Entry, verifier: Identity, verdict: Verdict) -> str:
    """Records a new pass. The entry keeps its id, and so its state and what derives from it."""
    output = entry.output if verdict.output is None else verdict.output
    stamps, now = {**entry.stamps, **(verdict.depends_on or {})}, store.now()
    entry = replace(entry, verifier=verifier, checked=verdict.reason, output=output, stamps=stamps, ttl=entry.lifetime)
    return _commit(store, replace(entry, certified_at=now, withheld=None, imported_from=None), ())[1] or ""


def discredit(store: Store, entry: Entry, verifier: Identity) -> None:
    with suppress(ReadOnly):
        store.entries.withhold_solution(entry, f"{FAILED} by {verifier}")


def supersede(store: Store, entry: Entry) -> None:
    """An older answer with fewer stamps would otherwise come back when this one goes stale."""
    for older in store.entries.rivals(entry):
        is_older = not entry.imported_from or older.certified_at < entry.certified_at
        if is_older and not older.withheld and older.stamps.items() <= entry.stamps.items():
            whole = store.entries.get(entry.namespace, older.id)
            if whole and replaces(entry, whole):
                store.entries.withhold(older.id, f"entry {entry.id} replaced it")


def replaces(newer: Entry, older: Entry) -> bool:
    is_alike = bool(older.no_replay) == bool(newer.no_replay)
    return is_alike and older.stamps.items() <= newer.stamps.items() and older.id not in newer.parents


def _contradiction(named: Mapping[str, str], verdict: Verdict) -> str:
    for key, found in (verdict.depends_on or {}).items():
        if named.get(key, found) != found:
            return f"the call names {key}={named[key]}, but the verifier found {found}"
    return ""


def _commit(store: Store, entry: Entry, repairs: Sequence[Repair], is_new: bool = False) -> tuple[Entry, str | None]:
    """Returns the entry as it is stored, and why it is already withheld, if it is."""
    namespace, versions, declared = entry.namespace, store.versions, entry.verifier.stamps
    freshness = Freshness(store, namespace)
    looked_up = {key: each for key, each in entry.stamps.items() if is_looked_up(key)}
    freshness.why_stale(looked_up, None)  # So that files are hashed before the lock is taken.
    with store.writing():
        if is_new and (twins := store.entries.twins(entry)):
            entry = replace(entry, id=twins[0].id)
        for key, version in entry.stamps.items():
            if not is_looked_up(key) and versions.current(namespace, key) is None:
                versions.publish(namespace, key, version)
        for key, version in declared.items():
            if version and not versions.known(namespace, key, version):
                versions.publish(namespace, key, version)
        # A verifier that declares no version is taken to be of the published one.
        stamps = {key: version or versions.current(namespace, key) or "" for key, version in declared.items()}
        cause = freshness.why_withheld(entry := replace(entry, verifier_stamps=stamps))
        if cause and (stored := store.entries.get(namespace, entry.id)) and not freshness.why_withheld(stored):
            return stored, None  # A late arrival does not undo a later certification of the same solution.
        store.entries.put(entry)
        store.repairs.put(entry.id, repairs)
        if not cause:
            supersede(store, entry)
    return entry, cause
