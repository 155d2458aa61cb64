"""A condition may compare two amounts or dates, as "if the balance covers it" does. Each order that held must hold."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from .plan import Plan
from .returned import Returned, field_name, names_an_id, order_key
from .worked import Key

_MOST_QUANTITIES = 64

# By name: the least and the greatest of its values.
_Quantities = dict[str, tuple[Any, Any]]


def broken_order(plan: Plan, values: Mapping[Key, Sequence[str]], results: Sequence[Returned]) -> str | None:
    """Between the values of the slots and the fields of the results so far, in the wording's own episodes."""
    keys = [key for key in plan.varying if plan.why[key].said]
    new = _quantities(plan, {key: values[key] for key in keys}, results)
    certified = [
        _quantities(plan, {key: own.values(key) for key in keys}, [step.returned for step in own.steps[: len(results)]])
        for own in plan.own
    ]
    names = sorted(name for name in new if all(name in known for known in certified))
    for one, other in combinations(names[:_MOST_QUANTITIES], 2):
        held = set.intersection(*(set(_orders(known[one], known[other])) for known in certified))
        if held - set(_orders(new[one], new[other])):
            return f"the order of {one} and {other}"
    return None


def _quantities(plan: Plan, values: Mapping[Key, Sequence[str]], results: Sequence[Returned]) -> _Quantities:
    columns = {f"{plan.lead.site(key).place} of step {key[0] + 1}": list(found) for key, found in values.items()}
    for step, returned in enumerate(results):
        for table, rows in returned.tables.items():
            for field, value in (item for row in rows for item in row.items() if not names_an_id(item[0])):
                columns.setdefault(f"{field_name(table, field)} from step {step + 1}", []).append(value)
    found: _Quantities = {}
    for name, column in columns.items():
        keys: list[Any] = list(map(order_key, column))
        if None not in keys and len(set(map(type, keys))) == 1:
            found[name] = min(keys), max(keys)
    return found


def _orders(one: tuple[Any, Any], other: tuple[Any, Any]) -> Iterator[str]:
    if type(one[0]) is type(other[0]):
        holding = {"<": one[1] < other[0], "<=": one[1] <= other[0], ">": one[0] > other[1], ">=": one[0] >= other[1]}
        yield from (order for order, holds in holding.items() if holds)
