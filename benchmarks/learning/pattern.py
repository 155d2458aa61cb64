"""A family of tasks as the benchmarks know it: its wordings, one program, and a key worked out without that program."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kvmemory.demo.tasks import Instance

# The first rows of each family are for certifying, and are never scored.
CERTIFIED = 4
MAX_NEW_TOKENS = 256


@dataclass(frozen=True)
class Pattern:
    name: str
    wording: str
    # The same task in other words, and with other names.
    rewordings: Sequence[str]
    program: str
    key: Callable[..., object]
    # The least and the greatest of each number.
    ranges: Sequence[tuple[int, int]]

    def rows(self, count: int) -> list[tuple[int, ...]]:
        """Distinct rows of numbers. A longer list begins with a shorter one."""
        draw, rows = random.Random(self.name), {}
        while len(rows) < count:
            rows[tuple(draw.randint(*each) for each in self.ranges)] = None
        return list(rows)

    def instance(self, row: Sequence[int], wording: str | None = None) -> Instance:
        return Instance(self.name, (wording or self.wording).format(*row), str(self.key(*row)))

    def solution(self, row: Sequence[int]) -> str:
        return f"```python\n{self.program.format(*row)}\n```"
