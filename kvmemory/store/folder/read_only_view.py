"""Reads a folder's database and leaves it as it is: one that is not made yet, is older, or may only be read.

Calls that only read, such as `list`, `show`, `stats`, `families`, `export` and `check --dry-run`, read an older folder
through a migrated copy. That is in RAM up to 256 MiB, and else in a temporary file without a name. It is made again
whenever the folder has changed.

A process that may only read sees what the owner has committed when each read begins. If no other process has the store
open then, and the owner erases, compacts or writes megabytes before the read ends, the read raises StoreError and can
be repeated.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ...domain.errors import StoreError
from ...util.files import settled_identity, sqlite_uri
from .layout import DATABASE, LOG, LOG_INDEX, holds_store, may_write
from .migrations import is_current, migrate
from .sqlite import Connection, connect, primary_code

# A larger copy goes into a temporary file that has no name.
_MOST_RAM_BYTES = 2**28
# While its owner opens or closes the log, one who may only read is refused with these, and is not made to wait.
_PASSING = sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN
_PASSING_SECONDS = 1.0
_NO_LOCKS = "win32-none" if os.name == "nt" else "unix-none"


class ReadOnlyView:
    """It follows the database: each transaction sees all that any process has committed before."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._source: Connection | None = None
        self._copy: Connection | None = None
        self._guard: Connection | None = None
        # What the source was opened on, and what the copy was made from.
        self._status: object = None
        self._files: object = None
        self._commits = 0
        self._has_locks = True
        self._is_writable = False
        # It then keeps every other process out, and so needs no file for the log's index.
        self.is_exclusive = False

    @property
    def is_there(self) -> bool:
        return self._source is not None

    def is_needed(self) -> bool:
        """False if the database can be opened for writing as it is."""
        if not (holds_store(self._folder) and may_write(self._folder)):
            return True
        self._follow()
        return self._source is None or not is_current(self._source, self._folder)

    @contextmanager
    def reading(self, *, is_lagging: bool = False) -> Iterator[Connection]:
        """If it `is_lagging`, a copy that has been made is not made again."""
        with ExitStack() as stack:
            if not (is_lagging and self._copy):
                stack.enter_context(self._reading_source())
            if self._copy:
                stack.close()
                self._copy.execute("BEGIN")
                stack.callback(self._copy.rollback)
            db = self._copy or self._source
            assert db is not None
            yield db

    def close(self) -> None:
        for db in filter(None, [self._source, self._copy, self._guard]):
            db.close()
        self._source = self._copy = self._guard = self._files = None

    @contextmanager
    def _reading_source(self) -> Iterator[None]:
        commits = self._follow(begin=True)
        try:
            if self._copy and commits != self._commits:
                self._copy.close()
                self._copy = None
            if self._copy is None and not (self._source and is_current(self._source, self._folder)):
                self._copy = _migrated(self._source, self._folder)
                self._commits = commits
            yield
        finally:
            if self._source:
                self._source.rollback()
            if not self._has_locks and _status(self._folder / DATABASE) != self._status:
                self.close()
                raise StoreError(f"The store at {self._folder} was rewritten while it was being read. Try again.")

    def _follow(self, begin: bool = False) -> int:
        """Opens the source, and again if its files have changed. Returns a number that any commit changes."""
        deadline = time.monotonic() + _PASSING_SECONDS
        while True:
            try:
                if self._files is None or self._files != self._identity():
                    self._open()
                if self._source is None:
                    return 0
                if begin:
                    self._source.execute("BEGIN")
                return int(self._source.execute("PRAGMA data_version").fetchone()[0])
            except sqlite3.Error as error:
                self.close()
                if primary_code(error) not in _PASSING or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)

    def _open(self) -> None:
        """SQLite's locks need the log and its index. One who cannot make them does without, and watches the files."""
        self.close()
        is_there = holds_store(self._folder)
        self._is_writable = may_write(self._folder)
        address = sqlite_uri(self._folder / DATABASE)
        if is_there and not self._is_writable:
            self._guard = _guard(address)
        log = _status(self._folder / LOG)
        self._has_locks = not is_there or self._is_writable or bool(log and _status(self._folder / LOG_INDEX))
        self._status = _status(self._folder / DATABASE)
        self._files = self._identity()
        if not is_there:
            return
        if self._has_locks:
            # One that may write removes the log that it has made, but would also empty one that it has found.
            options = "mode=rw" if self._is_writable and (self.is_exclusive or not log) else "mode=ro"
        else:
            options = f"mode=ro&vfs={_NO_LOCKS}" if log and log[1] else "immutable=1"
        # In exclusive mode the log's index is kept in RAM.
        self._source = connect(f"{address}?{options}", uri=True, exclusive=self.is_exclusive or _NO_LOCKS in options)

    def _identity(self) -> object:
        """None if a change could go unseen."""
        database, log = self._folder / DATABASE, self._folder / LOG
        if self._has_locks:
            # Closing a source that has no locks drops those of the whole process, so the log may be replaced.
            watched = [database] if self._is_writable else [database, log]
            return [status and status[0] for status in map(_status, watched)]
        settled = settled_identity(database)
        return settled and [settled, _status(log), _status(self._folder / LOG_INDEX)]


def private_copy(db: Connection) -> Connection:
    """Page for page. It is gone once it is closed."""
    (size,) = db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
    with ExitStack() as stack:
        copy = stack.enter_context(closing(connect(":memory:" if size <= _MOST_RAM_BYTES else "")))
        db.conn.backup(copy.conn)
        stack.pop_all()
    return copy


def _guard(address: str) -> Connection | None:
    """Holds a shared lock, so that an owner who comes and goes leaves its log, and does not rewrite the file.

    In exclusive mode, a connection that may only read fails to open the log, and keeps the lock that it has by then.
    """
    guard = connect(f"{address}?mode=ro", uri=True, exclusive=True)
    try:
        guard.execute("PRAGMA data_version")
    except sqlite3.DatabaseError:
        return guard
    guard.close()  # It is still being made, which the lock would prevent.
    return None


def _migrated(source: Connection | None, folder: Path) -> Connection:
    with ExitStack() as stack:
        copy = stack.enter_context(closing(private_copy(source) if source else connect(":memory:")))
        migrate(copy, folder)
        copy.execute("PRAGMA query_only = ON")
        stack.pop_all()
    return copy


def _status(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
