"""A fleet's database. Readers never wait. Writers take turns within a namespace: see `locks.py`."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakMethod

from psycopg.errors import LockNotAvailable

from ...domain.errors import StoreError
from ...util import clock
from ...util.forks import renew_in_children
from ..sql import LATEST, Count, ReadOnly, Values
from . import locks
from .address import Address
from .connections import STALLED_SECONDS, Connection, Connections, next_wait
from .dialect import statement, stored
from .migrations import is_older, open_store, require_current, stand_ins, upgrade
from .transaction import FleetTransaction, FleetWrite

_BUSY_SECONDS = 60
_BULK_SECONDS = 600
# The tables' queries are written for SQLite's way: by index, and joined in the order given. A plan that suited a
# table while it was nearly empty would else be kept all through an import.
_PLANNING = "enable_seqscan", "enable_hashjoin", "enable_mergejoin", "jit"


class _Open(threading.local):
    transaction: FleetTransaction | None = None
    # Connecting then makes no store where there is none.
    must_exist = False


class FleetDatabase:
    def __init__(self, address: Address) -> None:
        self._address, self.schema = address, f'"{address.schema}"'
        self._connections = Connections(address, self._on_connecting)
        # What every exchange with the server starts by reading, for `_note`.
        self.heading = f"kvmemory_store.id, format, erasures, {self.schema}.clock()"
        self._settings = f"SET LOCAL search_path = {self.schema}; SET LOCAL join_collapse_limit = 1; " + "".join(
            f"SET LOCAL {setting} = off; " for setting in _PLANNING
        )
        self.id, self._is_read_only, self._format = "", False, 0
        # The server's time, less this machine's monotonic clock.
        self._origin = 0.0
        self._purges: list[WeakMethod[Callable[[], None]]] = []
        self._erasures: int | None = None
        self._is_purge_due = False
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self._open = _Open()
        self._turns = locks.Turns(self._address.shown)

    def reading(self) -> AbstractContextManager[FleetTransaction]:
        return self._transaction(self._open.transaction or FleetTransaction(self._connections, self._begin_read))

    @contextmanager
    def writing(self, *namespaces: str, durable: bool = True, patience: float | None = None) -> Iterator[FleetWrite]:
        if isinstance(outer := self._open.transaction, FleetWrite):
            if namespaces:
                outer.widen(namespaces)
            yield outer
            return
        began, patience = time.monotonic(), _BUSY_SECONDS if patience is None else patience
        with self._turns.taking(namespaces, began + patience):
            self._connections.require_no_outage(began)
            begin = partial(self._begin_write, namespaces, durable, began + patience)
            db = FleetWrite(self._connections, begin, self.schema, namespaces, patience)
            with self._transaction(db, purge=False):
                _ = db.connection
                yield db
        self._purge_if_due()

    @contextmanager
    def in_bulk(self, *namespaces: str) -> Iterator[FleetWrite]:
        with self.writing(*namespaces) as db:
            db.widen(namespaces)
            db.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{_BULK_SECONDS}s'")
            db.connection.patience = _BULK_SECONDS
            yield db

    def alone(self, query: str, values: Values = ()) -> list[Any] | None:
        """The row of a statement that starts with the `heading`, without that. None inside a transaction.

        None on an older store, too. It takes one round trip, and names its tables with their `schema`.
        """
        if self._open.transaction:
            return None

        def read(connection: Connection) -> Any:
            if is_older(self._format):
                return None
            return connection.kept_cursor.execute(*statement(query, values)).fetchall()[0]

        if (row := self._connections.run(read)) is None:
            return None
        self._note(*row[:4])
        self._purge_if_due()
        return list(row[4:])

    def after_erasures(self, purge: Callable[[], None]) -> None:
        self._purges.append(WeakMethod(purge))

    def skew(self) -> float:
        self._connect()
        return self.clock() - clock.now()

    def clock(self) -> float:
        """The server's time, reckoned from its latest answer. It is never ahead of the truth."""
        return self._origin + time.monotonic()

    def count(self, counts: Sequence[Count], patience: float) -> None:
        """It takes no turn, and locks its rows for no longer than its one statement."""
        query = f"""
            INSERT INTO {self.schema}.counters AS old SELECT item ->> 0, item ->> 1, (item ->> 2)::float8
            FROM set_config('synchronous_commit', $2, true) AS syncing, set_config('lock_timeout', $3, true) AS waiting,
                json_array_elements($1::json) AS given (item)
            ON CONFLICT ({self.schema}.digest_of(namespace), name) DO UPDATE SET value = CASE
                WHEN old.name ^@ '{LATEST}' THEN greatest(old.value, excluded.value) ELSE old.value + excluded.value
            END
        """
        rows = json.dumps([[stored(namespace), *rest] for namespace, *rest in sorted(counts)])

        def add(connection: Connection) -> None:
            self._refuse_if_read_only(connection)
            connection.execute(query, [rows, "off", f"{max(round(patience * 1000), 1)}"])

        self._connections.run(add)

    def surveying(self) -> AbstractContextManager[object]:
        return nullcontext()

    def between_writes(self) -> AbstractContextManager[object]:
        return self.reading()

    def require_writable(self) -> None:
        with self.reading() as db:
            _ = db.connection
            self._refuse_if_read_only(db)
        if is_older(self._format):
            with self.writing():
                pass

    def require_existing(self) -> None:
        self._open.must_exist = True
        try:
            self._connect()
        finally:
            self._open.must_exist = False

    def size(self) -> int:
        query = """
            SELECT used + (
                SELECT sum(pg_total_relation_size(oid)) FROM pg_class
                WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r'
            ) FROM disk
        """
        with self.reading() as db:
            return int(db.execute(query).fetchone()[0])

    def scrub(self, compact: bool) -> None:
        """The server passes over the tables of which this role is not the owner."""
        query = "SELECT tablename FROM pg_tables WHERE schemaname = $1 AND tablename != 'kvmemory_store'"

        def vacuum(connection: Connection) -> None:
            connection.patience = _BULK_SECONDS
            for (table,) in connection.execute(query, [self._address.schema]).fetchall():
                connection.execute(f'VACUUM (ANALYZE, SKIP_LOCKED) {self.schema}."{table}"')

        if compact:
            self._connections.run(vacuum)

    def mend(self, repair: bool) -> None:
        """The server's pages and indexes are its operator's to check."""

    def close(self) -> None:
        self._connections.close()

    @contextmanager
    def _transaction(self, db: FleetTransaction, purge: bool = True) -> Iterator[FleetTransaction]:
        if (outer := self._open.transaction) is db:
            yield db
            return
        self._open.transaction = db
        try:
            yield db
            db.commit()
        finally:
            self._open.transaction = outer
            db.end()
        if purge:
            self._purge_if_due()

    def _connect(self) -> None:
        """Beginning a transaction connects, and reads the `heading`."""
        with self.reading() as db:
            _ = db.connection

    def _on_connecting(self, connection: Connection) -> None:
        query = "SELECT pg_is_in_recovery(), current_setting('server_encoding'), current_setting('server_version_num')"
        (is_standby, encoding, version), shown = connection.execute(query).fetchall()[0], self._address.shown
        if is_standby:
            raise StoreError(f"{shown} is a standby, which may lag behind set_version. Name the primary server.")
        if encoding != "UTF8" or int(version) < 13_00_00:
            raise StoreError(
                f"{shown} is PostgreSQL {int(version) // 10_000}, in {encoding}. Use 13 or later, and create the "
                "database with ENCODING 'UTF8' TEMPLATE template0."
            )
        self._format = open_store(connection, self._address, may_make=not self._open.must_exist)
        self._is_read_only = self._may_only_read(connection)
        self._erasures = None

    def _begin_read(self, connection: Connection) -> None:
        self._begin(connection, f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {self._settings}")

    def _begin_write(self, namespaces: Sequence[str], durable: bool, deadline: float, connection: Connection) -> None:
        self._refuse_if_read_only(connection)
        syncing = (
            "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
            if durable
            else "SET LOCAL synchronous_commit = off"
        )
        while True:
            opening = f"""
                BEGIN ISOLATION LEVEL READ COMMITTED; {self._settings} {syncing};
                SET LOCAL idle_in_transaction_session_timeout = '{STALLED_SECONDS}s';
                SET LOCAL lock_timeout = {next_wait(deadline)};
                {locks.statements(self.schema, namespaces)}; SET LOCAL lock_timeout = 0;
            """
            try:
                if not is_older(self._begin(connection, opening)):
                    return
                connection.rollback()
                upgrade(connection, self._address)
            except LockNotAvailable:
                if time.monotonic() >= deadline:
                    raise
                connection.rollback()

    def _begin(self, connection: Connection, opening: str) -> int:
        """Returns the store's format."""
        cursor = connection.execute(f"{opening} SELECT {self.heading} FROM kvmemory_store", prepare=False)
        store_id, version, erasures, microseconds = cursor.set_result(-1).fetchall()[0]
        self._note(store_id, version, erasures, microseconds)
        connection.stand_ins = stand_ins(version, self._address)
        return int(version)

    def _note(self, store_id: str, version: int, erasures: int, microseconds: int) -> None:
        require_current(version, self._address)
        self.id, self._format, self._origin = store_id, version, microseconds / 1e6 - time.monotonic()
        if erasures != self._erasures:  # A restore sets it back.
            self._erasures, self._is_purge_due = erasures, True

    def _purge_if_due(self) -> None:
        if self._is_purge_due and not self._open.transaction:
            self._is_purge_due = False
            try:
                for purge in filter(None, (reference() for reference in self._purges)):
                    purge()
            except StoreError:  # The call in hand has succeeded. The next tries again.
                self._is_purge_due = True

    def _may_only_read(self, db: Connection | FleetTransaction) -> bool:
        query = f"""
            SELECT current_setting('default_transaction_read_only') = 'on'
                OR NOT has_table_privilege('{self.schema}.entries', 'INSERT')
        """
        return bool(db.execute(query).fetchall()[0][0])

    def _refuse_if_read_only(self, db: Connection | FleetTransaction) -> None:
        """It asks again, since a grant may have come meanwhile."""
        self._is_read_only = self._is_read_only and self._may_only_read(db)
        if self._is_read_only:
            raise ReadOnly(f"This worker may only read the store at {self._address.shown}. Use a role that may write.")
