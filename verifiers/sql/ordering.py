"""Finds which rows of a query are tied under its ORDER BY, and so may come in any order.

The keys need not be among its columns. So the query is run twice more, with its ties broken by every column, upwards
and then downwards. A group of ties ends wherever both runs have given the same rows so far.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from kvmemory.databases import DatabaseError

from .rows import Row, same_in_any_order

_AFTER_ORDER = "LIMIT", "OFFSET", "FETCH"


@dataclass(frozen=True)
class Ties:
    groups: list[list[Row]]
    # Whether a LIMIT or an OFFSET keeps only some rows of a group. The groups then hold the others too.
    are_cut: bool

    def allow(self, rows: list[Row]) -> bool:
        """Whether the query could have given these rows. If ties are cut, their order is not looked at."""
        if self.are_cut:
            return Counter(rows) <= Counter(row for group in self.groups for row in group)
        start = 0
        for group in self.groups:
            if not same_in_any_order(rows[start : start + len(group)], group):
                return False
            start += len(group)
        return start == len(rows)


@dataclass(frozen=True)
class Ordering:
    """A query, cut at the end of its outermost ORDER BY."""

    head: str
    limit: str

    @classmethod
    def of(cls, query: str, dialect: str) -> "Ordering | None":
        from kvmemory.text.sql_parsing import outer_words

        words = outer_words(query, dialect)
        if words is None:
            raise DatabaseError("whether the expected query orders its rows cannot be told")
        texts = [word.text for word in words]
        places = [place for place in range(len(texts)) if " ".join(texts[place : place + 2]).startswith("ORDER BY")]
        if not places:
            return None
        end = next((place for place in range(places[0], len(texts)) if texts[place] in _AFTER_ORDER), len(texts))
        return cls(query[words[0].start : words[end - 1].end], query[words[end - 1].end : words[-1].end])

    def ties(self, run: Callable[[str], list[Row]], rows: list[Row]) -> Ties:
        """`rows` are what the query itself has given."""

        def broken_both_ways(limit: str) -> list[list[Row]]:
            columns = range(1, len(rows[0]) + 1)
            return [run(self.head + "".join(f", {n} {way}" for n in columns) + limit) for way in ("ASC", "DESC")]

        upwards, downwards = broken_both_ways(self.limit)
        if not self.limit or same_in_any_order(upwards, downwards):
            return Ties(_groups(upwards, downwards), are_cut=False)
        kept = set(rows)
        return Ties([group for group in _groups(*broken_both_ways("")) if kept.intersection(group)], are_cut=True)


def _groups(upwards: list[Row], downwards: list[Row]) -> list[list[Row]]:
    groups: list[list[Row]] = []
    surplus = Counter[Row]()
    for up, down in zip(upwards, downwards, strict=False):
        if not surplus:
            groups.append([])
        groups[-1].append(up)
        for row, change in (up, 1), (down, -1):
            surplus[row] += change
            if not surplus[row]:
                del surplus[row]
    if surplus:
        raise DatabaseError("the expected query gives other rows each time, so its ties cannot be told")
    return groups
