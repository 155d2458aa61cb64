"""One call's result as the guards look at it, and the facts by which results are compared."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from .clock import Moment
from .returned import WHOLE, Returned, Row, order_key
from .spellings import is_number
from .syntax import around, holds, kind_of, occurrences, words
from .worked import Key

Field = tuple[str, str]


@dataclass(frozen=True)
class Seen:
    """One call's result, with the values of its episode that vary."""

    returned: Returned
    values: Mapping[Key, str]
    moment: Moment
    # The rows that count: those that later steps take their values from, or else all.
    rows: Mapping[str, Sequence[Row]]

    @cached_property
    def columns(self) -> dict[Field, list[str]]:
        found: dict[Field, list[str]] = {}
        for table, rows in self.rows.items():
            for row in rows:
                for name, value in row.items():
                    found.setdefault((table, name), []).append(value)
        return found

    @cached_property
    def masked(self) -> dict[Field, set[str]]:
        """So that two results that differ only in what was asked for are the same."""
        return {field: {self.mask(value) for value in values} for field, values in self.columns.items()}

    def mask(self, text: str) -> str:
        for key, value in sorted(self.values.items(), key=lambda item: -len(item[1])):
            mark = f"\0{'x' * key[0]}\1{'x' * key[1]}\0"
            text = mark.join(around(text, list(occurrences(value, text))))
        return text


def column_of(results: Sequence[Seen], field: Field) -> list[str]:
    return [value for seen in results for value in seen.columns.get(field, ())]


def masked_of(results: Sequence[Seen], field: Field) -> set[str]:
    return {value for seen in results for value in seen.masked.get(field, ())}


def has_one_value(results: Sequence[Seen], field: Field) -> bool:
    return len(set(column_of(results, field))) == 1 or len(masked_of(results, field)) == 1


def is_known(new: Seen, certified: Sequence[Seen], field: Field) -> bool:
    return set(new.columns[field]) <= set(column_of(certified, field)) or new.masked[field] <= masked_of(
        certified, field
    )


def are_between(certified: Sequence[Any], values: Sequence[Any]) -> bool:
    return not values or (min(certified), max(certified)) == (min(values), max(values))


def keeps_holding(key: Key, field: Field, new: Seen, certified: Sequence[Seen]) -> bool:
    """Whether the field has the value as closely as it had each certified one."""
    tests: list[Callable[[str, str], bool]] = [
        str.__eq__,
        lambda text, value: text.casefold() == value.casefold(),
        holds,
    ]
    for test in tests:
        for quantifier in all, any:
            results = (quantifier(test(text, seen.values[key]) for text in seen.columns[field]) for seen in certified)
            if all(results) and not quantifier(test(text, new.values[key]) for text in new.columns[field]):
                return False
    return True


def sides_of(seen: Seen, field: Field) -> set[bool]:
    """Whether its dates are past."""
    dates = (value for value in seen.columns.get(field, ()) if isinstance(order_key(value), str))
    return {value[:10] < seen.moment.today.isoformat() for value in dates}


def are_before_noon(values: Sequence[str]) -> list[bool]:
    return [value[11:13] < "12" for value in values if isinstance(order_key(value), str) and value[11:]]


def totals_of(seen: Seen) -> set[tuple[str, str]]:
    """Each field that has the number of rows of a table, with that table."""
    tables = seen.returned.tables
    counts = {table: str(len(rows)) for table, rows in tables.items() if table.endswith("[]")}
    return {(name, table) for name, value in tables[WHOLE][0].items() for table in counts if counts[table] == value}


def sign_of(value: str) -> Decimal | str | None:
    """Or whether it is missing."""
    return Decimal(value).compare(0) if is_number(value) else "missing" if value in ("null", "") else None


def own_words(masked: str) -> set[str]:
    """Without the episode's values, and without ids and numbers."""
    return {word for word in words(re.sub("\0[^\0]*\0", " ", masked)) if word.isalpha()}


def words_after(seen: Seen, field: Field) -> Iterator[set[str]]:
    """For each value in a text, the words up to the next."""
    text = seen.returned.text
    spans = sorted({span for value in set(seen.columns.get(field, ())) for span in occurrences(value, text)})
    return map(own_words, around(text, spans)[1:] or [""])


def without_names(text: str) -> list[str]:
    return [word for word in text.split() if not word.istitle() and kind_of(word.rstrip(".,;")) == "text"]
