"""Entries as a user is shown them, with `withheld` set if anything withholds them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..domain.entry import Entry
from ..stamps.freshness import Findings, Freshness
from ..store import Store

_BATCH = 50


def find_entry(store: Store, namespace: str, entry_id: str, *, for_anyone: bool = False) -> Entry | None:
    return next(iter(find_entries(store, namespace, [entry_id], for_anyone=for_anyone)), None)


def find_entries(store: Store, namespace: str, entry_ids: Sequence[str], *, for_anyone: bool = False) -> list[Entry]:
    """Unknown ids are left out."""
    findings: Findings = {}
    found = []
    with store.reading():
        freshness = Freshness.of(store, namespace, for_anyone=for_anyone)
        for entry_id in entry_ids:
            if entry := store.entries.get(namespace, entry_id):
                cause = freshness.why_withheld(entry, findings)
                found.append(replace(entry, withheld=str(cause) if cause else None))
    return found


def all_entries(store: Store, namespace: str, *, for_anyone: bool = False) -> Iterator[Entry]:
    """The newest first. The ids are read at once, and the entries as they are needed."""
    ids = store.entries.ids(namespace)
    batches = (ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH))
    return (entry for batch in batches for entry in find_entries(store, namespace, batch, for_anyone=for_anyone))
