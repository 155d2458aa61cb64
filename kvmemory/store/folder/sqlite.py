"""SQLite's side of `sql.py`: its transactions' methods, and search lists in FTS5."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sqlite_utils
from numpy.typing import NDArray

from ...util import clock
from ..sql import Values

BUSY_SECONDS = 60
# SQLite's own wait backs off until it looks once in 100 ms, and would miss the pauses of a long write.
_POLL_SECONDS = 0.003


class Connection(sqlite_utils.Database):
    """Around a connection whose `isolation_level` is None.

    SQLite compiles a PRAGMA anew each time, and every replay begins a write. So a setting stays until another is
    needed.
    """

    # Whether commits are synced, and how long SQLite waits for a lock. None where that is not known.
    _is_durable: bool | None = None
    _wait_seconds: float | None = BUSY_SECONDS

    def execute(self, sql: str, parameters: Values | None = None) -> sqlite3.Cursor:
        """It waits BUSY_SECONDS for a lock. A statement that was refused one has done nothing, and can be repeated."""
        try:
            return self.conn.execute(sql, parameters or ())
        except sqlite3.OperationalError as error:
            if primary_code(error) != sqlite3.SQLITE_BUSY or self._wait_seconds == BUSY_SECONDS:
                raise
        self._set_wait(BUSY_SECONDS)
        return self.conn.execute(sql, parameters or ())

    def executescript(self, sql: str) -> sqlite3.Cursor:
        """Without committing first, as sqlite3's own would. The inherited one takes quadratic time to do that."""
        cursor, statement = self.conn.cursor(), ""
        for piece in sql.split(";"):
            statement += f"{piece};"
            if sqlite3.complete_statement(statement):
                cursor.execute(statement.strip())
                statement = ""
        return cursor.execute(statement)

    def execute_within(self, statement: str, seconds: float) -> list[Any]:
        """Its rows. SQLite waits only so long for a lock."""
        self._set_wait(seconds)
        return self.conn.execute(statement).fetchall()

    def execute_in_turn(self, statement: str, patience: float) -> None:
        """For a statement that needs a lock. It tries again and again, for `patience` seconds."""
        deadline = time.monotonic() + patience
        while True:
            try:
                self.execute_within(statement, 0)
                return
            except sqlite3.OperationalError as error:
                if primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                    raise
            time.sleep(_POLL_SECONDS)

    def begin_write(self, durable: bool, patience: float) -> None:
        if durable != self._is_durable:
            self._is_durable = None  # In case this is interrupted.
            self.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._is_durable = durable
        # A deferred transaction that later writes fails at once if another process got there first.
        self.execute_in_turn("BEGIN IMMEDIATE", patience)

    def commit(self) -> None:
        if self.conn.in_transaction:
            self.execute("COMMIT")

    def execute_many(self, query: str, rows: Iterable[Any]) -> None:
        self.conn.executemany(query, rows)

    def add_row(self, query: str, values: Values) -> int:
        return self.execute(query, values).lastrowid or 0

    def stream(self, query: str, values: Values = ()) -> Iterator[Any]:
        return self.execute(query, values)

    def listings(self, table: str) -> "FtsListings":
        return FtsListings(self, table)

    def now(self) -> float:
        return clock.now()

    def may_write(self, namespace: str) -> bool:
        return True

    def lock_disk(self) -> None:
        """A write has the whole store."""

    def rewrite(self, table: str) -> None:
        """Rebalancing leaves copies of rows in the unused parts of pages. Dropping the table wipes those."""
        query = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql IS NOT NULL ORDER BY type DESC"
        create, *indexes = [statement for (statement,) in self.execute(query, [table])]
        self.execute("PRAGMA defer_foreign_keys = ON")
        self.execute(f"CREATE TEMP TABLE kept AS SELECT * FROM {table}")
        self.execute(f"DROP TABLE {table}")
        self.execute(create)
        self.execute(f"INSERT INTO {table} SELECT * FROM kept")
        for index in indexes:
            self.execute(index)
        self.execute("DROP TABLE temp.kept")

    def _set_wait(self, seconds: float) -> None:
        if seconds != self._wait_seconds:
            self._wait_seconds = None  # In case this is interrupted.
            self.conn.execute(f"PRAGMA busy_timeout = {int(seconds * 1000)}")
            self._wait_seconds = seconds


def connect(target: str | Path, *, uri: bool = False, exclusive: bool = False) -> Connection:
    connection = sqlite3.connect(target, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=uri)
    try:
        if exclusive:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        connection.execute("PRAGMA secure_delete = ON")
        # On macOS a plain sync leaves the data in the drive's own cache. Other systems ignore this.
        connection.execute("PRAGMA fullfsync = ON")
        return Connection(connection, execute_plugins=False)
    except BaseException:
        connection.close()
        raise


def primary_code(error: Exception) -> int:
    """SQLite's result code without its extension, or 0 for an error that has none."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


class FtsListings:
    def __init__(self, db: Connection, table: str) -> None:
        self._db = db
        self._index = f"{table}_index"
        self._counts = f"{table}_terms"

    def enter(self, listings: Sequence[tuple[int, list[int]]], counts: Mapping[int, int], step: int) -> None:
        self._db.execute_many(
            f"INSERT INTO {self._counts} VALUES (?, ?) ON CONFLICT (term) DO UPDATE SET count = count + excluded.count",
            [(term, step * count) for term, count in sorted(counts.items())],
        )
        if step < 0:
            self._db.execute_many(f"DELETE FROM {self._counts} WHERE term = ? AND count <= 0", zip(counts))
        command = "delete" if step < 0 else None
        self._db.execute_many(
            f"INSERT INTO {self._index} ({self._index}, rowid, terms) VALUES (?, ?, ?)",
            [(command, row, " ".join(f"{term:x}" for term in terms)) for row, terms in listings],
        )

    def counts(self, terms: Sequence[int] | None) -> dict[int, int]:
        query = f"SELECT term, count FROM {self._counts}"
        if terms is None:
            return dict(self._db.execute(query).fetchall())
        listed = f"{query} WHERE term IN (SELECT value FROM json_each(?))"
        return dict(self._db.execute(listed, [json.dumps(terms)]).fetchall())

    def rows(self, wanted: Sequence[tuple[int, int | None]]) -> Iterator[NDArray[np.int64]]:
        matching = f"FROM {self._index} WHERE {self._index} MATCH :term"
        newest = f"FROM (SELECT rowid {matching} ORDER BY rowid DESC LIMIT :most)"
        for term, most in wanted:
            query = f"SELECT group_concat(rowid) {matching if most is None else newest}"
            (listed,) = self._db.execute(query, {"term": f"{term:x}", "most": most}).fetchone()
            yield np.fromstring(listed or "", np.int64, sep=",")

    def have_sums(self, sums: Mapping[int, int]) -> bool:
        query = f"SELECT sum(rowid) FROM {self._index} WHERE {self._index} MATCH ?"
        try:
            return all(self._db.execute(query, [f"{term:x}"]).fetchone()[0] == total for term, total in sums.items())
        except sqlite3.DatabaseError:
            return False

    def clear(self) -> None:
        self._db.execute(f"INSERT INTO {self._index} ({self._index}) VALUES ('delete-all')")
        self._db.execute(f"DELETE FROM {self._counts}")

    def purge(self) -> None:
        self._db.execute(f"INSERT INTO {self._index} ({self._index}) VALUES ('optimize')")
