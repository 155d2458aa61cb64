"""What examples are searched by. Tasks that differ only in their numbers share one shape."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ..digest import digest
from . import texts
from .database import Database
from .index import Index, Item

_BATCH = 2_000


class Shapes:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.index = Index(database, "shapes")
        # In a batch, those that are still to be listed. The database's lock guards it.
        self._unlisted: list[Item] | None = None

    @contextmanager
    def batch(self) -> Iterator[None]:
        """One transaction, in which the index takes its items many at a time, as that is far quicker."""
        with self._database.in_bulk():
            self._unlisted = []
            try:
                yield
                self._list()
            finally:
                self._unlisted = None

    def number(self, scope: str, terms: str) -> int | None:
        with self._database.reading() as db:
            row = db.execute("SELECT number FROM shapes WHERE name = ?", [digest(scope, terms)]).fetchone()
        return row[0] if row else None

    def add(self, scope: str, terms: str, mend: bool = False) -> int:
        with self._database.writing() as db:
            if (number := self.number(scope, terms)) is None:
                row = [digest(scope, terms), scope, texts.put(db, terms)]
                number = db.execute("INSERT INTO shapes (name, scope, text) VALUES (?, ?, ?)", row).lastrowid or 0
                self._list(Item(number, scope, terms.split()))
            elif mend and self._item(number) is None:
                db.execute("UPDATE shapes SET text = ? WHERE number = ?", [texts.put(db, terms), number])
        return number

    def drop_unused(self, numbers: Iterable[int]) -> bool:
        """Whether any was dropped."""
        query = """
            DELETE FROM shapes WHERE number = :number AND NOT EXISTS (SELECT 1 FROM entries WHERE shape = :number)
        """
        with self._database.writing() as db:
            self._list()
            known = {number: self._item(number) for number in set(numbers)}
            dropped = [item for number, item in known.items() if db.execute(query, {"number": number}).rowcount]
            if None in dropped:  # Its terms are damaged, so its listings cannot be picked out.
                self.index.rebuild(self.items())
            else:
                self.index.remove(filter(None, dropped))
        return bool(dropped)

    def search(self, scope: str, words: Sequence[str], size: int) -> Iterator[tuple[int, str]]:
        """Numbers and terms of shapes with any of the words, best first. Read these inside a transaction."""
        for number in self.index.likest(scope, self.index.weights(scope, words), size):
            if (item := self._item(number)) and item.scope == scope:
                yield number, " ".join(item.terms)

    def items(self) -> Iterator[Item]:
        """All that are sound."""
        with self._database.reading() as db:
            numbers = [number for (number,) in db.execute("SELECT number FROM shapes")]
        return filter(None, map(self._item, numbers))

    def _list(self, item: Item | None = None) -> None:
        """Without an item, whatever is waiting."""
        waiting = [] if self._unlisted is None else self._unlisted
        waiting += [item] if item else []
        if self._unlisted is None or not item or len(waiting) >= _BATCH:
            self.index.add(waiting)
            waiting.clear()

    def _item(self, number: int) -> Item | None:
        with self._database.reading() as db:
            row = db.execute("SELECT scope, text FROM shapes WHERE number = ?", [number]).fetchone()
            terms = row and texts.get(db, row[1])
        return Item(number, row[0], terms.split()) if isinstance(terms, str) else None
