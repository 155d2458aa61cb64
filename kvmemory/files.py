"""Paths as users type them, and files that a reader sees whole or not at all."""

import codecs
import logging
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .errors import InputError

logger = logging.getLogger("kvmemory")


def expand(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on an unknown user's name)


def read_text(path: str | os.PathLike[str], what: str, limit: int) -> str:
    try:
        with expand(path).open("rb") as file:
            return decode(file, f"{what} {os.fspath(path)}", limit)
    except OSError as error:
        raise InputError(f"{what} {os.fspath(path)} cannot be read: {error.strerror}. Check the path.") from None


def decode(file: BinaryIO, what: str, limit: int) -> str:
    """UTF-8, or whatever a byte order mark says. `limit` is in characters."""
    data = file.read(4 * limit + 5)
    try:
        text = "" if len(data) > 4 * limit + 4 else data.decode(marked_encoding(data) or "utf-8")
    except UnicodeDecodeError as error:
        raise InputError(f"{what} is not UTF-8 at byte {error.start}. Save it as UTF-8.") from None
    if len(text) > limit or len(data) > 4 * limit + 4:
        raise InputError(f"{what} is too long. Shorten it to at most {limit:,} characters.")
    if "\0" in text:
        raise InputError(f"{what} holds zero bytes, so it is not UTF-8 text. Save it as UTF-8.")
    return text


def read_saved(path: str | os.PathLike[str], encoding: str | None, limit: int, form: str) -> str:
    """Text as editors and spreadsheets save it. `limit` is in bytes, and `form` is what the file should be."""
    name = os.fspath(path)
    try:
        with expand(path).open("rb") as file:
            data = b"" if os.fstat(file.fileno()).st_size > limit else file.read(limit + 1)
            if len(data) > limit or os.fstat(file.fileno()).st_size > limit:
                raise InputError(f"{name} is larger than {limit:,} bytes. Split it.")
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}. Check the path.") from None
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")):
        raise InputError(f"{name} is a workbook or an archive, not text. Save or unpack it as {form}.")
    unmarked = "utf-16-le" if data[1:4:2] == b"\0\0" else "utf-16-be" if data[:3:2] == b"\0\0" else None
    known = encoding or marked_encoding(data) or unmarked
    try:
        return data.decode(known or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Give one such as cp1252.") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
    # Western text has few accented letters in a row. Text with many is in some other code page.
    western = data.decode("cp1252", errors="replace")
    if known or re.search("\ufffd|[^\0-\x7f]{4}|[\u00c3\u00c2][\u0080-\u00bf]|\u00e2\u20ac", western):
        raise InputError(f"{name} is not {known or 'UTF-8'} at line {line}. Save it as UTF-8, or give its --encoding.")
    logger.warning("%s is not UTF-8, so it was read as Windows-1252. If it is not that, give its --encoding.", name)
    return western


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def marked_encoding(data: bytes) -> str | None:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else None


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
