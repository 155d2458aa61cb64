"""Each key's current version, and every version that it has had, which tells a new version from a late caller's."""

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

    def publish(self, namespace: str, key: str, version: str) -> None:
        with self._database.writing() as db:
            db.execute(
                "UPDATE versions SET is_current = 0 WHERE namespace = ? AND key = ? AND is_current = 1",
                [namespace, key],
            )
            db.execute("INSERT OR REPLACE INTO versions VALUES (?, ?, ?, 1)", [namespace, key, version])

    def remember(self, namespace: str, key: str, version: str) -> None:
        """Notes a version that is already out of date."""
        with self._database.writing() as db:
            db.execute("INSERT OR IGNORE INTO versions VALUES (?, ?, ?, 0)", [namespace, key, version])
