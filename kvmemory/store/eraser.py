"""Erases records, and then what traces of them can be reached.

In a folder the rows are overwritten in place, their words' hashes are merged out of the index, and the log is emptied.

A document's name goes with it, and an entry's stamps go unless another entry has them. That rewrites the tables of
names, which takes time by the number of stamps in the store. The same solution under other stamps stays, and so does a
turn of a conversation whose later turns are stored.

Work that began before an erasure deposits and counts nothing afterwards, and neither does a receipt from before it: see
`erasures.py`. Erased keys and versions keep their hashes, so that no stale answer becomes fresh.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ..domain.errors import StoreError
from ..domain.stamp_keys import DOCUMENT_KEY, ENTRY_KEY, FORGOTTEN
from .answers import Row, sources_of
from .long_write import LongWrite
from .sql import NO_NAMESPACE, Database, ReadOnly

if TYPE_CHECKING:
    from . import Store

_ERASED = "The records are erased, but traces may remain until `kvmemory gc` has run."
_UNFINISHED = "What was dropped earlier could not be cleared away."
_FORGOTTEN_NAMES = f"""
    SELECT namespace, key FROM versions
    WHERE is_current = 1 AND version = '{FORGOTTEN}' AND substr(key, 1, {len(DOCUMENT_KEY)}) = ?
"""


@dataclass(frozen=True)
class Erased:
    namespace: str
    entries: int
    documents: int


class Eraser:
    def __init__(self, store: "Store", database: Database) -> None:
        self._store = store
        self._database = database

    def forget(self, namespace: str, entry_id: str) -> list[str]:
        if self._store.entries.get(namespace, entry_id) is None:
            self.finish()
            return []
        self._store.counters.settle()
        with self._erasing(namespace):
            erased = self._with_twins_and_derived(namespace, entry_id)
            if self._erase_entries(namespace, erased):
                self._rewrite("stamps", "versions")
        return erased

    def forget_answers(self, row: Row) -> None:
        """All that review and shadow have kept of a task."""
        with self._erasing(row.namespace):
            self._store.answers.erase(row.namespace, row.sources.split()[:1])
            self._store.decisions.erase_approvals(instance=row.name)
            self._store.erasures.note([(row.namespace, row.key)])

    def forget_document(self, namespace: str, name: str) -> list[str] | None:
        """The entries that went with it, or None if there is no such document."""
        if name not in self._store.documents.names(namespace):
            self.finish()
            return None
        with self._erasing(namespace):
            self._store.documents.erase(namespace, [name])
            erased = self._store.entries.derived_from(namespace, DOCUMENT_KEY + name)
            self._erase_entries(namespace, erased)
            self._store.answers.erase(namespace, [sources_of([DOCUMENT_KEY + name])])
            self._erase_name(namespace, DOCUMENT_KEY + name)
            self._rewrite("stamps", "versions", "documents")
        return erased

    def erase_namespace(self, namespace: str) -> Erased:
        self._store.counters.settle()
        if namespace not in self._store.namespaces():
            self._store.erasures.note_namespace(namespace)  # Its first work may be in flight.
            self.finish()
            return Erased(namespace, 0, 0)
        # Its name and its stamps are in tables of which only rewriting the file leaves no trace.
        with self._erasing(namespace, compact=True), self._database.in_bulk(namespace) as db:
            entries = self._store.entries.ids(namespace)
            self._store.entries.erase(entries)
            documents = self._store.documents.count(namespace)
            self._store.documents.erase(namespace, self._store.documents.names(namespace))
            for table in "versions", "vain_efforts", "answers", "decisions", "payoffs":
                db.execute(f"DELETE FROM {table} WHERE namespace == ?", [namespace])
            self._store.counters.erase(namespace)
            self._store.erasures.note_namespace(namespace)
        return Erased(namespace, len(entries), documents)

    def compact(self) -> None:
        for namespace, name in self._store.documents.unfinished():
            with LongWrite(partial(self._store.writing, namespace)) as long_write:
                self._store.edition(long_write, namespace, name).clear_up_if_abandoned()
        with self._erasing(compact=True, done="Nothing is lost, but the store was not compacted."):
            with self._database.reading() as db:  # Format 4 kept the names of forgotten documents so.
                names = db.execute(_FORGOTTEN_NAMES, [DOCUMENT_KEY]).fetchall()
            for namespace, key in names:
                self._erase_name(namespace, key)
            self._store.answers.drop_expired(self._store.now())
            self._store.shapes.index.purge()
            self._store.documents.index.purge()

    def finish(self, compact: bool = False, done: str = _UNFINISHED) -> None:
        """What is owed is noted in the database, so that an erasure which was interrupted can be finished."""
        with self._database.reading() as db:
            (owed,) = db.execute("SELECT owed FROM disk").fetchone()
        try:
            self._store.blocks.erase_dropped()
            if owed or compact:
                self._database.scrub(compact or owed.startswith("compacting"))
                with self._database.writing(NO_NAMESPACE, durable=False) as db:
                    db.lock_disk()
                    db.execute("UPDATE disk SET owed = NULL WHERE owed = ?", [owed])
        except ReadOnly:
            return  # This worker has erased nothing.
        except StoreError as error:
            raise StoreError(f"{done} {error}") from error

    def _with_twins_and_derived(self, namespace: str, entry_id: str) -> list[str]:
        entries = self._store.entries
        entry = entries.get(namespace, entry_id)
        if entry is None:
            return []
        own_ids = [entry.id, *(twin.id for twin in entries.twins(entry, however_old=True))]
        derived_ids = []
        for own_id in own_ids:
            derived_ids += entries.derived_from(namespace, ENTRY_KEY + own_id)
        return list(dict.fromkeys(own_ids + derived_ids))

    def _erase_entries(self, namespace: str, entry_ids: Sequence[str]) -> bool:
        """With every key and version that no other entry has. Returns whether there was any."""
        store = self._store
        stamped: defaultdict[str, set[str]] = defaultdict(set)
        entries = [entry for entry_id in entry_ids if (entry := store.entries.get(namespace, entry_id))]
        for entry in entries:
            for key, version in entry.stamps.items():
                stamped[key].add(version)
        store.entries.erase(entry_ids)
        keys = (key for entry in entries for key in (entry.key, entry.request.opening_key, ENTRY_KEY + entry.id))
        store.answers.erase(namespace, sources_of(keys).split())
        store.decisions.erase_approvals(entry_ids)
        store.counters.erase(namespace, entry_ids)
        has_own_names = False
        for key, versions in stamped.items():
            unused = [version for version in versions if not store.entries.has_stamp(namespace, key, version)]
            has_own_names |= bool(unused)
            if not store.documents.stamped(namespace, key):  # A document that stays keeps its name and versions.
                is_key_used = store.entries.has_stamp(namespace, key)
                store.versions.erase(namespace, key, only=unused if is_key_used else None)
        store.erasures.note((namespace, key) for entry in entries for key in (entry.key, ENTRY_KEY + entry.id))
        return has_own_names

    def _rewrite(self, *tables: str) -> None:
        with self._database.writing() as db:
            for table in tables:
                db.rewrite(table)

    def _erase_name(self, namespace: str, key: str) -> None:
        """A document's. None of its versions may be named again."""
        self._store.versions.publish(namespace, key, FORGOTTEN)
        self._store.versions.erase(namespace, key)
        self._store.erasures.note([(namespace, key)])

    @contextmanager
    def _erasing(self, *namespaces: str, compact: bool = False, done: str = _ERASED) -> Iterator[None]:
        # Rows go before files: a crash in between leaves a stray file, never a row that points at nothing.
        with self._store.writing(*namespaces), self._database.writing() as db:
            db.lock_disk()
            yield
            # Each has a mark of its own, so that no process clears what another still owes.
            owed = f"{'compacting' if compact else 'emptying'} {secrets.token_hex(8)}"
            db.execute("UPDATE disk SET owed = ?", [owed])
        self.finish(compact, done)
