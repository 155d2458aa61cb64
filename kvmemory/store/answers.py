"""The answers that review and shadow keep. One row holds all the times that an answer was given to a task.

Nothing here is ever served, or searched for examples. Rows that wait for a person are bounded apart from the others.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..domain.review import KeptAnswer, State
from ..util import records
from ..util.digest import digest
from . import texts
from .sql import Database, marks

OPEN: tuple[State, ...] = "pending", "disputed"


class Row(NamedTuple):
    name: str
    namespace: str
    key: str
    state: State
    # Hashes: one shared by the instances of a solution, and one by those among them that have its wording.
    kin: str
    wording: str
    # From `sources_of`, with its task's opening key first.
    sources: str
    times: int
    # What the model spends on it each time.
    calls: int
    tokens: int
    # Approvals from before it was opened do not count.
    opened_at: float
    given_at: float
    expires_at: float


_COLUMNS = ", ".join(Row._fields)


def sources_of(keys: Iterable[str]) -> str:
    """Of its task, and of the entries and documents whose erasure takes an answer with it."""
    return " ".join(digest(key)[:16] for key in keys)


class Answers:
    def __init__(self, database: Database) -> None:
        self._database = database

    def row(self, namespace: str, name: str) -> Row | None:
        with self._database.reading() as db:
            found = db.execute(f"SELECT {_COLUMNS} FROM answers WHERE name = ?", [name]).fetchone()
        row = Row._make(found) if found else None
        return row if row and row.namespace == namespace else None

    def rows(self, namespace: str, states: Collection[State], now: float) -> list[Row]:
        query = f"SELECT {_COLUMNS} FROM answers WHERE namespace == ? AND state IN ({marks(states)}) AND expires_at > ?"
        with self._database.reading() as db:
            return [Row._make(row) for row in db.execute(query, [namespace, *states, now])]

    def counts(self, states: Collection[State], now: float) -> dict[str, int]:
        """By namespace."""
        query = f"SELECT namespace, count(*) FROM answers WHERE state IN ({marks(states)}) AND expires_at > ?"
        with self._database.reading() as db:
            return dict(db.execute(f"{query} GROUP BY namespace", [*states, now]).fetchall())

    def names(self, key: str) -> list[str]:
        with self._database.reading() as db:
            return [name for (name,) in db.execute("SELECT name FROM answers WHERE key = ?", [key])]

    def get(self, name: str) -> KeptAnswer | None:
        """None if it is damaged, too."""
        with self._database.reading() as db:
            row = db.execute(f"SELECT {texts.body_of('text')} FROM answers WHERE name = ?", [name]).fetchone()
        body = texts.parse(row[0]) if row else None
        return records.load(KeptAnswer, body) if isinstance(body, dict) and body.get("name") == name else None

    def put(self, row: Row, answer: KeptAnswer, most: int) -> None:
        """Beyond the `most` in its state, those go that were given longest ago."""
        beyond = """
            DELETE FROM answers WHERE name IN (
                SELECT name FROM answers WHERE namespace == ? AND state = ? ORDER BY given_at DESC LIMIT ? OFFSET ?
            )
        """
        with self._database.writing(row.namespace) as db:
            db.execute("DELETE FROM answers WHERE name = ?", [row.name])
            text = texts.put(db, records.dump(answer) | {"name": row.name})
            db.execute(f"INSERT INTO answers ({_COLUMNS}, text) VALUES ({marks(row)}, ?)", [*row, text])
            db.execute(beyond, [row.namespace, row.state, 2**31, most])
            self.drop_expired(row.given_at)

    def set_state(self, name: str, state: State) -> None:
        with self._database.writing() as db:
            db.execute("UPDATE answers SET state = ? WHERE name = ?", [state, name])

    def settle(self, key: str) -> None:
        """For a task that now has its entry."""
        with self._database.writing() as db:
            db.execute("UPDATE answers SET state = 'settled' WHERE key = ? AND state = 'pending'", [key])

    def reopen(self, key: str) -> None:
        with self._database.writing() as db:
            db.execute("UPDATE answers SET state = 'pending' WHERE key = ? AND state = 'settled'", [key])

    def drop_expired(self, now: float) -> None:
        with self._database.writing() as db:
            expired = db.execute("SELECT DISTINCT namespace FROM answers WHERE expires_at <= ?", [now]).fetchall()
            for (namespace,) in expired:
                if db.may_write(namespace):
                    db.execute("DELETE FROM answers WHERE expires_at <= ? AND namespace = ?", [now, namespace])

    def erase(self, namespace: str, sources: Iterable[str]) -> None:
        """Those that have any of these, as `sources_of` spells them."""
        gone = set(sources)
        with self._database.writing() as db:
            rows = db.execute("SELECT name, sources FROM answers WHERE namespace == ?", [namespace]).fetchall()
            names = [name for name, own in rows if not gone.isdisjoint(own.split())]
            db.execute_many("DELETE FROM answers WHERE name = ?", zip(names))
