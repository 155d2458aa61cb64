"""Writes a document's next edition in many turns, out of sight, and then shows it in one short step.

A part has its `line` from its `edition` on, and its `old_line` until then. At line 0 it is no part of the text. So
raising the document's `edition` brings in, moves and takes out any number of parts at once. A document whose `version`
is empty has shown none yet. `draft` is the edition of the one writer who may go on, and `drafted_at` is when that last
had a turn. It is NULL once no hidden part is left.

If the writer is interrupted, the old text stays in use. Adding the document again takes up what was stored, erasing
removes it, and `gc` drops it after 10 minutes.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..domain.document import Document, Part
from ..domain.errors import StoreError
from . import texts
from .documents import FIELDS, LINE_IN_EDITION, Documents, scope_of
from .long_write import LongWrite
from .part_terms import indexed
from .search_index import Item
from .sql import Database, now

_PARTS_AT_ONCE = 32
_ROWS_AT_ONCE = 200
# A writer that another has overtaken waits for that, unless it has had no turn for this long.
_STALLED_SECONDS = 5
_WAITING_SECONDS = 0.1
_ABANDONED_SECONDS = 600
_VALUES = ":" + FIELDS.replace(", ", ", :")
_BEQUEATH = """
    UPDATE states SET owner = :heir
    WHERE owner = :old AND fingerprint NOT IN (SELECT fingerprint FROM states WHERE owner = :heir)
"""


@dataclass(frozen=True)
class Prepared:
    """A document, with all that can be worked out before the store is locked."""

    document: Document
    parts: Sequence[Part]
    # By id, for each part that was not stored and sound.
    terms: Mapping[str, str]
    # The ids of the stored parts that are damaged.
    damaged: frozenset[str]


class _Overtaken(Exception):
    pass


class Edition:
    """Use it inside its long write: `draft`, then `show` unless it is no longer wanted, and then `clear_up`."""

    def __init__(
        self, database: Database, documents: Documents, long_write: LongWrite, namespace: str, name: str
    ) -> None:
        self._database = database
        self._documents = documents
        self._long_write = long_write
        self._namespace = namespace
        self._name = name
        # The document's number, the edition that readers see, and this one.
        self._number = self._shown = self._draft = 0
        # By id, the numbers of this edition's parts. By prompt, the ids of those that are new.
        self._numbers: dict[str, int] = {}
        self._heirs: dict[str, str] = {}
        self._damaged: list[int] = []

    def draft(self, prepared: Prepared) -> None:
        """Parts that are there already stay, even those that an interrupted writer left."""
        while True:
            self._claim()
            try:
                return self._write(prepared)
            except _Overtaken:
                self._wait()

    def show(self, prepared: Prepared, document: Document) -> None:
        """In the turn in which `draft` has ended."""
        if prepared.damaged:  # All at once, since dropping any rebuilds the index.
            self._documents.drop_parts(self._damaged)
            mended = [part for part in _distinct(prepared.parts).values() if part.id in prepared.damaged]
            self._add(mended, prepared.terms)
        layout = json.dumps([self._numbers[part.id] for part in prepared.parts])
        query = (
            f"UPDATE documents SET ({FIELDS}) = ({_VALUES}), layout = :layout, edition = draft WHERE number = :number"
        )
        with self._database.writing() as db:
            db.execute(query, vars(document) | {"layout": layout, "number": self._number})
        self._shown = self._draft

    def clear_up(self) -> int:
        """Drops the hidden parts, unless another writer takes over. Returns how many parts are new to a model."""
        try:
            for rows in self._rows(_PARTS_AT_ONCE):
                hidden = [number for number, _, _, shown_line in rows if not shown_line]
                self._bequeath(hidden)
                self._documents.drop_parts(hidden)
        except _Overtaken:
            return len(self._heirs)
        with self._database.writing() as db:
            db.execute("UPDATE documents SET drafted_at = NULL WHERE number = ?", [self._number])
            db.execute("DELETE FROM documents WHERE number = ? AND version = ''", [self._number])
        return len(self._heirs)

    def clear_up_if_abandoned(self) -> None:
        silence = self._silence()
        if silence is not None and silence > _ABANDONED_SECONDS:
            self._claim()
            self.clear_up()

    def _claim(self) -> None:
        insert = """
            INSERT INTO documents (namespace, name, version, characters, parts, added_at, layout)
            VALUES (?, ?, '', 0, 0, 0, '[]')
        """
        moment = now(self._database)
        with self._database.writing() as db:
            row = self._select("number, edition, draft")
            if row is None:
                row = db.add_row(insert, [self._namespace, self._name]), 0, 0
            self._number, self._shown, draft = row
            # By the clock, so that no two writers have the same even if the document is erased between them.
            self._draft = max(draft + 1, int(moment * 1e6))
            query = "UPDATE documents SET draft = ?, drafted_at = ? WHERE number = ?"
            db.execute(query, [self._draft, moment, self._number])

    def _write(self, prepared: Prepared) -> None:
        move = "UPDATE parts SET edition = ?, line = ?, old_line = ? WHERE number = ?"
        wanted = _distinct(prepared.parts)
        self._numbers, self._heirs, self._damaged = {}, {}, []
        for rows in self._rows(_ROWS_AT_ONCE):
            moves = []
            for number, part_id, line, shown_line in rows:
                if part_id in prepared.damaged:
                    self._damaged.append(number)
                new_line = 0
                if part := wanted.get(part_id):
                    self._numbers[part_id] = number
                    new_line = part.line
                    if not shown_line:
                        self._heirs[part.prompt] = part_id
                if new_line != line:
                    moves.append((self._draft, new_line, shown_line, number))
            with self._database.writing() as db:
                db.execute_many(move, moves)
        new = [part for part in wanted.values() if part.id not in self._numbers and part.id not in prepared.damaged]
        for start in range(0, len(new), _PARTS_AT_ONCE):
            self._add(new[start : start + _PARTS_AT_ONCE], prepared.terms)
            self._offer()

    def _add(self, parts: Sequence[Part], known: Mapping[str, str]) -> None:
        insert = "INSERT INTO parts (id, document, edition, line, text) VALUES (?, ?, ?, ?, ?)"
        scope = scope_of(self._namespace)
        items = []
        with self._database.writing() as db:
            for part in parts:
                # Another writer may have dropped it since the document was prepared.
                terms = known[part.id] if part.id in known else indexed(self._name, part)
                stored = {"text": part.text, "heading": part.heading, "columns": part.columns, "terms": terms}
                row = [part.id, self._number, self._draft, part.line, texts.put(db, stored)]
                self._numbers[part.id] = db.add_row(insert, row)
                self._heirs[part.prompt] = part.id
                items.append(Item(self._numbers[part.id], scope, terms.split()))
            self._documents.index.add(items)

    def _bequeath(self, numbers: Sequence[int]) -> None:
        """To the model, a part with the same prompt is the same, so its state lives on."""
        if self._shown != self._draft:
            return
        query = f"SELECT id, {texts.body_of('text')} FROM parts WHERE number = ?"
        with self._database.writing() as db:
            for number in numbers:
                part_id, body = db.execute(query, [number]).fetchone()
                if stored := texts.parse(body):
                    old = Part(part_id, stored["text"], stored["heading"], stored["columns"], 0)
                    if heir := self._heirs.pop(old.prompt, None):
                        db.execute(_BEQUEATH, {"heir": heir, "old": part_id})

    def _rows(self, most: int) -> Iterator[list[Any]]:
        """Every stored part's number, id, latest line and line as readers see it. It offers a turn after each list."""
        query = f"""
            SELECT number, id, line, {LINE_IN_EDITION}
            FROM parts WHERE document = ? AND number > ? ORDER BY number LIMIT ?
        """
        last = 0
        while True:
            with self._database.reading() as db:
                rows = db.execute(query, [self._shown, self._number, last, most]).fetchall()
            if not rows:
                return
            yield rows
            last = rows[-1][0]
            self._offer()

    def _offer(self) -> None:
        if self._long_write.offer():
            query = "UPDATE documents SET drafted_at = ? WHERE number = ? AND draft = ?"
            with self._database.writing() as db:
                if not db.execute(query, [now(self._database), self._number, self._draft]).rowcount:
                    raise _Overtaken

    def _wait(self) -> None:
        while (silence := self._silence()) is not None and abs(silence) < _STALLED_SECONDS:
            self._long_write.pause(_WAITING_SECONDS)
        if self._select("number") is None:
            raise StoreError(
                f"The document {self._name!r} was erased while it was being added. Add it again to keep it."
            )

    def _silence(self) -> float | None:
        """For how long its writer has had no turn. None if it has none."""
        (drafted_at,) = self._select("drafted_at") or [None]
        return None if drafted_at is None else now(self._database) - drafted_at

    def _select(self, columns: str) -> Any:
        query = f"SELECT {columns} FROM documents WHERE namespace == ? AND name == ?"
        with self._database.reading() as db:
            return db.execute(query, [self._namespace, self._name]).fetchone()


def _distinct(parts: Sequence[Part]) -> dict[str, Part]:
    """By id. One that occurs twice has its first line."""
    distinct: dict[str, Part] = {}
    for part in parts:
        distinct.setdefault(part.id, part)
    return distinct
