"""Named running totals."""

from collections.abc import Mapping

from .database import Database


class Counters:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, namespace: str, amounts: Mapping[str, float]) -> None:
        query = """
            INSERT INTO counters VALUES (?, ?, ?)
            ON CONFLICT (namespace, name) DO UPDATE SET value = value + excluded.value
        """
        with self._database.writing(durable=False) as db:
            db.conn.executemany(query, [(namespace, name, amount) for name, amount in amounts.items() if amount])

    def read(self, namespace: str) -> dict[str, float]:
        with self._database.reading() as db:
            return dict(db.execute("SELECT name, value FROM counters WHERE namespace = ?", [namespace]).fetchall())
