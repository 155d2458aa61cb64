"""What held for the numbers of every certified instance, and so must hold for a new one."""

import operator
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations

from ..domain.causes import Cause, Why
from ..domain.family import Terms
from ..domain.template import Number, slot_name
from ..util.digest import digest

# The strictest first, so that a refusal names the first that held.
_ORDERS = {"=": operator.eq, "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}


class Guards:
    def __init__(self, rows: Sequence[Sequence[Number]]) -> None:
        columns = list(zip(*rows, strict=True))
        self._kinds = [sorted({number.kind for number in column}) for column in columns]
        self._values = [[number.value for number in column] for column in columns]
        self.varied = [position for position, values in enumerate(self._values) if len(set(values)) > 1]

    @cached_property
    def parameters(self) -> list[int]:
        """Of numbers that were always equal, and so must stay so, one stands for all."""
        first = {tuple(self._values[position]): position for position in reversed(self.varied)}
        return sorted(first.values())

    def twins(self, position: int) -> list[int]:
        return [each for each in self.varied if self._values[each] == self._values[position]]

    def refusal(self, numbers: Sequence[Number]) -> Cause | None:
        """Why these are unlike the certified ones."""
        values = [number.value for number in numbers]
        for position, number in enumerate(numbers):
            if position not in self.varied and values[position] != self._values[position][0]:
                return Why.GUARD_CONSTANT(value=number.text, certified=str(self._values[position][0]))
            if number.kind not in self._kinds[position]:
                return Why.GUARD_KIND(value=number.text, kinds=" or ".join(self._kinds[position]))
        return self.disorder(numbers)

    def disorder(self, numbers: Sequence[Number]) -> Cause | None:
        values = [number.value for number in numbers]
        for one, other, order in self._orders:
            if not _ORDERS[order](values[one], values[other]):
                return Why.GUARD_ORDER(one=numbers[one].text, order=order, other=numbers[other].text)
        return None

    def terms(self, family_id: str) -> Terms:
        kinds = (digest(position, kind)[:8] for position in self.varied for kind in self._kinds[position])
        return Terms(family=family_id, wording=family_id, kinds=tuple(kinds))

    def described(self) -> Iterator[str]:
        yield from (f"{slot_name(position)} is {' or '.join(self._kinds[position])}" for position in self.varied)
        for one, other, order in self._orders:
            yield f"{self._name(one)} {order} {self._name(other)}"

    @cached_property
    def _orders(self) -> list[tuple[int, int, str]]:
        varied = set(self.varied)
        pairs = (pair for pair in combinations(range(len(self._values)), 2) if varied.intersection(pair))
        return [(*pair, order) for pair in pairs if (order := self._order(*pair))]

    def _order(self, one: int, other: int) -> str:
        firsts, seconds = self._values[one], self._values[other]
        return next((name for name, holds in _ORDERS.items() if all(map(holds, firsts, seconds))), "")

    def _name(self, position: int) -> str:
        return slot_name(position) if position in self.varied else str(self._values[position][0])
