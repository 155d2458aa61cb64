"""Named running totals."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from ..errors import StoreError
from ..forks import renew_in_children
from .database import Busy, Database

# A replay does not wait for an import or a gc to end, just to be counted. Its counts go in with later ones.
_PATIENCE_SECONDS = 2.0


class Counters:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self._owed: deque[tuple[str, str, float]] = deque()

    def add(self, namespace: str, amounts: Mapping[str, float]) -> None:
        rows = [(namespace, name, amount) for name, amount in amounts.items() if amount]
        try:
            self._write(rows, 0 if self._owed else _PATIENCE_SECONDS)
        except Busy:
            self._owed += rows

    def settle(self) -> None:
        if self._owed:
            with suppress(StoreError):
                self._write([], _PATIENCE_SECONDS)

    def read(self, namespace: str) -> dict[str, float]:
        with self._database.reading() as db:
            return dict(db.execute("SELECT name, value FROM counters WHERE namespace = ?", [namespace]).fetchall())

    def _write(self, rows: list[tuple[str, str, float]], patience: float) -> None:
        query = """
            INSERT INTO counters VALUES (?, ?, ?)
            ON CONFLICT (namespace, name) DO UPDATE SET value = value + excluded.value
        """
        with self._database.writing(durable=False, patience=patience) as db:
            db.conn.executemany(query, [*rows, *(self._owed.popleft() for _ in range(len(self._owed)))])
