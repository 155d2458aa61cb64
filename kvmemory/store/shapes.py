"""What examples are searched by. Tasks that differ only in their numbers share one shape."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from threading import get_ident

from ..util.digest import digest
from . import texts
from .search_index import Item, SearchIndex
from .sql import Database, marks

_BATCH = 2_000
_READ_AT_ONCE = 16


class Shapes:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.index = SearchIndex(database, "shapes")
        # In a thread's batch, those that are still to be listed.
        self._unlisted: dict[int, list[Item]] = {}

    @contextmanager
    def batch(self) -> Iterator[None]:
        """One transaction, in which the index takes its items many at a time, as that is far quicker."""
        with self._database.writing():
            self._unlisted[get_ident()] = []
            try:
                yield
                self._list()
            finally:
                del self._unlisted[get_ident()]

    def number(self, scope: str, terms: str) -> int | None:
        with self._database.reading() as db:
            row = db.execute("SELECT number FROM shapes WHERE name = ?", [digest(scope, terms)]).fetchone()
        return row[0] if row else None

    def add(self, scope: str, terms: str, mend: bool = False) -> int:
        with self._database.writing() as db:
            if (number := self.number(scope, terms)) is None:
                row = [digest(scope, terms), scope, texts.put(db, terms)]
                number = db.add_row("INSERT INTO shapes (name, scope, text) VALUES (?, ?, ?)", row)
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
        for item in self._items(self.index.likest(scope, self.index.weights(scope, words), size)):
            if item.scope == scope:
                yield item.number, " ".join(item.terms)

    def items(self) -> Iterator[Item]:
        """All that are sound."""
        with self._database.reading() as db:
            numbers = [number for (number,) in db.execute("SELECT number FROM shapes")]
        return self._items(numbers)

    def _list(self, item: Item | None = None) -> None:
        """Without an item, whatever is waiting."""
        waiting = self._unlisted.get(get_ident(), [])
        waiting += [item] if item else []
        if get_ident() not in self._unlisted or not item or len(waiting) >= _BATCH:
            self.index.add(waiting)
            waiting.clear()

    def _item(self, number: int) -> Item | None:
        return next(self._items([number]), None)

    def _items(self, numbers: Iterable[int]) -> Iterator[Item]:
        """In that order, without those that are gone or damaged."""
        numbers = iter(numbers)
        while asked := list(islice(numbers, _READ_AT_ONCE)):
            query = f"SELECT number, scope, {texts.body_of('text')} FROM shapes WHERE number IN ({marks(asked)})"
            with self._database.reading() as db:
                found = {number: (scope, texts.parse(body)) for number, scope, body in db.execute(query, asked)}
            for number in asked:
                if number in found and isinstance(terms := found[number][1], str):
                    yield Item(number, found[number][0], terms.split())
