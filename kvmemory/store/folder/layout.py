"""What a store's folder holds, and who may read it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...domain.errors import StoreError
from ...util.files import remove_file

DATABASE = "memory.db"
LOG, LOG_INDEX = f"{DATABASE}-wal", f"{DATABASE}-shm"
BLOCKS = "blocks"
_BEING_MADE = ".being-made"

# What systems and version control leave in a folder that people call empty.
_LITTER = {".DS_Store", ".gitignore", ".gitkeep", ".keep", "Thumbs.db", "desktop.ini", "lost+found"}


def holds_store(folder: Path) -> bool:
    """False if one can be made there. Raises if the folder holds something else."""
    try:
        names = {child.name for child in os.scandir(folder)} - _LITTER - {_BEING_MADE}
    except FileNotFoundError:
        return False
    database = folder / DATABASE
    has_database = database.exists()
    # SQLite would take a missing or empty file for a new database. The size is read twice, as a maker may just end.
    is_empty = has_database and not (
        database.stat().st_size or (folder / _BEING_MADE).exists() or database.stat().st_size
    )
    if is_empty or (BLOCKS in names and not has_database):
        raise StoreError(
            f"The {DATABASE} of the store at {folder} is missing or empty. "
            "Restore it from a backup, or choose another folder."
        )
    if names and not has_database:
        raise StoreError(
            f"{folder} is not a kvmemory store: it holds {min(names)!r}, and no {DATABASE}. "
            "Give a store's folder, or a new or empty one."
        )
    return has_database


def may_write(folder: Path) -> bool:
    """To a store that is there. SQLite also has to make its log and the log's index, or to find them."""

    def allows(name: str) -> bool:
        return os.access(folder / name, os.W_OK, effective_ids=os.access in os.supports_effective_ids)

    return allows(DATABASE) and (allows(".") or (allows(LOG) and allows(LOG_INDEX)))


@contextmanager
def being_made(folder: Path) -> Iterator[None]:
    """Tells other processes that a database which is still empty is not a damaged one."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / _BEING_MADE).touch(0o600)
    yield
    remove_file(folder / _BEING_MADE, missing_ok=True)


def keep_private(folder: Path) -> None:
    """For a new store. SQLite gives its other files the database's mode."""
    for path, mode in (folder, 0o700), (folder / DATABASE, 0o600):
        with suppress(OSError):  # Someone else's folder, or a file system without modes.
            path.chmod(mode)
