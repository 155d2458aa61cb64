"""The embeddings of shapes, by which a search finds tasks that share no word with its own.

A deposit embeds nothing, and a search writes nothing. A search embeds some of the shapes that lack a vector and keeps
those in RAM, and the next deposits store them. A vector lies in `texts`, so it is erased as surely as its task.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from . import texts
from .ram_cache import RamCache
from .sql import Database, marks

# Of one scope, so many of the newest shapes are compared with every task.
MOST_COMPARED = 10_000
# A search embeds so many of those, and as many of its own candidates: more if it is a memory's first in that scope.
_EMBEDDED_AT_FIRST = 256
_EMBEDDED_LATER = 8
_STORED_AT_ONCE = 128
# A component of a unit vector is kept in one byte, as this multiple. Hardly any is large enough to be clipped.
_SCALE = 256

Vector = NDArray[np.int8]


class Embedder(Protocol):
    @property
    def name(self) -> str:
        """Vectors are compared only with those of the same name."""

    def embed(self, shape: str) -> NDArray[np.float32]:
        """Of length one."""


@dataclass(frozen=True)
class Cosines:
    """Of one task with shapes."""

    numbers: NDArray[np.int64]
    values: NDArray[np.float64]

    def of(self, number: int) -> float | None:
        found = self.values[self.numbers == number]
        return float(found[0]) if len(found) else None

    def nearest(self, most: int) -> list[int]:
        return [int(number) for number in self.numbers[np.argsort(-self.values, kind="stable")[:most]]]


@dataclass(frozen=True)
class _Held:
    """What is in RAM of one scope. Threads share it, so it is replaced and never changed."""

    numbers: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    rows: Vector = field(default_factory=lambda: np.empty((0, 0), np.int8))
    # The shapes that have no vector, the newest first, and the highest number that has been seen.
    lacking: tuple[int, ...] = ()
    seen: int = 0

    def adding(self, vectors: dict[int, Vector]) -> "_Held":
        if not vectors:
            return self
        rows = np.stack(list(vectors.values()))
        rows = np.concatenate([self.rows, rows]) if len(self.rows) else rows
        numbers = np.concatenate([self.numbers, list(vectors)])
        return replace(self, numbers=numbers[-MOST_COMPARED:], rows=rows[-MOST_COMPARED:])


class Vectors:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._held: RamCache[_Held] = RamCache()
        # What is to be stored, by its shape's number.
        self._unstored: dict[int, list[str]] = {}
        database.after_erasures(self.purge)

    def compare(self, embedder: Embedder, scope: str, task_shape: str, likely: Sequence[int]) -> Cosines:
        """With the scope's newest shapes, and with the `likely` ones. It embeds, so call it outside a transaction."""
        held = self._held.get(scope, embedder.name)
        most = _EMBEDDED_LATER if held else _EMBEDDED_AT_FIRST
        held = self._with_new_shapes(embedder, scope, held or _Held())
        missing = [number for number in likely if number not in held.numbers]
        vectors = self._stored_or_made(embedder, missing, most)
        lacking = [number for number in held.lacking if number not in vectors]
        vectors |= self._stored_or_made(embedder, lacking[:most], most)
        held = replace(held, lacking=tuple(lacking[most:])).adding(vectors)
        self._held.keep(scope, embedder.name, held, held.rows.nbytes + 40 * len(held.lacking) + 1000)
        if not len(held.rows):
            return Cosines(held.numbers, np.empty(0))
        wanted = _rounded(embedder.embed(task_shape))
        return Cosines(held.numbers, np.einsum("ij,j->i", held.rows, wanted, dtype=np.int32) / _SCALE**2)

    def store_some(self) -> None:
        """Of those that searches have made. One whose namespace is busy is left to be made again."""
        waiting = {number: self._unstored.pop(number, None) for number in list(self._unstored)[:_STORED_AT_ONCE]}
        if not waiting:
            return
        with self._database.writing() as db:
            owner = "SELECT namespace FROM entries WHERE shape = shapes.number LIMIT 1"
            query = f"SELECT number, ({owner}) FROM shapes WHERE number IN ({marks(waiting)})"
            owners = {namespace for _, namespace in db.execute(query, list(waiting)) if namespace}
            locked = {namespace for namespace in owners if db.may_write(namespace)}
            # Read again, since a shape may have been erased before its namespace was locked.
            shapes = db.execute(query, list(waiting))
            numbers = [number for number, namespace in shapes if namespace in locked and waiting[number]]
            db.execute_many("DELETE FROM vectors WHERE number = ?", zip(numbers))
            rows = [(number, texts.put(db, waiting[number])) for number in numbers]
            db.execute_many("INSERT INTO vectors VALUES (?, ?)", rows)

    def store_all(self, embedder: Embedder, namespace: str) -> None:
        query = "SELECT DISTINCT shape FROM entries WHERE namespace == ? ORDER BY shape DESC"
        with self._database.reading() as db:
            numbers = iter([number for (number,) in db.execute(query, [namespace])])
        while batch := list(islice(numbers, _STORED_AT_ONCE)):
            self._stored_or_made(embedder, batch, len(batch))
            while self._unstored:
                with self._database.writing(namespace):
                    self.store_some()
        self.purge()

    def purge(self) -> None:
        """Forgets all that is in RAM."""
        self._held.clear()
        self._unstored.clear()

    def _with_new_shapes(self, embedder: Embedder, scope: str, held: _Held) -> _Held:
        query = f"""
            SELECT shapes.number, {texts.body_of("vectors.text")}
            FROM shapes LEFT JOIN vectors ON vectors.number = shapes.number
            WHERE scope = ? AND shapes.number > ? ORDER BY shapes.number DESC LIMIT ?
        """
        with self._database.reading() as db:
            rows = db.execute(query, [scope, held.seen, MOST_COMPARED]).fetchall()
        if not rows:
            return held
        read = {number: _read(embedder, body) for number, body in rows}
        lacking = [number for number, vector in read.items() if vector is None]
        held = replace(held, lacking=(*lacking, *held.lacking)[:MOST_COMPARED], seen=rows[0][0])
        return held.adding({number: vector for number, vector in reversed(read.items()) if vector is not None})

    def _stored_or_made(self, embedder: Embedder, numbers: Sequence[int], most_made: int) -> dict[int, Vector]:
        """The first are made first."""
        vectors = {}
        for number, shape, body in self._rows(numbers):
            vector = _read(embedder, body)
            if vector is None and isinstance(shape, str) and most_made:
                most_made -= 1
                vector = _rounded(embedder.embed(shape))
                if len(self._unstored) < MOST_COMPARED:
                    self._unstored[number] = [embedder.name, b64encode(vector.tobytes()).decode()]
            if vector is not None:
                vectors[number] = vector
        return vectors

    def _rows(self, numbers: Sequence[int]) -> Iterable[tuple[int, Any, bytes | None]]:
        """In that order: each shape that is still there, with its terms and its stored vector."""
        if not numbers:
            return []
        query = f"""
            SELECT shapes.number, {texts.body_of("shapes.text")}, {texts.body_of("vectors.text")}
            FROM shapes LEFT JOIN vectors ON vectors.number = shapes.number WHERE shapes.number IN ({marks(numbers)})
        """
        with self._database.reading() as db:
            found = {number: (number, texts.parse(terms), body) for number, terms, body in db.execute(query, numbers)}
        return [found[number] for number in numbers if number in found]


def _rounded(unit: NDArray[np.float32]) -> Vector:
    return np.clip(np.rint(unit * _SCALE), -127, 127).astype(np.int8)


def _read(embedder: Embedder, body: bytes | None) -> Vector | None:
    """None if it is missing, damaged or of another model."""
    stored = texts.parse(body)
    if not isinstance(stored, list) or stored[0] != embedder.name:
        return None
    return np.frombuffer(b64decode(stored[1]), np.int8)
