"""The pool of connections, and what a failure means. No statement waits for a silent server for long."""

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool

from ...domain.errors import StoreError
from ...util.forks import renew_in_children
from ..sql import Busy
from .address import CONNECT_SECONDS, Address
from .dialect import ADAPTERS

SILENT_SECONDS = 10.0
# The server ends a write whose worker has been silent this long, so that a frozen worker cannot stop the rest.
STALLED_SECONDS = 20
_MOST_CONNECTIONS = 8
_IDLE_SECONDS = 60

T = TypeVar("T")


def next_wait(deadline: float) -> int:
    """In milliseconds. A lock is awaited a little at a time, to tell a busy server from one that has stopped."""
    return max(round(min(deadline - time.monotonic(), SILENT_SECONDS / 2) * 1000), 1)


class Connection(psycopg.Connection[Any]):
    # TCP's own time-outs do not notice a server or a proxy that has stopped, while its machine still answers.
    patience = SILENT_SECONDS
    pool: ConnectionPool[Any]
    # For the transaction in hand, if it found an older store. See `migrations.stand_ins`.
    stand_ins = ""

    @cached_property
    def kept_cursor(self) -> psycopg.Cursor[Any]:
        """For a statement that is run over and over. It remembers how to read that statement's columns."""
        return self.cursor(binary=True)

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        return super().wait(gen, interval, self.patience if timeout is None else timeout)


class Connections:
    """After any failure the pool is dropped. The next call then connects by itself, so it fails at once and with the
    cause, or works, where a pool would wait out its back-off.
    """

    def __init__(self, address: Address, on_connecting: Callable[[Connection], None]) -> None:
        self._address, self._on_connecting = address, weakref.WeakMethod(on_connecting)
        self._options: dict[str, Any] = dict(address.options)
        self._options.update(autocommit=True, context=ADAPTERS, cursor_factory=psycopg.RawCursor)
        self._pool: ConnectionPool[Any] | None = None
        self._made: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._lock = threading.Lock()
        # When the server was last found to be out of reach, and the message.
        self._outage = -1.0, ""
        renew_in_children(self)

    def renew(self) -> None:
        """A forked child must neither use its parent's sockets, nor keep them open when the parent dies."""
        _inherited.append(self._pool)
        with open(os.devnull, "rb") as nothing:  # noqa: PTH123
            for connection in self._made:
                with suppress(psycopg.Error):
                    os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
        self._pool, self._made, self._lock = None, weakref.WeakSet(), threading.Lock()

    def take(self, first: Callable[[Connection], T], *, again: bool = True) -> tuple[Connection, T]:
        """With what `first` makes of it. That is tried `again` if the server has closed the connection meanwhile."""
        pool, connection = self._pool or self._open(), None
        try:
            connection = pool.getconn()
            connection.pool, connection.patience = pool, SILENT_SECONDS
            return connection, first(connection)
        except psycopg.Error as error:
            is_gone, failure = connection is None or connection.closed, self.explain(error, connection)
            if connection is None:
                self._drop(pool)
            else:
                self.give_back(connection)
            if not (again and is_gone):
                raise failure from None
        except BaseException:
            if connection is not None:
                self.give_back(connection)
            raise
        return self.take(first, again=False)

    def run(self, work: Callable[[Connection], T]) -> T:
        """As `take`, for work that needs the connection no longer."""
        connection, done = self.take(work)
        self.give_back(connection)
        return done

    def give_back(self, connection: Connection) -> None:
        if connection.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            connection.patience = SILENT_SECONDS
            with suppress(psycopg.Error):
                connection.rollback()
        if connection.pgconn.transaction_status == TransactionStatus.IDLE:
            connection.pool.putconn(connection)
        else:
            connection.close()
            self._drop(connection.pool)

    def require_no_outage(self, since: float) -> None:
        """For a thread that has waited behind another, so that their time-outs do not add up."""
        if self._outage[0] > since:
            raise StoreError(self._outage[1])

    def explain(self, error: psycopg.Error, connection: Connection | None) -> StoreError:
        """A server's details may quote a row, so they are left out."""
        place, cause = f"the store at {self._address.shown}", error.diag.message_primary or " ".join(str(error).split())
        if isinstance(error, errors.LockNotAvailable):
            return Busy(f"Cannot write to {place}: another worker holds it. Try again when that has finished.")
        if connection and not connection.closed and connection.pgconn.transaction_status == TransactionStatus.ACTIVE:
            message = f"Cannot reach {place}: no answer came in {connection.patience:g} seconds. Check the server."
            self._outage = time.monotonic(), message
            return StoreError(message)
        if connection is None or connection.closed:
            return StoreError(f"Cannot reach {place}: {cause.rstrip('.?')}. Check the URL and the server.")
        advice = "The server's log may say more."
        if isinstance(error, errors.InsufficientPrivilege | errors.ReadOnlySqlTransaction):
            advice = "Grant this role what docs/fleet.md lists, or connect once as the owner, who sets the store up."
        return StoreError(f"Cannot use {place}: {cause}. {advice}")

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.close(CONNECT_SECONDS + 1)

    def __del__(self) -> None:
        """A pool and its connections refer to each other, and the server has too few to wait for a collection."""
        if self._pool is not None and not sys.is_finalizing():
            self._drop(self._pool)

    def _drop(self, pool: ConnectionPool[Any]) -> None:
        if self._pool is pool:
            self._pool = None
            with suppress(RuntimeError):  # Closing waits for its threads, which may be waiting for the server.
                threading.Thread(target=pool.close, args=[CONNECT_SECONDS + 1], daemon=True).start()

    def _open(self) -> ConnectionPool[Any]:
        began = time.monotonic()
        with self._lock:
            if pool := self._pool:
                return pool
            self.require_no_outage(began)
            connection = None
            try:
                self._made.add(connection := Connection.connect(**self._options))
                # A pooler gives a process number of its own, and the next transaction may go to another process.
                own_process = connection.execute("SELECT pg_backend_pid()").fetchall()[0][0]
                if own_process != connection.info.backend_pid:
                    self._options["prepare_threshold"] = connection.prepare_threshold = None
                if on_connecting := self._on_connecting():
                    on_connecting(connection)
            except psycopg.Error as error:
                self._outage = time.monotonic(), str(failure := self.explain(error, connection))
                raise failure from None
            finally:
                if connection is not None:
                    connection.close()
            self._pool = pool = ConnectionPool(
                connection_class=Connection,
                kwargs=self._options,
                configure=self._made.add,
                min_size=1,
                max_size=_MOST_CONNECTIONS,
                timeout=CONNECT_SECONDS,
                max_idle=_IDLE_SECONDS,
                num_workers=1,
                open=True,
            )
            return pool


# Collecting a parent's pool would take locks that its threads may have held at the fork.
_inherited: list[object] = []
