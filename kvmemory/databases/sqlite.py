"""A user's SQLite file. Each session opens it anew, so no lock, fork or replaced file needs care."""

import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..util.digest import digest
from ..util.files import settled_identity, sqlite_uri
from .database import LOOKUP_SECONDS, MAX_BYTES, MAX_SPELLINGS, Column, Database, Rows, Session, cases, quoted_name
from .errors import DatabaseError, LimitExceeded, QueryRejected

_STEPS_BETWEEN_CHECKS = 200
_UNSAFE_FUNCTIONS = "load_extension", "fts3_tokenizer"
_FAULTS_OF_A_QUERY = sqlite3.SQLITE_ERROR, sqlite3.SQLITE_AUTH, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_READONLY


class SqliteFile(Database):
    dialect = "sqlite"

    def __init__(self, path: Path) -> None:
        self.locator = str(path)
        self._path = path
        # The tables' versions, after the state of the file in which they were read.
        self._known: tuple[object, dict[str, str]] = None, {}

    @contextmanager
    def session(self, seconds: float) -> Iterator["SqliteSession"]:
        try:
            if not stat.S_ISREG(self._path.stat().st_mode):  # Opening a pipe would wait for ever.
                raise OSError(0, "it is not a regular file")
            uri = f"{sqlite_uri(self._path)}?mode=ro"
            with closing(sqlite3.connect(uri, uri=True, timeout=min(seconds, 10**6), isolation_level=None)) as opened:
                yield SqliteSession(opened, seconds)
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise DatabaseError(f"The database {self.locator} cannot be read: {cause}.") from None

    def version_of(self, table: str) -> str | None:
        if not self._path.exists():
            return None
        # The log comes first, as a checkpoint empties it only after it has changed the file.
        has_log = _has_log(self._path)
        identity = settled_identity(self._path)
        known_state, versions = self._known
        if has_log or known_state != (identity, None):
            with self.session(LOOKUP_SECONDS) as session:
                state = identity, session.schema_version() if has_log else None
                if state != known_state:
                    versions = session.versions()
                    self._known = state if identity else None, versions
        return versions.get(table)


class SqliteSession(Session):
    def __init__(self, connection: sqlite3.Connection, seconds: float) -> None:
        super().__init__(seconds)
        self._connection = connection
        self._used: set[str] = set()
        connection.text_factory = lambda data: data.decode(errors="surrogateescape")
        connection.set_progress_handler(lambda: self._seconds_left() < 0, _STEPS_BETWEEN_CHECKS)
        connection.execute("BEGIN")

    def schema_version(self) -> int:
        return int(self._connection.execute("PRAGMA schema_version").fetchone()[0])

    def versions(self) -> dict[str, str]:
        tables = self._connection.execute("SELECT name, sql FROM sqlite_master WHERE type IN ('table', 'view')")
        return {name: digest(ascii(definition)) for name, definition in tables}

    def schemas(self) -> dict[str, str]:
        used = {name.lower() for name in self._used}
        return {name: version for name, version in self.versions().items() if name.lower() in used}

    def column(self, table: str, name: str) -> Column | None:
        for spelling in dict.fromkeys([table, table.removeprefix("main.")]):
            column = Column(quoted_name(spelling), quoted_name(name))
            with suppress(QueryRejected):
                # Without its table, an unknown name in double quotes would be read as a string.
                self._values(f"SELECT {column.table}.{column.name} FROM {column.table} LIMIT 0")
                return column
        return None

    def equal(self, column: Column, value: str) -> list[Any]:
        # The second test leaves out other spellings in a NOCASE column, so one row is enough.
        test = f"{column.name} = ?1 AND {column.name} = ?1 COLLATE BINARY"
        return self._values(f"SELECT {column.name} FROM {column.table} WHERE {test} LIMIT 1", value)

    def alike(self, column: Column, value: str) -> list[str]:
        text = f"CAST({column.name} AS TEXT)"
        select = f"SELECT DISTINCT {text} COLLATE BINARY FROM {column.table} WHERE"
        if not value.isascii():
            pattern = "".join(letter if letter in "]^" else f"[{''.join(cases(letter))}]" for letter in value)
            return self._values(f"{select} {text} GLOB ?", pattern)
        # A column without a type does not find the number 5 by the text '5'. But a cast rules out any index.
        compared = column.name if value.lower() != value.upper() else text
        return self._values(f"{select} {compared} = ? COLLATE NOCASE", value)

    def _run(self, query: str, max_rows: int) -> Rows:
        connection = self._connection
        pages = dict(connection.execute("SELECT rootpage, tbl_name FROM sqlite_master"))
        self._used = set()
        connection.set_authorizer(self._authorize)
        longest = connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_BYTES)
        try:
            with self._explaining(has_run=False):
                program = connection.execute(f"EXPLAIN {query}").fetchall()
            for _, operation, _, operand, *_ in program:
                if operation == "Transaction" and operand:
                    raise QueryRejected("it writes")
                if operation == "OpenRead" and operand in pages:  # The authorizer misses a table joined by USING.
                    self._used.add(pages[operand])
                if operation == "ResultRow":  # A row is whole in memory before it can be measured.
                    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(MAX_BYTES, 4 * MAX_BYTES // operand))
            with self._explaining(has_run=True), closing(connection.execute(query)) as cursor:
                return self._collect(cursor, max_rows)
        finally:
            connection.set_authorizer(None)
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, longest)

    def _authorize(self, action: int, first: str | None, second: str | None, _: str | None, view: str | None) -> int:
        """Writes are left to the read-only mode, since a virtual table prepares its own even for a read."""
        self._used.update(filter(None, [view, first if action == sqlite3.SQLITE_READ else None]))
        is_unsafe = action == sqlite3.SQLITE_FUNCTION and second in _UNSAFE_FUNCTIONS
        return sqlite3.SQLITE_DENY if is_unsafe or action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK

    def _values(self, query: str, *values: str) -> list[Any]:
        with self._explaining(has_run=True):
            return [row[0] for row in self._collect(self._connection.execute(query, values), MAX_SPELLINGS)]

    @contextmanager
    def _explaining(self, *, has_run: bool) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", None)  # Python's own refusals have none.
            if code == sqlite3.SQLITE_INTERRUPT:
                raise self._out_of_time() from None
            if code == sqlite3.SQLITE_TOOBIG:
                longest = self._connection.getlimit(sqlite3.SQLITE_LIMIT_LENGTH)
                raise LimitExceeded(f"{longest:,} bytes in one value") from None
            if code is None or code in _FAULTS_OF_A_QUERY:
                raise QueryRejected(str(error), has_run=has_run) from None
            raise


def _has_log(path: Path) -> bool:
    """Whether changes may lie in a write-ahead log. A commit there shows in no file's times."""
    try:
        return Path(f"{path.resolve() if path.is_symlink() else path}-wal").stat().st_size > 0
    except OSError:
        return False
