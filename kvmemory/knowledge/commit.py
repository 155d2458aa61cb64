"""Writes a certified entry, with its versions, and withholds the older answers that it replaces."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..domain.causes import Cause, Why
from ..domain.entry import Entry, Repair
from ..domain.marks import REJECTED
from ..domain.receipt import Receipt
from ..domain.sameness import subject_of
from ..domain.verdict import Verdict
from ..families.shelf import Shelf
from ..families.wording import certified_wording
from ..stamps.freshness import Freshness
from ..stamps.lookups import is_looked_up
from ..store import Store
from ..store.versions import counts_lower


def supersede(store: Store, entry: Entry) -> None:
    """An older answer with fewer stamps, or one that has failed, could otherwise come back when this goes stale."""
    for older in store.entries.rivals(entry):
        is_older = not entry.imported_from or older.certified_at < entry.certified_at
        if is_older and not older.mark.replaced_by and older.stamps.items() <= entry.stamps.items():
            whole = store.entries.get(entry.namespace, older.id)
            if whole and whole.intact and replaces(entry, whole):
                store.entries.mark(whole.id, replace(whole.mark, replaced_by=entry.id))


def replaces(newer: Entry, older: Entry) -> bool:
    is_alike = bool(older.no_replay) == bool(newer.no_replay) and not _lags(newer, older)
    return is_alike and older.stamps.items() <= newer.stamps.items() and older.id not in newer.parents


def _lags(entry: Entry, other: Entry) -> bool:
    """Whether it seems to come from a worker that is still on an earlier version of the other's verifier."""
    others = other.verifier_stamps
    return any(counts_lower(version, others.get(key, "")) for key, version in entry.verifier_stamps.items())


def is_rejected(store: Store, answer: Entry | Receipt) -> bool:
    rejected = store.decisions.rejections(answer.request)
    return bool(rejected) and subject_of(answer) in rejected


def files_looked_up(store: Store, entry: Entry) -> Freshness:
    """Hashes the entry's files, which is best done before the lock is taken."""
    freshness = Freshness.of(store, entry.namespace, for_anyone=True)
    freshness.why_stale({key: version for key, version in entry.stamps.items() if is_looked_up(key)}, None)
    return freshness


def commit(
    store: Store, entry: Entry, verdict: Verdict, repairs: Sequence[Repair], freshness: Freshness, began_at: float
) -> tuple[Entry, Cause | None]:
    """Returns the entry as it is stored, and why it is already withheld from every caller, if it is."""
    with store.writing(entry.namespace):
        entry = replace(entry, verifier_stamps=_name_versions(store, entry, verdict, began_at))
        if is_rejected(store, entry):
            entry = replace(entry, withheld=REJECTED)
        cause = freshness.why_withheld(entry)
        stored = store.entries.get(entry.namespace, entry.id)
        if stored and (cause or _lags(entry, stored)) and not freshness.why_withheld(stored):
            return stored, None  # A late arrival does not undo a later certification of the same solution.
        store.entries.put(entry, wording=certified_wording(entry))
        Shelf(store, entry.namespace).file(entry)
        store.repairs.put(entry.id, repairs)
        if not cause:
            supersede(store, entry)
    return entry, cause


def _name_versions(store: Store, entry: Entry, verdict: Verdict, began_at: float) -> dict[str, str]:
    """Returns the stamps of its verifier. One that declares no version is taken to be of the latest."""
    namespace, versions = entry.namespace, store.versions
    stamps = {}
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


def contradiction(named: Mapping[str, str], verdict: Verdict) -> Cause | None:
    for key, found in (verdict.depends_on or {}).items():
        if named.get(key, found) != found:
            return Why.VERSION_CONTRADICTED(key=key, named=named[key], found=found)
    return None
