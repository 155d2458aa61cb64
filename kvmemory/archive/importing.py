"""Reads an archive into a store: all of it is checked first, and its records then go in as one transaction."""

import os
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain

from .. import inputs, similarity
from ..deposit import replaces, supersede
from ..digest import digest
from ..documents.adding import restore_document
from ..entry import FAILED, Entry
from ..errors import StoreError
from ..families.family import Lifted
from ..families.keeping import adopt
from ..keys import DOCUMENT_KEY, ENTRY_KEY
from ..progress import working
from ..results import sentence
from ..stamps import Freshness
from ..store import Store
from ..store.block_files import is_readable
from ..store.entries import Outline
from ..store.states import Holder, Need
from ..store.versions import History
from . import container
from .container import Reader, block_member
from .records import DocumentRecord, EntryRecord, StateRecord, read

# Imported state takes the room that is free, and evicts nothing.
_FREE_ROOM = Need(size=sys.maxsize)


@dataclass(frozen=True)
class Imported:
    namespace: str
    # New here, or newer than they were here.
    entries: int
    documents: int
    # Entries and documents that the store had already.
    unchanged: int
    # The archive's blocks that the store now has.
    blocks: int
    # What was left out, and why.
    reason: str


def import_archive(store: Store, namespace: str | None, path: str | os.PathLike[str], state: bool) -> Imported:
    """Without a `namespace`, into the one that it was exported from."""
    with container.reading(path) as archive:
        arrival = _Arrival(store, archive, namespace)
        arrival.check()
        store.expect_writes()
        with store.writing(), store.shapes.batch():
            arrival.add_records()
        if state:
            arrival.add_state()
    store.hold_budget()
    return arrival.result()


class _Arrival:
    def __init__(self, store: Store, archive: Reader, namespace: str | None) -> None:
        self._store, self._archive = store, archive
        self._source = inputs.name("The archive's namespace", archive.namespace)
        self._target = namespace or self._source
        self._counts: Counter[str] = Counter()
        # By id here. They are worked out before the store is locked.
        self._shapes: dict[str, str] = {}
        self._parents: set[str] = set()
        self._kept_keys: list[str] = []
        self._note = ""

    def check(self) -> None:
        archive = self._archive
        for _ in chain(
            read(archive, History, check=True),
            read(archive, DocumentRecord, check=True),
            read(archive, Lifted, check=True),
        ):
            pass
        for name in {name for state in read(archive, StateRecord, check=True) for name in state.blocks}:
            if block_member(name) not in archive or not is_readable(archive.read(block_member(name))):
                raise archive.refusal(f"lacks the block {name!r}, or that is not one")
        for record in read(archive, EntryRecord, check=True):
            self._shapes[self._id(record.entry.id)] = similarity.shape(record.entry.task)
            self._parents.update(map(self._id, record.entry.parents))

    def add_records(self) -> None:
        for history in read(self._archive, History):
            self._store.versions.adopt(self._target, history := replace(history, key=self._key(history.key)))
            if self._store.versions.current(self._target, history.key) != history.current:
                self._kept_keys.append(history.key)
        for document in read(self._archive, DocumentRecord):
            self._counts["documents" if self._add_document(document) else "unchanged"] += 1
        with working("Importing", len(self._shapes)) as advance:
            for record in read(self._archive, EntryRecord):
                self._counts["entries" if self._add_entry(record) else "unchanged"] += 1
                advance(1)
        for lifted in read(self._archive, Lifted):
            adopt(self._store, self._target, replace(lifted, evidence=tuple(map(self._id, lifted.evidence))))

    def add_state(self) -> None:
        """Each state whole, or not at all. It is only a cache, so the import stands without it."""
        store, archive = self._store, self._archive
        stored: set[str] = set()
        try:
            with working("Importing state") as advance:
                for state in read(archive, StateRecord):
                    if self._source != self._target:
                        self._note = "the state was left out, since it belongs to the namespace that it was made in"
                        break
                    names, (used, budget) = state.blocks.keys() - stored, store.states.usage()
                    if used + sum(archive.size(block_member(n)) for n in names if not store.blocks.has([n])) > budget:
                        self._note = f"some state was left out, since the disk budget of {budget:,} bytes is spent"
                        continue
                    holder = Holder(self._target, state.owner, state.fingerprint)
                    for name in names:
                        data = archive.read(block_member(name))
                        if store.blocks.write_bytes(holder, name, data, state.blocks[name], _FREE_ROOM, replace=False):
                            stored.add(name)
                    store.states.hold(holder, list(state.blocks))
                    advance(1)
        except StoreError as error:
            self._note = f"some state was left out ({error})"
        self._counts["blocks"] = len(stored)

    def result(self) -> Imported:
        keys = ", ".join(self._kept_keys[:10]) + " and others" * (len(self._kept_keys) > 10)
        conflict = keys and f"this store keeps its own version of {keys}, so entries under the archive's are stale here"
        counts = self._counts
        reason = sentence(conflict, self._note)
        return Imported(
            self._target, counts["entries"], counts["documents"], counts["unchanged"], counts["blocks"], reason
        )

    def _add_document(self, record: DocumentRecord) -> bool:
        """False if the store has it, or has another text that the archive's does not follow on from."""
        store, document = self._store, record.document
        if own := store.documents.get(self._target, document.name):
            if own.version == document.version:
                if store.documents.text(self._target, document.name) is not None:
                    return False
            elif store.versions.current(self._target, DOCUMENT_KEY + document.name) != document.version:
                return False
        restore_document(store, self._target, document, record.text)
        return True

    def _add_entry(self, record: EntryRecord) -> bool:
        """False if the store has it already."""
        entries, entry = self._store.entries, self._moved(record.entry)
        if (key := entries.key_of(entry.id)) not in (None, entry.key):
            cause = f"gives the id {entry.id} to another task than this store does"
            raise self._archive.refusal(cause, "Nothing was imported.")
        rivals = entries.rivals(entry)
        own = entries.get(self._target, entry.id) if key else None
        if not own and rivals and entry.id not in self._parents:
            own = next((each for each in entries.twins(entry) if each.id not in self._shapes), None)
            entry = replace(entry, id=own.id) if own else entry
        if own and own.intact:
            is_newer = (entry.certified_at, bool(entry.withheld)) > (own.certified_at, bool(own.withheld))
            if own.withheld or not is_newer:
                return False
        overruled = (self._overrules(each, entry) for each in rivals)
        entry = replace(entry, withheld=entry.withheld or next(filter(None, overruled), None))
        entries.put(entry, self._shapes.get(entry.id))
        self._store.repairs.put(entry.id, [replace(each, stamps=self._stamps(each.stamps)) for each in record.repairs])
        if record.trials and not own:
            self._store.trials.add((entry.id, each) for each in record.trials)
        if rivals and not Freshness(self._store, self._target).why_withheld(entry):
            supersede(self._store, entry)
        return True

    def _overrules(self, rival: Outline, entry: Entry) -> str | None:
        """Why an entry that was here before withholds one that arrives, if it does."""
        if rival.id in self._shapes or rival.id == entry.id:
            return None
        if rival.solution_sha256 == entry.solution_sha256 and (rival.withheld or "").startswith(FAILED):
            return rival.withheld
        later = self._store.entries.get(self._target, rival.id) if rival.certified_at > entry.certified_at else None
        return f"entry {rival.id} replaced it" if later and replaces(later, entry) else None

    def _moved(self, entry: Entry) -> Entry:
        if not self._source == self._target == entry.namespace:
            entry = replace(entry, id=self._id(entry.id), namespace=self._target, stamps=self._stamps(entry.stamps))
            entry = replace(entry, key=entry.request.key)
        return replace(entry, imported_from=entry.imported_from or self._archive.id)

    def _id(self, entry_id: str) -> str:
        """Ids are unique in a store, so they change with the namespace."""
        return entry_id if self._source == self._target else digest(self._target, entry_id)[:16]

    def _key(self, key: str) -> str:
        return ENTRY_KEY + self._id(key.removeprefix(ENTRY_KEY)) if key.startswith(ENTRY_KEY) else key

    def _stamps(self, stamps: Mapping[str, str]) -> dict[str, str]:
        return {self._key(key): version for key, version in stamps.items()}
