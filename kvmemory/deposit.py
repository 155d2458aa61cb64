"""Stores a certified entry's text. Its state follows separately, as it is only a cache."""

from dataclasses import replace

from . import similarity
from .entry import Entry
from .request import Request
from .stamps import Freshness
from .store import Store
from .verdict import Verdict


def why_refused(request: Request, verdict: Verdict) -> str | None:
    if not verdict:
        return f"not deposited: the verdict is {verdict}"
    for key, found in (verdict.depends_on or {}).items():
        if request.stamps.get(key, found) != found:
            return f"not deposited: the call names {key}={request.stamps[key]}, but the verifier found {found}"
    return None


def keep(store: Store, request: Request, entry: Entry) -> Entry:
    """Returns the entry, with `withheld` set if it is stale on arrival."""
    with store.writing():
        for key, version in entry.stamps.items():
            if store.versions.current(entry.namespace, key) is None:
                store.versions.publish(entry.namespace, key, version)
        store.entries.put(entry, store.shapes.add(request.scope, similarity.shape(entry.task)))
        if cause := Freshness(store, entry.namespace, {}).why_withheld(entry):
            return replace(entry, withheld=cause)
        # An older answer with fewer stamps would otherwise come back when this one goes stale.
        for older in list(store.entries.with_key(entry.key)):
            if older.id != entry.id and not older.withheld and older.stamps.items() <= entry.stamps.items():
                store.entries.withhold(older.id, f"entry {entry.id} replaced it")
    return entry
