"""Makes the tables' SQL and values PostgreSQL's."""

import re
from functools import lru_cache
from typing import Any

from psycopg import postgres
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.pq import Format
from psycopg.types.numeric import Int8BinaryDumper

from ..sql import Values

# SQLite's CROSS JOIN fixes the order of a join. Here, join_collapse_limit does.
_WORDS = {"CROSS JOIN": "JOIN", "AS BLOB": "AS bytea", "json_group_object": "json_object_agg"}


def statement(query: str, values: Values) -> tuple[str, list[Any]]:
    text, names = _translated(query)
    return text, [stored(values[name]) for name in names]


def stored(value: Any) -> Any:
    """PostgreSQL's text cannot hold a zero character, so that is escaped, in a way that keeps the order."""
    if isinstance(value, str) and ("\0" in value or "\1" in value):
        return value.replace("\1", "\1\2").replace("\0", "\1\1")
    return int(value) if isinstance(value, bool) else value


@lru_cache(1024)
def _translated(query: str) -> tuple[str, tuple[Any, ...]]:
    """With numbered placeholders, and the position or the name of each one's value."""
    numbers: dict[int | str, int] = {}

    def numbered(found: re.Match[str]) -> str:
        return f"${numbers.setdefault(found[1] or len(numbers), len(numbers) + 1)}"

    for word, ours in _WORDS.items():
        query = query.replace(word, ours)
    return re.sub(r"\?|(?<!:):([a-z_]+)", numbered, query), tuple(numbers)


class _Text(Loader):
    format = Format.BINARY

    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        return text.replace("\1\1", "\0").replace("\1\2", "\1") if "\1" in text else text


class _Json(Loader):
    """As text, which is how SQLite gives it."""

    format = Format.BINARY

    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        if "\\u0001" not in text:
            return text
        return re.sub(
            r"\\u0001\\u000([12])|\\.", lambda found: f"\\u000{int(found[1]) - 1}" if found[1] else found[0], text
        )


ADAPTERS = AdaptersMap(postgres.adapters)
ADAPTERS.register_loader("text", _Text)
ADAPTERS.register_loader("json", _Json)
# One type for every whole number, so that a statement is prepared once.
ADAPTERS.register_dumper(int, Int8BinaryDumper)
