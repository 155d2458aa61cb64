"""Records in a database, and state in blocks beside it. Knows nothing of what the tensors mean.

`folder/` and `fleet/` each provide what `sql.py` and `blocks.py` ask for. The modules here hold the tables, whose SQL
is written once for both.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..domain.errors import InputError, StoreError, missing_extra
from .answers import Answers
from .blocks import Blocks
from .counters import Counters
from .damage import Check, check
from .decisions import Decisions
from .document_editions import Edition
from .documents import Documents
from .entries import Entries, Glance
from .eraser import Eraser
from .erasures import Erasures
from .families import Families
from .folder.blocks import FolderBlocks
from .folder.database import FolderDatabase
from .folder.glances import FolderGlances
from .folder.layout import BLOCKS
from .folder.namespace_copy import copy_namespace
from .labels import Labels
from .location import BLOCKS_VARIABLE, folder_at, is_fleet
from .long_write import LongWrite
from .repairs import Repairs
from .shapes import Shapes
from .sql import BRIEFLY, NO_NAMESPACE, Database, now
from .states import States
from .trials import Trials
from .vectors import Vectors
from .versions import Versions

if TYPE_CHECKING:
    from .fleet.glances import FleetGlances

logger = logging.getLogger("kvmemory")


class Store:
    """A folder with SQLite, or a fleet's PostgreSQL and bucket."""

    def __init__(self, location: str | os.PathLike[str], disk_budget: int | None, blocks: str | None = None) -> None:
        # None for a fleet's.
        self.folder = None if is_fleet(location) else folder_at(location)
        self._database: Database
        self.blocks: Blocks
        self._glances: FolderGlances | FleetGlances
        if self.folder is None:
            self._join_fleet(str(location), disk_budget, blocks)
        elif blocks is not None:
            raise InputError(
                "A folder store keeps its own blocks. Leave out blocks, or give a PostgreSQL URL as the store."
            )
        else:
            self._open_folder(self.folder, disk_budget)
        self._outage: dict[str, object] = {}
        self.shapes = Shapes(self._database)
        self.vectors = Vectors(self._database)
        self.entries = Entries(self._database, self.shapes, self.vectors)
        self.families = Families(self._database)
        self.labels = Labels(self._database)
        self.trials = Trials(self._database)
        self.answers = Answers(self._database)
        self.decisions = Decisions(self._database)
        self.documents = Documents(self._database)
        self.erasures = Erasures(self._database)
        self.versions = Versions(self._database)
        self.repairs = Repairs(self._database)
        self.counters = Counters(self._database, self.erasures, paced=self.folder is None)
        if isinstance(self._database, FolderDatabase):
            self._glances = FolderGlances(self._database, self.entries, self.versions)

    def _open_folder(self, folder: Path, disk_budget: int | None) -> None:
        self._database = FolderDatabase(folder)
        self.states = States(self._database, disk_budget)
        self.blocks = FolderBlocks(self._database, self.states, folder / BLOCKS)

    def _join_fleet(self, url: str, disk_budget: int | None, blocks: str | None) -> None:
        try:
            from .fleet.address import Address
            from .fleet.blocks import FleetBlocks
            from .fleet.bucket import Bucket
            from .fleet.database import FleetDatabase
            from .fleet.glances import FleetGlances
        except ImportError as error:
            raise StoreError(missing_extra("A store in PostgreSQL", "fleet", error)) from None
        if blocks is None:
            blocks = os.environ.get(BLOCKS_VARIABLE) or None
        self._database = database = FleetDatabase(Address.of(url))
        self.states = States(database, disk_budget)
        self.blocks = FleetBlocks(database, self.states, None if blocks is None else Bucket(blocks))
        self._glances = FleetGlances(database)

    def glance(self, namespace: str, key: str) -> Glance | None:
        """All that decides an ordinary replay, read at once. None inside a transaction, or if it takes more reads."""
        return self._glances.take(namespace, key)

    def after_erasures(self, purge: Callable[[], None]) -> None:
        self._database.after_erasures(purge)

    def now(self) -> float:
        return now(self._database)

    def skew(self) -> float:
        """By how many seconds its clock, which decides every lifetime, is ahead of this machine's."""
        return self._database.skew()

    def expiry(self, ttl: float | None) -> float | None:
        return None if ttl is None else self.now() + ttl

    def holds(self, path: Path) -> bool:
        """Whether that is inside its folder."""
        return self.folder is not None and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.folder))

    def apart(self) -> AbstractContextManager["Store"]:
        """For a long read, which then keeps no other thread waiting."""
        return nullcontext(self) if self.folder is None else closing(Store(self.folder, None))

    def reading(self) -> AbstractContextManager[object]:
        """Everything read inside sees one moment."""
        return self._database.reading()

    @contextmanager
    def writing(self, *namespaces: str) -> Iterator[None]:
        """Everything written inside is kept, or none of it. It changes only those `namespaces`, if it names any."""
        with self._database.writing(*namespaces):
            yield
            if self.states.is_budget_new:
                self.states.record_budget()
        self.states.is_budget_new = False

    def noting(self, namespace: str) -> AbstractContextManager[object]:
        """A write that is not worth a long wait, nor a sync."""
        return self._database.writing(namespace, durable=False, patience=BRIEFLY)

    @contextmanager
    def writing_unless_erased(self, began_at: float, namespace: str, key: str | None = None) -> Iterator[None]:
        """One turn of a long write, which must not put back what has been erased since that began."""
        with self.writing(namespace):
            if self.erasures.since(began_at, namespace) or (key and self.erasures.since(began_at, namespace, key)):
                raise StoreError("It was erased while it was being added. Add it again to keep it.")
            yield

    def edition(self, long_write: LongWrite, namespace: str, name: str) -> Edition:
        return Edition(self._database, self.documents, long_write, namespace, name)

    def announce_budget(self) -> None:
        """For a memory that was given a budget, and has written nothing."""
        with suppress(StoreError):
            if self.states.is_budget_new:
                self.require_existing()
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
        if self.states.is_budget_new:
            with self.writing(NO_NAMESPACE):
                pass
        else:
            self._database.require_writable()
        self._outage.clear()

    def require_existing(self) -> None:
        self._database.require_existing()

    def warn_once(self, error: StoreError) -> None:
        """For a caller that goes on without the store. It is silent until the store has been writable again."""
        if self._outage.setdefault("first", error) is error:
            logger.warning("Running without the memory. %s", error)

    def namespaces(self) -> list[str]:
        tables = "entries", "documents", "versions", "counters", "vain_efforts", "answers", "decisions", "payoffs"
        query = " UNION ".join(f"SELECT namespace FROM {table}" for table in tables)
        with self._database.reading() as db:
            return sorted(name for (name,) in db.execute(query))

    def copy_namespace(self, namespace: str, into: FolderDatabase) -> None:
        """Its records, without their state, into an empty database."""
        copy_namespace(self._database, into, namespace)

    def size(self) -> int:
        return self._database.size()

    @property
    def eraser(self) -> Eraser:
        return Eraser(self, self._database)

    def check(self, repair: bool) -> Check:
        self.require_existing()
        return check(self, self._database, repair)

    def close(self) -> None:
        self.counters.flush()
        self.blocks.close()
        self._database.close()
