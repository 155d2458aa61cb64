"""A user's PostgreSQL database. Importing this needs the extra `fleet`."""

import math
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from ..util.digest import digest
from ..util.forks import renew_in_children
from .database import LOOKUP_SECONDS, MAX_SPELLINGS, Column, Database, Rows, Session, cases, quoted_name
from .errors import DatabaseError, QueryRejected
from .postgres_address import Options, locator_of

_CONNECT_SECONDS = 5
# After a failure to connect, calls fail at once for this long, so that their waits do not add up.
_OUTAGE_SECONDS = 2
_MOST_IDLE = 2
# Classes of SQLSTATE: not supported, cardinality, data, transaction state, schema name, syntax, and RAISE.
_FAULTS_OF_A_QUERY = "0A", "21", "22", "25", "3F", "42", "P0"

_DEFINITIONS = """
SELECT c.oid::regclass::text, c.relnamespace::regnamespace::text,
    CASE WHEN c.relkind IN ('v', 'm') THEN pg_get_viewdef(c.oid) END,
    ARRAY(SELECT format('%I %s %s %s', attname, format_type(atttypid, atttypmod), attnotnull,
        attcollation::regcollation)
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
FROM pg_class c WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND
"""
# A query locks all that it reads, through views too. Partitions come and go with the data, so their parent stands in.
_LOCKED = """
WITH locked AS (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation')
SELECT relation FROM locked WHERE relation >= 16384 AND NOT EXISTS (
    SELECT FROM pg_inherits WHERE inhrelid = locked.relation AND inhparent IN (SELECT relation FROM locked))
"""
_COLUMN = """
SELECT attrelid::regclass::text, attname::text FROM pg_attribute
WHERE attrelid = coalesce(to_regclass($1), to_regclass($2)) AND attname = $3 AND attnum > 0 AND NOT attisdropped
"""
_VOLATILE = """
SELECT proname::text FROM pg_proc WHERE proname = ANY($1::name[]) AND provolatile = 'v'
    AND prorettype <> 'trigger'::regtype AND NOT 'internal'::regtype = ANY(proargtypes)
    AND NOT (pronamespace = 'pg_catalog'::regnamespace
        AND proname ~ '^(random|gen_random_uuid|clock_timestamp|timeofday|pg_.*_size)$')
"""


class _Connection(psycopg.Connection[Any]):
    # TCP's own time-outs do not notice a server or a proxy that has stopped, while its machine still answers.
    patience: float = _CONNECT_SECONDS

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        return super().wait(gen, interval, self.patience if timeout is None else timeout)


class PostgresDatabase(Database):
    dialect = "postgres"

    def __init__(self, options: Options) -> None:
        self.locator = locator_of(options)
        self.options = options
        self._idle: list[_Connection] = []
        self._outage = -math.inf, ""
        renew_in_children(self)

    def renew(self) -> None:
        """psycopg does not end a connection that it collects in a child, so the parent's go on working."""
        self._idle = []

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """As Python ends, it may have cleared this module's names."""
        while self._idle and not is_finalizing():
            self._idle.pop().close()

    @contextmanager
    def session(self, seconds: float) -> Iterator["PostgresSession"]:
        try:
            session = self._begin(seconds)
            try:
                yield session
            finally:
                self._give_back(session.connection)
        except psycopg.Error as error:
            raise DatabaseError(self._explain(error)) from None

    def version_of(self, table: str) -> str | None:
        with self.session(LOOKUP_SECONDS) as session:
            return next(iter(session.versions("c.oid = to_regclass($1)", table).values()), None)

    def _begin(self, seconds: float) -> "PostgresSession":
        with suppress(IndexError, psycopg.Error):  # There is none, or the server has closed it.
            return PostgresSession(self._idle.pop(), seconds)
        since, message = self._outage
        if time.monotonic() < since + _OUTAGE_SECONDS:
            raise DatabaseError(message)
        options: dict[str, Any] = {"connect_timeout": _CONNECT_SECONDS, "fallback_application_name": "kvmemory"}
        options |= self.options | {"client_encoding": "utf8"}
        try:
            # A pooler may not keep prepared statements. A raw cursor leaves the % of a pattern alone.
            made = _Connection.connect(
                **options, autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor
            )
            return PostgresSession(made, seconds)
        except psycopg.Error as error:
            self._outage = time.monotonic(), self._explain(error)
            raise

    def _give_back(self, connection: _Connection) -> None:
        if connection.pgconn.transaction_status != TransactionStatus.ACTIVE:
            with suppress(psycopg.Error):
                connection.execute("ROLLBACK")
        if connection.pgconn.transaction_status == TransactionStatus.IDLE and len(self._idle) < _MOST_IDLE:
            self._idle.append(connection)
        else:
            connection.close()

    def _explain(self, error: psycopg.Error) -> str:
        cause = error.diag.message_primary or " ".join(str(error).split())
        return f"The database {self.locator} cannot be read: {cause.rstrip('.?')}."


class PostgresSession(Session):
    def __init__(self, connection: _Connection, seconds: float) -> None:
        super().__init__(seconds)
        self.connection = connection
        connection.patience = _CONNECT_SECONDS
        try:
            connection.execute(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL standard_conforming_strings = on; "
                f"SET LOCAL cursor_tuple_fraction = 1; {self._time_limit()}; SAVEPOINT unused"
            )
        except BaseException:
            connection.close()
            raise

    def versions(self, condition: str, *values: str) -> dict[str, str]:
        tables = self.connection.execute(_DEFINITIONS + condition, values)
        return {name: digest(*definition) for name, *definition in tables}

    def schemas(self) -> dict[str, str]:
        return self.versions(f"c.oid IN ({_LOCKED})")

    def column(self, table: str, name: str) -> Column | None:
        in_schema = ".".join(map(quoted_name, table.split(".", 1)))
        found = self.connection.execute(_COLUMN, (quoted_name(table), in_schema, name)).fetchone()
        return Column(found[0], quoted_name(found[1])) if found else None

    def equal(self, column: Column, value: str) -> list[Any]:
        try:
            with self.connection.transaction():  # The value may not be of the column's type.
                return self._values(f"SELECT {column.name} FROM {column.table} WHERE {column.name} = $1 LIMIT 1", value)
        except QueryRejected:
            return []

    def alike(self, column: Column, value: str) -> list[str]:
        text = f"{column.name}::text"
        select = f'SELECT DISTINCT {text} COLLATE "C" FROM {column.table} WHERE'
        if value.isascii():
            return self._values(f"{select} lower({text}) = lower($1) LIMIT {MAX_SPELLINGS + 1}", value)
        pattern = "".join(f"(?:{'|'.join(map(re.escape, cases(letter)))})" for letter in value)
        return self._values(f'{select} {text} COLLATE "C" ~ $1 LIMIT {MAX_SPELLINGS + 1}', f"^{pattern}$")

    def _run(self, query: str, max_rows: int) -> Rows:
        self.connection.execute("ROLLBACK TO unused")  # Drops the last query's cursor and locks, but not the snapshot.
        with self._explaining(has_run=False):
            self._refuse_side_effects(query)
            # A cursor takes only a query that writes nothing, and the binary protocol only one statement.
            self.connection.execute(f"DECLARE answer NO SCROLL CURSOR FOR {query}", binary=True)
        with self._explaining(has_run=True):
            stream: Any = self.connection.cursor().stream(f"FETCH {max_rows + 1} FROM answer")
            with closing(stream):
                return self._collect(stream, max_rows)

    def _refuse_side_effects(self, query: str) -> None:
        """A read-only transaction still lets a function end sessions, take locks or write files."""
        from ..text.sql_parsing import called_names

        names = called_names(query)
        if names is None:
            raise QueryRejected("it has an unclosed quote or comment, or a name with Unicode escapes")
        if names and (found := self.connection.execute(_VOLATILE, [names]).fetchone()):
            raise DatabaseError(f"The function {found[0]} is VOLATILE, so it may have side effects and is not run.")

    def _values(self, query: str, value: str) -> list[Any]:
        with self._explaining(has_run=True):
            return [row[0] for row in self._collect(self.connection.execute(query, [value]), MAX_SPELLINGS)]

    def _time_limit(self) -> str:
        seconds = min(max(self._seconds_left(), 0.001), 10**6)
        self.connection.patience = seconds + _CONNECT_SECONDS
        return f"SET LOCAL statement_timeout = {math.ceil(seconds * 1000)}"

    @contextmanager
    def _explaining(self, *, has_run: bool) -> Iterator[None]:
        try:
            self.connection.execute(self._time_limit())
            yield
        except errors.QueryCanceled:
            raise self._out_of_time() from None
        except errors.InsufficientPrivilege:  # The query may be right, and the role too weak.
            raise
        except psycopg.Error as error:
            if (error.sqlstate or "").startswith(_FAULTS_OF_A_QUERY):
                raise QueryRejected(error.diag.message_primary or "", has_run=has_run) from None
            raise
