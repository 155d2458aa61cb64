"""The only way into the store. The text is committed first; its state follows, as it is only a cache."""

from . import similarity
from .entry import Entry
from .model import Voice
from .receipt import Receipt
from .results import Deposit, sentence
from .stamps import Freshness
from .stats import Ledger
from .store import Store
from .verdict import Identity, Verdict, Verifier


def keep(store: Store, receipt: Receipt, verifier: Verifier, verdict: Verdict, voice: Voice | None) -> Deposit:
    if not verdict:
        return Deposit(verdict, None, f"not deposited: the verdict is {verdict}")
    if receipt.barred:
        return Deposit(verdict, None, f"not deposited: {receipt.barred}")
    for key, found in (verdict.depends_on or {}).items():
        if (named := receipt.request.stamps.get(key, found)) != found:
            return Deposit(
                verdict, None, f"not deposited: the call names {key}={named}, but the verifier found {found}"
            )

    entry = receipt.entry(Identity.of(verifier), verdict)
    if stale := _commit(store, receipt, entry):
        note = f"it is stale on arrival: {stale}"
    elif voice is None:
        note = "its state will be built on first use"
    else:
        work, note = voice.keep_state(receipt.request, entry)
        Ledger(store, entry.namespace).built_state(work)
    kind = entry.no_replay and f"it is only an example, since {entry.no_replay}"
    return Deposit(verdict, entry.id, sentence(f"deposited as entry {entry.id}", kind or "", note))


def _commit(store: Store, receipt: Receipt, entry: Entry) -> str | None:
    """Returns why the entry is already withheld, if it is."""
    with store.writing():
        for key, version in entry.stamps.items():
            if store.versions.current(entry.namespace, key) is None:
                store.versions.publish(entry.namespace, key, version)
        store.entries.put(entry, store.shapes.add(receipt.request.scope, similarity.shape(entry.task)))
        store.repairs.put(entry.id, receipt.repairs)
        if cause := Freshness(store, entry.namespace).why_withheld(entry):
            return cause
        # An older answer with fewer stamps would otherwise come back when this one goes stale.
        for older in list(store.entries.with_key(entry.key)):
            is_alike = older.id != entry.id and bool(older.no_replay) == bool(entry.no_replay)
            if is_alike and not older.withheld and older.stamps.items() <= entry.stamps.items():
                store.entries.withhold(older.id, f"entry {entry.id} replaced it")
    return None
