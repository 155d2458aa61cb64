"""The model-written families that the experiments score. Nothing is tuned on them.

Fifteen families each have a wording, two rewordings, a program, and a key that is worked out another way. Ten easier
ones, without programs, make the stream. Their numbers are seeded. A reply has up to 256 tokens.
"""

import math
from collections.abc import Callable

from kvmemory.demo.tasks import KINDS

from .pattern import Pattern


def _of_demo(name: str, rewordings: list[str], ranges: list[tuple[int, int]]) -> Pattern:
    kind = next(each for each in KINDS if each.name == name)
    return Pattern(name, kind.wording, rewordings, kind.program, kind.key, ranges)


def _coprime(limit: int, number: int) -> int:
    whole, rest = divmod(limit, number)
    units = [k for k in range(1, number + 1) if any(k * j % number == 1 for j in range(number))]
    return whole * len(units) + sum(k <= rest for k in units)


def _last_left(people: list[int], step: int) -> int:
    while len(people) > 1:
        gone = (step - 1) % len(people)
        people = people[gone + 1 :] + people[:gone]
    return people[0]


TRANSFER = (
    _of_demo(
        "multiples",
        [
            "Count the whole numbers up to {0}, starting at 1, that are multiples of exactly one of {1} and {2}.",
            "Lockers are numbered 1 to {0}. How many have a number divisible by {1} or {2}, leaving out those "
            "divisible by both?",
        ],
        [(200, 2000), (3, 7), (8, 15)],
    ),
    _of_demo(
        "digit sum",
        [
            "Raise {0} to the exponent {1}, and add up the digits of the result.",
            "Priya writes out {0}^{1} in full. What do its digits add up to?",
        ],
        [(3, 19), (12, 45)],
    ),
    _of_demo(
        "coins",
        [
            "Stamps come in values of {1}, {2} and {3} pence. How many combinations of them make exactly {0} pence?",
            "Omar must give {0} cents in change, and has plenty of {1}-cent, {2}-cent and {3}-cent coins. Count the "
            "different sets of coins that he can give.",
        ],
        [(50, 150), (1, 3), (4, 7), (9, 20)],
    ),
    _of_demo(
        "dice",
        [
            "Lena rolls {0} dice that have {1} faces each. How many of the outcomes add up to {2}?",
            "Count the rolls of {0} distinct {1}-sided dice whose sum is {2}.",
        ],
        [(3, 4), (6, 10), (9, 17)],
    ),
    _of_demo(
        "zeros",
        [
            "Find the number of trailing zeros in {0} factorial.",
            "Kofi writes {0}! out in full. In how many zeros does it end?",
        ],
        [(60, 900)],
    ),
    _of_demo(
        "snail",
        [
            "A frog sits in a pit {0} feet deep. Every day it jumps up {1} feet, and every night it slips down {2} "
            "feet. How many days does it need to get out?",
            "A beetle goes {1} cm up a pole by day and drops {2} cm by night. The pole is {0} cm tall. On what day "
            "does the beetle first touch the top?",
        ],
        [(30, 150), (6, 11), (2, 5)],
    ),
    Pattern(
        "paths",
        "How many shortest paths lead from one corner of a grid of {0} by {1} blocks to the opposite corner?",
        [
            "A robot must move {0} steps right and {1} steps up, in any order. How many different routes can it take?",
            "Mei walks across a city grid, {0} blocks east and {1} blocks north, never turning back. Count her "
            "possible paths.",
        ],
        "import math\nwidth, height = {0}, {1}\nprint(math.comb(width + height, width))",
        lambda a, b: math.factorial(a + b) // math.factorial(a) // math.factorial(b),
        [(3, 14), (3, 14)],
    ),
    Pattern(
        "power",
        "What is the remainder when {0} to the power of {1} is divided by {2}?",
        [
            "Compute {0}^{1} modulo {2}.",
            "Ivan raises {0} to the exponent {1} and divides by {2}. What remainder is left?",
        ],
        "base, power, divisor = {0}, {1}, {2}\nprint(pow(base, power, divisor))",
        lambda base, power, divisor: base**power % divisor,
        [(2, 19), (20, 200), (23, 97)],
    ),
    Pattern(
        "coprime",
        "How many integers from 1 to {0} have no common factor with {1} other than one?",
        [
            "Count the positive integers up to {0} that are coprime to {1}.",
            "Tickets are numbered 1 to {0}. A ticket wins if its number and {1} share no prime factor. How many win?",
        ],
        "import math\nlimit, number = {0}, {1}\nprint(sum(math.gcd(n, number) == 1 for n in range(1, limit + 1)))",
        _coprime,
        [(100, 900), (12, 90)],
    ),
    Pattern(
        "circle",
        "{0} people stand in a circle, numbered from one. Counting from the first, every person with the count {1} "
        "leaves, and counting starts again. What is the number of the last one left?",
        [
            "{0} children, numbered from one, sit in a ring and count off from the first. Whoever says {1} drops out, "
            "and the next begins anew. Which child stays to the end?",
            "In the Josephus problem with {0} soldiers and a step of {1}, which position survives, counting from one?",
        ],
        "people, step = {0}, {1}\nlast = 0\nfor size in range(2, people + 1):\n    last = (last + step) % size\n"
        "print(last + 1)",
        lambda people, step: _last_left(list(range(1, people + 1)), step),
        [(15, 120), (3, 9)],
    ),
    Pattern(
        "bottles",
        "Tom buys {0} bottles of soda. The shop gives one full bottle for every {1} empty ones. How many bottles can "
        "he drink in all?",
        [
            "Aisha has {0} candles. From every {1} stubs she makes one new candle. How many candles can she burn?",
            "A cafe swaps {1} empty cups for a free drink. Starting with {0} drinks, how many does Jon get in total?",
        ],
        "full, price = {0}, {1}\ndrunk = empty = full\nwhile empty >= price:\n    full, empty = divmod(empty, price)\n"
        "    drunk += full\n    empty += full\nprint(drunk)",
        lambda full, price: full + (full - 1) // (price - 1),
        [(20, 300), (3, 8)],
    ),
    Pattern(
        "stairs",
        "In how many ways can Anna climb {0} stairs if she takes between one and {1} stairs at a time?",
        [
            "A staircase has {0} steps. Ben can go up at most {1} steps in one stride. Count his ways to the top.",
            "How many ordered sums of positive whole numbers, none above {1}, are equal to {0}?",
        ],
        "stairs, most = {0}, {1}\nways = [1]\nfor _ in range(stairs):\n    ways.append(sum(ways[-most:]))\n"
        "print(ways[-1])",
        lambda stairs, most: sum(
            (-1) ** over * math.comb(strides, over) * math.comb(stairs - most * over - 1, strides - 1)
            for strides in range(1, stairs + 1)
            for over in range((stairs - strides) // most + 1)
        ),
        [(10, 40), (2, 5)],
    ),
    Pattern(
        "pages",
        "A book has pages numbered from one to {0}. How many times is the digit {1} printed in the page numbers?",
        [
            "Houses in a street are numbered one to {0}. How many brass figures {1} are needed for their doors?",
            "Count the occurrences of the digit {1} in all the integers from one through {0}.",
        ],
        "pages, digit = {0}, {1}\nprint(sum(str(page).count(str(digit)) for page in range(1, pages + 1)))",
        lambda pages, digit: sum(page // 10**place % 10 == digit for page in range(pages + 1) for place in range(4)),
        [(120, 2500), (2, 9)],
    ),
    Pattern(
        "buses",
        "Two buses leave a station together. One leaves every {0} minutes and the other every {1} minutes. How many "
        "more times do they leave together in the next {2} minutes?",
        [
            "Two lights have just flashed at once. The red flashes every {0} seconds and the green every {1} seconds. "
            "How often do they flash at once again within {2} seconds?",
            "Sara swims every {0} days and Paul every {1} days. They met at the pool today. How many times will they "
            "meet there in the coming {2} days?",
        ],
        "import math\nfirst, second, span = {0}, {1}, {2}\nprint(span // math.lcm(first, second))",
        lambda a, b, span: sum(minute % a == minute % b == 0 for minute in range(1, span + 1)),
        [(4, 15), (6, 24), (400, 2000)],
    ),
    Pattern(
        "savings",
        "Maria saves {0} dollars in the first week, and each week {1} dollars more than the week before. How many "
        "dollars has she saved after {2} weeks?",
        [
            "A theatre has {2} rows. The first has {0} seats, and each row has {1} more than the one in front. How "
            "many seats are there?",
            "Over {2} weeks, Dev puts money aside: {0} euros at first, rising by {1} euros every week. Find his total.",
        ],
        "first, rise, weeks = {0}, {1}, {2}\nprint(sum(first + rise * week for week in range(weeks)))",
        lambda first, rise, weeks: weeks * (2 * first + rise * (weeks - 1)) // 2,
        [(10, 60), (2, 9), (8, 52)],
    ),
)


def _collatz(n: int) -> int:
    return 0 if n == 1 else 1 + _collatz(3 * n + 1 if n % 2 else n // 2)


def _plain(name: str, wording: str, key: Callable[..., int], *ranges: tuple[int, int]) -> Pattern:
    return Pattern(name, wording, (), "", key, ranges)


# No program is supplied for these, so they are of a kind that a small model can solve now and then.
STREAM = (
    _plain(
        "squares",
        "What is the sum of the squares of the integers from {0} to {1}?",
        lambda a, b: sum(n * n for n in range(a, b + 1)),
        (3, 19),
        (25, 90),
    ),
    _plain(
        "divisors",
        "How many positive divisors does {0} have?",
        lambda n: sum(n % d == 0 for d in range(1, n + 1)),
        (100, 5000),
    ),
    _plain("multiple", "What is the least common multiple of {0} and {1}?", math.lcm, (12, 99), (12, 99)),
    _plain(
        "committee",
        "In how many ways can a committee of {0} be chosen from {1} people?",
        lambda k, n: math.comb(n, k),
        (3, 8),
        (10, 40),
    ),
    _plain(
        "change",
        "Pens cost {0} dollars each. Sam buys {1} pens and pays with {2} dollars. How much change does he get?",
        lambda price, count, paid: paid - price * count,
        (2, 9),
        (3, 15),
        (150, 400),
    ),
    _plain(
        "primes",
        "How many prime numbers are less than {0}?",
        lambda limit: sum(all(n % d for d in range(2, n)) for n in range(2, limit)),
        (50, 900),
    ),
    _plain(
        "box",
        "A box is {0} cm long, {1} cm wide and {2} cm high. What is its surface area in square cm?",
        lambda a, b, c: 2 * (a * b + b * c + a * c),
        (10, 60),
        (5, 30),
        (3, 25),
    ),
    _plain("ones", "How many ones are in the binary representation of {0}?", int.bit_count, (1000, 900000)),
    _plain(
        "crates",
        "A crate holds {0} apples. How many crates are needed for {1} apples?",
        lambda size, apples: -(-apples // size),
        (12, 48),
        (200, 3000),
    ),
    _plain(
        "collatz",
        "Start from {0}. Halve an even number, and triple an odd one and add one. How many steps does it "
        "take to reach one?",
        _collatz,
        (20, 900),
    ),
)
