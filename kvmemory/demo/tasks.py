"""Six kinds of counting and arithmetic task, for the demo and the benchmarks.

Each kind has a program that solves its first instance, and a key that is worked out without that program.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

SYSTEM = "Solve the task with a short Python program that prints only the answer. Reply with one code block."


@dataclass(frozen=True)
class Instance:
    kind: str
    task: str
    key: str


@dataclass(frozen=True)
class Kind:
    name: str
    wording: str
    program: str
    key: Callable[..., int]
    numbers: tuple[tuple[int, ...], ...]

    @property
    def instances(self) -> list[Instance]:
        """The instance that `solution` solves, then the new ones."""
        return [Instance(self.name, self.wording.format(*row), str(self.key(*row))) for row in self.numbers]

    @property
    def solution(self) -> str:
        return f"```python\n{self.program.format(*self.numbers[0])}\n```"


def _bounded_sums(total: int, dice: int, sides: int) -> int:
    """Rolls with the given total, by inclusion and exclusion."""
    return sum(
        (-1) ** over * math.comb(dice, over) * math.comb(total - sides * over - 1, dice - 1)
        for over in range((total - dice) // sides + 1)
    )


KINDS = (
    Kind(
        "multiples",
        "How many integers from 1 to {0} are divisible by {1} or by {2}, but not by both?",
        "limit, a, b = {0}, {1}, {2}\nprint(sum((n % a == 0) != (n % b == 0) for n in range(1, limit + 1)))",
        lambda limit, a, b: limit // a + limit // b - 2 * (limit // math.lcm(a, b)),
        ((500, 4, 6), (840, 6, 9), (1200, 5, 7), (365, 8, 12)),
    ),
    Kind(
        "digit sum",
        "What is the sum of the digits of {0} to the power of {1}?",
        "base, power = {0}, {1}\nprint(sum(int(digit) for digit in str(base ** power)))",
        lambda base, power: sum(base**power // 10**place % 10 for place in range(2 * power)),
        ((7, 25), (3, 40), (12, 18), (6, 33)),
    ),
    Kind(
        "coins",
        "In how many ways can {0} cents be paid with coins of {1}, {2} and {3} cents, if order does not matter?",
        "amount, coins = {0}, [{1}, {2}, {3}]\nways = [1] + [0] * amount\nfor coin in coins:\n"
        "    for total in range(coin, amount + 1):\n        ways[total] += ways[total - coin]\nprint(ways[amount])",
        lambda amount, a, b, c: sum(
            (rest - paid) % c == 0 for rest in range(amount, -1, -a) for paid in range(0, rest + 1, b)
        ),
        ((100, 2, 5, 10), (75, 1, 4, 9), (120, 3, 5, 20), (64, 2, 7, 11)),
    ),
    Kind(
        "dice",
        "In how many ways can {0} dice, each with {1} sides, show a total of {2}?",
        "from itertools import product\ndice, sides, total = {0}, {1}, {2}\n"
        "print(sum(sum(roll) == total for roll in product(range(1, sides + 1), repeat=dice)))",
        lambda dice, sides, total: _bounded_sums(total, dice, sides),
        ((4, 6, 15), (3, 8, 13), (5, 4, 12), (4, 10, 27)),
    ),
    Kind(
        "zeros",
        "How many zeros are at the end of the factorial of {0}?",
        "import math\ndigits = str(math.factorial({0}))\nprint(len(digits) - len(digits.rstrip('0')))",
        lambda n: n // 5 + n // 25 + n // 125 + n // 625,
        ((130,), (87,), (260,), (644,)),
    ),
    Kind(
        "snail",
        "A snail is at the bottom of a well that is {0} metres deep. It climbs {1} metres each day and slides "
        "back {2} metres each night. On which day does it reach the top?",
        "depth, climb, slide = {0}, {1}, {2}\nday, height = 1, climb\nwhile height < depth:\n"
        "    day += 1\n    height += climb - slide\nprint(day)",
        lambda depth, climb, slide: -((slide - depth) // (climb - slide)),
        ((30, 5, 3), (48, 7, 4), (100, 9, 2), (61, 6, 5)),
    ),
)
