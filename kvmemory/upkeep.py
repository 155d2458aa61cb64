"""Builds state ahead of its use, and reclaims the space of what is of no more use."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from .documents.document import Part
from .entry import Entry
from .errors import InputError
from .progress import working
from .prompts import Prompts
from .recall import find_entry, standing
from .request import Request
from .stats import Ledger
from .store import Store
from .store.states import BudgetSpent

if TYPE_CHECKING:
    from .engine.base import Engine

_BATCH = 500


@dataclass(frozen=True)
class Warmed:
    """Counts of entries and parts."""

    built: int = 0
    already_stored: int = 0
    # Withheld, or too long or too short for the model to have state for them.
    skipped: int = 0
    # Those that were not reached. `reason` says why.
    left: int = 0
    tokens: int = 0
    seconds: float = 0.0
    reason: str = ""

    def __add__(self, other: "Warmed") -> "Warmed":
        *counts, _ = (mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True))
        return replace(Warmed(*counts), reason=self.reason or other.reason)


@dataclass(frozen=True)
class Collected:
    freed_bytes: int
    # The states of entries and parts that were dropped, and files that no row knew of.
    states: int
    stray_files: int
    # What is stored now, and what may be.
    state_bytes: int
    disk_budget: int


def warm(engine: "Engine", store: Store, namespace: str) -> Warmed:
    """Pinned entries first, then the newest, then the documents. Each is stored once built, so a new run resumes."""
    from .episode import Episode
    from .graft import Shelf

    if engine.inexact:
        return Warmed(reason=f"this model has no state to store, since {engine.inexact}")
    store.require_writable()
    shelf = Shelf(store, engine, namespace, ahead=True)
    episode, ledger = Episode(engine, store, namespace, shelf), Ledger(store, namespace)
    jobs = list(_jobs(store, namespace))
    built = stored = skipped = tokens = 0
    seconds, reason = 0.0, ""
    with working("Building state", len(jobs)) as advance:
        for job in jobs:
            if not (owner := job()) or not (prefix := _prefix(engine, namespace, owner)):
                skipped += 1
            elif shelf.claim(owner.id, prefix):
                stored += 1
            else:
                work = episode.build_ahead(owner.id, prefix)
                ledger.built_state(work)
                tokens, seconds = tokens + work.prefilled_tokens, seconds + work.seconds
                if isinstance(shelf.failure, BudgetSpent):
                    reason = str(shelf.failure)
                    break
                if shelf.failure:
                    raise shelf.failure
                built += 1
            advance(1)
    return Warmed(built, stored, skipped, len(jobs) - built - stored - skipped, tokens, seconds, reason)


def collect(store: Store, fingerprint: str | None) -> Collected:
    """In every namespace. With a `fingerprint`, the state of every other model goes too."""
    store.require_existing()
    before, states = store.size(), store.states.count()
    strays = store.blocks.remove_strays()
    for namespace in store.namespaces():
        holders = iter(store.states.holders(namespace))
        while batch := list(islice(holders, _BATCH)):
            entries = standing(store, namespace, [holder.owner for holder in batch], for_anyone=True)
            withheld = {each.id for each in entries if each.withheld and not each.pinned}
            useless = [h for h in batch if h.owner in withheld or fingerprint not in (None, h.fingerprint)]
            store.states.release(useless)
    with store.writing():
        store.states.trim()
    store.eraser.compact()
    return Collected(
        max(before - store.size(), 0), max(states - store.states.count(), 0), strays, *store.states.usage()
    )


def _jobs(store: Store, namespace: str) -> Iterator[Callable[[], Entry | Part | None]]:
    """Each is read when its turn comes, which may be hours later."""

    def entry(entry_id: str) -> Entry | None:
        found = find_entry(store, namespace, entry_id, for_anyone=True)
        return found if found and not found.withheld else None

    def part(number: int) -> Part | None:
        found = store.documents.part(namespace, number)
        return found[1] if found and found[2] else None

    yield from (partial(entry, each) for each in store.entries.ids(namespace, pinned_first=True))
    for document in store.documents.all(namespace):
        yield from (partial(part, each) for each in dict.fromkeys(store.documents.layout(namespace, document.name)))


def _prefix(engine: "Engine", namespace: str, owner: Entry | Part) -> list[int]:
    try:
        if isinstance(owner, Entry):
            tokens = Prompts(engine.chat, owner.request).prefix(owner)
        else:
            tokens = Prompts(engine.chat, Request.of(namespace, "?", owner.prompt, None, None)).opening()
    except InputError:  # This model's template refuses it.
        return []
    return engine.storable(tokens) if len(tokens) <= engine.context_length else []
