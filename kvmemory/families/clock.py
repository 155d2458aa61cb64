"""Dates that may have come from the clock, and for how long they hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

from .syntax import MONTH, holds, values_in

_FORMATS = "%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"
_SAYS_TODAY = re.compile(r"\b(?:today|current|now|date is|date:)", re.I)
_RELATIVE = re.compile(
    r"\b(?:today|tonight|yesterday|tomorrow|ago|currently|[ymq]td|so far|to date"
    r"|(?:this|last|next|past|previous|current|coming) (?:\w+ )?(?:\w*day|week|weekend|month|quarter|year|term)s?)\b",
    re.I,
)
_CALENDAR = re.compile(rf"(?<![A-Za-z_0-9])(?:Q?[0-9]+|(?:{MONTH}|[a-z]+day|spring|summer|autumn|fall|winter)\b)", re.I)
_READS_CLOCK = re.compile(r"\b(?:now|current_date|current_timestamp|getdate|curdate|today)\b", re.I)
_WORKING_DAYS = re.compile(r"\b(?:business|working|trading|weekday|workday)", re.I)
_TIME_AFTER = re.compile(r"[T ](?!00:00|23:59)[0-2][0-9]:[0-5][0-9]")
_NUMBER = re.compile(r"(?<![\w.])(?P<number>[12][0-9]{3,12})(?P<month>-[01][0-9])?(?![0-9])")
_YEAR_SECONDS = 366 * 86_400


@dataclass(frozen=True)
class Moment:
    at: float
    # What a model is told is today, or else the clock's date.
    today: date

    @classmethod
    def of(cls, at: float, system: str | None) -> "Moment":
        for mark in _SAYS_TODAY.finditer(system or ""):
            near = mark.string[mark.start() : mark.end() + 50]
            for start, end, kind in values_in(near):
                if kind == "date" and re.search("[0-9]{4}", near[start:end]) and (told := read_date(near[start:end])):
                    return cls(at, told)
        return cls(at, _days(at)[0])

    def is_same_day(self, other: "Moment") -> bool:
        return _days(self.at) == _days(other.at)


@lru_cache(maxsize=1024)
def read_date(text: str, year: int = 2000, *, day_first: bool = False) -> date | None:
    """Of a text that has the syntax of one. `year` counts only if it has none."""
    from dateutil import parser

    try:
        return parser.parse(text, default=datetime(year, 1, 1), dayfirst=day_first and not text[:4].isdigit()).date()
    except (ValueError, OverflowError):
        return None


def formats_of(text: str) -> dict[str, date]:
    """The ways to read it as a date that a program wrote."""
    found = {}
    for spelled in _FORMATS if len(text) == 10 and text[:2].isdigit() and not text.isdigit() else ():
        try:
            found[spelled] = datetime.strptime(text, spelled).date()
        except ValueError:
            continue
    return found


@dataclass(frozen=True)
class Offset:
    """A date as so many days or months from the clock's. The model's time zone may be this machine's, or UTC."""

    spelled: str
    zone: int
    days: int = 0
    months: int = 0

    def at(self, moment: float) -> str:
        from dateutil.relativedelta import relativedelta

        return (_days(moment)[self.zone] + relativedelta(days=self.days, months=self.months)).strftime(self.spelled)


def offsets_of(value: str, made_at: float, task: str) -> frozenset[Offset]:
    """There are none for working days, which two episodes cannot tell from plain ones."""
    found = set()
    for spelled, meant in formats_of(value).items() if not _WORKING_DAYS.search(task) else ():
        for zone, today in enumerate(_days(made_at)):
            found.add(Offset(spelled, zone, days=(meant - today).days))
            if meant.day == today.day and meant != today:
                found.add(Offset(spelled, zone, months=12 * (meant.year - today.year) + meant.month - today.month))
    return frozenset(offset for offset in found if abs(offset.days) <= 3660 and abs(offset.months) <= 120)


def show_an_offset(moments: Sequence[float]) -> bool:
    """On one weekday "last Friday" looks like an offset, and on one day of the month "since the first" does."""
    days = [_days(moment)[0] for moment in moments]
    return len({day.weekday() for day in days}) > 1 and len({day.day for day in days}) > 1


def is_relative(task: str) -> bool:
    """Whether it speaks of a day or a period by its distance from today."""
    return _RELATIVE.search(task) is not None


def holds_until(written: str, made_at: float, task: str, sources: str = "", *, by_words: bool = True) -> float | None:
    """When something that a model wrote stops holding, since its dates are in neither its task nor other `sources`.

    A date holds on its day, a year near the clock's within that year, and a time near the clock's not at all.
    `by_words` also suspects any number, if the task is relative.
    """
    # Where the task says "yesterday", a result with that date does not show that the model took it from there.
    given = task if is_relative(task) else f"{task}\n{sources}"
    year = _days(made_at)[0].year
    ends: list[float] = []
    rest = list(written)
    dates = [value for value in values_in(written) if value.kind == "date"]
    for start, end, _ in dates:
        rest[start:end] = " " * (end - start)
        ends += _ends_of_date(written[start:end], _TIME_AFTER.match(written, end), made_at, task, given)
    for match in _NUMBER.finditer("".join(rest)):
        number = int(match["number"])
        if holds(given, match[0]):
            continue
        if min(abs(number - made_at), abs(number / 1000 - made_at)) < _YEAR_SECONDS:
            ends.append(made_at)
        elif abs(number // 10_000 - year) <= 1 or (match["month"] and abs(number - year) <= 1):
            ends.append(_midnight(made_at))
        elif abs(number - year) <= 1:
            ends.append(_new_year(made_at))
    is_suspect = by_words and is_relative(task) and not dates and not _READS_CLOCK.search(written)
    if is_suspect and any(not holds(task, part) for part in _CALENDAR.findall(written)):
        ends.append(_midnight(made_at))
    return min(ends, default=None)


def _ends_of_date(text: str, time: re.Match[str] | None, made_at: float, task: str, given: str) -> list[float]:
    meant = read_date(text)
    if meant is None or text + (time[0] if time else "") in given:
        return []
    said = list(values_in(task))
    for mention in (task[start:end] for start, end, kind in said if kind == "date"):
        if meant in (read_date(mention, meant.year), read_date(mention, meant.year, day_first=True)):
            return [] if re.search("[0-9]{4}", mention) else [_new_year(made_at)]
    if time and all(value.kind != "time" for value in said) and abs((meant - _days(made_at)[0]).days) <= 1:
        return [made_at]
    return [] if text in given else [_midnight(made_at)]


def _days(moment: float) -> tuple[date, date]:
    return datetime.fromtimestamp(moment).date(), datetime.fromtimestamp(moment, UTC).date()


def _midnight(moment: float) -> float:
    local, universal = (datetime.combine(day + timedelta(days=1), datetime.min.time()) for day in _days(moment))
    return min(local.timestamp(), universal.replace(tzinfo=UTC).timestamp())


def _new_year(moment: float) -> float:
    local, universal = _days(moment)
    return min(datetime(local.year + 1, 1, 1).timestamp(), datetime(universal.year + 1, 1, 1, tzinfo=UTC).timestamp())
