"""When two rows are equal, and two lists of them."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

# Sums of floats differ in their last digits with the order in which they are added.
_TOLERANCE = 1e-12
_NUMBER = int, float, Decimal
_NAN = ("nan",)

Row = tuple[Any, ...]


def comparable(row: Iterable[object]) -> Row:
    return tuple(map(_value, row))


def same_in_order(rows: Sequence[Row], others: Sequence[Row]) -> bool:
    if len(rows) != len(others):
        return False
    return all(row == other or all(map(_is_close, row, other)) for row, other in zip(rows, others, strict=True))


def same_in_any_order(rows: Sequence[Row], others: Sequence[Row]) -> bool:
    """Each row must occur as often."""
    counts, other_counts = Counter(rows), Counter(others)
    unmatched = counts - other_counts, other_counts - counts
    return same_in_order(*(sorted(rest.elements(), key=_place) for rest in unmatched))


def _value(value: object) -> Hashable:
    """Dates, times and ids become the text that SQLite or a file of tasks would hold."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Decimal):
        return _NAN if value.is_nan() else value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return _NAN if math.isnan(value) else float(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, list | tuple):
        return "list", comparable(value)
    if isinstance(value, Mapping):
        return "object", tuple((str(key), _value(value[key])) for key in sorted(value, key=str))
    return str(value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value)


def _is_close(value: Any, other: Any) -> bool:
    if value == other:
        return True
    if isinstance(value, tuple) and isinstance(other, tuple):
        return len(value) == len(other) and all(map(_is_close, value, other))
    if not (isinstance(value, _NUMBER) and isinstance(other, _NUMBER)):
        return False
    first, second = _rough(value), _rough(other)
    # Whole numbers are counts or ids, and two decimals of one scale are exact amounts.
    is_exact = (first.is_integer() and second.is_integer()) or not math.isfinite(first)
    if isinstance(value, Decimal) and isinstance(other, Decimal):
        is_exact |= value.same_quantum(other)
    return not is_exact and math.isclose(first, second, rel_tol=_TOLERANCE)


def _rough(number: int | float | Decimal) -> float:
    return float(Decimal(number))  # A huge int becomes infinite, where float() would raise.


def _place(value: Any) -> tuple[Any, ...]:
    """Sorts rows that are close to the same place: by all but their numbers' last digits."""
    if isinstance(value, tuple):
        return 0, [*map(_place, value)]
    return (1, float(f"{_rough(value):.10g}")) if isinstance(value, _NUMBER) else (2, repr(value))
