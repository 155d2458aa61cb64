"""The entries and their stamps."""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict

from ..entry import Entry
from ..verdict import Identity
from .database import Database

# A stamp under this prefix, followed by an entry's id, makes its holder derive from that entry.
ENTRY_KEY = "entry/"
_LISTS = ("tools", "messages", "steps")


class Entries:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, namespace: str, entry_id: str) -> Entry | None:
        with self._database.reading():
            found = list(self._select("id = ?", entry_id))
        return found[0] if found and found[0].namespace == namespace else None

    def with_key(self, key: str) -> Iterator[Entry]:
        """The latest to be certified first. Read these inside a transaction."""
        return self._select("key = ? ORDER BY certified_at DESC, number DESC", key)

    def with_shape(self, shape: int) -> Iterator[Entry]:
        """Supplied solutions before the model's own, then the newest first. Read these inside a transaction."""
        return self._select("shape = ? ORDER BY source DESC, number DESC", shape)

    def ids(self, namespace: str) -> list[str]:
        with self._database.reading() as db:
            rows = db.execute("SELECT id FROM entries WHERE namespace = ? ORDER BY number DESC", [namespace])
            return [entry_id for (entry_id,) in rows]

    def count(self, namespace: str) -> int:
        with self._database.reading() as db:
            return db.table("entries").count_where("namespace = ?", [namespace])

    def with_derived(self, namespace: str, entry_id: str) -> list[str]:
        query = """
            WITH RECURSIVE derived (id) AS (
                SELECT id FROM entries WHERE id = :id AND namespace = :namespace
                UNION
                SELECT entries.id FROM derived
                CROSS JOIN stamps ON stamps.key = :prefix || derived.id
                CROSS JOIN entries ON entries.id = stamps.entry_id AND entries.namespace = :namespace
            )
            SELECT id FROM derived
        """
        with self._database.reading() as db:
            return [
                found for (found,) in db.execute(query, {"id": entry_id, "namespace": namespace, "prefix": ENTRY_KEY})
            ]

    def put(self, entry: Entry, shape: int) -> None:
        """An entry that is there already is certified again, and keeps its origin and its record as an example."""
        row = asdict(entry)
        stamps, verifier = row.pop("stamps"), row.pop("verifier")
        row |= {"shape": shape} | {name: json.dumps(row[name]) for name in (*_LISTS, "form")}
        row |= {f"verifier_{name}": value for name, value in verifier.items()}
        renewed = row.keys() - {"id", "source", "cost_tokens", "cost_seconds", "passes", "failures"}
        with self._database.writing() as db:
            db.execute(
                f"INSERT INTO entries ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) "
                f"ON CONFLICT (id) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in sorted(renewed))}",
                list(row.values()),
            )
            for key, version in stamps.items():
                db.execute("INSERT OR IGNORE INTO stamps VALUES (?, ?, ?)", [entry.id, key, version])

    def withhold(self, entry_id: str, reason: str) -> None:
        with self._database.writing() as db:
            db.execute("UPDATE entries SET withheld = ? WHERE id = ?", [reason, entry_id])

    def withhold_solution(self, entry: Entry, reason: str) -> None:
        """Every entry that gives this solution to this task, whatever its stamps."""
        query = "UPDATE entries SET withheld = ? WHERE key = ? AND solution_sha256 = ?"
        with self._database.writing() as db:
            db.execute(query, [reason, entry.key, entry.solution_sha256])

    def served(self, entry_id: str, *, passed: bool) -> None:
        column = "passes" if passed else "failures"
        with self._database.writing(durable=False) as db:
            db.execute(f"UPDATE entries SET {column} = {column} + 1 WHERE id = ?", [entry_id])

    def delete(self, entry_id: str) -> None:
        with self._database.writing() as db:
            db.execute("DELETE FROM entries WHERE id = ?", [entry_id])

    def _select(self, where: str, value: object) -> Iterator[Entry]:
        with self._database.reading() as db:
            cursor = db.execute(f"SELECT * FROM entries WHERE {where}", [value])
        with closing(cursor):
            for values in cursor:
                row = dict(zip((column[0] for column in cursor.description), values, strict=True))
                del row["number"], row["shape"]
                verifier = Identity(*(row.pop(f"verifier_{name}") for name in ("kind", "version", "settings")))
                row |= {name: tuple(json.loads(row[name])) for name in _LISTS} | {"form": json.loads(row["form"])}
                stamps = dict(db.execute("SELECT key, version FROM stamps WHERE entry_id = ?", [row["id"]]).fetchall())
                yield Entry(**row, verifier=verifier, stamps=stamps)
