"""A tool's result as tables of rows, whether it is JSON, a Python literal or plain text."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from .spellings import is_number
from .syntax import holds, kind_of, values_in

# A value by its field, which is the keys that lead to it.
Row = dict[str, str]
# The name of the table with the one row of all that is in no list, and of the field of a bare value.
WHOLE = ""

_MOST_NESTED = 16
_DATED = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[0-9]{2}[0-9:.+Z-]*)?")
_IN_TEXT = re.compile(r"(?<![\w@./-])(?=[\w-]*[0-9])[A-Za-z0-9][\w-]*+(?![@/]|[.:][0-9])")
_ECHO = re.compile(r"q|query|search\w*|term|input|keywords?|request\w*", re.I)
_NOT_FOUND = re.compile(
    r"\b(?:no|not|none|null|nothing|nobody|unknown|invalid|error|failed|denied|cannot|unable|missing|sorry|ambiguous"
    r"|declined|rejected|refused|insufficient|multiple|several|did you mean)\b|n['\u2019]t\b|\bn/a\b",
    re.I,
)


@dataclass(frozen=True)
class Returned:
    text: str
    # A list's items are the rows of a table that is named by the keys that lead to it.
    tables: dict[str, list[Row]]
    is_prose: bool = False

    @classmethod
    def of(cls, text: str) -> "Returned":
        value = _parsed(text.strip())
        if isinstance(value, str):
            return cls(text, _in_prose(value.strip()), is_prose=True)
        tables: dict[str, list[Row]] = {WHOLE: [{}]}
        _flatten(value, (), tables[WHOLE][0], tables)
        return cls(text, tables)

    @classmethod
    def joined(cls, results: Sequence["Returned"]) -> "Returned":
        """Those of the calls for each item of a list."""
        tables: dict[str, list[Row]] = {}
        for result in results:
            for name, rows in result.tables.items():
                tables.setdefault(name, []).extend(rows)
        return cls("\n".join(result.text for result in results), tables, any(result.is_prose for result in results))

    @cached_property
    def places(self) -> dict[str, set[tuple[str, str]]]:
        """For each value, the tables and fields that have it."""
        found: dict[str, set[tuple[str, str]]] = {}
        for table, rows in self.tables.items():
            for field, value in (item for row in rows for item in row.items()):
                found.setdefault(value, set()).add((table, field))
        return found

    def has_found(self, value: str) -> bool:
        """Whether it holds the value, other than as an echo of what was asked."""
        if self.is_prose:
            return holds(re.sub(r"(?i)\b(?:for|matching|like)\W{1,3}" + re.escape(value), "", self.text), value)
        fields = (places for text, places in self.places.items() if holds(text, value))
        return any(not _ECHO.fullmatch(field) for places in fields for _, field in places)

    @cached_property
    def is_nothing(self) -> bool:
        """Whether it says that nothing was found."""
        whole = self.tables[WHOLE][0]
        if self.is_prose:
            return not whole[WHOLE] or _NOT_FOUND.search(whole[WHOLE].replace("_", " ")[:200]) is not None
        lists = [rows for name, rows in self.tables.items() if name != WHOLE]
        has_error = whole.get("error", "null") not in ("null", "false", "")
        is_blank = self.places.keys() <= {"null", "0", ""}
        return has_error or is_blank or (bool(lists) and not any(lists) and len(whole) <= 1)


@dataclass(frozen=True, order=True)
class Source:
    """A field of an earlier step's result."""

    step: int
    table: str
    field: str

    def __str__(self) -> str:
        return f"{field_name(self.table, self.field)} of step {self.step + 1}"


@dataclass(frozen=True, order=True)
class Pick:
    """Which rows of a table give a value."""

    # "only", "first", "last", "each", or the one with the "least" or "greatest" value of a field.
    how: str
    by: str = ""

    def rows(self, rows: Sequence[Row]) -> list[Row]:
        """There are none if it cannot say."""
        if self.how == "each" or len(rows) <= 1:
            return list(rows)
        if self.how in ("first", "last"):
            return [rows[0 if self.how == "first" else -1]]
        keys = [order_key(row.get(self.by, "")) for row in rows]
        if self.how == "only" or None in keys or len({type(key) for key in keys}) > 1:
            return []
        best = (min if self.how == "least" else max)(key for key in keys if key is not None)
        return [rows[keys.index(best)]] if keys.count(best) == 1 else []

    def values(self, rows: Sequence[Row], field: str) -> tuple[str, ...]:
        """Empty if it cannot say."""
        picked = self.rows(rows)
        return tuple(row[field] for row in picked) if all(field in row for row in picked) else ()

    def measures(self, rows: Sequence[Row]) -> bool:
        """Whether it goes by an amount, and not by a place, a date or an id."""
        return bool(self.by) and is_number(rows[0].get(self.by, "")) and not names_an_id(self.by)

    def __str__(self) -> str:
        return f"{self.how} by {self.by}" if self.by else self.how


EACH = Pick("each")


def field_name(table: str, field: str) -> str:
    return ".".join(filter(None, [table.removesuffix("[]").removesuffix("."), field])) or "the result"


def names_an_id(field: str) -> bool:
    return re.search(r"(?:^|[._])id$|Id$", field) is not None


def picks_of(values: Sequence[str], rows: Sequence[Row], field: str) -> frozenset[Pick]:
    """Those that give these values, one for each call of a step."""
    picks = [Pick("only"), Pick("first"), Pick("last")]
    for name, value in rows[0].items() if rows else ():
        if order_key(value) is not None:
            picks += Pick("least", name), Pick("greatest", name)
    found = {pick for pick in picks if pick.values(rows, field) == tuple(set(values))}
    return frozenset(found | ({EACH} if sorted(EACH.values(rows, field)) == sorted(values) else set()))


def order_key(value: str) -> Decimal | str | None:
    """Of a number or a date."""
    return Decimal(value) if is_number(value) else value if _DATED.fullmatch(value) else None


def syntax_of(value: str) -> str:
    if value in ("null", "", "0"):
        return "nothing"
    if _DATED.fullmatch(value):
        return "a date"
    kind = kind_of(value)
    if kind in ("number", "id"):
        return "a number or an id"
    return "a list in text" if kind == "text" and re.search(r"[,;\n]", value) else kind


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if not text.startswith(("[", "{", "(", "None", "True", "False")):
            return text
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def _flatten(value: object, path: tuple[str, ...], row: Row, tables: dict[str, list[Row]] | None) -> None:
    """Within a row, where there are no `tables`, a list's items are fields."""
    if len(path) > _MOST_NESTED:
        row[".".join(path)] = "..."
    elif isinstance(value, dict):
        for name, inner in value.items():
            _flatten(inner, (*path, str(name)), row, tables)
    elif isinstance(value, list) and tables is not None:
        rows = tables[".".join([*path, "[]"])] = [{} for _ in value]
        for item, own in zip(value, rows, strict=True):
            _flatten(item, (), own, None)
    elif isinstance(value, list | tuple):
        for number, item in enumerate(value):
            _flatten(item, (*path, str(number)), row, None)
    else:
        is_huge = isinstance(value, int) and value.bit_length() > 10_000  # Python refuses to print it.
        row[".".join(path)] = value if isinstance(value, str) else "..." if is_huge else json.dumps(value, default=str)


def _in_prose(text: str) -> dict[str, list[Row]]:
    """The text itself, its lines, and the addresses, dates, numbers and ids in it."""
    tables: dict[str, list[Row]] = {WHOLE: [{WHOLE: text}]}
    if "\n" in text:
        tables["lines"] = [{WHOLE: line.strip()} for line in text.splitlines() if line.strip()]
    rest = list(text)
    found = []
    for start, end, kind in values_in(text):
        if kind in ("address", "uuid", "date", "time") or re.search("[.,]", text[start:end]):
            found.append((kind, text[start:end]))
            rest[start:end] = " " * (end - start)
    found += [("number" if match.isdigit() else "id", match) for match in _IN_TEXT.findall("".join(rest))]
    for kind, value in found:
        if value != text:
            tables.setdefault(kind, []).append({WHOLE: value})
    return tables
