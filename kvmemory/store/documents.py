"""Documents, as their parts. A part that is the same in a new version of its document stays as it is."""

import json
from collections.abc import Iterator, Mapping, Sequence

from ..digest import digest
from ..documents.document import Document, Part
from ..keys import DOCUMENT_KEY
from . import texts
from .index import Index, Item
from .sql import Records, Sql, marks

_FIELDS = "name, version, characters, parts, added_at, path"
_VALUES = ":" + _FIELDS.replace(", ", ", :")
_PARTS_AT_ONCE = 200
_BEQUEATH = """
    UPDATE states SET owner = :heir
    WHERE owner = :old AND fingerprint NOT IN (SELECT fingerprint FROM states WHERE owner = :heir)
"""


class Documents:
    def __init__(self, database: Records) -> None:
        self._database = database
        self.index = Index(database, "parts")

    def get(self, namespace: str, name: str) -> Document | None:
        return next(iter(self._select("namespace == ? AND name == ?", namespace, name)), None)

    def stamped(self, namespace: str, key: str) -> Document | None:
        """The document that a stamp's key names."""
        return self.get(namespace, key.removeprefix(DOCUMENT_KEY)) if key.startswith(DOCUMENT_KEY) else None

    def read_from(self, namespace: str, path: str) -> Document | None:
        return next(iter(self._select("namespace == ? AND path == ?", namespace, path)), None)

    def all(self, namespace: str) -> list[Document]:
        return self._select("namespace == ? ORDER BY name", namespace)

    def any(self, namespace: str) -> bool:
        with self._database.reading() as db:
            return bool(db.execute("SELECT 1 FROM documents WHERE namespace == ? LIMIT 1", [namespace]).fetchone())

    def count(self, namespace: str) -> int:
        with self._database.reading() as db:
            return int(db.execute("SELECT count(*) FROM documents WHERE namespace == ?", [namespace]).fetchone()[0])

    def layout(self, namespace: str, name: str) -> list[int]:
        """The numbers of its parts, in the order of the text. One that occurs twice is there twice."""
        query = "SELECT layout FROM documents WHERE namespace == ? AND name == ?"
        with self._database.reading() as db:
            row = db.execute(query, [namespace, name]).fetchone()
        return json.loads(row[0]) if row else []

    def part(self, namespace: str, number: int) -> tuple[Document, Part, list[str]] | None:
        """With its document and its terms. None if it is gone or damaged."""
        query = f"""
            SELECT id, line, {texts.body_of("text")}, {_FIELDS}
            FROM parts CROSS JOIN documents ON documents.number = document
            WHERE parts.number = ? AND namespace == ?
        """
        with self._database.reading() as db:
            row = db.execute(query, [number, namespace]).fetchone()
        if not (stored := row and texts.parse(row[2])):
            return None
        terms = stored.pop("terms").split()
        return Document(*row[3:]), Part(id=row[0], line=row[1], **stored), terms

    def text(self, namespace: str, name: str) -> str | None:
        """None if a part is damaged."""
        with self._database.reading():
            pieces = [
                found and found[1].text for found in (self.part(namespace, n) for n in self.layout(namespace, name))
            ]
        return None if None in pieces else "".join(filter(None, pieces))

    def sound_parts(self, namespace: str, name: str) -> set[str]:
        with self._database.reading():
            return {found[1].id for each in set(self.layout(namespace, name)) if (found := self.part(namespace, each))}

    def put(self, namespace: str, document: Document, parts: Sequence[Part], terms: Mapping[str, str]) -> int:
        """`terms` is by id, for each part that is not among the `sound_parts`. Returns how many are new to a model."""
        with self._database.writing() as db:
            number = _enter(db, namespace, document)
            wanted = {part.id: part for part in reversed(parts)}
            numbers = dict(db.execute("SELECT id, number FROM parts WHERE document = ?", [number]).fetchall())
            gone = [numbers.pop(each) for each in list(numbers) if each not in wanted or each in terms]
            new = [wanted[each] for each in reversed(wanted) if each not in numbers]
            heirs = {part.prompt: part.id for part in new}
            for _, old, _ in filter(None, (self.part(namespace, each) for each in gone)):
                if heir := heirs.pop(old.prompt, None):  # To the model it is the same, so its state lives on.
                    db.execute(_BEQUEATH, {"heir": heir, "old": old.id})
            self._drop(gone)
            db.execute_many("UPDATE parts SET line = ? WHERE id = ?", [(wanted[id].line, id) for id in numbers])
            for part in new:
                stored = {"text": part.text, "heading": part.heading, "columns": part.columns, "terms": terms[part.id]}
                insert = "INSERT INTO parts (id, document, line, text) VALUES (?, ?, ?, ?)"
                numbers[part.id] = db.add_row(insert, [part.id, number, part.line, texts.put(db, stored)])
            scope = scope_of(namespace)
            self.index.add(Item(numbers[part.id], scope, terms[part.id].split()) for part in new)
            layout = json.dumps([numbers[part.id] for part in parts])
            db.execute("UPDATE documents SET layout = ? WHERE number = ?", [layout, number])
        return len(heirs)

    def erase(self, namespace: str, names: Sequence[str]) -> None:
        """With their text, their listings in the index and their hold on any state."""
        with self._database.writing() as db:
            self._drop(sorted({number for name in names for number in self.layout(namespace, name)}))
            for name in names:
                db.execute("DELETE FROM documents WHERE namespace == ? AND name == ?", [namespace, name])
            self.index.purge()

    def items(self) -> Iterator[Item]:
        """All that are sound."""
        with self._database.reading() as db:
            numbers = [number for (number,) in db.execute("SELECT number FROM parts")]
        return self._items(numbers)

    def _drop(self, numbers: Sequence[int]) -> None:
        with self._database.writing() as db:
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

    def _select(self, where: str, *values: object) -> list[Document]:
        with self._database.reading() as db:
            return [Document(*row) for row in db.execute(f"SELECT {_FIELDS} FROM documents WHERE {where}", values)]


def _enter(db: Sql, namespace: str, document: Document) -> int:
    """Returns its number, which a new version keeps."""
    values = {"namespace": namespace, **vars(document)}
    if row := db.execute(
        "SELECT number FROM documents WHERE namespace == :namespace AND name == :name", values
    ).fetchone():
        db.execute(
            f"UPDATE documents SET ({_FIELDS}) = ({_VALUES}) WHERE number = :number", values | {"number": row[0]}
        )
        return int(row[0])
    return db.add_row(
        f"INSERT INTO documents (namespace, {_FIELDS}, layout) VALUES (:namespace, {_VALUES}, '[]')", values
    )


def scope_of(namespace: str) -> str:
    return digest(namespace)
