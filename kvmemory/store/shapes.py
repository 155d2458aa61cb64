"""What examples are searched by. Tasks that differ only in their numbers and values share one shape.

A value is a part of a task that its solution quotes, or gives to a tool. Its entry has a label for it, so the value is
known in that scope for as long as the entry is there.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import dropwhile, islice
from threading import get_ident
from typing import NamedTuple

from ..domain.request import FIELDS, Request
from ..text import masking, similarity
from ..util.digest import digest
from . import texts
from .labels import Labels, label
from .search_index import Item, SearchIndex
from .sql import Database, marks

_BATCH = 2_000
_READ_AT_ONCE = 32
# A search for any tools covers so many sets of them, those with the newest shapes, out of so many that it looks at.
_SETS_SEARCHED = 8
_SETS_SEEN = 256


class Place(NamedTuple):
    """Where a request's shapes are filed. Dates and times in its system prompt make no difference, nor do `FIELDS`."""

    # The request's own scope, if it has none of those.
    scope: str
    # Shared by the scopes that differ only in their tools and response format.
    prompt: str

    @classmethod
    def of(cls, request: Request) -> "Place":
        if FIELDS in request.form:
            request = replace(request, form={name: value for name, value in request.form.items() if name != FIELDS})
        if request.system_key is not None:
            return cls(request.scope, digest(request.namespace, {"key": request.system_key}))
        system = request.system and masking.undated(request.system)
        scope = request.scope if system == request.system else replace(request, system=system).scope
        return cls(scope, digest(request.namespace, system))


def value_label(scope: str, value: str) -> int:
    return label("known value", scope, value)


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

    def scopes(self, request: Request, *, any_tools: bool) -> list[str]:
        """Where its examples are. Before format 6, shapes were filed under their entries' own scopes."""
        place = Place.of(request)
        others = self._scopes_with(place.prompt) if any_tools else []
        return list(dict.fromkeys([place.scope, request.scope, *others]))

    def newest(self, scope: str, most: int) -> list[int]:
        query = "SELECT number FROM shapes WHERE scope = ? ORDER BY number DESC LIMIT ?"
        with self._database.reading() as db:
            return [number for (number,) in db.execute(query, [scope, most])]

    def readings(self, scope: str, task: str) -> list[str]:
        """The shapes that a new task may turn out to have, the likeliest first.

        That one masks each known value, unless more tasks have it as ordinary words, as with "other" or "will". It
        also masks names that the scope has never seen.
        """
        plain = similarity.shape(task)
        if not self.index.counts(scope, [similarity.VALUE])[similarity.VALUE]:
            return [plain]
        phrases = {value_label(scope, phrase): phrase for phrase in masking.phrases(plain)}
        counts = Labels(self._database).counts(phrases) if phrases else {}
        as_value = {phrases[found]: count for found, count in counts.items()}
        as_word = self.index.counts(scope, plain.split())
        likely = {value for value, count in as_value.items() if count >= min(as_word[word] for word in value.split())}
        for name in masking.names(task):
            if unseen := " ".join(dropwhile(as_word.get, name)):
                likely.add(unseen)
        return list(dict.fromkeys([masking.masked(plain, likely), masking.masked(plain, as_value), plain]))

    def add(self, place: Place, terms: str, mend: bool = False) -> int:
        with self._database.writing() as db:
            if (number := self.number(place.scope, terms)) is None:
                row = [digest(place.scope, terms), place.scope, place.prompt, texts.put(db, terms)]
                number = db.add_row("INSERT INTO shapes (name, scope, prompt, text) VALUES (?, ?, ?, ?)", row)
                self._list(Item(number, place.scope, terms.split()))
            elif mend:
                db.execute("UPDATE shapes SET prompt = ? WHERE number = ?", [place.prompt, number])
                if self._item(number) is None:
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
        """Numbers and terms of shapes with any of the words, best first."""
        yield from self.terms(scope, self.index.likest(scope, self.index.weights(scope, words), size))

    def terms(self, scope: str, numbers: Iterable[int]) -> Iterator[tuple[int, str]]:
        for item in self._items(numbers):
            if item.scope == scope:
                yield item.number, " ".join(item.terms)

    def items(self) -> Iterator[Item]:
        """All that are sound."""
        with self._database.reading() as db:
            numbers = [number for (number,) in db.execute("SELECT number FROM shapes")]
        return self._items(numbers)

    def _scopes_with(self, prompt: str) -> list[str]:
        """It steps through the index from scope to scope, so their sizes do not matter."""
        query = """
            SELECT scope, number FROM shapes WHERE prompt = ? AND scope < ? ORDER BY scope DESC, number DESC LIMIT 1
        """
        newest: dict[str, int] = {}
        scope = "g"  # After every hash.
        with self._database.reading() as db:
            while len(newest) < _SETS_SEEN and (row := db.execute(query, [prompt, scope]).fetchone()):
                scope = row[0]
                newest[scope] = row[1]
        return sorted(newest, key=newest.__getitem__, reverse=True)[:_SETS_SEARCHED]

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
