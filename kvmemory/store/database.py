"""The connection and its transactions. Threads take turns on one connection; SQLite orders the processes."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import sqlite_utils

from ..errors import StoreError
from .migrations import is_current, migrate

_FILE = "memory.db"
_BUSY_SECONDS = 60


class Database:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.RLock()
        self._db: sqlite_utils.Database | None = None
        self._on_disk = False
        with _registry_lock:
            _databases.add(self)

    def reading(self) -> AbstractContextManager[sqlite_utils.Database]:
        return self._transaction(write=False, durable=False)

    def writing(self, *, durable: bool = True) -> AbstractContextManager[sqlite_utils.Database]:
        """What is not `durable` is not synced, so a power cut may lose it, though never half of it."""
        return self._transaction(write=True, durable=durable)

    def close(self) -> None:
        with self._lock:
            if self._db is not None:
                self._db.close()
            self._db, self._on_disk = None, False

    @contextmanager
    def _transaction(self, write: bool, durable: bool) -> Iterator[sqlite_utils.Database]:
        with self._lock:
            if self._db is not None and self._db.conn.in_transaction:
                yield self._db
                return
            try:
                db = self._connect(create=write)
                if write:
                    db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                try:
                    # A deferred transaction that later writes fails at once if another process got there first.
                    db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                    yield db
                    db.commit()
                finally:
                    db.rollback()
            except (sqlite3.ProgrammingError, sqlite3.IntegrityError):
                raise
            except (sqlite3.DatabaseError, OSError) as error:
                raise self._explain(error, write) from error

    def _connect(self, create: bool) -> sqlite_utils.Database:
        """Until the first write, an empty database in RAM stands in, so that reading creates nothing."""
        if self._db is not None and self._on_disk:
            return self._db
        on_disk = create or self._exists()
        if self._db is not None and not on_disk:
            return self._db
        self.close()
        if create:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        target = self._folder / _FILE if on_disk else ":memory:"
        connection = sqlite3.connect(target, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            db = sqlite_utils.Database(connection, execute_plugins=False)
            db.execute("PRAGMA foreign_keys = ON")
            db.execute("PRAGMA secure_delete = ON")
            if not is_current(db, self._folder):
                _enable_wal(db)
                migrate(db, self._folder)
        except BaseException:
            connection.close()
            raise
        self._db, self._on_disk = db, on_disk
        return db

    def _exists(self) -> bool:
        try:
            (self._folder / _FILE).stat()
        except FileNotFoundError:
            return False
        return True

    def _explain(self, error: Exception, write: bool) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        advice = "Choose a folder that you may write to, on a disk with room."
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            advice = f"Restore {_FILE} from a backup, or choose another folder."
        elif code == sqlite3.SQLITE_BUSY:
            advice = f"Another process has held it for {_BUSY_SECONDS} seconds. Try again when it has finished."
        cause = getattr(error, "strerror", None) or error
        return StoreError(f"Cannot {'write to' if write else 'open'} the store at {self._folder}: {cause}. {advice}")


def _enable_wal(db: sqlite_utils.Database) -> None:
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
