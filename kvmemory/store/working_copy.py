"""One namespace, copied for a trial run. It is in a file without a name, which goes however the process ends."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from io import BytesIO
from pathlib import Path

from xxhash import xxh3_128_hexdigest as checksum

from ..domain.errors import StoreError
from . import Store
from .block_files import tensors_in
from .blocks import Block, Blocks, Row
from .folder.namespace_copy import copy_namespace
from .folder.database import FolderDatabase
from .folder.migrations import migrate
from .folder.sqlite import Connection
from .states import Holder, Need, States

# Nothing can be made there.
_NOWHERE = Path(os.devnull)


class WorkingCopy(Store):
    """The original is only read. The copy goes by its clock, and starts with none of its state."""

    _database: "_UnnamedDatabase"

    def __init__(self, original: Store, namespace: str) -> None:
        self._original = original
        super().__init__(_NOWHERE, None)
        copy_namespace(original._database, self._database, namespace)

    def _open_folder(self, folder: Path, disk_budget: int | None) -> None:
        self._database = _UnnamedDatabase(self._original.skew())
        self.states = States(self._database, disk_budget)
        self.blocks = _BlocksInRows(self._database, self.states)

    def take_state(self, holder: Holder) -> None:
        """From the original. What cannot be had is left to be computed."""
        if not self.states.blocks_of(holder):
            with suppress(StoreError):
                for name in self._original.states.blocks_of(holder):
                    if found := self._original.blocks.bytes_of(name):
                        self.blocks.write_bytes(holder, name, *found, Need())

    def secrets(self) -> list[tuple[str, float]]:
        """Values that the original loses, and nobody can guess, once any of the namespace's entries is erased."""
        with self._database.reading() as db:
            return db.execute("SELECT id, certified_at FROM entries ORDER BY id").fetchall()

    def close(self) -> None:
        super().close()
        self._database.connection.close()


class _UnnamedDatabase(FolderDatabase):
    def __init__(self, skew: float) -> None:
        super().__init__(_NOWHERE)
        self._skew = skew
        # For the empty name, SQLite spills what its cache cannot hold into a file that it unlinks on opening.
        unnamed = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self.connection = Connection(unnamed, execute_plugins=False)
        migrate(self.connection, _NOWHERE)
        self.connection.execute("PRAGMA foreign_keys = ON")
        self.connection.execute(
            "CREATE TABLE block_bytes (name TEXT PRIMARY KEY REFERENCES blocks ON DELETE CASCADE, data)"
        )

    def reading(self) -> AbstractContextManager[Connection]:
        return self.writing()

    @contextmanager
    def writing(self, *, durable: bool = True, patience: float | None = None) -> Iterator[Connection]:
        with self._lock:
            if self.connection.conn.in_transaction:
                yield self.connection
                return
            try:
                self.connection.execute("BEGIN")
                yield self.connection
                self.connection.commit()
            except sqlite3.DatabaseError as error:
                raise StoreError(
                    f"Cannot keep a copy of the namespace: {error}. Make room in TMPDIR, or run `kvmemory check`."
                ) from error
            finally:
                self.connection.rollback()

    def skew(self) -> float:
        return self._skew

    def close(self) -> None:
        """A database is closed before every fork, but this one could not be opened again."""


class _BlocksInRows(Blocks):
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
