"""A folder's database, and its blocks, in a file without a name. That goes however the process ends."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path

from xxhash import xxh3_128_hexdigest as checksum

from ...domain.errors import StoreError
from ..block_files import tensors_in
from ..blocks import Block, Blocks, Row
from ..states import Holder, Need
from .database import FolderDatabase
from .migrations import migrate
from .sqlite import Connection

# Nothing can be made there.
NOWHERE = Path(os.devnull)


class UnnamedDatabase(FolderDatabase):
    def __init__(self, skew: float) -> None:
        super().__init__(NOWHERE)
        self._skew = skew
        # For the empty name, SQLite spills what its cache cannot hold into a file that it unlinks on opening.
        unnamed = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._db = db = Connection(unnamed, execute_plugins=False)
        migrate(db, NOWHERE)
        db.execute("PRAGMA foreign_keys = ON")
        db.execute("CREATE TABLE block_bytes (name TEXT PRIMARY KEY REFERENCES blocks ON DELETE CASCADE, data)")

    def skew(self) -> float:
        return self._skew

    def close(self) -> None:
        """A database is closed before every fork, but this one could not be opened again."""

    def discard(self) -> None:
        self._writable().close()

    def _explain(self, error: Exception, write: bool) -> None:
        if isinstance(error, sqlite3.DatabaseError):
            raise StoreError(
                f"Cannot keep a copy of the namespace: {error}. Make room in TMPDIR, or run `kvmemory check`."
            ) from error


class BlocksInRows(Blocks):
    """State is users' text in another form, so it gets no file of its own either."""

    def read(self, names: Sequence[str], threads: int = 1, *, from_disk: bool = False) -> Iterator[Block]:
        rows = self._rows(names)
        found = {name: self.cache.get(name, row.checksum) for name, row in rows.items()}
        for name, row in rows.items():
            if found[name] is None and (stored := self.bytes_of(name)):
                found[name] = tensors_in(BytesIO(stored[0]), name, row.checksum, row.size)
        return self._in_order(rows, found, {name: row.checksum for name, row in rows.items()}, {})

    def has(self, names: Sequence[str]) -> bool:
        return len(self._rows(names)) == len(names)

    def bytes_of(self, name: str) -> tuple[bytes, float] | None:
        with self._database.reading() as db:
            rows = db.execute("SELECT data, seconds FROM blocks JOIN block_bytes USING (name) WHERE name = ?", [name])
            return next(iter(rows), None)

    def write_bytes(
        self, holder: Holder, name: str, data: bytes, seconds: float, need: Need, *, replace: bool = True
    ) -> bool:
        if self._share(holder, name):
            return True
        row = Row(checksum(data), len(data), seconds)
        with self._database.writing() as db:
            if not self._admit(holder, name, row, need):
                return False
            db.execute("INSERT INTO blocks VALUES (?, ?, ?, ?)", [name, *row[:3]])
            db.execute("INSERT INTO block_bytes VALUES (?, ?)", [name, data])
            self._states.hold(holder, [name])
        return True

    def share(self, holder: Holder, name: str) -> bool:
        return self._share(holder, name)

    def is_damaged(self, name: str) -> bool:
        return False

    def sweep(self) -> None:
        """A block's bytes go with its row."""

    def remove_strays(self) -> int:
        return 0

    def require_reachable(self) -> None:
        """They are in the database."""
