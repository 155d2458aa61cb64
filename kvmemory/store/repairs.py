"""Corrected tool calls. Each belongs to the entry whose episode made it, and is erased with that."""

from collections.abc import Iterable

from ..domain.entry import Repair
from . import texts
from .sql import Database

_MOST = 16


class Repairs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, entry_id: str, repairs: Iterable[Repair]) -> None:
        with self._database.writing() as db:
            for repair in repairs:
                row = [entry_id, repair.error_key, texts.put(db, vars(repair))]
                db.execute("DELETE FROM repairs WHERE entry_id = ? AND error_key = ?", row[:2])
                db.execute("INSERT INTO repairs (entry_id, error_key, text) VALUES (?, ?, ?)", row)

    def of_error(self, namespace: str, error_key: str) -> list[tuple[str, Repair]]:
        """The latest first, each with the id of its entry."""
        query = """
            SELECT entry_id, repairs.text FROM repairs CROSS JOIN entries ON entries.id = entry_id
            WHERE error_key = ? AND namespace == ? ORDER BY repairs.number DESC LIMIT ?
        """
        return self._read(query, error_key, namespace, _MOST)

    def of_entry(self, entry_id: str) -> list[Repair]:
        query = "SELECT entry_id, text FROM repairs WHERE entry_id = ? ORDER BY number"
        return [repair for _, repair in self._read(query, entry_id)]

    def _read(self, query: str, *values: object) -> list[tuple[str, Repair]]:
        with self._database.reading() as db:
            found = [(entry_id, texts.get(db, text)) for entry_id, text in db.execute(query, values).fetchall()]
        return [(entry_id, Repair(**fields)) for entry_id, fields in found if fields]
