"""The earlier turns of conversations, which their entries share. Each row holds the messages that follow its parent's.

A row is named by the hash of its namespace and of every message up to its last.
"""

from collections.abc import Sequence
from itertools import accumulate

from ..domain.messages import Json
from ..util.digest import digest
from . import texts
from .sql import Transaction, marks

_NAMES_AT_ONCE = 100
_CHAIN = f"""
    WITH RECURSIVE chain (parent, text) AS (
        SELECT parent, text FROM turns WHERE name = ?
        UNION SELECT turns.parent, turns.text FROM chain CROSS JOIN turns ON turns.name = chain.parent
    )
    SELECT {texts.body_of("chain.text")} FROM chain
"""


def put(db: Transaction, namespace: str, messages: Sequence[Json]) -> tuple[str | None, Sequence[Json]]:
    """Stores a follow-up's messages before the last user message. Returns their name, and the other messages."""
    asked = [index for index, message in enumerate(messages) if message["role"] == "user"]
    if len(asked) < 2:
        return None, messages
    count = asked[-1]
    names = names_of(namespace, messages[:count])
    known = _longest_stored(db, names)
    if known and not get(db, namespace, names[known - 1]):
        known = 0  # It is damaged.
    if known < count:
        mended = db.execute("SELECT parent FROM turns WHERE name = ?", names[-1:]).fetchone()
        text = texts.put(db, {"start": known, "messages": messages[known:count]})
        db.execute("DELETE FROM turns WHERE name = ?", names[-1:])
        db.execute(
            "INSERT INTO turns VALUES (?, ?, ?, ?)", [names[-1], namespace, names[known - 1] if known else None, text]
        )
        release(db, mended and mended[0])
    return names[-1], messages[count:]


def get(db: Transaction, namespace: str, name: str) -> list[Json] | None:
    """None if any of them is damaged."""
    runs = [texts.parse(body) for (body,) in db.execute(_CHAIN, [name]).fetchall()]
    if not runs or not all(isinstance(run, dict) and "start" in run for run in runs):
        return None
    messages = [message for run in sorted(runs, key=lambda run: run["start"]) for message in run["messages"]]
    return messages if names_of(namespace, messages)[-1] == name else None


def release(db: Transaction, name: str | None) -> None:
    """Erases that row and those before it, as far as no entry or later row needs them."""
    unused = """
        SELECT parent FROM turns WHERE name = :name
        AND NOT EXISTS (SELECT 1 FROM entries WHERE earlier = :name)
        AND NOT EXISTS (SELECT 1 FROM turns WHERE parent = :name)
    """
    while name and (row := db.execute(unused, {"name": name}).fetchone()):
        db.execute("DELETE FROM turns WHERE name = ?", [name])
        (name,) = row


def names_of(namespace: str, messages: Sequence[Json]) -> list[str]:
    """Of the first message, of the first two, and so on."""
    return list(accumulate(messages, digest, initial=namespace))[1:]


def _longest_stored(db: Transaction, names: list[str]) -> int:
    """How many of the messages some row ends after."""
    for end in range(len(names), 0, -_NAMES_AT_ONCE):
        batch = names[max(end - _NAMES_AT_ONCE, 0) : end]
        if stored := db.execute(f"SELECT name FROM turns WHERE name IN ({marks(batch)})", batch).fetchall():
            return max(names.index(name) for (name,) in stored) + 1
    return 0
