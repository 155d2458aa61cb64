"""Makes a folder's database from `schema.sql`, and brings an older one up to that.

To add a format, edit `schema.sql`, write `format_N.sql` or `format_N.py` here, and append it to `MIGRATIONS`. Add new
columns after the others, where ALTER TABLE puts them. A released migration is frozen: it is never edited, and imports
nothing of kvmemory, so it carries its own copy of any hash or encoding that it needs.
"""

from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from ....domain.errors import StoreError
from ..sqlite import Connection
from . import format_3, format_4

Migration = Callable[[Connection], object]

_APPLICATION_ID = int.from_bytes(b"kvme")


def _script(path: str) -> Migration:
    file = files("kvmemory.store.folder").joinpath(path)
    return lambda db: db.executescript(file.read_text("utf-8"))


# By the format that each starts from, so the current format is their count. An empty database has format 0, and the
# schema takes that all the way.
MIGRATIONS: list[Migration] = [
    _script("schema.sql"),
    _script("migrations/format_2.sql"),
    format_3.migrate,
    format_4.migrate,
    _script("migrations/format_5.sql"),
    _script("migrations/format_6.sql"),
    _script("migrations/format_7.sql"),
]


def is_current(db: Connection, folder: Path) -> bool:
    return _version(db, folder) == len(MIGRATIONS)


def migrate(db: Connection, folder: Path) -> None:
    """All pending migrations or none. The version is read again under the lock, as another process may have won."""
    db.execute("BEGIN IMMEDIATE")
    try:
        version = _version(db, folder)
        pending = MIGRATIONS[version:] if version else MIGRATIONS[:1]
        for migration in pending:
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
