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
from ..sql import LATEST, Busy, Count, ReadOnly
from .layout import DATABASE, being_made, holds_store, keep_private, may_write
from .migrations import is_current, migrate
from .read_only_view import ReadOnlyView, private_copy
from .sqlite import BUSY_SECONDS, Connection, connect, primary_code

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
        # The open transaction, by the thread that is in it. Only one thread can be, as it holds the lock.
        self._joinable: dict[int, AbstractContextManager[Connection]] = {}
        self._is_exclusive = False
        self._surveyors: set[int] = set()
        with _registry_lock:
            _databases.add(self)

    @property
    def is_in_transaction(self) -> bool:
        """Whether this thread is."""
        return threading.get_ident() in self._joinable

    def reading(self) -> AbstractContextManager[Connection]:
        return self._joinable.get(threading.get_ident()) or self._transaction(write=False)

    def writing(
        self, *namespaces: str, durable: bool = True, patience: float | None = None
    ) -> AbstractContextManager[Connection]:
        """SQLite has one lock, so every write has the whole store."""
        outer = self._joinable.get(threading.get_ident())
        if outer is None:
            return self._transaction(write=True, durable=durable, patience=patience)
        if self._db is None:
            self._require_rights()
            raise Busy(f"Cannot make or upgrade the store at {self._folder} inside a read. Try again after it.")
        return outer

    @contextmanager
    def in_bulk(self, *namespaces: str) -> Iterator[Connection]:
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
        query = f"""
            INSERT INTO counters VALUES (?, ?, ?) ON CONFLICT (namespace, name) DO UPDATE
            SET value = iif(name GLOB '{LATEST}*', max(value, excluded.value), value + excluded.value)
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
        outer = self._joinable.get(threading.get_ident())
        return outer or self._transaction(write=self._db is not None, may_lag=False)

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
            faults = _faults(db)
            if faults and not repair:
                with closing(private_copy(db)) as copy:
                    _reindex(copy)
        if faults and repair:
            with self.writing() as db:
                _reindex(db)
        return faults[0] if faults else None

    def scrub(self, compact: bool) -> None:
        """Empties the log, which still has the pages as they were. To `compact` also rewrites the database."""
        if compact:
            with self._outside_transactions() as db:
                db.execute("VACUUM")
        deadline = time.monotonic() + BUSY_SECONDS
        while not self._empty_log():
            if time.monotonic() > deadline:
                raise StoreError(f"Another process has been reading {self._folder} for {BUSY_SECONDS} seconds.")
            time.sleep(0.01)

    def close(self) -> None:
        with self._lock:
            if self._db is not None:
                self._db.close()
            self._view.close()
            self._db = None
            self._joinable.clear()
            self._is_exclusive = self._view.is_exclusive = False

    def before_fork(self) -> None:
        """A connection that crosses a fork can corrupt its database. It reopens when next used after `after_fork`."""
        self._lock.acquire()
        self.close()

    def after_fork(self) -> None:
        self._lock.release()

    def _empty_log(self) -> bool:
        with self._outside_transactions() as db:
            ((is_blocked, _, _),) = db.execute_within("PRAGMA wal_checkpoint(TRUNCATE)", _SCRUB_SECONDS)
        return not is_blocked

    @contextmanager
    def _transaction(
        self, write: bool, durable: bool = False, patience: float | None = None, may_lag: bool = True
    ) -> Iterator[Connection]:
        """Every call of the store comes through here, so the usual case enters no further context manager."""
        thread = threading.get_ident()
        with self._lock:
            try:
                if not write and self._db is None and self._needs_view():
                    with self._view.reading(is_lagging=may_lag and thread in self._surveyors) as db:
                        self._joinable[thread] = nullcontext(db)
                        yield db
                    return
                db = self._writable()
                try:
                    if write:
                        db.begin_write(durable, BUSY_SECONDS if patience is None else patience)
                    else:
                        db.execute("BEGIN")
                    self._joinable[thread] = nullcontext(db)
                    yield db
                    db.commit()
                finally:
                    db.rollback()
            except (sqlite3.DatabaseError, OSError) as error:
                self._explain(error, write)
                raise
            finally:
                self._joinable.clear()
                if self._is_exclusive:
                    self.close()

    @contextmanager
    def _outside_transactions(self) -> Iterator[Connection]:
        with self._lock:
            try:
                yield self._writable()
            except (sqlite3.DatabaseError, OSError) as error:
                self._explain(error, write=True)
                raise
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
            self._db = self._open(exclusive=True)
            self._is_exclusive = True
        return self._db

    def _open(self, exclusive: bool = False) -> Connection:
        db = connect(self._folder / DATABASE, exclusive=exclusive)
        try:
            if not is_current(db, self._folder):
                if not db.table_names():
                    keep_private(self._folder)
                # SQLite does not wait for the lock that this needs, and several processes may make one store at once.
                db.execute_in_turn("PRAGMA journal_mode = WAL", BUSY_SECONDS)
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

    def _explain(self, error: Exception, write: bool) -> None:
        """Raises a StoreError that says what to do, unless the error is a fault of the program."""
        if isinstance(error, sqlite3.ProgrammingError | sqlite3.IntegrityError):
            return
        code = primary_code(error)
        if write and code == sqlite3.SQLITE_READONLY:
            raise self._read_only() from error
        advice = "Choose a folder that you may write to, on a disk with room."
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or str(error).startswith("Could not decode"):
            advice = f"Restore {DATABASE} from a backup, or choose another folder."
        elif code == sqlite3.SQLITE_FULL:
            advice = "Make room on its disk. Its blocks are only a cache, and may be deleted."
        elif code == sqlite3.SQLITE_BUSY:
            advice = f"Another process has held it for {BUSY_SECONDS} seconds. Try again when it has finished."
        cause = getattr(error, "strerror", None) or error
        kind = Busy if code == sqlite3.SQLITE_BUSY else StoreError
        action = "write to" if write else "open"
        raise kind(f"Cannot {action} the store at {self._folder}: {cause}. {advice}") from error


def _faults(db: Connection) -> list[str]:
    """From 3.44 on, SQLite also checks the search indexes. It cannot rebuild those, and `check` does so itself."""
    faults = [fault for (fault,) in db.execute("PRAGMA integrity_check")]
    return [fault for fault in faults if fault != "ok" and "fts5" not in fault.lower()]


def _reindex(db: Connection) -> None:
    """SQLite can rebuild its own indexes from their tables. Raises unless that mends everything."""
    with suppress(sqlite3.IntegrityError):
        db.execute("REINDEX")
    if left := _faults(db):
        cause = left[0].rpartition("\n")[2]
        raise StoreError(f"The database is damaged ({cause}). Restore it from a backup, or import an export.")


_databases: weakref.WeakSet[FolderDatabase] = weakref.WeakSet()
_registry_lock = threading.Lock()
_held: list[FolderDatabase] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    for database in _databases:
        _held.append(database)
        database.before_fork()


def _after_fork() -> None:
    while _held:
        _held.pop().after_fork()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
