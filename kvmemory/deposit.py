"""The only way into the store. The text is committed first; its state follows, as it is only a cache."""

from dataclasses import replace
from typing import TYPE_CHECKING

from . import similarity
from .entry import Entry
from .request import Request
from .results import Deposit, Usage, sentence
from .stamps import Freshness
from .stats import Ledger
from .store import Store
from .verdict import Identity, Verdict, Verifier

if TYPE_CHECKING:
    from .episode import Episode


def keep(
    store: Store,
    request: Request,
    solution: str,
    verifier: Verifier,
    verdict: Verdict,
    ttl: float | None,
    episode: "Episode | None",
    cost: Usage | None = None,
) -> Deposit:
    """`cost` is what the model spent on finding the solution, and None for a supplied one."""
    if not verdict:
        return Deposit(verdict, None, f"not deposited: the verdict is {verdict}")
    for key, found in (verdict.depends_on or {}).items():
        if (named := request.stamps.get(key, found)) != found:
            return Deposit(
                verdict, None, f"not deposited: the call names {key}={named}, but the verifier found {found}"
            )

    entry = Entry.certified(request, solution, Identity.of(verifier), verdict, ttl)
    if cost:
        tokens = cost.prefilled_tokens + cost.generated_tokens
        entry = replace(entry, source="model", cost_tokens=tokens, cost_seconds=cost.seconds)
    if stale := _commit(store, request.scope, entry):
        note = f"it is stale on arrival: {stale}"
    elif episode is None:
        note = "its state will be built on first use"
    else:
        work, note = episode.keep_state(entry)
        Ledger(store, entry.namespace).built_state(work)
    return Deposit(verdict, entry.id, sentence(f"deposited as entry {entry.id}", note))


def _commit(store: Store, scope: str, entry: Entry) -> str | None:
    """Returns why the entry is already withheld, if it is."""
    with store.writing():
        for key, version in entry.stamps.items():
            if store.versions.current(entry.namespace, key) is None:
                store.versions.publish(entry.namespace, key, version)
        store.entries.put(entry, store.shapes.add(scope, similarity.shape(entry.task)))
        if cause := Freshness(store, entry.namespace).why_withheld(entry):
            return cause
        # An older answer with fewer stamps would otherwise come back when this one goes stale.
        for older in list(store.entries.with_key(entry.key)):
            if older.id != entry.id and not older.withheld and older.stamps.items() <= entry.stamps.items():
                store.entries.withhold(older.id, f"entry {entry.id} replaced it")
    return None
