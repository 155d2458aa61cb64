"""Paths as users type them, and files that a reader sees whole or not at all."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .errors import InputError

SAVE = "Save it as plain text in UTF-8."
SAVE_OR_NAME = "Save it as plain text in UTF-8, or give its --encoding, such as cp1252 or utf-16."


def expand(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on an unknown user's name)


def read_saved(path: str | os.PathLike[str], encoding: str | None, limit: int, cure: str = SAVE_OR_NAME) -> str:
    """A text file, as `decode` reads it. `limit` is in bytes."""
    try:
        with expand(path).open("rb") as file:
            return decode(file, os.fspath(path), encoding, limit, cure)
    except OSError as error:
        raise InputError(f"{os.fspath(path)} cannot be read: {error.strerror}. Check the path.") from None


def decode(file: BinaryIO, name: str, encoding: str | None, limit: int, cure: str = SAVE_OR_NAME) -> str:
    """UTF-8 unless `encoding` names another, without a byte order mark. A guess could store garbled text."""
    data = file.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{name} is larger than {limit:,} bytes. Shorten or split it.")
    encoding = encoding or "UTF-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
    except (LookupError, UnicodeError):
        raise InputError(f"There is no encoding {encoding!r}. Give one such as cp1252 or utf-16.") from None
    else:
        if "\0" not in text:  # UTF-16 and binary files can be valid UTF-8, but for their zero bytes.
            return text.removeprefix("\ufeff")
        before = text
    before, zero, _ = before.partition("\0")
    line = plain_line_ends(before).count("\n") + 1
    raise InputError(f"{name} is not {encoding} text at line {line}{', which has a zero byte' if zero else ''}. {cure}")


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_whole(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with staged(path, data) as temporary:
        temporary.replace(path)


@contextmanager
def staged(path: Path, data: bytes = b"") -> Iterator[Path]:
    """A synced file beside `path`, readable by its owner only, for the caller to rename. Else it is removed."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, suffix=".tmp")
    temporary = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def settled_identity(path: Path) -> tuple[int, ...] | None:
    """Changes whenever the contents do. None if the file is missing, or so new that it could change within a tick."""
    try:
        status = path.stat()
    except OSError:
        return None
    tick = 20_000_000 if status.st_ctime_ns % 10**9 else 2 * 10**9
    if time.time_ns() - status.st_ctime_ns < tick:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def remove_tree(folder: Path) -> None:
    """Whatever its modes and depth. It follows no link."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        for command in ["chmod", "-R", "u+rwx"], ["rm", "-rf"]:
            subprocess.run([*command, folder], capture_output=True)
