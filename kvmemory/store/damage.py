"""Finds damage in a store, and repairs all that is derived: state, the indexes and the count of bytes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..util.progress import working
from . import texts
from .documents import LINE
from .long_write import LongWrite
from .sql import Database, ReadOnly

if TYPE_CHECKING:
    from . import Store


@dataclass(frozen=True)
class Problem:
    description: str
    repaired: bool


@dataclass(frozen=True)
class Check:
    entries: int
    parts: int
    blocks: int
    problems: list[Problem]

    @property
    def sound(self) -> bool:
        """Whether no damage is left."""
        return all(problem.repaired for problem in self.problems)


def check(store: "Store", database: Database, repair: bool) -> Check:
    store.blocks.require_reachable()
    if repair:
        with suppress(ReadOnly):
            database.require_writable()
    with database.surveying():
        fault = database.mend(repair)
        problems = [Problem(f"a database index is damaged ({fault})", repair)] if fault else []
        problems += _text(store, database, repair)
        problems += _indexes(store, repair)
        problems += _state(store, database, repair)
    if repair:
        with suppress(ReadOnly), LongWrite(store.writing) as turns:
            while store.entries.reshape_old():
                turns.offer()
    counts = ", ".join(f"(SELECT count(*) FROM {table})" for table in ("entries", "parts", "blocks"))
    with database.reading() as db:
        entries, parts, blocks = db.execute(f"SELECT {counts}").fetchone()
    return Check(entries, parts, blocks, problems)


def _text(store: "Store", database: Database, repair: bool) -> Iterator[Problem]:
    def damaged(text: str, rest: str) -> list[list[str]]:
        with database.reading() as db:
            rows = db.stream(f"SELECT {texts.body_of(text)}, {rest}")
            return [row for body, *row in rows if texts.parse(body) is None]

    with database.reading() as db:
        entries = db.execute("SELECT namespace, id FROM entries").fetchall()
    for namespace, entry_id in entries:
        entry = store.entries.get(namespace, entry_id)
        if entry and not entry.intact:
            advice = "so it is withheld: deposit or import it again, or forget it"
            yield Problem(f"entry {entry_id} in namespace {namespace!r} is damaged, {advice}", False)
    for (number,) in damaged("text", "number FROM parts"):
        query = f"""
            SELECT namespace, name, {LINE} FROM parts CROSS JOIN documents ON documents.number = document
            WHERE parts.number = ? AND {LINE} > 0
        """
        with database.reading() as db:
            shown = db.execute(query, [number]).fetchall()
        for namespace, name, line in shown:
            place = f"the document {name!r} in namespace {namespace!r} is damaged from line {line}"
            yield Problem(f"{place}, so that part is passed over: add the document again", False)
    for entry_id, number in damaged("text", "entry_id, number FROM repairs"):
        if repair:
            with database.writing() as db:
                db.execute("DELETE FROM repairs WHERE number = ? AND entry_id = ?", [number, entry_id])
        yield Problem(f"a corrected tool call of entry {entry_id} is damaged", repair)
    for namespace, wording in damaged("text", "namespace, wording FROM families"):
        if repair:
            store.families.drop(wording)
        yield Problem(f"a family in namespace {namespace!r} is damaged, so it is to be found again", repair)
    for namespace, name in damaged("text", "namespace, name FROM answers"):
        if repair:
            with database.writing() as db:
                db.execute("DELETE FROM answers WHERE name = ?", [name])
        yield Problem(f"an answer that was kept for review in namespace {namespace!r} is damaged", repair)
    shapes = "namespace, id FROM entries LEFT JOIN shapes ON shapes.number = shape"
    for namespace, entry_id in damaged("shapes.text", shapes):
        is_repaired = repair and store.entries.reshape(namespace, entry_id)
        yield Problem(f"the search terms of entry {entry_id} are damaged", is_repaired)


def _indexes(store: "Store", repair: bool) -> Iterator[Problem]:
    for name, table in ("examples", store.shapes), ("documents", store.documents):
        with store.reading():
            is_sound = table.index.lists_just(table.items())
        if not is_sound:
            if repair:
                with store.writing():
                    table.index.rebuild(table.items())
            yield Problem(f"the search index of {name} is damaged", repair)


def _state(store: "Store", database: Database, repair: bool) -> Iterator[Problem]:
    names = store.blocks.names()
    with working("Checking blocks", len(names)) as advance:
        for name in names:
            if store.blocks.is_damaged(name):
                if repair:
                    store.blocks.drop(name)
                yield Problem(f"block {name} is missing or damaged, so its state is to be rebuilt", repair)
            advance(1)
    with database.reading() as db:
        (counted, stored) = db.execute("SELECT used, (SELECT coalesce(sum(size), 0) FROM blocks) FROM disk").fetchone()
    if repair:
        store.eraser.finish()
    if counted != stored:
        if repair:
            with database.writing() as db:
                db.execute("UPDATE disk SET used = (SELECT coalesce(sum(size), 0) FROM blocks)")
        yield Problem(f"the count of stored bytes is {counted}, and should be {int(stored)}", repair)
