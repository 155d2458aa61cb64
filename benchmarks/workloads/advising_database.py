"""Makes up rows for advising's schema, whose own database is not public.

For each query, it adds one row for each table that the query names. The rows are joined as the
query joins them and hold the values that it compares, and their other columns are random.
"""

import csv
import random
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

import sqlglot
from sqlglot import exp

# A row of these is used again if it fits, so that a course or a semester exists once.
_ENTITIES = "SEMESTER", "COURSE", "INSTRUCTOR", "PROGRAM", "STUDENT"
_NUDGES = {exp.EQ: 0, exp.Like: 0, exp.GTE: 0, exp.LTE: 0, exp.GT: 1, exp.LT: -1}

# A table's alias and a column.
Cell = tuple[str, str]


def build(path: Path, schema: Path, queries: Iterable[str], seed: int) -> None:
    with closing(sqlite3.connect(path)) as connection, connection:
        planter = _Planter(connection, _columns(schema), random.Random(seed))
        for sql in queries:
            with suppress(sqlite3.OperationalError):  # A few are written for MySQL alone.
                connection.execute(f"EXPLAIN {sql}")
                planter.plant(sql)


def has_answer(rows: list[tuple[object, ...]]) -> bool:
    """A count of nothing is a row, but says as little as none."""
    return any(value not in (None, 0) for row in rows for value in row)


def _columns(schema: Path) -> dict[str, dict[str, str]]:
    tables = defaultdict(dict)
    with schema.open(newline="") as file:
        for table, column, declared, *_ in list(csv.reader(file, skipinitialspace=True))[1:]:
            if table != "-":
                tables[table][column.upper()] = declared
    return tables


class _Planter:
    def __init__(self, connection: sqlite3.Connection, tables: dict[str, dict[str, str]], rng: random.Random) -> None:
        self._connection = connection
        self._tables = tables
        self._rng = rng
        self._last_id = 1000
        for table, columns in tables.items():
            typed = [f"{name} {'INTEGER' if _is_number(name, kind) else 'TEXT'}" for name, kind in columns.items()]
            connection.execute(f"CREATE TABLE {table} ({', '.join(typed)})")
            for name in columns:
                if name.endswith("_ID"):
                    connection.execute(f"CREATE INDEX {table}_{name} ON {table} ({name})")

    def plant(self, sql: str) -> None:
        tree = sqlglot.parse_one(sql, read="sqlite")
        aliases = {table.alias: table.name for table in tree.find_all(exp.Table)}
        values, joins = _compared(tree), _joined(tree)
        existing = set()
        for alias, table in aliases.items():
            wanted = {column: value for (owner, column), value in values.items() if owner == alias}
            row = self._find(table, wanted) if table in _ENTITIES and wanted else None
            if row is not None:
                existing.add(alias)
                values |= {(alias, column): value for column, value in row.items()}
        for cells in joins:
            known = [values[cell] for cell in cells if cell in values]
            values |= dict.fromkeys(cells, known[0] if known else self._new_id())
        for alias, table in aliases.items():
            if alias not in existing:
                columns = self._tables[table].items()
                row = [values.get((alias, name)) or self._made_up(name, kind) for name, kind in columns]
                self._connection.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    def _find(self, table: str, wanted: dict[str, object]) -> dict[str, object] | None:
        condition = " AND ".join(f"{column} = ?" for column in wanted)
        row = self._connection.execute(f"SELECT * FROM {table} WHERE {condition}", list(wanted.values())).fetchone()
        return None if row is None else dict(zip(self._tables[table], row, strict=True))

    def _new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def _made_up(self, name: str, declared: str) -> object:
        if name.endswith("_ID"):
            return self._new_id()
        if name == "YEAR":
            return self._rng.randint(2010, 2018)
        if _is_number(name, declared):
            return self._rng.randint(100, 999) if name == "NUMBER" else self._rng.randint(1, 99)
        if declared == "time":
            return f"{self._rng.randint(8, 18):02}:{self._rng.choice(['00', '30'])}:00"
        if declared == "varchar(1)":
            return self._rng.choice("YN")
        return f"{name.capitalize()} {self._new_id()}"


def _is_number(name: str, declared: str) -> bool:
    return name in ("NUMBER", "CREDITS") or declared.startswith(("int", "float"))


def _cell(column: exp.Column) -> Cell:
    return column.table, column.name.upper()


def _compared(tree: exp.Expression) -> dict[Cell, object]:
    """A value for each column that the query compares with one."""
    values = {}
    for test in tree.find_all(*_NUDGES, exp.In, exp.Between):
        other = test.args.get("expression") or test.args.get("low") or next(iter(test.expressions), None)
        if isinstance(test.this, exp.Column) and isinstance(other, exp.Literal) and not _is_negated(test):
            cell, value = _cell(test.this), _nudged(other, _NUDGES.get(type(test), 0))
            if isinstance(test, exp.Like) and cell in values:
                values[cell] += f" and {value}"
            values.setdefault(cell, value)
    return values


def _nudged(literal: exp.Literal, step: int) -> object:
    """A value a step above or below. The only texts that are ordered are times."""
    if not literal.is_string:
        return literal.to_py() + step
    if step:
        hour, _, rest = literal.name.partition(":")
        return f"{int(hour) + step:0{len(hour)}}:{rest}"
    return literal.name.strip("%")


def _is_negated(test: exp.Expression) -> bool:
    return bool(test.args.get("negate")) or test.find_ancestor(exp.Not) is not None


def _joined(tree: exp.Expression) -> list[list[Cell]]:
    """Groups of columns that must be equal."""
    groups: list[set[Cell]] = []
    for test in tree.find_all(exp.EQ, exp.In):
        other = test.args.get("expression") or test.args.get("query")
        if isinstance(other, exp.Subquery):
            other = other.unnest().selects[0].find(exp.Column)
        if isinstance(test.this, exp.Column) and isinstance(other, exp.Column) and not _is_negated(test):
            pair = {_cell(test.this), _cell(other)}
            touched = [group for group in groups if group & pair]
            groups = [group for group in groups if not group & pair] + [pair.union(*touched)]
    return [sorted(group) for group in groups]
