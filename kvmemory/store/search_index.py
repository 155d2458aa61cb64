"""Finds items by their terms, in a time that the query decides and the size of the store does not.

A term is stored only as a hash under its scope, so the index holds no text, and one scope neither finds another's
items nor weighs on its ranking. The hash and the row ids are part of the stored format.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from .sql import Database, Transaction

# A search reads its rarest terms first, and stops at this many listings.
_MOST_LISTINGS = 60_000
# A search for like items stops sooner if the terms within this many listings weigh so much: together they are far rarer
# than one item in any store, and commoner ones would change little.
_ENOUGH_LISTINGS = 10_000
_ENOUGH_WEIGHT = 60.0
# An item with less than this share of the leader's weight is not worth a closer look.
_CONTENDING = 0.5
_FEW = 64
# A row id is an item's number, followed by the bit length of its count of terms.
_SIZE_BITS = 4
_BATCH = 2_000
# Every item counts as having this term, so its count is the size of the scope.
_ANY = ""

Rows = NDArray[np.int64]
Sums = NDArray[np.float64]


@dataclass(frozen=True)
class Item:
    number: int
    scope: str
    terms: Sequence[str]


class SearchIndex:
    def __init__(self, database: Database, table: str, hidden: Callable[[str], list[int]] = lambda _: []) -> None:
        """`hidden` gives the numbers of a scope's items that are listed, but not to be found."""
        self._database = database
        self._table = table
        self._hidden = hidden

    def add(self, items: Iterable[Item]) -> None:
        with self._database.writing() as db:
            _enter(db, self._table, items)

    def remove(self, items: Iterable[Item]) -> None:
        """The items must be just as they were added. Traces of them stay until `purge`."""
        with self._database.writing() as db:
            _enter(db, self._table, items, step=-1)

    def purge(self) -> None:
        with self._database.writing() as db:
            db.listings(self._table).purge()

    def rebuild(self, items: Iterable[Item]) -> None:
        with self._database.in_bulk() as db:
            db.listings(self._table).clear()
            self.add(items)

    def lists_just(self, items: Iterable[Item]) -> bool:
        """Whether each term has the count and the rows that these items give it."""
        counts: Counter[int] = Counter()
        sums: Counter[int] = Counter()
        for item in items:
            row, hashes = _listing(item)
            counts.update([*hashes, _hash(item.scope, _ANY)])
            sums.update(dict.fromkeys(hashes, row))
        with self._database.reading() as db:
            listings = db.listings(self._table)
            return listings.counts(None) == counts and listings.have_sums(sums)

    def counts(self, scope: str, terms: Sequence[str]) -> dict[str, int]:
        """How many items have each."""
        hashes = {term: _hash(scope, term) for term in terms}
        with self._database.reading() as db:
            counts = db.listings(self._table).counts([*hashes.values()])
        return {term: int(counts.get(hashed, 0)) for term, hashed in hashes.items()}

    def weights(self, scope: str, terms: Iterable[str]) -> dict[str, float]:
        """BM25's inverse document frequencies, the highest first. Terms that no item has are left out."""
        found = self.counts(scope, [_ANY, *terms])
        total = found.pop(_ANY)
        counts = sorted((count, term) for term, count in found.items())
        return {term: math.log((max(total, count) + 1) / (count + 0.5)) for count, term in counts if count > 0}

    def heaviest(self, scope: str, weights: Mapping[str, float], wanted: int, most: int) -> list[int]:
        """Up to `most` items, for the caller to pick the `wanted` ones from. It stops reading once those stand out."""
        rows, sums = np.empty(0, np.int64), np.empty(0)
        unread = sum(weights.values())
        least = 0.0
        for found, weight in self._lists(scope, weights):
            rows, sums = _summed([rows, found], [sums, np.full(len(found), weight)])
            unread -= weight
            if len(rows) >= wanted:
                bar = np.partition(sums, -wanted)[-wanted]
                least = _CONTENDING * bar - unread
                if unread < bar and np.count_nonzero(sums + unread >= bar) <= most:
                    break
        contending = sums >= least
        return list(islice(_best_first(rows[contending], sums[contending]), most))

    def likest(self, scope: str, weights: Mapping[str, float], size: int) -> Iterator[int]:
        """The items that share most with one of `size` terms, for their own size, the best first."""
        lists = list(self._lists(scope, weights, _ENOUGH_WEIGHT))
        if not lists:
            return
        rows, sums = _summed([found for found, _ in lists], [np.full(len(found), weight) for found, weight in lists])
        bit_lengths = rows % 2**_SIZE_BITS
        least_sizes = (1 << bit_lengths) >> 1
        yield from _best_first(rows, sums / (size + np.maximum(size, least_sizes)))

    def _lists(
        self, scope: str, weights: Mapping[str, float], enough: float = math.inf
    ) -> Iterator[tuple[Rows, float]]:
        """Each term's rows, and its weight. Of a list that is too long, the newest. Read these inside a transaction."""
        wanted = []
        left, weight = _MOST_LISTINGS, 0.0
        for term, count in self.counts(scope, [*weights]).items():
            if weight >= enough and _MOST_LISTINGS - left + count > _ENOUGH_LISTINGS:
                break
            weight += weights[term]
            wanted.append((_hash(scope, term), None if count <= left else left))
            left -= count
            if left <= 0:
                break
        with self._database.reading() as db:
            lists = db.listings(self._table).rows(wanted)
            hidden = np.array(self._hidden(scope), np.int64)
            if len(hidden):
                lists = (rows[~np.isin(rows >> _SIZE_BITS, hidden)] for rows in lists)
            return zip(lists, weights.values(), strict=False)


def _enter(db: Transaction, table: str, items: Iterable[Item], step: int = 1) -> None:
    """Adds the items, or with a `step` of -1 takes them out."""
    items = iter(items)
    while batch := list(islice(items, _BATCH)):
        listings = sorted(map(_listing, batch))
        counts = Counter(term for _, hashes in listings for term in hashes)
        counts.update(_hash(item.scope, _ANY) for item in batch)
        db.listings(table).enter(listings, counts, step)


def _hash(scope: str, term: str) -> int:
    return xxh3_64_intdigest(f"{scope} {term}".encode()) >> 1


def _listing(item: Item) -> tuple[int, list[int]]:
    hashes = sorted({_hash(item.scope, term) for term in set(item.terms)})
    bit_length = min(len(hashes).bit_length(), 2**_SIZE_BITS - 1)
    return item.number << _SIZE_BITS | bit_length, hashes


def _summed(lists: list[Rows], weights: list[Sums]) -> tuple[Rows, Sums]:
    """Each row once, in order, with the sum of its weights."""
    rows = np.concatenate(lists)
    order = np.argsort(rows, kind="stable")
    rows = rows[order]
    if not len(rows):
        return rows, np.empty(0)
    starts = np.concatenate([[0], np.flatnonzero(rows[1:] != rows[:-1]) + 1])
    return rows[starts], np.add.reduceat(np.concatenate(weights)[order], starts)


def _best_first(rows: Rows, scores: Sums) -> Iterator[int]:
    """Among equals, the newest first. Callers seldom want more than a few, so those are sorted first."""
    bar = np.partition(scores, -_FEW)[-_FEW] if len(scores) > _FEW else 0.0
    for chosen in scores >= bar, scores < bar:
        order = np.argsort(scores[chosen], kind="stable")[::-1]
        for row in rows[chosen][order]:
            yield int(row) >> _SIZE_BITS
