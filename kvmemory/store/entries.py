"""The entries and their stamps.

All but a task's newest entries are filed under their stamps. Searches pass over those, and a replay looks up only the
ones whose versions are current, so a long history of stale answers costs nothing.
"""

import json
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from ..domain.entry import Entry
from ..domain.marks import DAMAGED, REJECTED, Mark
from ..domain.methods import values_of
from ..domain.request import Request
from ..domain.stamp_keys import ENTRY_KEY, VERIFIER_KEY
from ..domain.verdict import Identity
from ..text import masking, similarity
from ..util.digest import digest, sha256
from . import conversations, texts
from .labels import Labels
from .shapes import Place, Shapes, value_label
from .sql import Database, Transaction, marks
from .vectors import Vectors
from .versions import Latest

# The fields that may hold users' text, with what stands in for them if it is damaged.
_TEXT: dict[str, Any] = {
    **dict.fromkeys(["system", "output", "no_replay", "ttl", "system_key"]),
    **dict.fromkeys(["task", "solution", "checked"], ""),
    **dict.fromkeys(["tools", "messages", "steps", "bills"], ()),
    "form": {},
    "trace": {},
}
# An entry that is certified again keeps its origin, its pin and its record as an example.
_LASTING = {
    "id",
    "source",
    "cost_tokens",
    "cost_seconds",
    "bare_tokens",
    "bare_seconds",
    "passes",
    "failures",
    "pinned",
}
_SHOWN_ONLY = "approvals", "served", "last_served_at"
# What `entry_of` takes, before the text.
COLUMNS = """
    id, namespace, key, source, certified_at, expires_at, withheld, verifier_kind, verifier_version, verifier_settings,
    verifier_stamps, task_sha256, solution_sha256, cost_tokens, cost_seconds, passes, failures, pinned, imported_from,
    bare_tokens, bare_seconds
"""
# They become keywords of Entry, which Python matches more quickly if they are interned.
_NAMES = [sys.intern(name) for name in COLUMNS.replace(",", " ").split()]
_FIRST_PAGE = 4
_UNFILED = 8
_NEWEST_FIRST = "ORDER BY certified_at DESC, number DESC"
_KEYS_DIGITS = 16
_SETS_OF_KEYS = 16
# Each deposit gives so many entries of an older format the shapes of this one.
_RESHAPED_AT_ONCE = 32

T = TypeVar("T")


class Outline(NamedTuple):
    """Enough of an entry to pass over most without reading their text."""

    id: str
    solution_sha256: str
    certified_at: float
    expires_at: float | None
    withheld: str | None
    source: str
    # The name of its earlier turns, if it is a follow-up.
    earlier: str | None
    stamps: dict[str, str]

    @property
    def mark(self) -> Mark:
        return Mark.read(self.withheld)


class Glance(NamedTuple):
    """A task's newest entry and what decides whether that is fresh, at one moment."""

    newest: Entry | None
    # The latest version of each of its stamps, and of verifiers. If it has those of all, no other has one.
    versions: dict[str, Latest | None]
    has_all_verifiers: bool
    now: float

    def has(self, key: str) -> bool:
        return key in self.versions or (self.has_all_verifiers and key.startswith(VERIFIER_KEY))


class Entries:
    def __init__(self, database: Database, shapes: Shapes, vectors: Vectors) -> None:
        self._database, self._shapes, self._vectors = database, shapes, vectors
        self._labels = Labels(database)

    def get(self, namespace: str, entry_id: str) -> Entry | None:
        found = self._select("id = ?", entry_id)
        return found[0] if found and found[0].namespace == namespace else None

    def newest(self, key: str) -> Entry | None:
        """The entry that was certified last for this task, whether it is fresh or not."""
        found = self._select(f"key = ? {_NEWEST_FIRST} LIMIT 1", key)
        return found[0] if found else None

    def key_of(self, entry_id: str) -> str | None:
        """In whichever namespace it is."""
        with self._database.reading() as db:
            row = db.execute("SELECT key FROM entries WHERE id = ?", [entry_id]).fetchone()
        return row[0] if row else None

    def rivals(self, entry: Entry) -> list[Outline]:
        """The other entries for its task: the newest, and filed ones that have some or all of its stamps."""
        with self._database.reading():
            found = self.unfiled(entry.key)
            for filing in self._filings(entry.key, entry.stamps.get, entry.stamps):
                found += self._outlines(f"key = ? AND filed = ? {_NEWEST_FIRST} LIMIT ?", entry.key, filing, _UNFILED)
        return [rival for rival in found if rival.id != entry.id]

    def twins(self, entry: Entry, *, however_old: bool = False) -> list[Entry]:
        """The same solution under the same stamps. Its id differs if either was certified again, or imported."""
        where = "key = ? AND solution_sha256 = ? AND id != ?"
        rivals = (
            self._outlines(where, entry.key, entry.solution_sha256, entry.id) if however_old else self.rivals(entry)
        )
        twins = []
        for rival in rivals:
            if rival.solution_sha256 == entry.solution_sha256 and rival.stamps == entry.stamps:
                twin = self.get(entry.namespace, rival.id)
                if twin and bool(twin.no_replay) == bool(entry.no_replay):
                    twins.append(twin)
        return twins

    def with_key(self, key: str, current: Callable[[str], str | None], named: Mapping[str, str]) -> Iterator[Entry]:
        """The newest, then filed ones whose stamps have the `current` versions. Read these inside a transaction."""
        where = f"key = ? AND filed = ? {_NEWEST_FIRST} LIMIT ? OFFSET ?"
        yield from _paged(partial(self._select, where, key, ""))
        filings = self._filings(key, current, named)
        filed = [entry for filing in filings for entry in self._select(where, key, filing, _UNFILED, 0)]
        yield from sorted(filed, key=lambda entry: -entry.certified_at)

    def with_shape(self, shape: int, most: int) -> Iterator[Outline]:
        """The `most` newest supplied solutions, then as many of the model's. Read these inside a transaction."""
        for source in "supplied", "model":
            where = "shape = ? AND source = ? AND filed = '' ORDER BY number DESC LIMIT ? OFFSET ?"
            yield from _paged(partial(self._outlines, where, shape, source), most)

    def similar(self, request: Request, most: int, of_a_shape: int) -> list[Outline]:
        """Entries whose tasks share words with the request's, the likest first, whether they are fresh or not.

        They have its tools, and its system prompt apart from dates. That can be two scopes, and each gives `most`.
        """
        found: list[Outline] = []
        with self._database.reading():
            for scope in self._shapes.scopes(request, any_tools=False):
                wanted = self._shapes.readings(scope, request.task)[0]
                shapes = self._shapes.search(scope, similarity.keywords(wanted), len(set(wanted.split())))
                found += islice((one for number, _ in shapes for one in self.with_shape(number, of_a_shape)), most)
        return found

    def instances(self, wording: str, most: int, *, only_unseen: bool = False) -> list[Outline]:
        """The newest that a program certified for this wording, the newest first."""
        which = f"SELECT number FROM instances WHERE wording = ? {'AND is_seen = 0' * only_unseen}"
        return self._outlines(f"number IN ({which} ORDER BY number DESC LIMIT ?) ORDER BY number DESC", wording, most)

    def ids(self, namespace: str, *, pinned_first: bool = False) -> list[str]:
        """The newest first."""
        query = f"SELECT id FROM entries WHERE namespace == ? ORDER BY {'pinned DESC, ' * pinned_first}number DESC"
        with self._database.reading() as db:
            return [entry_id for (entry_id,) in db.execute(query, [namespace])]

    def ids_with_task(self, namespace: str, spellings: Collection[str], most: int) -> list[str]:
        """Under any system prompt, tools and earlier turns, the newest first.

        No index serves this, so no agent's call uses it.
        """
        query = f"""
            SELECT id FROM entries WHERE namespace == ? AND task_sha256 IN ({marks(spellings)})
            ORDER BY number DESC LIMIT ?
        """
        with self._database.reading() as db:
            return [entry_id for (entry_id,) in db.execute(query, [namespace, *map(sha256, spellings), most])]

    def searchable(self, namespace: str, start: int, most: int) -> list[tuple[str, list[str]]]:
        """From the `start`th newest on, each id with its task, solution and tool calls. No agent's call uses it."""
        query = f"""
            SELECT id, {texts.body_of("text")} FROM (
                SELECT number, id, text FROM entries WHERE namespace == ? ORDER BY number DESC LIMIT ? OFFSET ?
            ) AS newest ORDER BY number DESC
        """
        with self._database.reading() as db:
            rows = db.execute(query, [namespace, most, start]).fetchall()
        return [(entry_id, _searchable(texts.parse(body))) for entry_id, body in rows]

    def count(self, namespace: str) -> int:
        with self._database.reading() as db:
            return int(db.execute("SELECT count(*) FROM entries WHERE namespace == ?", [namespace]).fetchone()[0])

    def costs(self, namespace: str) -> tuple[int, int, int, float]:
        """How many a model found and how many were supplied, and the tokens and seconds that finding them took."""
        query = """
            SELECT count(nullif(source, 'supplied')), count(*), sum(cost_tokens), sum(cost_seconds)
            FROM entries WHERE namespace == ?
        """
        with self._database.reading() as db:
            found, every, tokens, seconds = db.execute(query, [namespace]).fetchone()
        return found, every - found, int(tokens or 0), seconds or 0.0

    def has_stamp(self, namespace: str, key: str, version: str | None = None) -> bool:
        """Whether any entry has this key, or has it at this version."""
        query = f"""
            SELECT 1 FROM stamps CROSS JOIN entries ON entries.id = stamps.entry_id AND entries.namespace == ?
            WHERE stamps.key == ? {"" if version is None else "AND version == ?"} LIMIT 1
        """
        with self._database.reading() as db:
            return db.execute(query, [namespace, key, *filter(None, [version])]).fetchone() is not None

    def derived_from(self, namespace: str, key: str) -> list[str]:
        """The entries with a stamp under this key, and those that derive from them."""
        query = """
            WITH RECURSIVE derived (id, key) AS (
                SELECT entries.id, :prefix || entries.id FROM stamps
                CROSS JOIN entries ON entries.id = stamps.entry_id AND entries.namespace == :namespace
                WHERE stamps.key == :key
                UNION
                SELECT entries.id, :prefix || entries.id FROM derived
                CROSS JOIN stamps ON stamps.key == derived.key
                CROSS JOIN entries ON entries.id = stamps.entry_id AND entries.namespace == :namespace
            )
            SELECT id FROM derived
        """
        with self._database.reading() as db:
            return [found for (found,) in db.execute(query, {"key": key, "namespace": namespace, "prefix": ENTRY_KEY})]

    def put(self, entry: Entry, *, shape: str | None = None, wording: str | None = None) -> None:
        """An entry that is there already is certified again.

        `shape` is its task's, if the caller has that. With a `wording`, it is listed as an instance of that.
        """
        row = {name: value for name, value in vars(entry).items() if name not in _SHOWN_ONLY}
        stamps, verifier = row.pop("stamps"), row.pop("verifier")
        row |= {f"verifier_{name}": value for name, value in verifier.stored.items()}
        row |= {"verifier_stamps": json.dumps(row["verifier_stamps"]), "filed": ""}
        with self._database.writing(entry.namespace) as db:
            before = db.execute("SELECT shape, earlier FROM entries WHERE id = ?", [entry.id]).fetchone()
            row["earlier"], row["messages"] = conversations.put(db, entry.namespace, entry.messages)
            text = {name: row.pop(name) for name in _TEXT} | {"seal": texts.seal(row, stamps)}
            row["text"] = texts.put(db, text | ({"earlier": row["earlier"]} if row["earlier"] else {}))
            row["shape"], labels = self._shaped(entry, similarity.shape(entry.task) if shape is None else shape)
            insert = f"INSERT INTO entries ({', '.join(row)}) VALUES ({marks(row)})"
            if before:  # Else an id that another namespace has taken meanwhile must fail.
                renewed = ", ".join(f"{name} = excluded.{name}" for name in row if name not in _LASTING)
                insert += f" ON CONFLICT (id) DO UPDATE SET {renewed}"
            db.execute(insert, list(row.values()))
            if labels:
                self._labels.add(entry.id, labels)
            if wording:
                db.execute(
                    "INSERT INTO instances (number, wording) SELECT number, ? FROM entries WHERE id = ? "
                    "ON CONFLICT (number) DO UPDATE SET is_seen = 0",
                    [wording, entry.id],
                )
            elif before:
                db.execute("DELETE FROM instances WHERE number = (SELECT number FROM entries WHERE id = ?)", [entry.id])
            if before:
                db.execute("DELETE FROM stamps WHERE entry_id = ?", [entry.id])
            db.execute_many("INSERT INTO stamps VALUES (?, ?, ?)", [(entry.id, *stamp) for stamp in stamps.items()])
            if before:
                self._shapes.drop_unused(before[:1])
                conversations.release(db, before[1])
            self._file_oldest(db, entry.key)
            self._vectors.store_some()
            self.reshape_old()

    def reshape(self, namespace: str, entry_id: str) -> bool:
        """Makes an entry's search terms anew from its task. False if that is damaged too."""
        with self._database.writing(namespace) as db:
            if (entry := self.get(namespace, entry_id)) is None or not entry.intact:
                return entry is None
            (before,) = db.execute("SELECT shape FROM entries WHERE id = ?", [entry_id]).fetchone()
            shape, labels = self._shaped(entry, similarity.shape(entry.task), mend=True)
            db.execute("UPDATE entries SET shape = ? WHERE id = ?", [shape, entry_id])
            self._labels.add(entry_id, labels)
            if shape != before:
                self._shapes.drop_unused([before])
        return True

    def reshape_old(self) -> bool:
        """Masks the values of some entries from before format 6, whose shapes have no prompt. False if none is left."""
        query = """
            SELECT namespace, id, shape FROM shapes CROSS JOIN entries ON shape = shapes.number
            WHERE prompt = '' LIMIT ?
        """
        with self._database.writing() as db:
            rows = db.execute(query, [_RESHAPED_AT_ONCE]).fetchall()
            for namespace, entry_id, shape in rows:
                if db.may_write(namespace) and not self.reshape(namespace, entry_id):
                    db.execute("UPDATE shapes SET prompt = 'unknown' WHERE number = ? AND prompt = ''", [shape])
        return bool(rows)

    def mark(self, entry_id: str, mark: Mark) -> None:
        with self._database.writing() as db:
            db.execute("UPDATE entries SET withheld = ? WHERE id = ?", [mark.stored, entry_id])

    def unfiled(self, key: str) -> list[Outline]:
        return self._outlines("key = ? AND filed = ''", key)

    def with_solution(self, key: str, solution_sha256: str) -> list[Outline]:
        return self._outlines("key = ? AND solution_sha256 = ?", key, solution_sha256)

    def mark_failed(self, request: Request, solution_sha256: str, by: Identity) -> list[str]:
        """Every entry that gives this solution to this task, whatever its stamps. Returns their ids."""
        found = self.with_solution(request.key, solution_sha256)
        reasons = [
            (replace(outline.mark, failed_by=str(by), other=None).stored, outline.id)
            for outline in found
            if outline.mark.failed_by is None and outline.mark.other != REJECTED
        ]
        if reasons:
            with self._database.writing(request.namespace) as db:
                db.execute_many("UPDATE entries SET withheld = ? WHERE id = ?", reasons)
        return [outline.id for outline in found]

    def pin(self, namespace: str, entry_id: str, pinned: bool) -> bool:
        """False if there is no such entry."""
        if self.get(namespace, entry_id) is None:
            return False
        with self._database.writing(namespace) as db:
            return bool(db.execute("UPDATE entries SET pinned = ? WHERE id = ?", [pinned, entry_id]).rowcount)

    def erase(self, entry_ids: Sequence[str]) -> None:
        """With their text, their listings in the index and their hold on any state."""
        with self._database.writing() as db:
            query = "SELECT shape, earlier FROM entries WHERE id = ?"
            rows = [row for entry_id in entry_ids for row in db.execute(query, [entry_id])]
            db.execute_many("DELETE FROM entries WHERE id = ?", zip(entry_ids))
            for _, earlier in rows:
                conversations.release(db, earlier)
            if self._shapes.drop_unused([shape for shape, _ in rows]):
                self._shapes.index.purge()
                self._vectors.purge()

    def _shaped(self, entry: Entry, plain: str, mend: bool = False) -> tuple[int, list[int]]:
        """The number of its shape, and the labels of the values that are masked in that."""
        place, values = Place.of(entry.request), values_of(entry, plain)
        shape = self._shapes.add(place, masking.masked(plain, values), mend)
        return shape, [value_label(place.scope, value) for value in values]

    def _file_oldest(self, db: Transaction, key: str) -> None:
        for old in self._outlines(f"key = ? AND filed = '' {_NEWEST_FIRST} LIMIT ? OFFSET ?", key, 2**31, _UNFILED):
            db.execute("UPDATE entries SET filed = ? WHERE id = ?", [_filing(old.stamps), old.id])
            unlist = (
                "DELETE FROM instances WHERE number = (SELECT number FROM entries WHERE id = ?) AND is_evidence = 0"
            )
            db.execute(unlist, [old.id])

    def _filings(self, key: str, version_of: Callable[[str], str | None], named: Mapping[str, str]) -> list[str]:
        """For the sets of keys that the task's filed entries have, where one with these versions would be filed."""
        filings: list[str] = []
        after = ""
        for _ in range(_SETS_OF_KEYS):
            if not (found := self._outlines("key = ? AND filed > ? ORDER BY filed LIMIT 1", key, after)):
                return filings
            stamps = {name: version_of(name) for name in found[0].stamps}
            filings += [] if None in stamps.values() else [_filing(stamps)]
            after = _filing(stamps)[:_KEYS_DIGITS] + "g"
        return list(dict.fromkeys([*filings, _filing(named), _filing({})]))

    def _outlines(self, where: str, *values: object) -> list[Outline]:
        query = f"""
            SELECT id, solution_sha256, certified_at, expires_at, withheld, source, earlier,
                (SELECT json_group_object(CAST(key AS TEXT), CAST(version AS TEXT)) FROM stamps WHERE entry_id = id)
            FROM entries WHERE {where}
        """
        with self._database.reading() as db:
            return [Outline._make([*row, json.loads(stamps or "{}")]) for *row, stamps in db.execute(query, values)]

    def _select(self, where: str, *values: object) -> list[Entry]:
        stamps = "SELECT key, version FROM stamps WHERE entry_id = ?"
        with self._database.reading() as db:
            rows = db.execute(f"SELECT {COLUMNS}, {texts.body_of('text')} FROM entries WHERE {where}", values)
            return [entry_of(row, body, dict(db.execute(stamps, row[:1]).fetchall()), db) for *row, body in rows]


def entry_of(values: Sequence[Any], body: bytes | None, stamps: dict[str, str], db: Transaction | None) -> Entry:
    """`db` is needed for an entry that has earlier turns."""
    row = dict(zip(_NAMES, values, strict=True))
    text = texts.parse(body)
    if isinstance(text, dict) and text.pop("seal", None) == texts.seal(row, stamps):
        earlier_name = text.pop("earlier", None)
        row |= {sys.intern(name): value for name, value in text.items()}
        if not earlier_name:
            return _entry(row, stamps)
        if db and (earlier := conversations.get(db, row["namespace"], earlier_name)):
            return _entry(row | {"messages": earlier + row["messages"]}, stamps)
    return _entry(row | _TEXT | {"withheld": DAMAGED, "verifier_stamps": "{}"}, stamps)


def _entry(row: dict[str, Any], stamps: dict[str, str]) -> Entry:
    for name in "tools", "messages", "steps", "bills":
        row[name] = tuple(row.get(name, ()))
    row["verifier_stamps"], row["pinned"] = json.loads(row["verifier_stamps"]), bool(row["pinned"])
    verifier = Identity(row.pop("verifier_kind"), row.pop("verifier_version"), row.pop("verifier_settings"))
    return Entry(**row, verifier=verifier, stamps=stamps)


def _searchable(text: Any) -> list[str]:
    if not isinstance(text, dict):
        return []
    calls = [call["function"] for step in text.get("steps", ()) for call in step.get("tool_calls", ())]
    shown = [json.dumps(list(call.values()), ensure_ascii=False) for call in calls]
    return [text.get("task", ""), text.get("solution", ""), *shown]


def _filing(stamps: Mapping[str, str | None]) -> str:
    """Those with the same keys lie side by side in the index."""
    return digest(sorted(stamps))[:_KEYS_DIGITS] + digest(stamps)[:16]


def _paged(page: Callable[[int, int], list[T]], most: int = sys.maxsize) -> Iterator[T]:
    """`page` takes a limit and an offset. Callers mostly stop at the first few rows."""
    start = 0
    while size := min(max(_FIRST_PAGE, 3 * start), most - start):
        yield from (rows := page(size, start))
        if len(rows) < size:
            return
        start += size
