"""How a value in a task is spelled in a solution: "Dec 3" as 2026-12-03, or "Page views" as page_views."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

from ..text.similarity import stem
from .clock import Moment, formats_of, read_date
from .syntax import FUNCTION_WORDS, NUMBER_WORDS, kind_of, words

_SECONDS = {"second": 1, "min": 60, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_CLOCK = re.compile(r"([0-9]{1,2})(?::([0-9]{2}))?(?::([0-9]{2}))? ?(am|pm)?")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]{1,100})?")
# The plainest first.
_CASES: dict[str, Callable[[str], str]] = {
    "as typed": lambda text: text,
    "with its line ends": lambda text: text.replace("\\n", "\n"),
    "in lower case": str.lower,
    "in capitals": str.upper,
    "in title case": str.title,
    "in snake case": lambda text: "_".join(words(text)),
    "with hyphens": lambda text: "-".join(words(text)),
}


@dataclass(frozen=True, order=True)
class Spelling:
    # "text", "number", "date" or "time". A "listed" one differs in a way that only a list can give.
    kind: str
    way: str
    # The format of a date or a time.
    written: str = ""
    day_first: bool = False

    def of(self, said: str, moment: Moment) -> str | None:
        """None if it cannot be read so."""
        if self.kind == "number":
            return _number(said, self.way)
        if self.kind == "time":
            return _time(said, self.way, self.written)
        if self.kind == "date":
            meant = _date(said, self.way, self.day_first, moment.today)
            return meant.strftime(self.written) if meant else None
        return _CASES[self.way](said) if self.kind == "text" else None

    @property
    def has_fixed_year(self) -> bool:
        return self.kind == "date" and self.way.isdigit()


LISTED = Spelling("listed", "as a list has it")
_TEXTS = [Spelling("text", way) for way in _CASES]
_NUMBERS = [
    Spelling("number", way)
    for way in (
        "itself",
        "hundredths",
        "hundredfold",
        "negated",
        "amount",
        "in second",
        "in minute",
        "in hour",
        "in day",
    )
]


def spellings_between(said: str, value: str, moment: Moment) -> frozenset[Spelling]:
    """All that make the value of what was said."""
    if is_number(value):
        read = ((spelling, spelling.of(said, moment)) for spelling in _NUMBERS)
        return frozenset(spelling for spelling, number in read if number and Decimal(number) == Decimal(value))
    if typed := frozenset(spelling for spelling in _for_calendar(value) if spelling.of(said, moment) == value):
        return typed
    if words(value) not in (words(said), words(said.replace("\\n", "\n"))):
        return frozenset()
    plain = [spelling for spelling in _TEXTS if spelling.of(said, moment) == value]
    return frozenset([LISTED, *plain] if plain or value[:1].isalnum() else [])  # Else it is more than what was said.


def plainest(spellings: frozenset[Spelling]) -> Spelling:
    return next((spelling for spelling in _TEXTS if spelling in spellings), LISTED)


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def is_code(value: str) -> bool:
    """Whether it is a program's name for something, which a task may put in other words."""
    return re.fullmatch(r"[a-z]+(?:_[a-z]+)+|[A-Z]+(?:_[A-Z]+)+|[a-z]+(?:[A-Z][a-z]+)+", value) is not None


def stems(text: str) -> set[str]:
    parted = re.sub("(?<=[a-z])(?=[A-Z])", " ", text)
    return {stem(word) for word in words(parted) if word not in FUNCTION_WORDS}


def _for_calendar(value: str) -> Iterator[Spelling]:
    for written, meant in formats_of(value).items():
        for way in "this year", "next", "last", str(meant.year):
            yield from (Spelling("date", way, written, day_first) for day_first in (False, True))
        yield from (Spelling("date", way, written) for way in ("ago", "ago, counting today", "ahead"))
    if re.fullmatch(r"[0-2][0-9]:[0-5][0-9](?::[0-5][0-9])?", value):
        written = "{:02}:{:02}:{:02}" if len(value) > 5 else "{:02}:{:02}"
        yield from (Spelling("time", way, written) for way in ("of 24 hours", "after noon", "in office hours"))


def _amount(said: str) -> Decimal | None:
    said = said.lower().replace(",", "")
    return Decimal(NUMBER_WORDS.index(said)) if said in NUMBER_WORDS else Decimal(said) if is_number(said) else None


def _duration(said: str) -> tuple[Decimal, int] | None:
    """How many, and the seconds of each."""
    if kind_of(said) != "duration" or not said.isascii() or len(said) > 20:
        return None
    count, unit = re.split("[ -]", said.lower())
    amount = _amount(count)
    return None if amount is None else (amount, _SECONDS[unit.removesuffix("s")])


def _number(said: str, way: str) -> str | None:
    if way == "amount" or way.startswith("in "):
        if (duration := _duration(said)) is None:
            return None
        amount, seconds = duration
        exact = amount if way == "amount" else amount * seconds / _SECONDS[way.removeprefix("in ")]
        return f"{exact.normalize():f}" if exact.as_tuple().exponent in range(-6, 100) else None
    if kind_of(said) != "number" or (number := _amount(said)) is None:
        return None
    if way.startswith("hundred"):
        return f"{number.scaleb(2 if way == 'hundredfold' else -2):f}" if len(said) < 20 else None
    return f"{number.copy_negate() if way == 'negated' and number else number:f}"


def _time(said: str, way: str, written: str) -> str | None:
    match = _CLOCK.fullmatch("12 pm" if said.lower() == "noon" else said.lower())
    if match is None:
        return None
    hour, minute, second = (int(part or 0) for part in match.groups()[:3])
    if match[4]:
        hour = hour % 12 + 12 * (match[4] == "pm") if 1 <= hour <= 12 else 24
    elif not match[1].startswith("0") and hour < {"after noon": 12, "in office hours": 8}.get(way, 0):
        hour += 12
    is_whole = not second or written.count("{") == 3
    return written.format(hour, minute, second) if hour < 24 and minute < 60 and second < 60 and is_whole else None


def _date(said: str, way: str, day_first: bool, today: date) -> date | None:
    if way.startswith(("ago", "ahead")):
        amount, seconds = _duration(said) or (Decimal(0), 0)
        days, rest = divmod(amount * seconds, 86_400)
        if rest or not 0 < days < 100_000:
            return None
        return today + timedelta(days=int({"ago": -days, "ahead": days}.get(way, 1 - days)))
    if kind_of(said) != "date":
        return None
    meant = read_date(said, int(way) if way.isdigit() else today.year, day_first=day_first)
    if meant and ((way == "next" and meant < today) or (way == "last" and meant > today)):
        return read_date(said, today.year + (1 if way == "next" else -1), day_first=day_first)
    return meant
