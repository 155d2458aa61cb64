"""A folder's database. Threads take turns on one connection; SQLite orders the processes."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path

from ...domain.errors import StoreError
from .layout import DATABASE, being_made, holds_store, keep_private, may_write
from .migrations import is_current, migrate
from ..sql import Busy, Count, ReadOnly
from .sqlite import BUSY_SECONDS, Connection, connect
from .read_only_view import ReadOnlyView, private_copy

_BUSY_SECONDS = BUSY_SECONDS
# SQLite's own wait backs off until it looks once in 100 ms, and would miss the pauses of a long job.
_POLL_SECONDS = 0.003
# Emptying the log keeps writers out while it waits for readers, so it waits a little at a time.
_SCRUB_SECONDS = 0.1
_BULK_KIB = 65_536
# A full disk has no room for the file by which processes share the log. They take turns, then.
_NO_ROOM_TO_SHARE = sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE


class FolderDatabase:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.RLock()
        # Until it has been opened for writing, which makes or migrates it, it is read through the view.
        self._db: Connection | None = None
        self._view = ReadOnlyView(folder)
        self._in_transaction: Connection | None = None
        self._is_exclusive = False
        self._surveyors: set[int] = set()
        with _registry_lock:
            _databases.add(self)

    def reading(self) -> AbstractContextManager[Connection]:
        return self._transaction(write=False, durable=False)

    def writing(self, *, durable: bool = True, patience: float | None = None) -> AbstractContextManager[Connection]:
        return self._transaction(write=True, durable=durable, patience=patience)

    @contextmanager
    def in_bulk(self) -> Iterator[Connection]:
        """With RAM enough that its pages are not written over and over."""
        with self.writing() as db:
            (usual,) = db.execute("PRAGMA cache_size").fetchone()
            db.execute(f"PRAGMA cache_size = -{_BULK_KIB}")
            try:
                yield db
            finally:
                db.execute(f"PRAGMA cache_size = {usual}")

    def after_erasures(self, purge: Callable[[], None]) -> None:
        """A folder's processes are not told."""

    def skew(self) -> float:
        return 0.0

    def count(self, counts: Sequence[Count], patience: float) -> None:
        query = """
            INSERT INTO counters VALUES (?, ?, ?)
            ON CONFLICT (namespace, name) DO UPDATE SET value = value + excluded.value
        """
        with self.writing(durable=False, patience=patience) as db:
            db.execute_many(query, counts)

    @contextmanager
    def surveying(self) -> Iterator[None]:
        with self.reading():
            self._surveyors.add(threading.get_ident())
        try:
            yield
        finally:
            self._surveyors.discard(threading.get_ident())

    def between_writes(self) -> AbstractContextManager[Connection]:
        return self._transaction(write=self._db is not None, durable=False, may_lag=False)

    def require_writable(self) -> None:
        with self.writing():
            pass

    def require_existing(self) -> None:
        with self.reading():
            if self._db is None and not self._view.is_there:
                raise StoreError(f"There is no store at {self._folder}. Check the path.")

    def size(self) -> int:
        total = 0
        for path in self._folder.rglob("*"):
            with suppress(OSError):
                total += path.lstat().st_size if path.is_file() else 0
        return total

    def mend(self, repair: bool) -> str | None:
        with self.reading() as db:
            found = _faults(db)
            if found and not repair:
                with closing(private_copy(db)) as copy:
                    _reindex(copy)
        if found and repair:
            with self.writing() as db:
                _reindex(db)
        return found[0] if found else None

    def scrub(self, compact: bool) -> None:
        """Empties the log, which still has the pages as they were. To `compact` also rewrites the database."""
        if compact:
            with self._connected(write=True):
                self._writable().execute("VACUUM")
        deadline = time.monotonic() + _BUSY_SECONDS
        while not self._empty_log():
            if time.monotonic() > deadline:
                raise StoreError(f"Another process has been reading {self._folder} for {_BUSY_SECONDS} seconds.")
            time.sleep(0.01)

    def close(self) -> None:
        with self._lock:
            if self._db is not None:
                self._db.close()
            self._view.close()
            self._db = self._in_transaction = None
            self._is_exclusive = self._view.is_exclusive = False

    def _empty_log(self) -> bool:
        with self._connected(write=True), _waiting(db := self._writable(), _SCRUB_SECONDS):
            return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    @contextmanager
    def _transaction(
        self, write: bool, durable: bool, patience: float | None = None, may_lag: bool = True
    ) -> Iterator[Connection]:
        with self._lock:
            if self._in_transaction is not None:
                if write and self._db is None:
                    self._require_rights()
                    raise Busy(f"Cannot make or upgrade the store at {self._folder} inside a read. Try again after it.")
                yield self._in_transaction
                return
            with self._connected(write):
                if write or self._db is not None or not self._needs_view():
                    transaction = _begun(self._writable(), write, durable, patience)
                else:
                    transaction = self._view.reading(is_lagging=may_lag and threading.get_ident() in self._surveyors)
                with transaction as db:
                    self._in_transaction = db
                    try:
                        yield db
                    finally:
                        self._in_transaction = None

    @contextmanager
    def _connected(self, write: bool) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.ProgrammingError, sqlite3.IntegrityError):
                raise
            except (sqlite3.DatabaseError, OSError) as error:
                raise self._explain(error, write) from error
            finally:
                if self._is_exclusive:
                    self.close()

    def _needs_view(self) -> bool:
        try:
            return self._view.is_needed()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode not in _NO_ROOM_TO_SHARE:
                raise
            self._view.is_exclusive = self._is_exclusive = True
            return self._view.is_needed()

    def _writable(self) -> Connection:
        if self._db is not None:
            return self._db
        self._require_rights()
        self.close()
        try:
            with nullcontext() if holds_store(self._folder) else being_made(self._folder):
                self._db = self._open()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode not in _NO_ROOM_TO_SHARE:
                raise
            self._db, self._is_exclusive = self._open(exclusive=True), True
        return self._db

    def _open(self, exclusive: bool = False) -> Connection:
        db = connect(self._folder / DATABASE, exclusive=exclusive)
        try:
            if not is_current(db, self._folder):
                if not db.table_names():
                    keep_private(self._folder)
                # SQLite does not wait for the lock that this needs, and several processes may make one store at once.
                _execute_in_turn(db, "PRAGMA journal_mode = WAL", _BUSY_SECONDS)
                migrate(db, self._folder)
            db.execute("PRAGMA foreign_keys = ON")  # Only now, as a migration may replace a table.
        except BaseException:
            db.close()
            raise
        return db

    def _require_rights(self) -> None:
        if holds_store(self._folder) and not may_write(self._folder):
            raise self._read_only()

    def _read_only(self) -> ReadOnly:
        return ReadOnly(
            f"This process may only read the store at {self._folder}. "
            "Give it the right to write to that folder and its files, or use a copy."
        )

    def _explain(self, error: Exception, write: bool) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if write and code == sqlite3.SQLITE_READONLY:
            return self._read_only()
        advice = "Choose a folder that you may write to, on a disk with room."
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or str(error).startswith("Could not decode"):
            advice = f"Restore {DATABASE} from a backup, or choose another folder."
        elif code == sqlite3.SQLITE_FULL:
            advice = "Make room on its disk. Its blocks are only a cache, and may be deleted."
        elif code == sqlite3.SQLITE_BUSY:
            advice = f"Another process has held it for {_BUSY_SECONDS} seconds. Try again when it has finished."
        cause = getattr(error, "strerror", None) or error
        kind = Busy if code == sqlite3.SQLITE_BUSY else StoreError
        return kind(f"Cannot {'write to' if write else 'open'} the store at {self._folder}: {cause}. {advice}")


@contextmanager
def _begun(db: Connection, write: bool, durable: bool, patience: float | None) -> Iterator[Connection]:
    try:
        if write:
            db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            # A deferred transaction that later writes fails at once if another process got there first.
            _execute_in_turn(db, "BEGIN IMMEDIATE", _BUSY_SECONDS if patience is None else patience)
        else:
            db.execute("BEGIN")
        yield db
        db.commit()
    finally:
        db.rollback()


def _faults(db: Connection) -> list[str]:
    return [fault for (fault,) in db.execute("PRAGMA integrity_check") if fault != "ok"]


def _reindex(db: Connection) -> None:
    """SQLite can rebuild its own indexes from their tables. Raises unless that mends everything."""
    with suppress(sqlite3.IntegrityError):
        db.execute("REINDEX")
    if left := _faults(db):
        cause = left[0].rpartition("\n")[2]
        raise StoreError(f"The database is damaged ({cause}). Restore it from a backup, or import an export.")


def _execute_in_turn(db: Connection, statement: str, patience: float) -> None:
    deadline = time.monotonic() + patience
    with _waiting(db, 0):
        while True:
            try:
                db.execute(statement).fetchall()
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                    raise
            time.sleep(_POLL_SECONDS)


@contextmanager
def _waiting(db: Connection, seconds: float) -> Iterator[None]:
    db.execute(f"PRAGMA busy_timeout = {int(seconds * 1000)}")
    try:
        yield
    finally:
        db.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")


# A connection that crosses a fork can corrupt its database, so each is closed first, and reopens when next used.
_databases: weakref.WeakSet[FolderDatabase] = weakref.WeakSet()
_registry_lock = threading.Lock()
_held: list[FolderDatabase] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    for database in _databases:
        database._lock.acquire()
        _held.append(database)
        database.close()


def _after_fork() -> None:
    while _held:
        _held.pop()._lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
