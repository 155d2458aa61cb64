"""Finds a task under any system prompt, tools and earlier turns. No index serves this, so no agent's call uses it."""

from collections.abc import Collection

from ..util.digest import sha256
from . import Store
from .sql import marks


def ids_with_task(store: Store, namespace: str, spellings: Collection[str], most: int) -> list[str]:
    """The newest first."""
    query = f"""
        SELECT id FROM entries WHERE namespace == ? AND task_sha256 IN ({marks(spellings)}) ORDER BY number DESC LIMIT ?
    """
    with store._database.reading() as db:
        return [entry_id for (entry_id,) in db.execute(query, [namespace, *map(sha256, spellings), most])]
