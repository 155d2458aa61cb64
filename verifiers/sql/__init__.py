"""Certifies that a query gives the right rows."""

import os
import re
import reprlib
from collections.abc import Sequence
from dataclasses import replace

from kvmemory.databases import DatabaseError, LimitExceeded, QueryRejected, Session, named_database, table_key
from kvmemory.domain import inputs
from kvmemory.domain.errors import InputError
from kvmemory.domain.verdict import Identity, Verdict
from kvmemory.text.sql import code_spans

from ..refusals import too_long
from .ordering import Ordering
from .rows import Row, comparable, same_in_any_order, same_in_order

_STATEMENT = re.compile(
    r"(?:[\s(]|--[^\n]*+|/\*(?s:.*?)\*/)*+(?:select|with|values|table|insert|replace|merge|update|delete|truncate"
    r"|create|alter|drop|grant|revoke|copy|call|do|set|begin|pragma|attach|vacuum)\s",
    re.IGNORECASE,
)
_NO_QUERY = Verdict("fail", "the reply does not hold exactly one query", "Reply with one SELECT statement.")
_OTHER_ROWS = "The query runs, but does not give the right rows."


class Sql:
    """Passes a reply that is one query, or holds one in a block, if its rows equal those of `expected`.

    `database` is a SQLite file's path or a postgresql:// URL. `expected` is a query or a list of rows. Order counts if
    that query has an ORDER BY of its own, except among its ties, or if `ordered` is set for a list. Without `expected`,
    a query that runs is undecided.

    Each query may take `timeout` seconds, and give `max_rows` rows and 64 MB. Nothing is written. A pass stamps the
    schema of each table and view that the reply's query uses. Feedback holds nothing of `expected` and no stored value.
    """

    def __init__(
        self,
        database: str | os.PathLike[str],
        expected: str | Sequence[Sequence[object]] | None = None,
        *,
        ordered: bool = False,
        timeout: float = 10,
        max_rows: int = 100_000,
    ) -> None:
        self._timeout = inputs.seconds("timeout", timeout)
        self._max_rows = inputs.whole("max_rows", max_rows, 1, 10**8)
        self._is_ordered = inputs.flag("ordered", ordered)
        self._query = inputs.text("The expected query", expected) if isinstance(expected, str) else None
        self._rows = None if expected is None or self._query else _checked_rows(expected, max_rows)
        if ordered and self._rows is None:
            raise InputError("ordered applies only to a list of rows. Give the expected query an ORDER BY instead.")
        self._database = named_database(database)
        identity = Identity.declare(self, Sql, "sql", "1", self._database.locator, self._query)
        # Two queries move with the data together. A list stays behind, so it is compared again on every replay.
        self.identity = identity if self._rows is None else replace(identity, settings=None)

    def __call__(self, task: str, solution: str) -> Verdict:
        if (refusal := too_long(solution)) is not None:
            return refusal
        try:
            with self._database.session(self._timeout) as session:
                return self._judge(session, solution)
        except DatabaseError as error:
            return Verdict("undecided", _short(error).rstrip("."))

    def _judge(self, session: Session, solution: str) -> Verdict:
        # The key comes first, so that a broken one fails nothing.
        expected = self._rows if self._query is None else self._run_key(session, self._query)
        query = _query_of(solution)
        if query is None:
            return _NO_QUERY
        try:
            rows = self._run(session, query)
        except QueryRejected as error:
            told = "The query fails as it runs." if error.has_run else f"The query cannot be run: {_short(error)}."
            return Verdict("fail", f"the query cannot be run: {_short(error)}", told)
        except LimitExceeded as limit:
            feedback = f"The query passed the limit of {limit}. Make it leaner."
            return Verdict("undecided", f"the query passed the limit of {limit}", feedback)
        stamps = {table_key(self._database, table): version for table, version in session.schemas().items()}
        if expected is None:
            reason = "the query runs; whether it is right was not checked"
            return Verdict("undecided", reason, depends_on=stamps, form_only=True)
        verdict = self._compare(session, rows, expected)
        return verdict if verdict.status == "fail" else replace(verdict, depends_on=stamps)

    def _compare(self, session: Session, rows: list[Row], expected: list[Row]) -> Verdict:
        if self._query and not rows and not expected:
            return Verdict("undecided", "neither query gives any rows, which a wrong one would match too")
        if rows and expected and len(rows[0]) != len(expected[0]):
            reason = f"the number of columns is {len(rows[0])}, not {len(expected[0])}"
            return Verdict("fail", reason, "The query runs, but does not give the right columns.")
        if len(rows) != len(expected):
            return Verdict("fail", f"the number of rows is {len(rows):,}, not {len(expected):,}", _OTHER_ROWS)
        passed = Verdict("pass", f"the query gave the rows of the expected {'query' if self._query else 'list'}")
        if same_in_order(rows, expected):
            return passed
        has_same_rows = same_in_any_order(rows, expected)
        if self._query and (ordering := Ordering.of(self._query, self._database.dialect)):
            ties = ordering.ties(lambda query: self._run_key(session, query), expected)
            if ties.allow(rows):
                if has_same_rows and not ties.are_cut:
                    return passed
                return Verdict("undecided", "the rows differ among ties of which the expected query keeps only some")
        elif has_same_rows and not self._is_ordered:
            return passed
        if has_same_rows:
            return Verdict("fail", "the rows are in another order", "The rows are not in the right order.")
        return Verdict("fail", "the rows differ from the expected ones", _OTHER_ROWS)

    def _run(self, session: Session, query: str) -> list[Row]:
        session.allow(self._timeout)
        return [comparable(row) for row in session.run(query, self._max_rows)]

    def _run_key(self, session: Session, query: str) -> list[Row]:
        try:
            return self._run(session, query)
        except QueryRejected as error:
            raise DatabaseError(f"the expected query cannot be run: {error}") from None
        except LimitExceeded as limit:
            raise DatabaseError(f"the expected query passed the limit of {limit}") from None


def _query_of(reply: str) -> str | None:
    """Whether it is valid is for the database to say, which knows more of its dialect than any parser."""
    texts = [reply[start:end] for start, end in code_spans(reply)]
    if len(texts) > 1:  # Another block may show the query's result.
        texts = list(filter(_STATEMENT.match, texts))
    return texts[0] if len(texts) == 1 else None


def _checked_rows(expected: object, max_rows: int) -> list[Row]:
    if not isinstance(expected, list | tuple):
        raise InputError(f"expected is {reprlib.repr(expected)}. Give a query, or a list of rows such as [(42,)].")
    if len(expected) > max_rows:
        raise InputError(f"expected has {len(expected):,} rows. Raise max_rows, which is {max_rows:,}.")
    for row in expected:
        if not isinstance(row, Sequence) or isinstance(row, str | bytes) or not row:
            raise InputError(f"A row of expected is {reprlib.repr(row)}. Give a tuple or list, such as (42,).")
        if len(row) != len(expected[0]):
            raise InputError("The rows of expected differ in length. Give each one every column.")
    return [comparable(row) for row in expected]


def _short(error: Exception) -> str:
    return str(error).encode(errors="replace").decode()[:500]
