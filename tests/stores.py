"""Looks at a store's files from outside."""

import sqlite3
from contextlib import closing
from pathlib import Path

from support import python


def sql(store, statement):
    with closing(sqlite3.connect(Path(store, "memory.db"))) as db, db:
        return db.execute(statement).fetchall()


def found_in(store, pattern):
    """What matches in any file. From another process, since closing a database's file here would drop its locks."""
    code = """
import pathlib, re, sys
files = [path for path in pathlib.Path(sys.argv[1]).rglob("*") if path.is_file()]
print(*{each.decode() for path in files for each in re.findall(sys.argv[2].encode(), path.read_bytes(), re.I)})
"""
    return set(python(code, store, pattern).split())


def state_bytes(store):
    return sum(path.stat().st_size for path in Path(store, "blocks").rglob("*") if path.is_file())
