"""The stored format. Its version is the number of migrations applied. Append new ones, and never edit one."""

from collections.abc import Callable
from pathlib import Path

from ....domain.errors import StoreError
from .format_3 import add_documents_and_erasure
from .format_4 import add_families
from .format_5 import add_rivals_and_erasures
from ..sqlite import Connection

_APPLICATION_ID = int.from_bytes(b"kvme")


def _create_tables(db: Connection) -> None:
    db.executescript("""
        CREATE TABLE shapes (
            number INTEGER PRIMARY KEY,
            name TEXT NOT NULL UNIQUE,
            scope TEXT NOT NULL,
            terms TEXT NOT NULL
        );
        CREATE TABLE entries (
            number INTEGER PRIMARY KEY,
            id TEXT NOT NULL UNIQUE,
            namespace TEXT NOT NULL,
            key TEXT NOT NULL,
            shape INTEGER NOT NULL REFERENCES shapes,
            source TEXT NOT NULL,
            certified_at REAL NOT NULL,
            expires_at REAL,
            withheld TEXT,
            verifier_kind TEXT NOT NULL,
            verifier_version TEXT NOT NULL,
            verifier_settings TEXT,
            checked TEXT NOT NULL,
            task_sha256 TEXT NOT NULL,
            solution_sha256 TEXT NOT NULL,
            cost_tokens INTEGER NOT NULL,
            cost_seconds REAL NOT NULL,
            passes INTEGER NOT NULL,
            failures INTEGER NOT NULL,
            system TEXT,
            tools TEXT NOT NULL,
            messages TEXT NOT NULL,
            task TEXT NOT NULL,
            solution TEXT NOT NULL,
            output TEXT
        );
        CREATE INDEX entries_by_key ON entries (key, certified_at);
        CREATE INDEX entries_by_shape ON entries (shape, source);
        CREATE INDEX entries_by_namespace ON entries (namespace);
        CREATE TRIGGER drop_unused_shape AFTER DELETE ON entries BEGIN
            DELETE FROM shapes WHERE number = old.shape AND NOT EXISTS (SELECT 1 FROM entries WHERE shape = old.shape);
        END;
        CREATE TABLE stamps (
            entry_id TEXT NOT NULL REFERENCES entries (id) ON DELETE CASCADE,
            key TEXT NOT NULL,
            version TEXT NOT NULL,
            PRIMARY KEY (entry_id, key)
        ) WITHOUT ROWID;
        CREATE INDEX stamps_by_key ON stamps (key);
        CREATE TABLE versions (
            namespace TEXT NOT NULL,
            key TEXT NOT NULL,
            version TEXT NOT NULL,
            is_current INTEGER NOT NULL,
            named_at REAL NOT NULL,
            PRIMARY KEY (namespace, key, version)
        ) WITHOUT ROWID;
        CREATE UNIQUE INDEX current_versions ON versions (namespace, key) WHERE is_current = 1;
        CREATE TABLE blocks (
            name TEXT PRIMARY KEY,
            checksum TEXT NOT NULL,
            size INTEGER NOT NULL,
            seconds REAL NOT NULL
        ) WITHOUT ROWID;
        CREATE TABLE entry_blocks (
            entry_id TEXT NOT NULL REFERENCES entries (id),
            block TEXT NOT NULL REFERENCES blocks,
            PRIMARY KEY (entry_id, block)
        ) WITHOUT ROWID;
        CREATE INDEX entry_blocks_by_block ON entry_blocks (block);
        CREATE TABLE disk (used INTEGER NOT NULL);
        INSERT INTO disk VALUES (0);
        CREATE TRIGGER count_block AFTER INSERT ON blocks BEGIN UPDATE disk SET used = used + new.size; END;
        CREATE TRIGGER uncount_block AFTER DELETE ON blocks BEGIN UPDATE disk SET used = used - old.size; END;
        CREATE TABLE counters (
            namespace TEXT NOT NULL,
            name TEXT NOT NULL,
            value REAL NOT NULL,
            PRIMARY KEY (namespace, name)
        ) WITHOUT ROWID;
    """)
    db.table("shapes").enable_fts(["scope", "terms"], tokenize="ascii", create_triggers=True)


def _add_tool_episodes(db: Connection) -> None:
    db.executescript("""
        ALTER TABLE entries ADD COLUMN form TEXT NOT NULL DEFAULT '{}';
        ALTER TABLE entries ADD COLUMN steps TEXT NOT NULL DEFAULT '[]';
        ALTER TABLE entries ADD COLUMN no_replay TEXT;
        CREATE TABLE repairs (
            entry_id TEXT NOT NULL REFERENCES entries (id) ON DELETE CASCADE,
            error_key TEXT NOT NULL,
            tool TEXT NOT NULL,
            failed TEXT NOT NULL,
            fixed TEXT NOT NULL,
            stamps TEXT NOT NULL,
            expires_at REAL,
            UNIQUE (entry_id, error_key)
        );
        CREATE INDEX repairs_by_error ON repairs (error_key);
    """)


MIGRATIONS: list[Callable[[Connection], None]] = [
    _create_tables,
    _add_tool_episodes,
    add_documents_and_erasure,
    add_families,
    add_rivals_and_erasures,
]


def is_current(db: Connection, folder: Path) -> bool:
    return _version(db, folder) == len(MIGRATIONS)


def migrate(db: Connection, folder: Path) -> None:
    """All pending migrations or none. The version is read again under the lock, as another process may have won."""
    db.execute("BEGIN IMMEDIATE")
    try:
        for migration in MIGRATIONS[_version(db, folder) :]:
            migration(db)
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
        db.commit()
    finally:
        db.rollback()


def _version(db: Connection, folder: Path) -> int:
    application, version, objects = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != _APPLICATION_ID and (application or version or objects):
        raise StoreError(f"The database in {folder} belongs to another program. Choose another folder for the store.")
    if version > len(MIGRATIONS):
        raise StoreError(
            f"The store at {folder} has format {version}, and this kvmemory reads up to {len(MIGRATIONS)}. "
            "Upgrade kvmemory."
        )
    return int(version)
