"""Each key's current version, and every version that it has had, which tells a new version from a late caller's."""

from dataclasses import dataclass
from itertools import groupby

from .sql import Records, now

# The state of an entry that has gone stale is the first to be evicted.
_DEVALUE = """
    UPDATE states SET worth = 0
    WHERE owner IN (SELECT entry_id FROM stamps WHERE key == ? AND version != ?) AND namespace == ?
"""


@dataclass(frozen=True)
class History:
    key: str
    current: str
    earlier: tuple[str, ...]


class Versions:
    def __init__(self, database: Records) -> None:
        self._database = database

    def current(self, namespace: str, key: str) -> str | None:
        query = "SELECT version FROM versions WHERE namespace == ? AND key == ? AND is_current = 1"
        with self._database.reading() as db:
            row = db.execute(query, [namespace, key]).fetchone()
        return row[0] if row else None

    def known(self, namespace: str, key: str, version: str) -> bool:
        query = "SELECT 1 FROM versions WHERE namespace == ? AND key == ? AND version == ?"
        with self._database.reading() as db:
            return db.execute(query, [namespace, key, version]).fetchone() is not None

    def publish(self, namespace: str, key: str, version: str, named_at: float | None = None) -> None:
        """`named_at` is when the call that named it began, if that was not just now."""
        retire = "UPDATE versions SET is_current = 0 WHERE namespace == ? AND key == ? AND is_current = 1"
        with self._database.writing() as db:
            row = [namespace, key, version, named_at or now(self._database)]
            db.execute(retire, row[:2])
            db.execute("DELETE FROM versions WHERE namespace == ? AND key == ? AND version == ?", row[:3])
            db.execute("INSERT INTO versions VALUES (?, ?, ?, 1, ?)", row)
            db.execute(_DEVALUE, [key, version, namespace])

    def history(self, namespace: str) -> list[History]:
        query = "SELECT key, version, is_current FROM versions WHERE namespace == ? ORDER BY key, is_current, named_at"
        with self._database.reading() as db:
            rows = db.execute(query, [namespace]).fetchall()
        by_key = ((key, [version for _, version, _ in each]) for key, each in groupby(rows, lambda row: row[0]))
        return [History(key, versions[-1], tuple(versions[:-1])) for key, versions in by_key]

    def adopt(self, namespace: str, history: History) -> None:
        """Only for a key that has no version here, or one that the history has left for a version that is new here."""
        with self._database.writing():
            own, is_new = self.current(namespace, history.key), not self.known(namespace, history.key, history.current)
            if own is None or (own in history.earlier and is_new):
                for version in *history.earlier, history.current:
                    self.publish(namespace, history.key, version)

    def publish_unless_overtaken(
        self, namespace: str, key: str, version: str, named_at: float, replacing: str | None
    ) -> None:
        """If a later call has published meanwhile, its version stays, and this one is noted as out of date."""
        query = """
            SELECT 1 FROM versions
            WHERE namespace == ? AND key == ? AND is_current = 1 AND version != ? AND named_at > ?
        """
        with self._database.writing() as db:
            if db.execute(query, [namespace, key, replacing or "", named_at]).fetchone():
                row = [namespace, key, version, named_at]
                db.execute("INSERT INTO versions VALUES (?, ?, ?, 0, ?) ON CONFLICT DO NOTHING", row)
            else:
                self.publish(namespace, key, version, named_at)
