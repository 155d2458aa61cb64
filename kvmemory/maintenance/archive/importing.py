"""Reads an archive into a store. All of it is checked first. Its records then go in by short turns, in an order that
serves nothing which the rest would withhold, so an import may end anywhere, and be run again."""

import json
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from ...documents.adding import prepare
from ...domain import inputs
from ...domain.document import Document
from ...domain.entry import Entry
from ...domain.errors import InputError, StoreError
from ...domain.family import StoredFamily
from ...domain.marks import Mark
from ...domain.stamp_keys import DOCUMENT_KEY, ENTRY_KEY
from ...families.approval import mark_rejected
from ...families.keeper import adopt, retire_alike
from ...families.retirement import retire
from ...families.shelf import Shelf
from ...families.wording import certified_instance, certified_wording
from ...knowledge.commit import replaces, supersede
from ...knowledge.rejecting import adopt_decisions
from ...stamps.freshness import Freshness
from ...store import Store
from ...store.block_files import is_readable
from ...store.document_editions import Prepared
from ...store.entries import Outline
from ...store.long_write import LongWrite
from ...store.states import Holder, Need
from ...store.versions import History
from ...text import similarity
from ...util.digest import digest
from ...util.progress import working
from . import container
from .container import Reader, block_member
from .records import DocumentRecord, EntryRecord, Record, StateRecord, read

# Imported state takes the room that is free, and evicts nothing.
_FREE_ROOM = Need(size=sys.maxsize)
_LOOKED_UP_AT_ONCE = 2_000
_PARTLY = "A part of it was imported. Import it again."
# Small documents are prepared together, up to about this many characters, and then share their turns.
_PREPARED_AT_ONCE = 500_000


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
        arrival.add_what_withholds()
        arrival.add_documents()
        arrival.add_entries()
        if state:
            arrival.add_state()
    store.hold_budget()
    return arrival.result()


class _Live(NamedTuple):
    """An entry that the archive does not withhold."""

    id: str
    certified_at: float
    stamps: Mapping[str, str]


class _Arrival:
    def __init__(self, store: Store, archive: Reader, namespace: str | None) -> None:
        self._store, self._archive = store, archive
        self._source = inputs.name("The archive's namespace", archive.namespace)
        self._target = namespace or self._source
        self._counts: Counter[str] = Counter()
        # By id here. They are worked out before the store is locked.
        self._shapes: dict[str, str] = {}
        self._parents: set[str] = set()
        self._withholds = False
        # For an entry that a later one may replace, that one's id. They arrive together.
        self._successors: dict[str, str] = {}
        # By their wording here.
        self._retired: dict[str, StoredFamily] = {}
        self._checksums: dict[type, list[int]] = {}
        # The ids that `add_what_withholds` has dealt with.
        self._early: set[str] = set()
        self._kept_keys: list[str] = []
        self._note, self._began_at = "", 0.0

    def check(self) -> None:
        """Finds whatever refuses the archive, and writes nothing."""
        archive = self._archive
        for _ in chain(self._check(History), self._check(DocumentRecord)):
            pass
        for name in {name for state in self._check(StateRecord) for name in state.blocks}:
            if block_member(name) not in archive or not is_readable(archive.read(block_member(name))):
                raise archive.refusal(f"lacks the block {name!r}, or that is not one")
        keys = self._check_entries(
            [lifted for lifted in self._check(StoredFamily) if lifted.retired and lifted.evidence]
        )
        self._began_at = self._store.now()
        pairs = iter(keys.items())
        while batch := list(islice(pairs, _LOOKED_UP_AT_ONCE)):
            with self._store.reading():
                for entry_id, key in batch:
                    self._require_own_id(entry_id, key, "Nothing was imported.")

    def add_what_withholds(self) -> None:
        """What the archive has withheld or retired of the store's own, and then its versions."""
        store, entries = self._store, self._store.entries
        has_entries = self._withholds and entries.count(self._target) > 0
        with LongWrite(self._turn) as turns:
            for wording, lifted in self._retired.items():
                retire_alike(store, self._target, wording, lifted)
                turns.offer()
            for record in self._read(EntryRecord) if has_entries else ():
                entry = self._moved(record.entry) if record.entry.withheld else None
                if entry and (entries.key_of(entry.id) or entries.twins(entry)):
                    self._count("entries", self._add_entry(record))
                    self._early.add(entry.id)
                turns.offer()
            for history in self._read(History):
                store.versions.adopt(self._target, history := replace(history, key=self._key(history.key)))
                latest = store.versions.latest(self._target, history.key)
                if not latest or latest.version != history.current:
                    self._kept_keys.append(history.key)
                turns.offer()

    def add_documents(self) -> None:
        batch: list[Prepared] = []
        characters = 0
        for record in self._read(DocumentRecord):
            if not self._lacks(record.document):
                self._count("documents", False)
                continue
            batch.append(prepare(self._store, self._target, record.document, record.text))
            characters += len(record.text)
            if characters >= _PREPARED_AT_ONCE:
                self._add_documents(batch)
                batch, characters = [], 0
        if batch:
            self._add_documents(batch)

    def add_entries(self) -> None:
        """And then the families that rest on them."""
        waiting: defaultdict[str, list[EntryRecord]] = defaultdict(list)
        with LongWrite(self._turn) as turns, working("Importing", len(self._shapes)) as advance:
            for record in self._read(EntryRecord):
                entry_id = self._id(record.entry.id)
                if entry_id in self._successors:
                    waiting[self._successors.pop(entry_id)].append(record)
                elif entry_id not in self._early:
                    for arriving in *waiting.pop(entry_id, ()), record:
                        self._count("entries", self._add_entry(arriving))
                advance(1)
                turns.offer()
            for lifted in self._read(StoredFamily):
                adopt(self._store, self._target, replace(lifted, evidence=tuple(map(self._id, lifted.evidence))))
                turns.offer()

    def add_state(self) -> None:
        """Each state whole, or not at all. It is only a cache, so the import stands without it."""
        store, archive = self._store, self._archive
        stored: set[str] = set()
        try:
            with working("Importing state") as advance:
                for state in self._read(StateRecord):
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
        reason = "; ".join(filter(None, [conflict, self._note]))
        return Imported(
            self._target, counts["entries"], counts["documents"], counts["unchanged"], counts["blocks"], reason
        )

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Every transaction that writes records."""
        with self._store.writing_unless_erased(self._began_at, self._target), self._store.shapes.batch():
            yield

    def _check(self, kind: type[Record]) -> Iterator[Record]:
        checksums = self._checksums[kind] = []
        for record in read(self._archive, kind, check=True):
            checksums.append(_checksum(record))
            yield record

    def _read(self, kind: type[Record]) -> Iterator[Record]:
        """Only records that were checked. The file's hash would show a change too late, when some are committed."""
        checksums = iter(self._checksums[kind])
        try:
            for record in read(self._archive, kind):
                if _checksum(record) != next(checksums, None):
                    raise InputError
                yield record
        except InputError:
            raise self._archive.refusal("changed while it was being imported", _PARTLY) from None

    def _check_entries(self, retired: Sequence[StoredFamily]) -> dict[str, str]:
        """Returns their keys by their ids."""
        keys: dict[str, str] = {}
        live: defaultdict[str, list[_Live]] = defaultdict(list)
        by_evidence = {self._id(lifted.evidence[0]): lifted for lifted in retired}
        for record in self._check(EntryRecord):
            entry = self._moved(record.entry)
            if entry.id in keys:
                raise self._archive.refusal(f"has two entries with the id {record.entry.id}")
            keys[entry.id], self._shapes[entry.id] = entry.key, similarity.shape(entry.task)
            self._parents.update(entry.parents)
            if entry.id in by_evidence and (instance := certified_instance(entry)):
                self._retired[instance.wording] = by_evidence[entry.id]
            if entry.withheld:
                self._withholds = True
                continue
            for older in live[entry.key]:
                if older.certified_at < entry.certified_at and older.stamps.items() <= entry.stamps.items():
                    self._successors[older.id] = entry.id
            live[entry.key].append(_Live(entry.id, entry.certified_at, entry.stamps))
        return keys

    def _count(self, kind: str, is_new: bool) -> None:
        self._counts[kind if is_new else "unchanged"] += 1

    def _lacks(self, document: Document) -> bool:
        """False if the store has it whole, or has another text that the archive's does not follow on from."""
        own = self._store.documents.get(self._target, document.name)
        if own and own.version == document.version:
            is_unfinished = (self._target, document.name) in self._store.documents.unfinished()
            return is_unfinished or self._store.documents.text(self._target, document.name) is None
        return self._may_replace(own, document)

    def _may_replace(self, own: Document | None, document: Document) -> bool:
        if own is None or own.version == document.version:
            return True
        return self._store.versions.current(self._target, DOCUMENT_KEY + document.name) == document.version

    def _add_documents(self, batch: Sequence[Prepared]) -> None:
        store = self._store
        with LongWrite(self._turn) as turns:
            for prepared in batch:
                document = prepared.document
                edition = store.edition(turns, self._target, document.name)
                edition.draft(prepared)
                # Another text may have been added meanwhile.
                is_wanted = self._may_replace(store.documents.get(self._target, document.name), document)
                if is_wanted:
                    edition.show(prepared, document)
                    store.versions.publish(self._target, DOCUMENT_KEY + document.name, document.version)
                edition.clear_up()
                self._count("documents", is_wanted)
                turns.offer()

    def _add_entry(self, record: EntryRecord) -> bool:
        """False if the store has it already."""
        entries, entry = self._store.entries, self._moved(record.entry)
        key = self._require_own_id(entry.id, entry.key, _PARTLY)
        if self._store.erasures.since(self._began_at, self._target, entry.key):
            return False
        rivals = entries.rivals(entry)
        own = entries.get(self._target, entry.id) if key else None
        if not own and rivals and entry.id not in self._parents:
            own = next((twin for twin in entries.twins(entry) if twin.id not in self._shapes), None)
            entry = replace(entry, id=own.id) if own else entry
        if own and own.intact:
            is_newer = (entry.certified_at, bool(entry.withheld)) > (own.certified_at, bool(own.withheld))
            if record.bears_rejection:
                mark_rejected(self._store, [entry.id])
            if own.withheld or not is_newer:
                return False
        overruled = (self._overrules(rival, entry) for rival in rivals)
        entry = replace(entry, withheld=entry.withheld or next(filter(None, overruled), None))
        entry = adopt_decisions(self._store, entry)
        wording = certified_wording(entry)
        entries.put(entry, shape=self._shapes.get(entry.id), wording=wording)
        Shelf(self._store, self._target).file(entry)
        if record.is_retired:
            retire(self._store, entry)
        if record.bears_rejection:
            mark_rejected(self._store, [entry.id])
        self._store.repairs.put(
            entry.id, [replace(repair, stamps=self._stamps(repair.stamps)) for repair in record.repairs]
        )
        if record.trials and not own:
            self._store.trials.add((entry.id, trial) for trial in record.trials)
        if wording and wording in self._retired and self._store.families.get(wording) is None:
            # Else a reader would find the family anew in these entries, before it arrives as retired.
            self._store.families.mark_seen([entry.id])
        if rivals and not Freshness.of(self._store, self._target).why_withheld(entry):
            supersede(self._store, entry)
        return True

    def _require_own_id(self, entry_id: str, key: str, advice: str) -> str | None:
        """Returns the key that the store has for it."""
        if (own := self._store.entries.key_of(entry_id)) not in (None, key):
            raise self._archive.refusal(f"gives the id {entry_id} to another task than this store does", advice)
        return own

    def _overrules(self, rival: Outline, entry: Entry) -> str | None:
        """Why an entry that was here before withholds one that arrives, if it does."""
        if rival.id in self._shapes or rival.id == entry.id:
            return None
        if rival.solution_sha256 == entry.solution_sha256 and rival.mark.failed_by is not None:
            return rival.withheld
        later = self._store.entries.get(self._target, rival.id) if rival.certified_at > entry.certified_at else None
        return Mark(replaced_by=rival.id).stored if later and replaces(later, entry) else None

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


def _checksum(record: object) -> int:
    return xxh3_64_intdigest(json.dumps(record, default=vars).encode())
