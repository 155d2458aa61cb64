"""Reads a file of tasks as people save it: CSV with any common separator, JSON Lines, or one JSON list."""

import csv
import io
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from typing import Any

from .errors import InputError
from .files import expand, marked_encoding, plain_line_ends

MAX_BYTES = 2**30

_SEPARATORS = ",;\t|"
_LINES_BEFORE_HEADER = 100

logger = logging.getLogger("kvmemory")


@dataclass(frozen=True)
class Row:
    line: int
    # By column, without the empty ones. From CSV they are all strings.
    values: Mapping[str, Any] = field(default_factory=dict)
    # Why the row cannot be used, or "".
    problem: str = ""
    # Whether the file may come from a locale that writes 3,5 for three and a half.
    has_decimal_commas: bool = False


def read_rows(
    path: str | os.PathLike[str], columns: Mapping[str, str], required: Sequence[str], encoding: str | None = None
) -> list[Row]:
    """`columns` gives the file's name for each column. A bad row is returned with its problem, and not raised."""
    text = plain_line_ends(_text(path, encoding)).rstrip("\x1a\0")
    if opening := re.match(r"(\s*+)```\w*+ *+(?=\n)", text):  # As copied from a chat. The lines keep their numbers.
        text = opening[1] + text[opening.end() :].rstrip().removesuffix("```")
    is_json = re.match(r"(?:\s|(?:#|//).*+)*+(?:\{\s*+[\"}]|\[\s*+\{)", text)
    rows, folded = [], {name: _folded(theirs) for name, theirs in columns.items()}
    for row in _json_rows(text) if is_json else _csv_rows(text, path, [columns[each] for each in required]):
        cells = {name: row.values.get(theirs) for name, theirs in folded.items()}
        values = {name: cell for name, cell in cells.items() if cell is not None and str(cell).strip()}
        missing = next((f"it has no {columns[each]}" for each in required if each not in values), "")
        rows.append(Row(row.line, values, row.problem or missing, row.has_decimal_commas))
    if not rows:
        raise InputError(f"{os.fspath(path)} has no rows. Add some below the header.")
    return rows


def _folded(name: str) -> str:
    return re.sub(r"[\s_\ufeff-]+", " ", name).strip().casefold()


def _text(path: str | os.PathLike[str], encoding: str | None) -> str:
    name = os.fspath(path)
    try:
        with expand(path).open("rb") as file:
            data = b"" if os.fstat(file.fileno()).st_size > MAX_BYTES else file.read(MAX_BYTES + 1)
            if len(data) > MAX_BYTES or os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise InputError(f"{name} is larger than {MAX_BYTES:,} bytes. Split it.")
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}. Check the path.") from None
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")):
        raise InputError(f"{name} is a workbook or an archive, not text. Save or unpack it as CSV or JSON Lines.")
    unmarked = "utf-16-le" if data[1:4:2] == b"\0\0" else "utf-16-be" if data[:3:2] == b"\0\0" else None
    known = encoding or marked_encoding(data) or unmarked
    try:
        return data.decode(known or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Give one such as cp1252.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    # Western text has few accented letters in a row. Text with many is in some other code page.
    western = data.decode("cp1252", errors="replace")
    if known or re.search("\ufffd|[^\0-\x7f]{4}|[\u00c3\u00c2][\u0080-\u00bf]|\u00e2\u20ac", western):
        raise InputError(f"{name} is not {known or 'UTF-8'} at line {line}. Save it as UTF-8, or give its --encoding.")
    logger.warning("%s is not UTF-8, so it was read as Windows-1252. If it is not that, give its --encoding.", name)
    return western


def _json_rows(text: str) -> Iterator[Row]:
    decoder = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, object_pairs_hook=_members)
    gap = re.compile(r"(?:[\s,\[\]\ufeff]|(?:#|//).*+)*+")
    position, line = 0, 1
    while (start := gap.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        # One line first: the decoder's errors take time in proportion to the text that it is given.
        first = text[start:end] if (end := text.find("\n", start, start + 10**6)) >= 0 else ""
        try:
            if len(first.strip()) > 1:
                value, length = decoder.raw_decode(first)
                position = start + length
            else:
                value, position = decoder.raw_decode(text, start)
            yield Row(line, value) if isinstance(value, dict) else Row(line, problem="it is not a JSON object")
        except (ValueError, RecursionError) as error:
            yield Row(line, problem=f"it is not valid JSON ({getattr(error, 'msg', error)})")
            following = re.compile(r"\n[ \t]*+(?=\{)").search(text, start)
            position = following.end() if following else len(text)
        line += text.count("\n", start, position)


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := {_folded(name): value for name, value in pairs}) < len(pairs):
        raise ValueError("a key appears twice")
    return members


def _csv_rows(text: str, path: str | os.PathLike[str], required: list[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    lines = io.StringIO(text)
    for skipped, first in enumerate(islice(lines, _LINES_BEFORE_HEADER), 1):  # noqa: B007 (it is used after the loop)
        headers = {each: next(csv.reader([first], delimiter=each, skipinitialspace=True), []) for each in _SEPARATORS}
        if found := [each for each in headers if set(map(_folded, required)) <= set(map(_folded, headers[each]))]:
            break
    else:
        raise InputError(
            f"{os.fspath(path)} has no header with the columns {' and '.join(required)}. "
            "Add one, or name its columns with --column."
        )
    separator = found[0]
    names = list(map(_folded, headers[separator]))
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{os.fspath(path)} has two columns named {twice[0]!r}. Rename one.")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=f"{separator} " in first, strict=True)
    while True:
        line = skipped + reader.line_num + 1
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error as error:
            yield Row(line, problem=f"its quotes are not paired ({error})")
            continue
        if any(each.strip() for each in cells[len(names) :]):
            yield Row(
                line, problem=f"it has {len(cells)} cells for {len(names)} columns: quote those with {separator!r}"
            )
        elif any(each.strip() for each in cells) and list(map(_folded, cells)) != names:
            yield Row(line, dict(zip(names, cells, strict=False)), has_decimal_commas=separator == ";")
