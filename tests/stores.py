"""Looks at a store from outside, whether it is a folder or a fleet's."""

import re
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from fleets import Fleet
from support import python

from kvmemory.util import clock


def sql(store, statement):
    if isinstance(store, Fleet):
        return store.sql(statement)
    with closing(sqlite3.connect(Path(store, "memory.db"))) as db, db:
        return db.execute(statement).fetchall()


def alter_text(store, old, new, where="true"):
    altered = f"CAST(replace(body, '{old}', '{new}') AS BLOB)"
    if isinstance(store, Fleet):
        altered = f"decode(replace(encode(body, 'escape'), '{old}', '{new}'), 'escape')"
    sql(store, f"UPDATE texts SET body = {altered} WHERE {where}")


def remove_blocks(store):
    if isinstance(store, Fleet):
        for each in store.objects():
            each.unlink()
    else:
        shutil.rmtree(store / "blocks")


def found_in(store, pattern):
    """What matches in any file. From another process, since closing a database's file here would drop its locks."""
    if isinstance(store, Fleet):
        return set(re.findall(pattern, repr(store.rows()), re.I))
    code = """
import pathlib, re, sys
files = [path for path in pathlib.Path(sys.argv[1]).rglob("*") if path.is_file()]
print(*{each.decode() for path in files for each in re.findall(sys.argv[2].encode(), path.read_bytes(), re.I)})
"""
    return set(python(code, store, pattern).split())


def set_clock(store, monkeypatch, moment):
    """The clock by which the store keeps lifetimes. A fleet's workers keep their own."""
    if isinstance(store, Fleet):
        store.set_clock(moment)
    else:
        monkeypatch.setattr(time, "time", lambda: moment)
        monkeypatch.setattr(clock, "now", time.time)


def is_untouched(store):
    if isinstance(store, Fleet):
        return {name for name, rows in store.rows().items() if rows} <= {"kvmemory_store", "disk"}
    return not store.exists()


def state_bytes(store):
    if isinstance(store, Fleet):
        return sum(each.size for each in store.objects())
    return sum(path.stat().st_size for path in Path(store, "blocks").rglob("*") if path.is_file())
