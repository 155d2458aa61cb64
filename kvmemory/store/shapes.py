"""The search index. Tasks that differ only in their numbers share one shape, so it grows with kinds of task."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from ..digest import digest
from .database import Database


class Shapes:
    def __init__(self, database: Database) -> None:
        self._database = database

    def number(self, scope: str, terms: str) -> int | None:
        with self._database.reading() as db:
            row = db.execute("SELECT number FROM shapes WHERE name = ?", [digest(scope, terms)]).fetchone()
        return row[0] if row else None

    def add(self, scope: str, terms: str) -> int:
        with self._database.writing() as db:
            name = digest(scope, terms)
            db.execute("INSERT OR IGNORE INTO shapes (name, scope, terms) VALUES (?, ?, ?)", [name, scope, terms])
            return int(db.execute("SELECT number FROM shapes WHERE name = ?", [name]).fetchone()[0])

    def search(self, scope: str, words: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Numbers and terms of the shapes with any of the words, best first. Read these inside a transaction."""
        if not words:
            return
        query = f"scope : {_quoted(scope)} AND terms : ({' OR '.join(map(_quoted, words))})"
        with self._database.reading() as db:
            cursor = db.execute("SELECT rowid, terms FROM shapes_fts WHERE shapes_fts MATCH ? ORDER BY rank", [query])
        with closing(cursor):
            yield from cursor


def _quoted(word: str) -> str:
    return '"' + word.replace('"', '""') + '"'
