"""The two agents that answer from a SQLite database: one replies with a query, and one runs it with a tool."""

import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from kvmemory.verifiers import Sql

from kvmemory import Memory, read_only

from .agent import Episode, ScriptedAgent
from .script import Script, call, canonical


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def schema(self) -> str:
        return "\n".join(sql for (sql,) in self.rows("SELECT sql FROM sqlite_master WHERE type = 'table'"))

    def rows(self, sql: str) -> list[tuple[object, ...]]:
        with closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True)) as connection:
            return connection.execute(sql).fetchall()

    def change(self, statements: str) -> None:
        with closing(sqlite3.connect(self.path)) as connection:
            connection.executescript(statements)

    @read_only
    def run_sql(self, sql: str) -> str:
        """Runs one SELECT, and returns its rows as JSON."""
        return json.dumps(self.rows(sql))


class QueryAgent:
    name = "replies with the query"

    def __init__(self, memory: Memory | None, database: Database, preamble: str = "") -> None:
        self._database = database
        self._agent = ScriptedAgent(memory, f"{preamble}Reply with one SQLite query.\n\n{database.schema}")

    def ask(self, question: str, sql: str, *, verified: bool = False) -> Episode:
        choices = {"verifier": Sql(self._database.path, sql)} if verified else {}
        return self._agent.run(Script(question, [], sql), **choices)

    @staticmethod
    def is_served(episode: Episode) -> bool:
        """Whether the query came with no model call."""
        return not episode.model_calls

    @staticmethod
    def is_wrong(episode: Episode) -> bool:
        return canonical(episode.answer) != canonical(episode.script.answer)


class ToolAgent:
    name = "runs it and reports the rows"

    def __init__(self, memory: Memory | None, database: Database, preamble: str = "") -> None:
        self._database = database
        system = f"{preamble}Answer from the SQLite database.\n\n{database.schema}"
        self._agent = ScriptedAgent(memory, system, [database.run_sql])

    def ask(self, question: str, sql: str, *, verified: bool = False, lookups: Sequence[str] = ()) -> Episode:
        """The `lookups` run first, one after another."""
        turns = [[call("run_sql", sql=query)] for query in (*lookups, sql)]
        script = Script(question, turns, _in_words(self._database.rows(sql)))
        if not verified:
            return self._agent.run(script)
        verifier = Sql(self._database.path, sql)
        return self._agent.run(script, verifier=verifier, extract=lambda work: work.steps[-1].arguments["sql"])

    @staticmethod
    def is_served(episode: Episode) -> bool:
        """Whether the query came with no model call. The model may still have written the last message."""
        return not episode.chosen

    @staticmethod
    def is_wrong(episode: Episode) -> bool:
        is_stray = any(proposed not in episode.script.calls for proposed in episode.proposed)
        return is_stray or episode.answer != episode.script.answer


def _in_words(rows: Sequence[Sequence[object]]) -> str:
    listed = "; ".join(", ".join(map(str, row)) for row in rows)
    if not rows:
        return "I found nothing."
    return f"The answer is {listed}." if len(rows) == 1 else f"I found {len(rows)} results: {listed}."
