"""Records in SQLite and state in a folder of blocks. Knows nothing of what the tensors mean."""

import logging
import os
import re
from contextlib import AbstractContextManager

from ..errors import InputError, StoreError
from ..files import expand
from .blocks import Blocks
from .counters import Counters
from .database import Database
from .entries import Entries
from .repairs import Repairs
from .shapes import Shapes
from .versions import Versions

logger = logging.getLogger("kvmemory")


class Store:
    def __init__(self, location: str | os.PathLike[str], disk_budget: int) -> None:
        if not isinstance(location, str | os.PathLike) or not os.fspath(location).strip() or "\0" in str(location):
            raise InputError(f"The store is {location!r}. Give the path of a folder.")
        if scheme := re.match(r"[\w+]{2,}://", str(location)):  # The rest of a URL may hold a password.
            raise InputError(f"This version cannot keep a store at a {scheme[0]} URL. Give the path of a folder.")
        folder = expand(location).absolute()
        self._database = Database(folder)
        self._outage: dict[str, object] = {}
        self.entries = Entries(self._database)
        self.shapes = Shapes(self._database)
        self.versions = Versions(self._database)
        self.repairs = Repairs(self._database)
        self.counters = Counters(self._database)
        self.blocks = Blocks(self._database, folder / "blocks", disk_budget)

    def reading(self) -> AbstractContextManager[object]:
        """Everything read inside sees one moment."""
        return self._database.reading()

    def writing(self) -> AbstractContextManager[object]:
        """Everything written inside is kept, or none of it."""
        return self._database.writing()

    def require_writable(self) -> None:
        with self.writing():
            self._outage.clear()

    def warn_once(self, error: StoreError) -> None:
        """For a caller that goes on without the store. It is silent until the store has been writable again."""
        if self._outage.setdefault("first", error) is error:
            logger.warning("Running without the memory. %s", error)

    def forget(self, namespace: str, entry_id: str) -> list[str]:
        if self.entries.get(namespace, entry_id) is None:
            return []
        with self.writing():
            erased = self.entries.with_derived(namespace, entry_id)
            unused = [name for each in erased for name in self.blocks.release(each)]
            for each in erased:
                self.entries.delete(each)
        # Rows go before files: a crash in between leaves a stray file, never a row that points at nothing.
        self.blocks.remove_files(unused)
        return erased

    def close(self) -> None:
        self.blocks.cache.clear()
        self._database.close()
