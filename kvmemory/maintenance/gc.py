"""Reclaims the space of what is of no more use."""

from dataclasses import dataclass
from itertools import islice

from ..knowledge.entries import find_entries
from ..store import Store

_BATCH = 500


@dataclass(frozen=True)
class Collected:
    freed_bytes: int
    # The states of entries and parts that were dropped, and files that no row knew of.
    states: int
    stray_files: int
    # What is stored now, and what may be.
    state_bytes: int
    disk_budget: int


def collect(store: Store, fingerprint: str | None) -> Collected:
    """In every namespace. With a `fingerprint`, the state of every other model goes too."""
    store.require_existing()
    before, states = store.size(), store.states.count()
    strays = store.blocks.remove_strays()
    for namespace in store.namespaces():
        holders = iter(store.states.holders(namespace))
        while batch := list(islice(holders, _BATCH)):
            entries = find_entries(store, namespace, [holder.owner for holder in batch], for_anyone=True)
            withheld = {entry.id for entry in entries if entry.withheld and not entry.pinned}
            useless = [
                holder for holder in batch if holder.owner in withheld or fingerprint not in (None, holder.fingerprint)
            ]
            store.states.release(namespace, useless)
    with store.writing():
        store.states.trim()
    store.eraser.compact()
    return Collected(
        max(before - store.size(), 0), max(states - store.states.count(), 0), strays, *store.states.usage()
    )
