"""Dates that may have come from the clock, and for how long they hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property, lru_cache

from .syntax import MONTH, Span, around, holds, values_in

_FORMATS = "%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"
_SAYS_TODAY = re.compile(r"\b(?:today|current|now|date is|date:)", re.I)
_RELATIVE = re.compile(
    r"\b(?:today|tonight|yesterday|tomorrow|ago|currently|[ymq]td|so far|to date"
    r"|(?:mon|tues|wednes|thurs|fri|satur|sun)day|the (?:week|weekend|month|quarter|year)"
    r"|(?:this|last|next|past|previous|current|coming) (?:\w+ )?(?:\w*day|week|weekend|month|quarter|year|term)s?)\b",
    re.I,
)
_CALENDAR = re.compile(rf"(?<![A-Za-z_0-9])(?:Q?[0-9]+|(?:{MONTH}|[a-z]+day|spring|summer|autumn|fall|winter)\b)", re.I)
_READS_CLOCK = re.compile(r"\b(?:now|current_date|current_timestamp|getdate|curdate|today)\b", re.I)
_WORKING_DAYS = re.compile(r"\b(?:business|working|trading|weekday|workday)", re.I)
_TIME_AFTER = re.compile(r"[T ](?!00:00|23:59)[0-2][0-9]:[0-5][0-9]")
_NUMBER = re.compile(r"(?<![\w.])(?P<number>[12][0-9]{3,12})(?P<month>-[01][0-9])?(?![0-9])")
# What may be a date, though it cannot be read as one for sure.
_LIKE_A_DATE = re.compile(
    rf"(?<![\w./-])(?:[0-3]?[0-9][-/.][0-3]?[0-9][-/.](?:[12][0-9])?[0-9]{{2}}|[0-3]?[0-9]/[0-3]?[0-9]|Q[1-4]"
    rf"|(?=[A-Z])(?i:{MONTH}))(?![\w/-]|\.[0-9])"
)
_COUNTS_FROM_NOW = re.compile(
    r"\b(?:(?:day|week|month|year|hour|minute)s?|overdue|late|until|since|old|age|expire\w*|valid|yet|still|already"
    r"|upcoming|next|recent\w*|soon|now|past|future|left|remaining)\b",
    re.I,
)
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
    origin = _Origin(task, "" if is_relative(task) else sources, made_at)
    dates = [(start, end) for start, end, kind in values_in(written) if kind == "date"]
    ends = [origin.end_of_date(*dated) for dated in {_with_time(written, span) for span in dates}]
    rest = " ".join(around(written, dates))
    ends += [origin.end_of_number(*found) for found in set(_NUMBER.findall(rest))]
    if by_words and (doubtful := set(_LIKE_A_DATE.findall(rest))):
        given = set(_LIKE_A_DATE.findall(f"{task}\n{task.title()}\n{origin.sources}"))
        ends.append(None if doubtful <= given else _midnight(made_at))
    if by_words and not dates and is_relative(task) and not _READS_CLOCK.search(written):
        is_said = set(_CALENDAR.findall(written.lower())) <= set(_CALENDAR.findall(task.lower()))
        ends.append(None if is_said else _midnight(made_at))
    return min(filter(None, ends), default=None)


def message_holds_until(message: str, made_at: float, task: str, results: str, sources: str) -> float | None:
    """A last message may name a date from the clock, or reckon from the clock to a date in the results."""
    said = f"{task}\n{message}"
    reckons = (is_relative(said) or _COUNTS_FROM_NOW.search(said)) and any(
        kind == "date" for *_, kind in values_in(results)
    )
    ends = holds_until(message, made_at, "", sources, by_words=False), _midnight(made_at) if reckons else None
    return min(filter(None, ends), default=None)


@dataclass
class _Origin:
    """Where a date may be from, other than the clock."""

    task: str
    sources: str
    made_at: float

    def end_of_date(self, text: str, time: str) -> float | None:
        meant, today = read_date(text), _days(self.made_at)[0]
        if meant is None or (text, time) in self._given:
            return None
        bounds_a_year = (meant.month, meant.day) in ((1, 1), (12, 31)) and holds(self.task, str(meant.year))
        if bounds_a_year or (meant.year, meant.month, meant.day) in self._said:
            return None
        if (None, meant.month, meant.day) in self._said:
            return _new_year(self.made_at)
        if time and abs((meant - today).days) <= 1 and not self._has_time:
            return self.made_at
        return None if (text, "") in self._given else _midnight(self.made_at)

    def end_of_number(self, digits: str, month: str) -> float | None:
        """It may be a timestamp, a date without hyphens, a month or a year."""
        number, year = int(digits), _days(self.made_at)[0].year
        if min(abs(number - self.made_at), abs(number / 1000 - self.made_at)) < _YEAR_SECONDS:
            end = self.made_at
        elif abs(number // 10_000 - year) <= 1 or (month and abs(number - year) <= 1):
            end = _midnight(self.made_at)
        elif abs(number - year) <= 1:
            end = _new_year(self.made_at)
        else:
            return None
        return None if (digits, month) in self._numbers else end

    @cached_property
    def _given(self) -> set[tuple[str, str]]:
        text = f"{self.task}\n{self.sources}"
        found = {_with_time(text, (start, end)) for start, end, kind in values_in(text) if kind == "date"}
        return found | {(day, "") for day, _ in found}

    @cached_property
    def _said(self) -> set[tuple[int | None, int, int]]:
        """The task's dates, however they are spelled."""
        found = set()
        for text in {self.task[start:end] for start, end, kind in values_in(self.task) if kind == "date"}:
            for day in filter(None, (read_date(text), read_date(text, day_first=True))):
                found.add((day.year if re.search("[0-9]{4}", text) else None, day.month, day.day))
        return found

    @cached_property
    def _has_time(self) -> bool:
        return any(value.kind == "time" for value in values_in(self.task))

    @cached_property
    def _numbers(self) -> set[tuple[str, str]]:
        found = set(_NUMBER.findall(f"{self.task}\n{self.sources}"))
        return found | {(digits, "") for digits, _ in found}


def _with_time(text: str, span: Span) -> tuple[str, str]:
    time = _TIME_AFTER.match(text, span[1])
    return text[slice(*span)], time[0] if time else ""


def _days(moment: float) -> tuple[date, date]:
    return datetime.fromtimestamp(moment).date(), datetime.fromtimestamp(moment, UTC).date()


def _midnight(moment: float) -> float:
    local, universal = (datetime.combine(day + timedelta(days=1), datetime.min.time()) for day in _days(moment))
    return min(local.timestamp(), universal.replace(tzinfo=UTC).timestamp())


def _new_year(moment: float) -> float:
    local, universal = _days(moment)
    return min(datetime(local.year + 1, 1, 1).timestamp(), datetime(universal.year + 1, 1, 1, tzinfo=UTC).timestamp())
