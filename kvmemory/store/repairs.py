"""Corrected tool calls. Each belongs to the entry whose episode made it, and is erased with that."""

import json
from collections.abc import Iterable

from ..entry import Repair
from .database import Database

_MOST = 16


class Repairs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, entry_id: str, repairs: Iterable[Repair]) -> None:
        rows = [(entry_id, r.error_key, r.tool, r.failed, r.fixed, json.dumps(r.stamps), r.expires_at) for r in repairs]
        with self._database.writing() as db:
            db.conn.executemany("INSERT OR REPLACE INTO repairs VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def of_error(self, namespace: str, error_key: str) -> list[Repair]:
        """The latest first."""
        query = """
            SELECT tool, failed, fixed, stamps, repairs.expires_at FROM repairs
            CROSS JOIN entries ON entries.id = entry_id
            WHERE error_key = ? AND namespace = ? ORDER BY repairs.rowid DESC LIMIT ?
        """
        with self._database.reading() as db:
            rows = db.execute(query, [error_key, namespace, _MOST]).fetchall()
        return [Repair(error_key, *row[:3], json.loads(row[3]), row[4]) for row in rows]  # type: ignore[call-arg]
