"""Stamps whose versions nobody has to publish: a file's contents, a package's version and a table's schema."""

import hashlib
import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from importlib import metadata
from pathlib import Path

from ..databases import DatabaseError, table_version
from ..domain import inputs
from ..domain.errors import InputError
from ..domain.stamp_keys import FILE_KEY, PACKAGE_KEY, TABLE_KEY
from ..domain.stamp_keys import MISSING as MISSING
from ..util.files import expand, settled_identity


def file_stamp(*paths: str | os.PathLike[str], missing_ok: bool = False) -> dict[str, str]:
    """For `depends_on`, a verdict or a report: the entry is served only while the files have these contents.

    A process hashes a file again only when its inode, size or times have changed, which a write through an open memory
    map may put off. A missing file is an error, since a typo would never go stale, and `missing_ok` stamps its absence
    instead. Folders cannot be stamped.

    `solve`, `recall` and the adapters take these stamps anew as an episode begins, so an episode that edits the file is
    stored under the old contents. `deposit`, and a `solve` that goes on after a tool's result, use them as given: take
    them before the work.
    """
    stamps = {}
    for path in paths or [""]:
        path = inputs.path("The file to stamp", path)
        # Links stay as they are, so that pointing one elsewhere counts as a change.
        key = inputs.name("The file's path", FILE_KEY + str(expand(path).absolute()))
        try:
            stamps[key] = look_up(key)
        except OSError as error:
            raise InputError(f"{path} cannot be stamped: {error.strerror}. Give a readable file.") from None
        if stamps[key] == MISSING and not inputs.flag("missing_ok", missing_ok):
            raise InputError(f"There is no file {path} to stamp. Check the path, or pass missing_ok=True.")
    return stamps


def package_stamp(*names: str) -> dict[str, str]:
    """For `depends_on`: the packages' installed versions. The entry is served only where those are installed."""
    stamps = {}
    for name in names or [""]:
        key = PACKAGE_KEY + re.sub(r"[-_.]+", "-", inputs.name("The package's name", name).strip()).lower()
        stamps[key] = look_up(key)
        if stamps[key] == MISSING:
            raise InputError(f"No package {name!r} is installed. Give the name that pip knows it by.")
    return stamps


def is_looked_up(key: str) -> bool:
    return key.startswith((FILE_KEY, PACKAGE_KEY, TABLE_KEY))


def look_up(key: str) -> str:
    """Raises OSError for a file that is there but cannot be read, and DatabaseError for such a database."""
    if key.startswith(TABLE_KEY):
        return table_version(key)
    try:
        if key.startswith(PACKAGE_KEY):
            return metadata.version(key.removeprefix(PACKAGE_KEY)) or MISSING
        path = Path(key.removeprefix(FILE_KEY))
        if not stat.S_ISREG(path.stat().st_mode):
            raise OSError(0, "it is not a regular file")
        identity = settled_identity(path)
        return _sha256(path, identity) if identity else _sha256.__wrapped__(path, None)
    except (FileNotFoundError, NotADirectoryError, metadata.PackageNotFoundError, ValueError):
        return MISSING


def retaken(stamps: Mapping[str, str]) -> dict[str, str]:
    """With files and packages as they are now, since an adapter's stamps may be as old as the adapter."""
    stamps = dict(stamps)
    for key in filter(is_looked_up, stamps):
        with suppress(OSError, DatabaseError):
            stamps[key] = look_up(key)
    return stamps


@lru_cache(maxsize=inputs.MAX_STAMPS)
def _sha256(path: Path, identity: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
