"""Reads a file of tasks as people save it: CSV with any common separator, JSON Lines, or one JSON list."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from typing import Any

from ..domain.errors import InputError
from ..domain.input_files import read_saved
from ..text.normalising import plain_line_ends

MAX_BYTES = 2**30

_SEPARATORS = ",;\t|"
_LINES_BEFORE_HEADER = 100
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\ufeff]|(?:#|//).*+)*+")
_QUOTING = 'Put a cell in quotes if it holds {separator!r}, a quote or a line break, and write each quote in it as "".'


@dataclass(frozen=True)
class Row:
    line: int
    # By column, without the empty ones. From CSV they are all strings.
    values: Mapping[str, Any] = field(default_factory=dict)
    # Why the row cannot be used, or "".
    problem: str = ""
    # Whether the file may come from a locale that writes 3,5 for three and a half.
    has_decimal_commas: bool = False


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    # Whether a space follows each separator, and so is no part of a cell.
    is_spaced: bool


def read_rows(
    path: str | os.PathLike[str], columns: Mapping[str, str], required: Sequence[str], encoding: str | None = None
) -> list[Row]:
    """`columns` gives the file's name for each column.

    A row that lacks a value is returned with its problem. Broken syntax refuses the whole file, since nobody can then
    say where its rows begin and end.
    """
    text = plain_line_ends(read_saved(path, encoding, MAX_BYTES)).rstrip("\x1a")
    if opening := re.match(r"(\s*+)```\w*+ *+(?=\n)", text):  # As copied from a chat. The lines keep their numbers.
        text = opening[1] + text[opening.end() :].rstrip().removesuffix("```")
    rows, folded = [], {name: _folded(theirs) for name, theirs in columns.items()}
    present: dict[str, None] = {}
    for row in _rows(text, path, [columns[column] for column in required], {*folded.values()}):
        present |= dict.fromkeys(row.values)
        cells = {name: row.values.get(theirs) for name, theirs in folded.items()}
        values = {name: cell for name, cell in cells.items() if cell not in (None, []) and str(cell).strip()}
        missing = next((f"it has no {columns[column]}" for column in required if column not in values), "")
        rows.append(Row(row.line, values, missing, row.has_decimal_commas))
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
    return _json_rows(text, path, opening.end()) if opening else _csv_rows(text, path, required, used)


def _folded(name: str) -> str:
    return re.sub(r"[\s_\ufeff-]+", " ", name).strip().casefold()


def _broken(path: str | os.PathLike[str], line: int, fault: str, cure: str) -> InputError:
    return InputError(f"{os.fspath(path)}, line {line}: {fault}, so no row was used. {cure}")


def _json_rows(text: str, path: str | os.PathLike[str], position: int) -> Iterator[Row]:
    decoder = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, object_pairs_hook=_members)
    line, counted, open_lists = 1, 0, 0
    while True:
        start = _BETWEEN_OBJECTS.match(text, position).end()  # type: ignore[union-attr]
        if start == len(text):
            break
        line, counted = line + text.count("\n", counted, start), start
        if text[start] == "[" or (text[start] == "]" and open_lists):
            open_lists += 1 if text[start] == "[" else -1
            position = start + 1
            continue
        try:
            value, position = decoder.raw_decode(text, start)
            if not isinstance(value, dict):
                raise ValueError("a row must be an object")
            values = _members([(_folded(name), cell) for name, cell in value.items()])
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise _broken(path, line, f"the row is not valid JSON ({error})", "Correct or remove it.") from None
        yield Row(line, values)
    if open_lists:
        raise _broken(path, line, "the list is cut off here", "Add the rows that are missing, and its closing ].")


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return members


def _csv_rows(text: str, path: str | os.PathLike[str], required: list[str], used: set[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    lines = io.StringIO(text)
    header = _find_header(lines, set(map(_folded, required)))
    if header is None:
        raise InputError(
            f"{os.fspath(path)} has no header with the columns {' and '.join(required)}. "
            "Add one, or name its columns with --column."
        )
    lines.seek(0)
    records = _records(islice(lines, header.line - 1, None), path, header)
    names = [_folded(cell) for cell in next(records)[1]]
    for name in used:
        if names.count(name) > 1:
            raise InputError(f"{os.fspath(path)} has two columns named {name!r}. Rename one.")
    width = max(number for number, name in enumerate(names, 1) if name)
    for line, cells in records:
        is_rule = header.separator == "|" and re.fullmatch(r"[\s:]*-[\s:-]*", "".join(cells))  # As in Markdown.
        if is_rule or not "".join(cells).strip() or list(map(_folded, cells)) == names:
            continue
        # A cell that has lost its quotes falls into pieces, and a piece can look like a whole row.
        if len(cells) < width or "".join(cells[len(names) :]).strip():
            fault = f"the header has {len(names)} cells and this row has {len(cells)}"
            cure = f"Give each row every cell, even an empty one. {_QUOTING.format(separator=header.separator)}"
            raise _broken(path, line, fault, cure)
        yield Row(line, dict(zip(names, cells, strict=False)), has_decimal_commas=header.separator == ";")


def _find_header(lines: Iterable[str], needed: set[str]) -> _Header | None:
    for number, line in enumerate(islice(lines, _LINES_BEFORE_HEADER), 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if needed <= set(map(_folded, cells)):
                return _Header(number, separator, is_spaced=f"{separator} " in line)
    return None


def _records(lines: Iterable[str], path: str | os.PathLike[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """From the header on, each with the line on which it begins."""
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=header.is_spaced, strict=True)
    line = header.line
    try:
        for cells in reader:
            yield line, cells
            line = header.line + reader.line_num
    except csv.Error as error:
        cure = _QUOTING.format(separator=header.separator)
        raise _broken(path, line, f"the row's quotes are not paired ({error})", cure) from None
