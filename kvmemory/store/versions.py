"""Each key's current version, and every version that it has had, which tells a new version from a late caller's."""

import time

from .database import Database


class Versions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def current(self, namespace: str, key: str) -> str | None:
        query = "SELECT version FROM versions WHERE namespace = ? AND key = ? AND is_current = 1"
        with self._database.reading() as db:
            row = db.execute(query, [namespace, key]).fetchone()
        return row[0] if row else None

    def known(self, namespace: str, key: str, version: str) -> bool:
        query = "SELECT 1 FROM versions WHERE namespace = ? AND key = ? AND version = ?"
        with self._database.reading() as db:
            return db.execute(query, [namespace, key, version]).fetchone() is not None

    def publish(self, namespace: str, key: str, version: str, named_at: float | None = None) -> None:
        """`named_at` is when the call that named it began, if that was not just now."""
        row = [namespace, key, version, named_at or time.time()]
        with self._database.writing() as db:
            db.execute("UPDATE versions SET is_current = 0 WHERE namespace = ? AND key = ? AND is_current = 1", row[:2])
            db.execute("INSERT OR REPLACE INTO versions VALUES (?, ?, ?, 1, ?)", row)

    def publish_unless_overtaken(
        self, namespace: str, key: str, version: str, named_at: float, replacing: str | None
    ) -> None:
        """If a later call has published meanwhile, its version stays, and this one is noted as out of date."""
        query = """
            SELECT 1 FROM versions
            WHERE namespace = ? AND key = ? AND is_current = 1 AND version IS NOT ? AND named_at > ?
        """
        with self._database.writing() as db:
            if db.execute(query, [namespace, key, replacing, named_at]).fetchone():
                db.execute("INSERT OR IGNORE INTO versions VALUES (?, ?, ?, 0, ?)", [namespace, key, version, named_at])
            else:
                self.publish(namespace, key, version, named_at)
