"""Reads a file of tasks as people save it: CSV with any common separator, JSON Lines, or one JSON list."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from typing import Any

from .errors import InputError
from .files import plain_line_ends, read_saved

MAX_BYTES = 2**30

_SEPARATORS = ",;\t|"
_LINES_BEFORE_HEADER = 100
_NEXT_ITEM = re.compile(r"\} *+, *+\{")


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
    text = plain_line_ends(read_saved(path, encoding, MAX_BYTES, "CSV or JSON Lines")).rstrip("\x1a\0")
    if opening := re.match(r"(\s*+)```\w*+ *+(?=\n)", text):  # As copied from a chat. The lines keep their numbers.
        text = opening[1] + text[opening.end() :].rstrip().removesuffix("```")
    rows, folded = [], {name: _folded(theirs) for name, theirs in columns.items()}
    present: dict[str, None] = {}
    for row in _rows(text, path, [columns[each] for each in required], {*folded.values()}):
        present |= dict.fromkeys(row.values)
        cells = {name: row.values.get(theirs) for name, theirs in folded.items()}
        values = {name: cell for name, cell in cells.items() if cell not in (None, []) and str(cell).strip()}
        missing = next((f"it has no {columns[each]}" for each in required if each not in values), "")
        rows.append(Row(row.line, values, row.problem or missing, row.has_decimal_commas))
    if not rows:
        raise InputError(f"{os.fspath(path)} has no rows. Add some below the header.")
    if present and (
        absent := [columns[name] for name in columns if columns[name] != name and folded[name] not in present]
    ):
        known = ", ".join(islice(filter(None, present), 30))
        raise InputError(f"{os.fspath(path)} has no column {absent[0]!r}. Its columns are {known}.")
    return rows


def _rows(text: str, path: str | os.PathLike[str], required: list[str], used: set[str]) -> Iterator[Row]:
    # A title may stand above JSON too, if it cannot be a header.
    opening = re.match(r"(?:\s|(?:#|//).*+)*+(?:[^\s{\[][^\n,;\t|]*+\n\s*+)?(?=\{\s*+[\"}]|\[\s*+\{)", text)
    return _json_rows(text, opening.end()) if opening else _csv_rows(text, path, required, used)


def _folded(name: str) -> str:
    return re.sub(r"[\s_\ufeff-]+", " ", name).strip().casefold()


def _json_rows(text: str, position: int) -> Iterator[Row]:
    decoder = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, object_pairs_hook=_members)
    gap, next_row = re.compile(r"(?:[\s,\[\]\ufeff]|(?:#|//).*+)*+"), re.compile(r"\n[ \t]*+(?=\{)")
    line, following = 1 + text.count("\n", 0, position), next_row.search(text, position)
    while (start := gap.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        if following and following.start() < start:
            following = next_row.search(text, start)
        try:
            try:
                # Up to the next row first: the decoder's errors take time in proportion to the text that it is given.
                value, length = decoder.raw_decode(text[start : following.start()] if following else "")
                position = start + length
            except json.JSONDecodeError as error:
                if error.doc and not (error.pos == len(error.doc) and error.doc.rstrip().endswith(("[", ",", ":"))):
                    raise
                value, position = decoder.raw_decode(text, start)
            if isinstance(value, dict):
                yield Row(line, _members([(_folded(name), each) for name, each in value.items()]))
            else:
                yield Row(line, problem="it is not a JSON object")
        except (ValueError, ArithmeticError, RecursionError) as error:
            position = following.end() if following else len(text)
            lost = ", and what follows it on that line was not read" * bool(_NEXT_ITEM.search(text, start, position))
            yield Row(line, problem=f"it is not valid JSON ({getattr(error, 'msg', error)}){lost}")
        line += text.count("\n", start, position)


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return members


def _csv_rows(text: str, path: str | os.PathLike[str], required: list[str], used: set[str]) -> Iterator[Row]:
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
    if twice := [name for name in names if name in used and names.count(name) > 1]:
        raise InputError(f"{os.fspath(path)} has two columns named {twice[0]!r}. Rename one.")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=f"{separator} " in first, strict=True)
    while True:
        line, start = skipped + reader.line_num + 1, lines.tell()
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error as error:
            # An open quote has swallowed the rows below it, so reading goes on from the next line.
            lines.seek(start)
            cells, skipped = lines.readline().rstrip("\n").split(separator), line - reader.line_num
            if (
                separator != "\t" or len(cells) != len(names) or any(each.count('"') % 2 for each in cells)
            ):  # Tabs need no quotes.
                yield Row(line, problem=f"its quotes are not paired ({error})")
                continue
        if separator == "|" and re.fullmatch(r"[\s:]*-[\s:-]*", "".join(cells)):  # The rule of a Markdown table.
            continue
        if any(each.strip() for each in cells[len(names) :]):
            yield Row(
                line, problem=f"it has {len(cells)} cells for {len(names)} columns: quote those with {separator!r}"
            )
        elif any(each.strip() for each in cells) and list(map(_folded, cells)) != names:
            yield Row(line, dict(zip(names, cells, strict=False)), has_decimal_commas=separator == ";")
