"""Users' text, kept where it can be erased for certain.

When SQLite rebalances a table it leaves copies of rows in the unused parts of pages, even with `secure_delete`. This
table is never rebalanced: rows are only appended, and triggers empty a row in place once nothing refers to it. In
PostgreSQL they delete it.
"""

import json
from collections.abc import Mapping
from typing import Any

from xxhash import xxh3_64_digest as checksum

from .sql import Transaction

_CHECKSUM_BYTES = 8
_SEALED = ("id", "namespace", "key", "expires_at", "verifier_stamps", "verifier_settings")
_encode = json.JSONEncoder(default=repr).encode


def put(db: Transaction, value: object) -> int:
    data = json.dumps(value, ensure_ascii=False).encode()
    return db.add_row("INSERT INTO texts (body) VALUES (?)", [checksum(data) + data])


def body_of(number: str) -> str:
    """SQL for what `parse` takes, from SQL for its number."""
    return f"(SELECT CAST(body AS BLOB) FROM texts WHERE texts.number = {number})"


def get(db: Transaction, number: int) -> Any:
    return parse(db.execute(f"SELECT {body_of('?')}", [number]).fetchone()[0])


def parse(body: bytes | None) -> Any:
    """None if it is damaged."""
    body = body or b""
    data = body[_CHECKSUM_BYTES:]
    return json.loads(data.decode()) if checksum(data) == body[:_CHECKSUM_BYTES] else None


def seal(row: Mapping[str, Any], stamps: Mapping[str, str]) -> str:
    """A checksum of what decides, outside its text, whether an entry is served. It is kept with the text."""
    values = [float(row[name]) if isinstance(row[name], int) else row[name] for name in _SEALED]
    return checksum(_encode([values, sorted(stamps.items())]).encode()).hex()
