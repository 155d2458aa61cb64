"""Records in SQLite and state in a folder of blocks. Knows nothing of what the tensors mean."""

import logging
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, StoreError
from ..files import expand
from ..keys import DOCUMENT_KEY, ENTRY_KEY
from .blocks import Blocks
from .checking import Check, check
from .counters import Counters
from .database import Database
from .documents import Documents
from .entries import Entries
from .families import Families
from .folder import BLOCKS
from .repairs import Repairs
from .shapes import Shapes
from .states import States
from .trials import Trials
from .versions import Versions

logger = logging.getLogger("kvmemory")


@dataclass(frozen=True)
class Erased:
    namespace: str
    entries: int
    documents: int


class Store:
    def __init__(self, location: str | os.PathLike[str], disk_budget: int | None) -> None:
        if not isinstance(location, str | os.PathLike) or not os.fspath(location).strip() or "\0" in str(location):
            raise InputError(f"The store is {location!r}. Give the path of a folder.")
        if scheme := re.match(r"[\w+]{2,}://", str(location)):  # The rest of a URL may hold a password.
            raise InputError(f"This version cannot keep a store at a {scheme[0]} URL. Give the path of a folder.")
        self.folder = expand(location).absolute()
        self._database = Database(self.folder)
        self._outage: dict[str, object] = {}
        self.shapes = Shapes(self._database)
        self.entries = Entries(self._database, self.shapes)
        self.families = Families(self._database)
        self.trials = Trials(self._database)
        self.documents = Documents(self._database)
        self.versions = Versions(self._database)
        self.repairs = Repairs(self._database)
        self.counters = Counters(self._database)
        self.states = States(self._database, disk_budget)
        self.blocks = Blocks(self._database, self.folder / BLOCKS, self.states)

    def reading(self) -> AbstractContextManager[object]:
        """Everything read inside sees one moment."""
        return self._database.reading()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Everything written inside is kept, or none of it."""
        with self._database.writing():
            yield
            if self.states.is_budget_new:
                self.states.record_budget()
        self.states.is_budget_new = False

    def announce_budget(self) -> None:
        """For a memory that was given a budget, and has written nothing."""
        with suppress(StoreError):
            if self.states.is_budget_new and self._database.exists():
                self.require_writable()

    def hold_budget(self) -> None:
        """After a write: evicts what a lowered budget or a removed pin has left over."""
        try:
            used, budget = self.states.usage()
            if used > budget:
                self.states.trim()
            self.blocks.sweep()
        except StoreError as error:
            logger.warning("No state could be evicted. %s", error)

    def require_writable(self) -> None:
        with self.writing():
            self._outage.clear()

    def require_existing(self) -> None:
        if not self._database.exists():
            raise StoreError(f"There is no store at {self.folder}. Check the path.")

    def warn_once(self, error: StoreError) -> None:
        """For a caller that goes on without the store. It is silent until the store has been writable again."""
        if self._outage.setdefault("first", error) is error:
            logger.warning("Running without the memory. %s", error)

    def namespaces(self) -> list[str]:
        query = " UNION ".join(
            f"SELECT namespace FROM {each}" for each in ("entries", "documents", "versions", "counters", "vain_efforts")
        )
        with self._database.reading() as db:
            return sorted(name for (name,) in db.execute(query))

    def size(self) -> int:
        """The bytes of all its files."""
        total = 0
        for path in self.folder.rglob("*"):
            with suppress(OSError):
                total += path.lstat().st_size if path.is_file() else 0
        return total

    def copy(self, folder: Path) -> "Store":
        """For a trial run. This store is not written to, or even migrated, and its blocks are only linked."""
        self._database.copy_to(folder)
        for path in (self.folder / BLOCKS).glob("*/*.safetensors"):
            (link := folder / path.relative_to(self.folder)).parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # Without links, the state is computed again.
                link.symlink_to(path)
        return Store(folder, None)

    def forget(self, namespace: str, entry_id: str) -> list[str]:
        if self.entries.get(namespace, entry_id) is None:
            self.finish_erasing()
            return []
        with self._erasing():
            entry = self.entries.get(namespace, entry_id)
            own = [each.id for each in [entry, *self.entries.twins(entry)]] if entry else []
            derived = [found for each in own for found in self.entries.derived_from(namespace, ENTRY_KEY + each)]
            self.entries.erase(erased := list(dict.fromkeys(own + derived)))
        return erased

    def forget_document(self, namespace: str, name: str) -> list[str] | None:
        """The entries that went with it, or None if there is no such document."""
        if self.documents.get(namespace, name) is None:
            self.finish_erasing()
            return None
        with self._erasing():
            self.entries.erase(erased := self.entries.derived_from(namespace, DOCUMENT_KEY + name))
            self.documents.erase(namespace, [name])
            self.versions.publish(namespace, DOCUMENT_KEY + name, "forgotten")
        return erased

    def erase(self, namespace: str) -> Erased:
        self.counters.settle()
        if namespace not in self.namespaces():
            self.finish_erasing()
            return Erased(namespace, 0, 0)
        # Its name and its stamps are in tables of which only rewriting the file leaves no trace.
        with self._erasing(compact=True), self._database.writing() as db:
            self.entries.erase(entries := self.entries.ids(namespace))
            self.documents.erase(namespace, names := [each.name for each in self.documents.all(namespace)])
            for table in "versions", "counters", "vain_efforts":
                db.execute(f"DELETE FROM {table} WHERE namespace = ?", [namespace])
        return Erased(namespace, len(entries), len(names))

    def compact(self) -> None:
        with self._erasing(compact=True):
            self.shapes.index.purge()
            self.documents.index.purge()

    def check(self, repair: bool) -> Check:
        self.require_existing()
        return check(self, self._database, repair)

    def close(self) -> None:
        self.counters.settle()
        self.blocks.cache.clear()
        self._database.close()

    def finish_erasing(self, compact: bool = False) -> None:
        """What is owed is noted in the database, so that an erasure which was interrupted can be finished."""
        with self._database.reading() as db:
            (owed,) = db.execute("SELECT owed FROM disk").fetchone()
        try:
            self.blocks.sweep()
            if owed or compact:
                self._database.scrub(compact or owed.startswith("compacting"))
                with self._database.writing(durable=False) as db:
                    db.execute("UPDATE disk SET owed = NULL WHERE owed = ?", [owed])
        except StoreError as error:
            raise StoreError(
                f"The records are erased, but traces may remain until `kvmemory gc` has run. {error}"
            ) from error

    @contextmanager
    def _erasing(self, compact: bool = False) -> Iterator[None]:
        # Rows go before files: a crash in between leaves a stray file, never a row that points at nothing.
        with self.writing(), self._database.writing() as db:
            yield
            # Each has a mark of its own, so that no process clears what another still owes.
            owed = f"{'compacting' if compact else 'emptying'} {secrets.token_hex(8)}"
            db.execute("UPDATE disk SET owed = ?", [owed])
        self.finish_erasing(compact)
