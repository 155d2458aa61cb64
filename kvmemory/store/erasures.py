"""When things were erased, so that work which began earlier does not put them back. It holds only short hashes."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from ..util.digest import digest
from .sql import Database, Transaction, marks

_NAMES_AT_ONCE = 500


class Erasures:
    """A subject is a namespace, alone or followed by a name in it.

    That is a task's key, a stamp's key, or the mark of a message that must not be kept.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def note(self, subjects: Iterable[Sequence[str]]) -> None:
        query = (
            "INSERT INTO erasures VALUES (?, ?, ?) ON CONFLICT (subject) DO UPDATE SET erased_at = excluded.erased_at"
        )
        with self._database.writing() as db:
            moment = db.now()
            db.execute_many(query, [(_hashed(*subject), _hashed(subject[0]), moment) for subject in subjects])

    def note_namespace(self, namespace: str) -> None:
        """That says all that its other rows did."""
        with self._database.writing(namespace) as db:
            db.execute("DELETE FROM erasures WHERE owner = ?", [_hashed(namespace)])
            self.note([[namespace]])

    def has(self, *subject: str) -> bool:
        with self._database.reading() as db:
            return _erased_at(db, subject) is not None

    def has_any(self, namespace: str, names: Sequence[str]) -> bool:
        with self._database.reading() as db:
            for start in range(0, len(names), _NAMES_AT_ONCE):
                batch = [_hashed(namespace, name) for name in names[start : start + _NAMES_AT_ONCE]]
                if db.execute(f"SELECT 1 FROM erasures WHERE subject IN ({marks(batch)}) LIMIT 1", batch).fetchone():
                    return True
        return False

    def since(self, began_at: float, *subject: str) -> bool:
        """A moment that is still to come is from a clock that was wrong, and must not bar work until then."""
        with self._database.reading() as db:
            moment = _erased_at(db, subject)
            return moment is not None and began_at < moment <= db.now()


def _erased_at(db: Transaction, subject: Sequence[str]) -> float | None:
    hashed = _hashed_namespace(subject[0]) if len(subject) == 1 else _hashed(*subject)
    row = db.execute("SELECT erased_at FROM erasures WHERE subject = ?", [hashed]).fetchone()
    return row[0] if row else None


def _hashed(*subject: str) -> str:
    return digest("erased", *subject)[:16]


@lru_cache(256)
def _hashed_namespace(namespace: str) -> str:
    """Every call that is counted asks for its own."""
    return _hashed(namespace)
