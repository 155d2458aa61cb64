"""How first attempts ended with an example and without it, and which tasks `learn` has tried in vain."""

import json
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Any

from .sql import BRIEFLY, Database


@dataclass(frozen=True)
class Tally:
    # Whether it is of tasks that differ from the example's only in their numbers, or of all others.
    is_close: bool
    passes: int = 0
    failures: int = 0
    # On tasks for which it was in the running, with no example at all.
    bare_passes: int = 0
    bare_failures: int = 0


class Trials:
    def __init__(self, database: Database) -> None:
        self._database = database

    def of_entry(self, entry_id: str) -> list[Tally]:
        query = "SELECT is_close, passes, failures, bare_passes, bare_failures FROM trials WHERE entry_id = ?"
        with self._database.reading() as db:
            return [Tally(bool(is_close), *counts) for is_close, *counts in db.execute(query, [entry_id])]

    def note(self, namespace: str, tallies: Iterable[tuple[str, Tally]], example: str | None, passed: bool) -> None:
        """How one attempt ended. It does not wait long for other writers."""
        column = "passes" if passed else "failures"
        with self._database.writing(namespace, durable=False, patience=BRIEFLY) as db:
            db.execute(f"UPDATE entries SET {column} = {column} + 1 WHERE id = ?", [example])
            self.add(tallies)

    def add(self, tallies: Iterable[tuple[str, Tally]]) -> None:
        query = """
            INSERT INTO trials SELECT id, ?, ?, ?, ?, ? FROM entries WHERE id = ?
            ON CONFLICT (entry_id, is_close) DO UPDATE SET
                passes = trials.passes + excluded.passes, bare_passes = trials.bare_passes + excluded.bare_passes,
                failures = trials.failures + excluded.failures,
                bare_failures = trials.bare_failures + excluded.bare_failures
        """
        with self._database.writing(durable=False) as db:
            db.execute_many(query, [(*astuple(tally), entry_id) for entry_id, tally in tallies])

    def payoff(self, scope: str) -> Any:
        """The record of all of a scope's examples together, as JSON values. None if it has none."""
        with self._database.reading() as db:
            row = db.execute("SELECT record FROM payoffs WHERE scope = ?", [scope]).fetchone()
        return json.loads(row[0]) if row else None

    def set_payoff(self, namespace: str, scope: str, record: object) -> None:
        query = "INSERT INTO payoffs VALUES (?, ?, ?) ON CONFLICT (scope) DO UPDATE SET record = excluded.record"
        with self._database.writing(namespace, durable=False) as db:
            db.execute(query, [scope, namespace, json.dumps(record)])

    def was_in_vain(self, namespace: str, effort: str) -> bool:
        """`effort` is a hash of the task and of all that it was tried with."""
        with self._database.reading() as db:
            query = "SELECT 1 FROM vain_efforts WHERE namespace == ? AND effort = ?"
            return db.execute(query, [namespace, effort]).fetchone() is not None

    def note_in_vain(self, namespace: str, effort: str) -> None:
        with self._database.writing(namespace) as db:
            db.execute("INSERT INTO vain_efforts VALUES (?, ?) ON CONFLICT DO NOTHING", [namespace, effort])
