"""Copies one namespace's records, row for row, from either store into an empty SQLite database."""

from ..documents import Documents
from ..shapes import Shapes
from ..sql import Database, marks
from .database import FolderDatabase

_OWN = "namespace == :namespace"
# In an order that their references allow.
_TABLES = {
    **dict.fromkeys(["shapes", "vectors"], f"number IN (SELECT shape FROM entries WHERE {_OWN})"),
    "entries": _OWN,
    **dict.fromkeys(["instances", "labels"], f"number IN (SELECT number FROM entries WHERE {_OWN})"),
    **dict.fromkeys(["stamps", "repairs", "trials"], f"entry_id IN (SELECT id FROM entries WHERE {_OWN})"),
    **dict.fromkeys(["versions", "counters", "families", "turns", "documents", "decisions", "payoffs"], _OWN),
    "parts": f"document IN (SELECT number FROM documents WHERE {_OWN})",
}


def copy_namespace(source: Database, copy: FolderDatabase, namespace: str) -> None:
    with copy.in_bulk() as target, source.reading() as db:
        for table, where in _TABLES.items():
            columns = [column.name for column in target.table(table).columns]
            rows = db.stream(f"SELECT {', '.join(columns)} FROM {table} WHERE {where}", {"namespace": namespace})
            target.execute_many(f"INSERT INTO {table} VALUES ({marks(columns)})", rows)
            if "text" in columns:
                query = f"SELECT number, body FROM texts WHERE number IN (SELECT text FROM {table} WHERE {where})"
                target.execute_many("INSERT INTO texts VALUES (?, ?)", db.stream(query, {"namespace": namespace}))
        target.execute("UPDATE disk SET budget = ?", db.execute("SELECT budget FROM disk").fetchone())
        for searched in Shapes(copy), Documents(copy):
            searched.index.add(searched.items())
