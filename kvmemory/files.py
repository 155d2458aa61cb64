"""Paths as users type them, and files that a reader sees whole or not at all."""

import codecs
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import BinaryIO

from .errors import InputError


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


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def marked_encoding(data: bytes) -> str | None:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else None


def write_whole(path: Path, data: bytes) -> None:
    """Writes under a temporary name, syncs, and renames. The file is readable by its owner only."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, suffix=".tmp")
    temporary = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_tree(folder: Path) -> None:
    """Whatever its modes and depth. It follows no link."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        for command in ["chmod", "-R", "u+rwx"], ["rm", "-rf"]:
            subprocess.run([*command, folder], capture_output=True)
