"""Reads the text files that users hand in."""

import os
from typing import BinaryIO

from ..text.normalising import plain_line_ends
from ..util.files import expand
from .errors import InputError

SAVE = "Save it as plain text in UTF-8."
SAVE_OR_NAME = "Save it as plain text in UTF-8, or give its --encoding, such as cp1252 or utf-16."
_PIECE_BYTES = 2**20


def read_saved(path: str | os.PathLike[str], encoding: str | None, limit: int, cure: str = SAVE_OR_NAME) -> str:
    """A text file, as `decode` reads it. `limit` is in bytes."""
    try:
        with expand(path).open("rb") as file:
            return decode(file, os.fspath(path), encoding, limit, cure)
    except OSError as error:
        raise InputError(f"{os.fspath(path)} cannot be read: {error.strerror}. Check the path.") from None


def decode(file: BinaryIO, name: str, encoding: str | None, limit: int, cure: str = SAVE_OR_NAME) -> str:
    """UTF-8 unless `encoding` names another, without a byte order mark. A guess could store garbled text."""
    # One read would ask for the whole limit, and Windows commits that memory however small the file is.
    data = bytearray()
    while len(data) <= limit:
        data += (piece := file.read(_PIECE_BYTES))
        if len(piece) < _PIECE_BYTES:
            break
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
