"""What SQLite and PostgreSQL have in common."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ..text import sql
from .errors import DatabaseError, LimitExceeded, QueryRejected

LOOKUP_SECONDS = 2.0
MAX_BYTES = 64 * 2**20
MAX_VALUE = 1_000
MAX_SPELLINGS = 1_000

_READS = re.compile(r"(?:[\s(]|--[^\r\n]*+\r?\n|/\*(?:(?!/\*|\*/)(?s:.))*+\*/)*+(?:select|with|values|table)\b", re.I)
_UNSENDABLE = re.compile(r"[\0\ud800-\udfff]")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")

Rows = list[tuple[Any, ...]]


@dataclass(frozen=True)
class Column:
    """Both names come from the database's catalogue, and are quoted for use in a statement."""

    table: str
    name: str


class Session(ABC):
    """One read-only transaction, so all of its queries see the same data. They share one deadline."""

    def __init__(self, seconds: float) -> None:
        self.allow(seconds)

    def allow(self, seconds: float) -> None:
        """Sets a new deadline."""
        self._seconds, self._deadline = seconds, time.monotonic() + seconds

    def run(self, query: str, max_rows: int) -> Rows:
        """Runs a query that nobody vouches for."""
        if _UNSENDABLE.search(query):
            raise QueryRejected("it holds a NUL or invalid Unicode")
        if not _READS.match(query):
            raise QueryRejected("it is not a SELECT statement")
        return self._run(query, max_rows)

    @abstractmethod
    def schemas(self) -> dict[str, str]:
        """The version of each table and view that the latest query has used."""

    @abstractmethod
    def column(self, table: str, name: str) -> Column | None: ...

    @abstractmethod
    def equal(self, column: Column, value: str) -> list[Any]:
        """The distinct values that the database's own = finds, which is what its indexes serve."""

    @abstractmethod
    def alike(self, column: Column, value: str) -> list[str]:
        """The distinct values whose text equals `value` but for case."""

    @abstractmethod
    def _run(self, query: str, max_rows: int) -> Rows: ...

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _out_of_time(self) -> LimitExceeded:
        return LimitExceeded(f"{self._seconds:g} seconds")

    def _collect(self, source: Iterable[tuple[Any, ...]], max_rows: int) -> Rows:
        rows: Rows = []
        size = 0
        for row in source:
            rows.append(row)
            size += sum(map(_size, row))
            if len(rows) > max_rows:
                raise LimitExceeded(f"{max_rows:,} rows")
            if size > MAX_BYTES:
                raise LimitExceeded(f"{MAX_BYTES >> 20} MB")
            if self._seconds_left() < 0:
                raise self._out_of_time()
        return rows


class Database(ABC):
    """Threads and forked children may share one. It holds no lock between calls."""

    # As sqlglot calls it.
    dialect: str
    # An absolute path, or a URL without secrets.
    locator: str

    @abstractmethod
    def session(self, seconds: float) -> AbstractContextManager[Session]:
        """Whatever goes wrong in it is a DatabaseError."""

    @abstractmethod
    def version_of(self, table: str) -> str | None:
        """A hash of the definition of a table or view, or None if there is none."""

    def spellings(self, table: str, column: str, value: str) -> list[str]:
        """The stored values that equal `value` but for case, or only `value` if that is stored.

        `table` may be several, joined by ",". Raises DatabaseError if none has the column, after 2 seconds, or for a
        value of over 1,000 characters.
        """
        if len(value) > MAX_VALUE:
            raise DatabaseError(f"A value of over {MAX_VALUE:,} characters is not looked up.")
        if _UNSENDABLE.search(value):
            return []
        with self._looking_in(table, column) as (session, columns):
            if any(_is(stored, value) for place in columns for stored in session.equal(place, value)):
                return [value]
            spellings = {stored for place in columns for stored in session.alike(place, value)}
        return [value] if value in spellings else sorted(spellings)

    def containing(self, table: str, column: str, part: str) -> list[str]:
        """Up to 100 stored values that match `part` anywhere, as a pattern of LIKE, in any case."""
        pattern = sql.quoted(f"%{part}%", self.dialect)
        if pattern is None or len(part) > MAX_VALUE or _UNSENDABLE.search(part):
            return []
        found = []
        with self._looking_in(table, column) as (session, columns):
            for place in columns:
                text = f"CAST({place.name} AS TEXT)"
                query = f"SELECT {text} FROM {place.table} WHERE lower({text}) LIKE lower({pattern}) LIMIT 100"
                found += [stored for (stored,) in session.run(query, 100)]
        return found

    @contextmanager
    def _looking_in(self, table: str, column: str) -> Iterator[tuple[Session, list[Column]]]:
        if _UNSENDABLE.search(table + column):
            raise DatabaseError(f"{self.locator} has no column {column!r} in {table!r}.")
        try:
            with self.session(LOOKUP_SECONDS) as session:
                found = (session.column(name, column) for name in dict.fromkeys([table, *table.split(",")]))
                columns = list(filter(None, found))
                if not columns:
                    raise DatabaseError(f"{self.locator} has no column {column} in {table}.")
                yield session, columns
        except LimitExceeded as limit:
            raise DatabaseError(f"Looking in {table}.{column} passed the limit of {limit}. Index the column.") from None


def quoted_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def cases(character: str) -> list[str]:
    """Neither database can be relied on to know the cases of letters beyond ASCII."""
    return sorted(case for case in {character, character.lower(), character.upper()} if len(case) == 1)


def _is(stored: object, value: str) -> bool:
    if isinstance(stored, int | float | Decimal) and not isinstance(stored, bool):
        return bool(_NUMBER.fullmatch(value))  # The database has compared them as numbers.
    return str(stored) == value


def _size(value: object) -> int:
    if isinstance(value, list | tuple | dict):
        return len(repr(value))
    return 16 + (len(value) if isinstance(value, str | bytes) else 0)
