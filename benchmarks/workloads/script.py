"""What a competent model would do for a task."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import sqlglot


@dataclass(frozen=True, eq=False)
class Call:
    """Two calls are equal if they differ only in the order of their arguments or the layout of their SQL."""

    tool: str
    arguments: dict[str, object]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def key(self) -> str:
        arguments = {name: canonical(value) if name == "sql" else value for name, value in self.arguments.items()}
        return f"{self.tool} {json.dumps(arguments, sort_keys=True)}"


@dataclass(frozen=True)
class Script:
    """Each turn has calls that are made side by side, and `answer` is the last message."""

    task: str
    turns: Sequence[Sequence[Call]]
    answer: str

    @property
    def calls(self) -> list[Call]:
        return [call for turn in self.turns for call in turn]


def call(tool: str, **arguments: object) -> Call:
    return Call(tool, arguments)


@cache
def canonical(sql: str) -> str:
    try:
        return sqlglot.parse_one(sql, read="sqlite").sql("sqlite")
    except sqlglot.errors.SqlglotError:
        return sql
