"""Users' text, kept where it can be erased for certain.

When SQLite rebalances a table it leaves copies of rows in the unused parts of pages, even with `secure_delete`. This
table is never rebalanced: rows are only appended, and triggers empty a row in place once nothing refers to it.
"""

import json
from collections.abc import Mapping
from typing import Any

from sqlite_utils import Database
from xxhash import xxh3_64_digest as checksum

_CHECKSUM_BYTES = 8
_SEALED = ("id", "namespace", "key", "expires_at", "verifier_stamps", "verifier_settings")


def put(db: Database, value: object) -> int:
    data = json.dumps(value, ensure_ascii=False).encode()
    return int(db.execute("INSERT INTO texts (body) VALUES (?)", [checksum(data) + data]).lastrowid or 0)


def get(db: Database, number: int) -> Any:
    """None if it is damaged."""
    row = db.execute("SELECT CAST(body AS BLOB) FROM texts WHERE number = ?", [number]).fetchone()
    body = row[0] if row and row[0] else b""
    data = body[_CHECKSUM_BYTES:]
    return json.loads(data) if checksum(data) == body[:_CHECKSUM_BYTES] else None


def seal(row: Mapping[str, Any], stamps: Mapping[str, str]) -> str:
    """A checksum of what decides, outside its text, whether an entry is served. It is kept with the text."""
    values = [float(row[each]) if isinstance(row[each], int) else row[each] for each in _SEALED]
    return checksum(json.dumps([values, sorted(stamps.items())], default=repr).encode()).hex()
