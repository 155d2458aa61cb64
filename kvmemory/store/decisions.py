"""People's approvals and rejections. A row names its answer or its family by hashes, and so can outlast it."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ..domain.family import Terms
from ..domain.request import Request
from ..domain.sameness import task_name
from ..util import records
from ..util.digest import digest
from . import texts
from .sql import Database, marks

# A rejection that has been overruled stays, since the approvals that did so may be revoked.
Kind = Literal["approved", "rejected", "overruled"]
_COLUMNS = "namespace", "subject", "instance", "key", "entry_id", "person", "kind", "decided_at"


@dataclass(frozen=True, kw_only=True)
class Decision:
    namespace: str
    # A family's id, or else these of an answer: its `subject_of`, its `instance_name` and its `task_name`.
    subject: str
    instance: str = ""
    key: str = ""
    # The entry that it let in or stands for, once there is one.
    entry_id: str = ""
    kind: Kind
    decided_at: float
    by: str
    # How many different approvers it takes.
    approvers: int = 1
    overrules: bool = False
    # Of a family: the wordings that the person saw.
    terms: tuple[Terms, ...] = ()

    @property
    def person(self) -> str:
        return person(self.by)


def person(name: str) -> str:
    """Case, spacing and invisible characters do not make a second approver."""
    visible = "".join(letter for letter in name if unicodedata.category(letter) != "Cf")
    return digest(" ".join(unicodedata.normalize("NFKC", visible).casefold().split()))[:16]


class Decisions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def about(self, namespace: str, subject: str) -> list[Decision]:
        return self._select("subject = ? AND namespace = ?", subject, namespace)

    def of_instance(self, instance: str) -> list[Decision]:
        return self._select("instance = ?", instance)

    def of_entry(self, entry_id: str) -> list[Decision]:
        return self._select("entry_id = ?", entry_id)

    def has_any(self, namespace: str) -> bool:
        with self._database.reading() as db:
            return (
                db.execute("SELECT 1 FROM decisions WHERE namespace == ? LIMIT 1", [namespace]).fetchone() is not None
            )

    def rejections(self, request: Request) -> dict[str, float]:
        """When each answer to its task was last rejected, by its subject."""
        query = """
            SELECT subject, max(decided_at) FROM decisions WHERE key = ? AND kind = 'rejected' AND namespace = ?
            GROUP BY subject
        """
        with self._database.reading() as db:
            return dict(db.execute(query, [task_name(request), request.namespace]).fetchall())

    def put(self, decision: Decision) -> None:
        """It takes the place of that person's earlier one of its kind."""
        same = "namespace = ? AND subject = ? AND instance = ? AND person = ? AND kind = ?"
        values = [getattr(decision, name) for name in _COLUMNS]
        details = {name: value for name, value in records.dump(decision).items() if name not in _COLUMNS}
        with self._database.writing() as db:
            which = [decision.namespace, decision.subject, decision.instance, decision.person, decision.kind]
            db.execute(f"DELETE FROM decisions WHERE {same}", which)
            query = f"INSERT INTO decisions ({', '.join(_COLUMNS)}, text) VALUES ({marks(values)}, ?)"
            db.execute(query, [*values, texts.put(db, details)])

    def link(self, instance: str, entry_id: str) -> None:
        with self._database.writing() as db:
            db.execute("UPDATE decisions SET entry_id = ? WHERE instance = ?", [entry_id, instance])

    def set_overruled(self, namespace: str, subject: str, is_overruled: bool) -> bool:
        """False if there is no rejection to change."""
        before, after = ("rejected", "overruled") if is_overruled else ("overruled", "rejected")
        query = "UPDATE decisions SET kind = ? WHERE subject = ? AND kind = ? AND namespace = ?"
        with self._database.writing() as db:
            return bool(db.execute(query, [after, subject, before, namespace]).rowcount)

    def take_approvals(self, namespace: str, name: str) -> list[Decision]:
        """Removes and returns that person's."""
        where = "namespace == ? AND person = ? AND kind = 'approved'"
        with self._database.writing() as db:
            taken = self._select(where, namespace, person(name))
            db.execute(f"DELETE FROM decisions WHERE {where}", [namespace, person(name)])
        return taken

    def erase_approvals(self, entry_ids: Iterable[str] = (), instance: str | None = None) -> None:
        """Rejections stay, or forgetting a wrong entry would let it in again."""
        with self._database.writing() as db:
            db.execute_many("DELETE FROM decisions WHERE entry_id = ? AND kind = 'approved'", zip(entry_ids))
            db.execute("DELETE FROM decisions WHERE instance = ? AND kind = 'approved'", [instance])

    def _select(self, where: str, *values: object) -> list[Decision]:
        """The oldest first. Where the details are damaged, a rejection holds, and an approval covers no family."""
        query = f"SELECT {', '.join(_COLUMNS)}, {texts.body_of('text')} FROM decisions WHERE {where} ORDER BY number"
        with self._database.reading() as db:
            rows = db.execute(query, values).fetchall()
        found = []
        for *row, body in rows:
            details = texts.parse(body)
            details = details if isinstance(details, dict) and "by" in details else {"by": "(damaged)"}
            found.append(records.load(Decision, details | dict(zip(_COLUMNS, row, strict=True))))
        return found
