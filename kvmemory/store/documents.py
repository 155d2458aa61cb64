"""Documents, as their parts. A part that is the same in a new version of its document stays as it is."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ..domain.document import Document, Part
from ..domain.stamp_keys import DOCUMENT_KEY
from ..util.digest import digest
from . import texts
from .search_index import Item, SearchIndex
from .sql import Database, Transaction, marks

FIELDS = "name, version, characters, parts, added_at, path, encoding"
# A part's line as readers see it, which is 0 if it is hidden. See `document_editions.py`.
_LINE = "CASE WHEN parts.edition <= {} THEN line ELSE old_line END"
LINE, LINE_IN_EDITION = _LINE.format("documents.edition"), _LINE.format("?")
_IS_SHOWN = "version != ''"
_UNFINISHED = "SELECT namespace, name FROM documents WHERE drafted_at IS NOT NULL"
_PARTS_AT_ONCE = 200


class Documents:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.index = SearchIndex(database, "parts", partial(_hidden, database))

    def get(self, namespace: str, name: str) -> Document | None:
        return next(iter(self._select("namespace == ? AND name == ?", namespace, name)), None)

    def stamped(self, namespace: str, key: str) -> Document | None:
        """The document that a stamp's key names."""
        return self.get(namespace, key.removeprefix(DOCUMENT_KEY)) if key.startswith(DOCUMENT_KEY) else None

    def read_from(self, namespace: str, path: str) -> Document | None:
        return next(iter(self._select("namespace == ? AND path == ?", namespace, path)), None)

    def all(self, namespace: str) -> list[Document]:
        return self._select("namespace == ? ORDER BY name", namespace)

    def names(self, namespace: str) -> list[str]:
        """With those that are still being added, or whose adding was interrupted."""
        with self._database.reading() as db:
            return [name for (name,) in db.execute("SELECT name FROM documents WHERE namespace == ?", [namespace])]

    def unfinished(self) -> list[tuple[str, str]]:
        """The namespace and the name of each that may have hidden parts."""
        with self._database.reading() as db:
            return db.execute(_UNFINISHED).fetchall()

    def any(self, namespace: str) -> bool:
        query = f"SELECT 1 FROM documents WHERE namespace == ? AND {_IS_SHOWN} LIMIT 1"
        with self._database.reading() as db:
            return bool(db.execute(query, [namespace]).fetchone())

    def count(self, namespace: str) -> int:
        query = f"SELECT count(*) FROM documents WHERE namespace == ? AND {_IS_SHOWN}"
        with self._database.reading() as db:
            return int(db.execute(query, [namespace]).fetchone()[0])

    def layout(self, namespace: str, name: str) -> list[int]:
        """The numbers of its parts, in the order of the text. One that occurs twice is there twice."""
        query = "SELECT layout FROM documents WHERE namespace == ? AND name == ?"
        with self._database.reading() as db:
            row = db.execute(query, [namespace, name]).fetchone()
        return json.loads(row[0]) if row else []

    def part(self, namespace: str, number: int) -> tuple[Document, Part, list[str]] | None:
        """With its document and its terms. None if it is gone, hidden or damaged."""
        query = f"""
            SELECT id, {LINE}, {texts.body_of("text")}, {FIELDS}
            FROM parts CROSS JOIN documents ON documents.number = document
            WHERE parts.number = ? AND namespace == ?
        """
        with self._database.reading() as db:
            row = db.execute(query, [number, namespace]).fetchone()
        if not (stored := row and row[1] and texts.parse(row[2])):
            return None
        terms = stored.pop("terms").split()
        return Document(*row[3:]), Part(id=row[0], line=row[1], **stored), terms

    def text(self, namespace: str, name: str) -> str | None:
        """None if a part is damaged."""
        with self._database.reading():
            found = {number: stored["text"] for number, _, stored in self._stored(namespace, name) if stored}
            layout = self.layout(namespace, name)
        return "".join(found[number] for number in layout) if found.keys() >= set(layout) else None

    def soundness(self, namespace: str, name: str) -> dict[str, bool]:
        """By id, for each part that is stored, hidden ones too."""
        return {part_id: bool(stored) for _, part_id, stored in self._stored(namespace, name)}

    def erase(self, namespace: str, names: Sequence[str]) -> None:
        """With their text, their listings in the index and their hold on any state."""
        with self._database.writing() as db:
            self.drop_parts(sorted(number for name in names for number in _lines(db, namespace, name)))
            for name in names:
                db.execute("DELETE FROM documents WHERE namespace == ? AND name == ?", [namespace, name])
            self.index.purge()

    def items(self) -> Iterator[Item]:
        """All that are sound."""
        with self._database.reading() as db:
            numbers = [number for (number,) in db.execute("SELECT number FROM parts")]
        return self._items(numbers)

    def drop_parts(self, numbers: Sequence[int]) -> None:
        with self._database.writing() as db:
            if numbers:
                db.lock_disk()
            is_sound = sum(1 for _ in self._items(numbers)) == len(numbers)
            if is_sound:
                self.index.remove(self._items(numbers))
            db.execute_many("DELETE FROM parts WHERE number = ?", zip(numbers))
            if not is_sound:  # Without a part's terms, its listings cannot be picked out.
                self.index.rebuild(self.items())

    def _items(self, numbers: Sequence[int]) -> Iterator[Item]:
        """Those that are sound."""
        for start in range(0, len(numbers), _PARTS_AT_ONCE):
            asked = numbers[start : start + _PARTS_AT_ONCE]
            query = f"""
                SELECT parts.number, namespace, {texts.body_of("text")}
                FROM parts CROSS JOIN documents ON documents.number = document WHERE parts.number IN ({marks(asked)})
            """
            with self._database.reading() as db:
                rows = db.execute(query, asked).fetchall()
            for number, namespace, body in rows:
                if stored := texts.parse(body):
                    yield Item(number, scope_of(namespace), stored["terms"].split())

    def _stored(self, namespace: str, name: str) -> Iterator[tuple[int, str, Any]]:
        """Each part's number, its id, and what `texts.parse` makes of it."""
        with self._database.reading() as db:
            numbers = list(_lines(db, namespace, name))
        for start in range(0, len(numbers), _PARTS_AT_ONCE):
            asked = numbers[start : start + _PARTS_AT_ONCE]
            query = f"SELECT number, id, {texts.body_of('text')} FROM parts WHERE number IN ({marks(asked)})"
            with self._database.reading() as db:
                rows = db.execute(query, asked).fetchall()
            yield from ((number, part_id, texts.parse(body)) for number, part_id, body in rows)

    def _select(self, where: str, *values: object) -> list[Document]:
        query = f"SELECT {FIELDS} FROM documents WHERE {_IS_SHOWN} AND {where}"
        with self._database.reading() as db:
            return [Document(*row) for row in db.execute(query, values)]


def _lines(db: Transaction, namespace: str, name: str) -> dict[int, int]:
    """Each stored part's line by its number. The document's row is read once, since its layout makes it long."""
    document = "SELECT edition, number FROM documents WHERE namespace == ? AND name == ?"
    query = f"SELECT number, {LINE_IN_EDITION} FROM parts WHERE document = ?"
    row = db.execute(document, [namespace, name]).fetchone()
    return dict(db.execute(query, row).fetchall()) if row else {}


def _hidden(database: Database, scope: str) -> list[int]:
    hidden = []
    with database.reading() as db:
        for namespace, name in db.execute(_UNFINISHED).fetchall():
            if scope_of(namespace) == scope:
                hidden += [number for number, line in _lines(db, namespace, name).items() if not line]
    return hidden


def scope_of(namespace: str) -> str:
    return digest(namespace)
