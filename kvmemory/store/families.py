"""Each wording's family, and which entries it has been checked against. It is erased with any of its evidence."""

from collections.abc import Sequence

from ..domain.entry import Entry
from ..domain.family import StoredFamily
from ..util import records
from . import texts
from .sql import Database


class Families:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, wording: str) -> StoredFamily | None:
        """None if it is damaged, too."""
        with self._database.reading() as db:
            row = db.execute("SELECT text FROM families WHERE wording = ?", [wording]).fetchone()
            body = row and texts.get(db, row[0])
        return records.load(StoredFamily, body) if isinstance(body, dict) and body.get("wording") == wording else None

    def wordings(self, namespace: str) -> list[str]:
        """The newest first."""
        query = "SELECT wording FROM families WHERE namespace == ? ORDER BY number DESC"
        with self._database.reading() as db:
            return [wording for (wording,) in db.execute(query, [namespace])]

    def has_instances(self, wording: str, least: int) -> bool:
        query = "SELECT 1 FROM instances WHERE wording = ? LIMIT 1 OFFSET ?"
        with self._database.reading() as db:
            return db.execute(query, [wording, least - 1]).fetchone() is not None

    def has_had_one(self, wording: str) -> bool:
        """Whether the last search for a family found one, even if that has been erased since."""
        query = "SELECT 1 FROM instances WHERE wording = ? AND is_evidence = 1 LIMIT 1"
        with self._database.reading() as db:
            return db.execute(query, [wording]).fetchone() is not None

    def is_current(self, entry: Entry) -> bool:
        """Whether it is an instance, and has not been certified again since it was read."""
        query = "SELECT 1 FROM entries CROSS JOIN instances USING (number) WHERE id = ? AND certified_at = ?"
        with self._database.reading() as db:
            return db.execute(query, [entry.id, entry.certified_at]).fetchone() is not None

    def put(self, namespace: str, wording: str, lifted: StoredFamily) -> None:
        query = """
            INSERT INTO families (namespace, wording, text) VALUES (?, ?, ?)
            ON CONFLICT (wording) DO UPDATE SET text = excluded.text
        """
        with self._database.writing() as db:
            if self.get(wording) != lifted:
                db.execute(query, [namespace, wording, texts.put(db, records.dump(lifted) | {"wording": wording})])
                self._set("is_evidence", lifted.evidence)

    def mark_seen(self, entry_ids: Sequence[str]) -> None:
        self._set("is_seen", entry_ids)

    def drop(self, wording: str) -> None:
        """Its entries are then all unseen."""
        with self._database.writing() as db:
            db.execute("DELETE FROM families WHERE wording = ?", [wording])
            db.execute("UPDATE instances SET is_seen = 0, is_evidence = 0 WHERE wording = ?", [wording])

    def _set(self, column: str, entry_ids: Sequence[str]) -> None:
        query = f"UPDATE instances SET {column} = 1 WHERE number = (SELECT number FROM entries WHERE id = ?)"
        with self._database.writing() as db:
            db.execute_many(query, zip(entry_ids))
