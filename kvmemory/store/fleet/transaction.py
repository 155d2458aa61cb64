"""PostgreSQL's side of `sql.py`: a transaction, and search lists as rows of an index."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import Any

import numpy as np
import psycopg
from numpy.typing import NDArray
from psycopg.errors import LockNotAvailable

from ...domain.errors import StoreError
from ..sql import Cursor, Values
from . import locks
from .connections import Connection, Connections, next_wait
from .dialect import statement

_ROWS_AT_ONCE = 200
_TERMS_AT_ONCE = 20_000
# The server has room for only so many locks.
_MOST_NAMESPACES = 16


class FleetTransaction:
    """It takes a connection only when it is first needed."""

    def __init__(self, connections: Connections, begin: Callable[[Connection], None]) -> None:
        self._connections, self._begin = connections, begin
        self._connection: Connection | None = None
        # A failed statement spoils the whole transaction, even if its caller goes on.
        self._failure: StoreError | None = None

    @property
    def connection(self) -> Connection:
        if self._failure:
            raise self._failure
        if self._connection is None:
            try:
                self._connection = self._connections.take(self._begin)[0]
            except StoreError as error:
                self._failure = error
                raise
        return self._connection

    def execute(self, query: str, values: Values = (), /) -> Cursor:
        try:
            return self.connection.execute(*statement(self._shown(query), values), binary=True)
        except psycopg.Error as error:
            raise self._failed(error) from None

    def execute_many(self, query: str, rows: Iterable[Values]) -> None:
        statements = (statement(query, row) for row in rows)
        try:
            while batch := list(islice(statements, _ROWS_AT_ONCE)):
                if len(batch) == 1:
                    self.connection.execute(*batch[0])
                else:
                    self.connection.cursor().executemany(batch[0][0], [values for _, values in batch])
        except psycopg.Error as error:
            raise self._failed(error) from None

    def add_row(self, query: str, values: Values) -> int:
        return int(self.execute(f"{query} RETURNING number", values).fetchone()[0])

    def stream(self, query: str, values: Values = ()) -> Iterator[Any]:
        size = _ROWS_AT_ONCE if psycopg.capabilities.has_stream_chunked() else 1
        asked = statement(self._shown(query), values)
        try:
            with closing(rows := self.connection.cursor().stream(*asked, binary=True, size=size)):  # type: ignore[type-var]
                yield from rows
        except psycopg.Error as error:
            raise self._failed(error) from None

    def listings(self, table: str) -> "RowListings":
        return RowListings(self, table)

    def now(self) -> float:
        return float(self.execute("SELECT clock()").fetchone()[0] / 1e6)

    def rewrite(self, table: str) -> None:
        """Deleted rows are the server's to vacuum."""

    def commit(self) -> None:
        if self._connection is not None and not self._failure:
            with suppress(psycopg.Error):
                self._connection.commit()

    def end(self) -> None:
        """Undoes what has not been committed."""
        connection, self._connection = self._connection, None
        self._failure = StoreError("The transaction has ended.")
        if connection is not None:
            self._connections.give_back(connection)

    def _shown(self, query: str) -> str:
        """On an older store, which is only read, it goes to stand-ins for the tables."""
        if not (stand_ins := self.connection.stand_ins):
            return query
        before, recursive, rest = query.partition("WITH RECURSIVE")
        return f"WITH RECURSIVE {stand_ins}, {rest}" if recursive else f"WITH {stand_ins} {before}"

    def _failed(self, error: psycopg.Error) -> StoreError:
        self._failure = self._connections.explain(error, self._connection)
        return self._failure


class FleetWrite(FleetTransaction):
    """It begins with the locks of its `namespaces`, or without any with that of the whole store."""

    def __init__(
        self,
        connections: Connections,
        begin: Callable[[Connection], None],
        schema: str,
        namespaces: Collection[str],
        patience: float,
    ) -> None:
        super().__init__(connections, begin)
        self._schema, self._patience = schema, patience
        self._namespaces = set(namespaces)
        self._has_all = self._has_disk = not namespaces

    def may_write(self, namespace: str) -> bool:
        if self._has_all or namespace in self._namespaces:
            return True
        if len(self._namespaces) >= _MOST_NAMESPACES:
            return False
        key = locks.key_of(self._schema, namespace)
        (is_free,) = self.execute("SELECT pg_try_advisory_xact_lock(?)", [key]).fetchone()
        if is_free:
            self._namespaces.add(namespace)
        return bool(is_free)

    def lock_disk(self) -> None:
        if not self._has_disk:
            self._wait_for(locks.disk(self._schema))
            self._has_disk = True

    def widen(self, namespaces: Collection[str]) -> None:
        """To these too, or without any to the whole store.

        That is out of the locks' order. If two writes then wait for each other, the server undoes one, which raises.
        """
        if self._has_all or (namespaces and self._namespaces.issuperset(namespaces)):
            return
        self._wait_for(locks.statements(self._schema, namespaces))
        self._namespaces.update(namespaces)
        self._has_all = not namespaces

    def commit(self) -> None:
        try:
            self.connection.commit()
        except psycopg.Error as error:
            raise StoreError(f"{self._failed(error)} The write may have been kept, and can be repeated.") from None

    def _wait_for(self, lock: str) -> None:
        deadline = time.monotonic() + self._patience
        opening = "SAVEPOINT waiting"
        while True:
            waiting = f"SET LOCAL lock_timeout = {next_wait(deadline)}; {lock}; SET LOCAL lock_timeout = 0"
            try:
                self.connection.execute(f"{opening}; {waiting}; RELEASE waiting", prepare=False)
                return
            except psycopg.Error as error:
                if not isinstance(error, LockNotAvailable) or time.monotonic() >= deadline:
                    raise self._failed(error) from None
            opening = "ROLLBACK TO waiting"


class RowListings:
    def __init__(self, db: FleetTransaction, table: str) -> None:
        self._db, self._index, self._counts = db, f"{table}_index", f"{table}_terms"

    def enter(self, listings: Sequence[tuple[int, list[int]]], counts: Mapping[int, int], step: int) -> None:
        pairs = "SELECT * FROM unnest(?::bigint[], ?::bigint[])"
        tally = f"""
            INSERT INTO {self._counts} AS old {pairs}
            ON CONFLICT (term) DO UPDATE SET count = old.count + excluded.count
        """
        self._in_pairs(tally, ((term, step * count) for term, count in counts.items()))
        postings = ((term, row) for row, terms in listings for term in terms)
        if step > 0:
            self._in_pairs(f"INSERT INTO {self._index} {pairs} ON CONFLICT DO NOTHING", postings)
        else:
            self._in_pairs(f"DELETE FROM {self._index} WHERE (term, listing) IN ({pairs})", postings)
            query = f"DELETE FROM {self._counts} WHERE term = ANY(?::bigint[]) AND count <= 0"
            self._db.execute(query, [_array(counts)])

    def counts(self, terms: Sequence[int] | None) -> dict[int, int]:
        query = f"SELECT term, count FROM {self._counts}"
        if terms is None:
            return dict(self._db.stream(query))
        return dict(self._db.execute(f"{query} WHERE term = ANY(?::bigint[])", [_array(terms)]).fetchall())

    def rows(self, wanted: Sequence[tuple[int, int | None]]) -> Iterator[NDArray[np.int64]]:
        """All in one round trip."""
        query = f"""
            SELECT (
                SELECT string_agg(int8send(listing), '')
                FROM (SELECT listing FROM {self._index} WHERE term = wanted ORDER BY listing DESC LIMIT most) AS newest
            ) FROM unnest(?::bigint[], ?::bigint[]) WITH ORDINALITY AS asked (wanted, most, place) ORDER BY place
        """
        values = [_array(term for term, _ in wanted), _array("NULL" if most is None else most for _, most in wanted)]
        lists = self._db.execute(query, values)
        return (np.frombuffer(packed or b"", ">i8")[::-1].astype(np.int64) for (packed,) in lists)

    def have_sums(self, sums: Mapping[int, int]) -> bool:
        return dict(self._db.stream(f"SELECT term, sum(listing)::bigint FROM {self._index} GROUP BY term")) == sums

    def clear(self) -> None:
        for table in self._index, self._counts:
            self._db.execute(f"DELETE FROM {table}")

    def purge(self) -> None:
        """Deleted rows are the server's to vacuum."""

    def _in_pairs(self, query: str, pairs: Iterable[tuple[int, int]]) -> None:
        ordered = iter(sorted(pairs))
        while batch := list(islice(ordered, _TERMS_AT_ONCE)):
            self._db.execute(query, [*map(_array, zip(*batch, strict=True))])


def _array(numbers: Iterable[object]) -> str:
    """psycopg takes several times as long over a list."""
    return f"{{{','.join(map(str, numbers))}}}"
