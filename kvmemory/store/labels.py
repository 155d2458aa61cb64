"""Hashes under which entries are filed, so that those of a family can be found. They go with their entry.

A label may come with a mask: a set of bits, all of which a search must have too.
"""

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from .sql import Database, marks

MASK_BITS = 62


class Labelled(NamedTuple):
    """Enough of an entry to tell whether a copy of it in RAM is still true."""

    id: str
    certified_at: float
    withheld: str | None


def label(*parts: object) -> int:
    """Of JSON values. Stored labels depend on this encoding."""
    return xxh3_64_intdigest(json.dumps(parts).encode()) >> 1


_SELECT = "SELECT id, certified_at, withheld FROM labels CROSS JOIN entries USING (number)"
_NUMBER = "(SELECT number FROM entries WHERE id = ?)"


class Labels:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, entry_id: str, labels: Iterable[int], mask: int = 0) -> None:
        query = """
            INSERT INTO labels SELECT CAST(? AS BIGINT), number, CAST(? AS BIGINT) FROM entries WHERE id = ?
            ON CONFLICT DO NOTHING
        """
        with self._database.writing() as db:
            db.execute_many(query, [(one, mask, entry_id) for one in labels])

    def remove(self, entry_id: str, label: int) -> None:
        with self._database.writing() as db:
            db.execute(f"DELETE FROM labels WHERE label = ? AND number = {_NUMBER}", [label, entry_id])

    def remove_masked(self, entry_id: str, mask: int) -> None:
        with self._database.writing() as db:
            db.execute(f"DELETE FROM labels WHERE mask = ? AND number = {_NUMBER}", [mask, entry_id])

    def newest(self, label: int, most: int) -> list[Labelled]:
        query = f"{_SELECT} WHERE label = ? ORDER BY labels.number DESC LIMIT ?"
        with self._database.reading() as db:
            return [Labelled._make(row) for row in db.execute(query, [label, most])]

    def among(self, label: int, entry_ids: Collection[str]) -> list[str]:
        """Those of the entries that have it."""
        query = (
            f"SELECT id FROM entries CROSS JOIN labels USING (number) WHERE id IN ({marks(entry_ids)}) AND label = ?"
        )
        with self._database.reading() as db:
            return [entry_id for (entry_id,) in db.execute(query, [*entry_ids, label])]

    def within(self, labels: Collection[int], mask: int, most: int) -> list[Labelled]:
        """Those with any of the labels whose own mask has no further bit. One may come several times."""
        query = f"{_SELECT} WHERE label IN ({marks(labels)}) AND (mask | ?) = ? LIMIT ?"
        with self._database.reading() as db:
            return [Labelled._make(row) for row in db.execute(query, [*labels, mask, mask, most])]

    def counts(self, labels: Collection[int]) -> dict[int, int]:
        query = f"SELECT label, count(*) FROM labels WHERE label IN ({marks(labels)}) GROUP BY label"
        with self._database.reading() as db:
            return dict(db.execute(query, list(labels)).fetchall())

    def with_masks(self, namespace: str) -> list[Labelled]:
        """The newest first."""
        query = """
            SELECT id, certified_at, withheld FROM entries WHERE namespace == ?
            AND EXISTS (SELECT 1 FROM labels WHERE labels.number = entries.number AND mask != 0) ORDER BY number DESC
        """
        with self._database.reading() as db:
            return [Labelled._make(row) for row in db.execute(query, [namespace])]
