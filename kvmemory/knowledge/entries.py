"""Entries as a user is shown them, with `withheld` set if anything withholds them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..domain.entry import Approval, Entry
from ..domain.sameness import subject_of
from ..stamps.freshness import Findings, Freshness
from ..store import Store

_BATCH = 50


def find_entry(store: Store, namespace: str, entry_id: str, *, for_anyone: bool = False) -> Entry | None:
    return next(iter(find_entries(store, namespace, [entry_id], for_anyone=for_anyone)), None)


def find_entries(store: Store, namespace: str, entry_ids: Sequence[str], *, for_anyone: bool = False) -> list[Entry]:
    """Unknown ids are left out."""
    findings: Findings = {}
    found = []
    store.counters.settle()
    with store.reading():
        freshness = Freshness.of(store, namespace, for_anyone=for_anyone)
        for entry_id in entry_ids:
            if entry := store.entries.get(namespace, entry_id):
                cause = freshness.why_withheld(entry, findings)
                served, last_served_at = store.counters.served(namespace, entry_id)
                entry = replace(
                    entry, approvals=approvals_of(store, entry), served=served, last_served_at=last_served_at
                )
                found.append(replace(entry, withheld=str(cause) if cause else None))
    return found


def approvals_of(store: Store, entry: Entry) -> tuple[Approval, ...]:
    """One for each person. An id can pass to an answer with other calls, which they have not approved."""
    decisions = [one for one in store.decisions.of_entry(entry.id) if one.kind == "approved"]
    subject = subject_of(entry) if decisions else None
    return tuple({one.person: Approval(one.by, one.decided_at) for one in decisions if one.subject == subject}.values())


def all_entries(store: Store, namespace: str, *, for_anyone: bool = False) -> Iterator[Entry]:
    """The newest first. The ids are read at once, and the entries as they are needed."""
    ids = store.entries.ids(namespace)
    batches = (ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH))
    return (entry for batch in batches for entry in find_entries(store, namespace, batch, for_anyone=for_anyone))
