"""Every version that a key has had, and which of them are in use.

Callers' versions have no order, so a new one may be the next or a late worker's. Both are then in use, and the key is
open. A version goes out of use once a rival has been named both before and after it, or has been read live after it.
Only `publish` retires versions so that naming does not bring them back.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from .erasures import Erasures
from .sql import Records, Sql

# A version's standing. These are stored. From OPEN on it is in use: beside others, alone, or alone and published.
RETIRED, OUT, OPEN, ALONE, PUBLISHED = range(5)

_OF_KEY = "namespace == ? AND key == ?"
_MOST_DIGITS = 18
# The state of an entry whose version has been overtaken is the first to be evicted.
_DEVALUE = """
    UPDATE states SET worth = 0
    WHERE owner IN (SELECT entry_id FROM stamps WHERE key == ? AND version == ?) AND namespace == ?
"""


class Latest(NamedTuple):
    """The version that was named last. Unless it is OPEN, it is the current one."""

    version: str
    standing: int


class _Row(NamedTuple):
    version: str
    standing: int
    named_at: float
    # The turns of its first and its latest naming. A key's turn goes up whenever another version is named.
    first_turn: int
    last_turn: int


@dataclass(frozen=True)
class History:
    key: str
    current: str
    earlier: tuple[str, ...]
    # Those of the earlier ones that are still in use.
    rivals: tuple[str, ...] = ()


def counts_lower(version: str, other: str) -> bool:
    """Whether the two differ only in their numbers, and this one's are lower. That is a hint, and no proof of age."""
    own, others = (re.split(f"([0-9]{{1,{_MOST_DIGITS}}})", each) for each in (version, other))
    return own[::2] == others[::2] and [*map(int, own[1::2])] < [*map(int, others[1::2])]


class Versions:
    def __init__(self, database: Records, erasures: Erasures) -> None:
        self._database, self._erasures = database, erasures

    def latest(self, namespace: str, key: str) -> Latest | None:
        row = self._row("is_current = 1", namespace, key)
        return row and Latest(row.version, row.standing)

    def current(self, namespace: str, key: str) -> str | None:
        """None while the key is open, too."""
        latest = self.latest(namespace, key)
        return latest.version if latest and latest.standing != OPEN else None

    def standing(self, namespace: str, key: str, version: str) -> int | None:
        """None for one that the key has never had."""
        if row := self._row("version == ?", namespace, key, version):
            return row.standing
        return RETIRED if self._erasures.has(namespace, key, version) else None

    def publish(self, namespace: str, key: str, version: str) -> None:
        """Makes it current, and retires every other."""
        with self._database.writing() as db:
            latest = self._row("is_current = 1", namespace, key)
            retire = (
                f"UPDATE versions SET is_current = 0, standing = {RETIRED} WHERE {_OF_KEY} AND standing > {RETIRED}"
            )
            db.execute(retire, [namespace, key])
            self._erasures.clear(namespace, key, version)
            self._enter(db, namespace, key, _Row(version, PUBLISHED, db.now(), 0, 0))
            if latest and latest.version != version:
                db.execute(_DEVALUE, [key, latest.version, namespace])

    def name(self, namespace: str, key: str, version: str, began_at: float, *, is_live: bool = False) -> None:
        """Notes that work which began then uses this version. One that `is_live` was read from the source itself."""
        with self._database.writing() as db:
            latest = self._row("is_current = 1", namespace, key)
            if latest and latest.version == version and not (is_live and latest.standing == OPEN):
                return
            standing, is_overtaken = self.standing(namespace, key, version), latest and latest.named_at > began_at
            if standing == RETIRED or (standing is not None and is_overtaken):
                return
            own = self._row("version == ?", namespace, key, version)
            turn = latest.last_turn + 1 if latest else 0
            first_turn = own.first_turn if own else turn
            demote = f"UPDATE versions SET is_current = 0, standing = {OPEN} WHERE {_OF_KEY} AND is_current = 1"
            db.execute(demote, [namespace, key])
            is_open = self._put_out(db, namespace, key, version, -1 if is_live and not is_overtaken else first_turn)
            self._enter(db, namespace, key, _Row(version, OPEN if is_open else ALONE, db.now(), first_turn, turn))
            if latest and not own:
                db.execute(_DEVALUE, [key, latest.version, namespace])

    def history(self, namespace: str) -> list[History]:
        query = "SELECT key, version, standing FROM versions WHERE namespace == ? ORDER BY key, is_current, named_at"
        with self._database.reading() as db:
            rows = db.execute(query, [namespace]).fetchall()
        histories = []
        for key, group in groupby(rows, lambda row: row[0]):
            *earlier, (_, current, _) = group
            rivals = tuple(version for _, version, standing in earlier if standing == OPEN)
            histories.append(History(key, current, tuple(version for _, version, _ in earlier), rivals))
        return histories

    def adopt(self, namespace: str, history: History) -> None:
        """Only for a key that has no version here, or one that the history has left for a version that is new here."""
        with self._database.writing() as db:
            own, key = self.latest(namespace, history.key), history.key
            is_new = self.standing(namespace, key, history.current) is None
            if own is None or (own.version in history.earlier and is_new):
                first, *others = *history.rivals, history.current
                for version in *(each for each in history.earlier if each not in history.rivals), first:
                    self.publish(namespace, key, version)
                for version in others:
                    self.name(namespace, key, version, db.now())

    def erase(self, namespace: str, key: str, only: Collection[str] | None = None) -> None:
        """All its versions, or `only` those of these that are out of use. Those out of use stay so, by their hashes."""
        with self._database.writing() as db:
            rows = db.execute(f"SELECT version, standing FROM versions WHERE {_OF_KEY}", [namespace, key]).fetchall()
            unused = [version for version, standing in rows if standing < OPEN and (only is None or version in only)]
            self._erasures.note((namespace, key, version) for version in unused)
            gone = [version for version, _ in rows] if only is None else unused
            delete = f"DELETE FROM versions WHERE {_OF_KEY} AND version == ?"
            db.execute_many(delete, [(namespace, key, version) for version in gone])

    def _put_out(self, db: Sql, namespace: str, key: str, version: str, after_turn: int) -> bool:
        """The rivals that were last named after that turn. Returns whether any rival is still in use.

        A late worker also names its version both before and after the next, so one that counts lower puts none out.
        """
        rivals = f"SELECT version FROM versions WHERE {_OF_KEY} AND standing = {OPEN} AND version != ?"
        recent = db.execute(f"{rivals} AND last_turn > ?", [namespace, key, version, after_turn]).fetchall()
        beaten = [(namespace, key, rival) for (rival,) in recent if not counts_lower(version, rival)]
        db.execute_many(f"UPDATE versions SET standing = {OUT} WHERE {_OF_KEY} AND version == ?", beaten)
        return db.execute(f"{rivals} LIMIT 1", [namespace, key, version]).fetchone() is not None

    def _enter(self, db: Sql, namespace: str, key: str, row: _Row) -> None:
        db.execute(f"DELETE FROM versions WHERE {_OF_KEY} AND version == ?", [namespace, key, row.version])
        insert = f"INSERT INTO versions (namespace, key, is_current, {', '.join(_Row._fields)})"
        db.execute(f"{insert} VALUES (?, ?, 1, ?, ?, ?, ?, ?)", [namespace, key, *row])

    def _row(self, where: str, *values: str) -> _Row | None:
        query = f"SELECT {', '.join(_Row._fields)} FROM versions WHERE {_OF_KEY} AND {where}"
        with self._database.reading() as db:
            row = db.execute(query, values).fetchone()
        return _Row(*row) if row else None
