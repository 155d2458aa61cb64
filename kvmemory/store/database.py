"""A folder's database. Threads take turns on one connection; SQLite orders the processes."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from ..errors import StoreError
from .folder import DATABASE, being_made, holds_store, keep_private
from .migrations import is_current, migrate
from .sql import Busy, Count
from .sqlite import Connection

_BUSY_SECONDS = 60
# Emptying the log keeps writers out while it waits for readers, so it waits a little at a time.
_SCRUB_SECONDS = 0.1
_BULK_KIB = 65_536


class Database:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.RLock()
        self._db: Connection | None = None
        self._on_disk = self._is_exclusive = False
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

    def require_writable(self) -> None:
        with self.writing():
            pass

    def require_existing(self) -> None:
        with self.reading():
            if not self._on_disk:
                raise StoreError(f"There is no store at {self._folder}. Check the path.")

    def size(self) -> int:
        total = 0
        for path in self._folder.rglob("*"):
            with suppress(OSError):
                total += path.lstat().st_size if path.is_file() else 0
        return total

    def mend(self, repair: bool) -> str | None:
        def faults() -> list[str]:
            with self.reading() as db:
                return [each for (each,) in db.execute("PRAGMA integrity_check") if each != "ok"]

        if not (found := faults()):
            return None
        # SQLite can rebuild its own indexes from their tables. That is tried, and undone unless it mends everything.
        with self.writing() as db:
            with suppress(sqlite3.IntegrityError):
                db.execute("REINDEX")
            if left := faults():
                cause = left[0].rpartition("\n")[2]
                raise StoreError(f"The database is damaged ({cause}). Restore it from a backup, or import an export.")
            if not repair:
                db.rollback()
        return found[0]

    def scrub(self, compact: bool) -> None:
        """Empties the log, which still has the pages as they were. To `compact` also rewrites the database."""
        if compact:
            with self._connected(write=True) as db:
                db.execute("VACUUM")
        deadline = time.monotonic() + _BUSY_SECONDS
        while not self._empty_log():
            if time.monotonic() > deadline:
                raise StoreError(f"Another process has been reading {self._folder} for {_BUSY_SECONDS} seconds.")
            time.sleep(0.01)

    def close(self) -> None:
        with self._lock:
            if self._db is not None:
                self._db.close()
            self._db, self._on_disk, self._is_exclusive = None, False, False

    def _empty_log(self) -> bool:
        with self._connected(write=True) as db, _waiting(db, _SCRUB_SECONDS):
            return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    @contextmanager
    def _transaction(self, write: bool, durable: bool, patience: float | None = None) -> Iterator[Connection]:
        with self._lock:
            if self._db is not None and self._db.conn.in_transaction:
                yield self._db
                return
            with self._connected(write) as db:
                if write:
                    db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                try:
                    # A deferred transaction that later writes fails at once if another process got there first.
                    with nullcontext() if patience is None else _waiting(db, patience):
                        db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                    yield db
                    db.commit()
                finally:
                    db.rollback()

    @contextmanager
    def _connected(self, write: bool) -> Iterator[Connection]:
        with self._lock:
            try:
                yield self._connect(create=write)
            except (sqlite3.ProgrammingError, sqlite3.IntegrityError):
                raise
            except (sqlite3.DatabaseError, OSError) as error:
                raise self._explain(error, write) from error
            finally:
                if self._is_exclusive:
                    self.close()

    def _connect(self, create: bool) -> Connection:
        """Until the first write, an empty database in RAM stands in, so that reading creates nothing."""
        if self._db is not None and self._on_disk:
            return self._db
        is_there = holds_store(self._folder)
        on_disk = is_there or create
        if self._db is not None and not on_disk:
            return self._db
        self.close()
        try:
            with being_made(self._folder) if create and not is_there else nullcontext():
                self._db = self._open(on_disk)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE):
                raise
            # A full disk has no room for the file by which processes share the log. They take turns, then.
            self._db, self._is_exclusive = self._open(on_disk, exclusive=True), True
        self._on_disk = on_disk
        return self._db

    def _open(self, on_disk: bool, exclusive: bool = False) -> Connection:
        target = self._folder / DATABASE if on_disk else ":memory:"
        connection = sqlite3.connect(target, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            if exclusive:
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            db = Connection(connection, execute_plugins=False)
            db.execute("PRAGMA secure_delete = ON")
            if not is_current(db, self._folder):
                if on_disk and not db.table_names():
                    keep_private(self._folder)
                _enable_wal(db)
                migrate(db, self._folder)
            db.execute("PRAGMA foreign_keys = ON")  # Only now, as a migration may replace a table.
        except BaseException:
            connection.close()
            raise
        return db

    def _explain(self, error: Exception, write: bool) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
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
def _waiting(db: Connection, seconds: float) -> Iterator[None]:
    db.execute(f"PRAGMA busy_timeout = {int(seconds * 1000)}")
    try:
        yield
    finally:
        db.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")


def _enable_wal(db: Connection) -> None:
    # SQLite does not wait for the lock that this needs, and several processes may create one store at once.
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


# A connection that crosses a fork can corrupt its database, so each is closed first, and reopens when next used.
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_registry_lock = threading.Lock()
_held: list[Database] = []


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
