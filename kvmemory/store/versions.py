"""Every version that a key has had, and which of them are in use.

Callers' versions have no order, so a new one may be the next or a late worker's. Both are then in use, and the key is
open. A version goes out of use once a rival has been named both before and after it, or has been read live after it.
Only `publish` retires versions so that naming does not bring them back.

A key or a version that has been erased keeps its row under its hash, so erasing makes no stale answer fresh.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from ..domain.stamp_keys import VERIFIER_KEY
from ..util.digest import digest
from .sql import Database, Transaction

# A version's standing. These are stored. From OPEN on it is in use: beside others, alone, or alone and published.
RETIRED, OUT, OPEN, ALONE, PUBLISHED = range(5)

_OF_KEY = "namespace == ? AND key == ?"
_RENAME = f"UPDATE versions SET key = ?, version = ? WHERE {_OF_KEY} AND version == ?"
_ERASED = "erased/"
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

    @property
    def current(self) -> str | None:
        return None if self.standing == OPEN else self.version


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
    own, others = (re.split(f"([0-9]{{1,{_MOST_DIGITS}}})", text) for text in (version, other))
    return own[::2] == others[::2] and [*map(int, own[1::2])] < [*map(int, others[1::2])]


def _hidden(name: str) -> str:
    return name if name.startswith(_ERASED) else _ERASED + digest(name)[:16]


class Versions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def latest(self, namespace: str, key: str) -> Latest | None:
        query = f"SELECT version, standing FROM versions WHERE {_OF_KEY} AND is_current = 1"
        with self._database.reading() as db:
            row = db.execute(query, [namespace, key]).fetchone()
        return Latest(*row) if row else None

    def current(self, namespace: str, key: str) -> str | None:
        """None while the key is open, too."""
        latest = self.latest(namespace, key)
        return latest.current if latest else None

    def standing(self, namespace: str, key: str, version: str) -> int | None:
        """None for one that the key has never had."""
        spellings = (key, version), (key, _hidden(version)), (_hidden(key), _hidden(version))
        with self._database.reading():
            rows = (self._row("version == ?", namespace, *spelling) for spelling in spellings)
            return next((row.standing for row in rows if row), None)

    def publish(self, namespace: str, key: str, version: str) -> None:
        """Makes it current, and retires every other."""
        with self._database.writing(namespace) as db:
            latest = self._revealed(db, namespace, key, version)
            retire = (
                f"UPDATE versions SET is_current = 0, standing = {RETIRED} WHERE {_OF_KEY} AND standing > {RETIRED}"
            )
            db.execute(retire, [namespace, key])
            self._enter(db, namespace, key, _Row(version, PUBLISHED, db.now(), 0, 0))
            if latest and latest.version != version:
                db.execute(_DEVALUE, [key, latest.version, namespace])

    def name(
        self, namespace: str, key: str, version: str, began_at: float, *, is_live: bool = False, yields: bool = False
    ) -> None:
        """Notes that work which began then uses this version.

        One that `is_live` was read from the source itself. One that `yields` leaves a published version alone.
        """
        with self._database.writing(namespace) as db:
            latest = self._revealed(db, namespace, key, version)
            is_again = latest is not None and latest.version == version
            if latest and (
                (is_again and not (is_live and latest.standing == OPEN)) or (yields and latest.standing == PUBLISHED)
            ):
                return
            own = self._row("version == ?", namespace, key, version)
            is_overtaken = latest is not None and latest.named_at > began_at
            if own and is_overtaken:
                return
            if own and own.standing == RETIRED:
                if is_live:  # The source itself says that the current version is not.
                    db.execute(
                        f"UPDATE versions SET standing = {OPEN} WHERE {_OF_KEY} AND is_current = 1", [namespace, key]
                    )
                return
            turn = latest.last_turn + 1 if latest else 0
            first_turn = own.first_turn if own else turn
            demote = f"UPDATE versions SET is_current = 0, standing = {OPEN} WHERE {_OF_KEY} AND is_current = 1"
            db.execute(demote, [namespace, key])
            after_turn = -1 if is_live and not is_overtaken else first_turn
            # Read twice running, a lower number is a count that has gone down, and no lagging replica.
            is_sure = is_live and is_again and not key.startswith(VERIFIER_KEY)
            is_open = self._put_out(db, namespace, key, version, after_turn, is_sure)
            self._enter(db, namespace, key, _Row(version, OPEN if is_open else ALONE, db.now(), first_turn, turn))
            if latest and not own:
                db.execute(_DEVALUE, [key, latest.version, namespace])

    def history(self, namespace: str) -> list[History]:
        query = "SELECT key, version, standing FROM versions WHERE namespace == ? ORDER BY key, is_current, named_at"
        with self._database.reading() as db:
            rows = db.execute(query, [namespace]).fetchall()
        histories = []
        for key, group in groupby((row for row in rows if not row[0].startswith(_ERASED)), lambda row: row[0]):
            *earlier, (_, current, _) = group
            rivals = tuple(version for _, version, standing in earlier if standing == OPEN)
            histories.append(History(key, current, tuple(version for _, version, _ in earlier), rivals))
        return histories

    def adopt(self, namespace: str, history: History) -> None:
        """Only for a key that has no version here, or one that the history has left for a version that is new here."""
        with self._database.writing(namespace) as db:
            key = history.key
            known = db.execute(f"SELECT version FROM versions WHERE {_OF_KEY}", [namespace, key]).fetchall()
            names = {_hidden(version): version for (version,) in known}
            earlier, rivals, (current,) = (
                [names.get(version, version) for version in versions]  # No version may be here under both spellings.
                for versions in (history.earlier, history.rivals, [history.current])
            )
            own = self._revealed(db, namespace, key, current)
            if own is None or (own.version in earlier and self.standing(namespace, key, current) is None):
                first, *others = *rivals, current
                for version in *(version for version in earlier if version not in rivals), first:
                    self.publish(namespace, key, version)
                for version in others:
                    self.name(namespace, key, version, db.now())

    def erase(self, namespace: str, key: str, only: Collection[str] | None = None) -> None:
        """Leaves the hashes of the key and of all its versions, or of `only` those versions."""
        with self._database.writing(namespace) as db:
            rows = db.execute(f"SELECT version FROM versions WHERE {_OF_KEY}", [namespace, key]).fetchall()
            new_key = _hidden(key) if only is None else key
            versions = [version for (version,) in rows if only is None or version in only]
            db.execute_many(_RENAME, [(new_key, _hidden(version), namespace, key, version) for version in versions])

    def _revealed(self, db: Transaction, namespace: str, key: str, version: str) -> _Row | None:
        """The latest version, once this key and this version have their names back."""
        latest = self._row("is_current = 1", namespace, key)
        if latest and latest.version == version:
            return latest
        if latest is None:
            db.execute(f"UPDATE versions SET key = ? WHERE {_OF_KEY}", [key, namespace, _hidden(key)])
        db.execute(_RENAME, [key, version, namespace, key, _hidden(version)])
        return self._row("is_current = 1", namespace, key)

    def _put_out(self, db: Transaction, namespace: str, key: str, version: str, after_turn: int, is_sure: bool) -> bool:
        """The rivals that were last named after that turn. Returns whether any rival is still in use.

        A late worker also names its version both before and after the next, so one that counts lower puts none out.
        """
        rivals = f"SELECT version FROM versions WHERE {_OF_KEY} AND standing = {OPEN} AND version != ?"
        recent = db.execute(f"{rivals} AND last_turn > ?", [namespace, key, version, after_turn]).fetchall()
        beaten = [(namespace, key, rival) for (rival,) in recent if is_sure or not counts_lower(version, rival)]
        db.execute_many(f"UPDATE versions SET standing = {OUT} WHERE {_OF_KEY} AND version == ?", beaten)
        return db.execute(f"{rivals} LIMIT 1", [namespace, key, version]).fetchone() is not None

    def _enter(self, db: Transaction, namespace: str, key: str, row: _Row) -> None:
        db.execute(f"DELETE FROM versions WHERE {_OF_KEY} AND version == ?", [namespace, key, row.version])
        insert = f"INSERT INTO versions (namespace, key, is_current, {', '.join(_Row._fields)})"
        db.execute(f"{insert} VALUES (?, ?, 1, ?, ?, ?, ?, ?)", [namespace, key, *row])

    def _row(self, where: str, *values: str) -> _Row | None:
        query = f"SELECT {', '.join(_Row._fields)} FROM versions WHERE {_OF_KEY} AND {where}"
        with self._database.reading() as db:
            row = db.execute(query, values).fetchone()
        return _Row(*row) if row else None
