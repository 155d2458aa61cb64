"""What a competent model looks up for each of WorkBench's 40 kinds of task, before it writes.

The kinds are listed in the order of their files. A kind is plain if the model only copies values from the task, the
prompt's date and the results: it may take the first or last row of a sorted result, but compares and computes nothing.
These labels are model-labelled, and were fixed before any run.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import NamedTuple

from .office import Office
from .script import Call, call

TODAY = date(2023, 11, 30)
_METRICS = {"total": "total_visits", "engaged": "user_engaged", "average": "session_duration_seconds"}
_SOURCES = "direct", "referral", "search engine", "social media"

Turns = list[list[Call]]


@dataclass(frozen=True)
class Asked:
    """The values of one task, by the names that its template gives them."""

    values: dict[str, str]
    office: Office

    def __getitem__(self, name: str) -> str:
        return self.values[name]

    def people(self, *names: str) -> list[Call]:
        return [call("find_person", name=self[name]) for name in names]

    def address(self, name: str) -> str:
        """A search may find several people, of whom the model takes the one with that first name."""
        found = self.office.read(*self.people(name))
        return next(person["email"] for person in found if person["name"].lower().split()[0] == self[name].lower())

    @property
    def day(self) -> str:
        return str(datetime.strptime(f"{self['natural_language_date']} {TODAY.year}", "%B %d %Y").date())

    def days_to(self, weekday: str, step: int) -> int:
        """From today to the next such day, or with a step of -1 to the last."""
        offsets = range(step, 8 * step, step)
        return next(days for days in offsets if f"{TODAY + timedelta(days):%A}".lower() == self[weekday].lower())


class Kind(NamedTuple):
    name: str
    is_plain: bool
    reads: Callable[[Asked], Turns]


def _day(offset: int) -> str:
    return str(TODAY + timedelta(offset))


def _nothing(asked: Asked) -> Turns:
    return []


def _people(*names: str) -> Callable[[Asked], Turns]:
    return lambda asked: [asked.people(*names)]


def _metrics(asked: Asked, first_day: str, last_day: str = _day(-1)) -> Turns:
    named = [value for name, value in asked.values.items() if name.startswith("natural_language_metric")]
    metrics = [_METRICS[value.split()[0]] for value in named]
    return [[call("daily_metric", metric=metric, date_min=first_day, date_max=last_day) for metric in metrics]]


def _metrics_since_date(asked: Asked) -> Turns:
    return _metrics(asked, asked.day)


def _metrics_since_weekday(asked: Asked) -> Turns:
    return _metrics(asked, _day(asked.days_to("day_of_week", -1)))


def _metrics_week_on_week(asked: Asked) -> Turns:
    offset = asked.days_to("day_of_week", -1)
    return _metrics(asked, _day(offset - 7), _day(offset))


def _traffic(sources: tuple[str, ...], first_day: str) -> Turns:
    metrics = [f"visits_{source.replace(' ', '_')}" for source in sources]
    return [[call("daily_metric", metric=metric, date_min=first_day, date_max=_day(-1)) for metric in metrics]]


def _two_sources(asked: Asked) -> Turns:
    return _traffic((asked["traffic_source_1"], asked["traffic_source_2"]), _day(-7 * int(asked["n_weeks"])))


def _events_on(day: str, **filters: str) -> list[Call]:
    return [call("search_events", **filters, date_min=day, date_max=day)]


def _events_that_day(asked: Asked) -> Turns:
    return [_events_on(asked.day)]


def _events_that_day_with(asked: Asked) -> Turns:
    return [asked.people("name"), _events_on(asked.day, participant_email=asked.address("name"))]


def _future_events_named(asked: Asked) -> Turns:
    return [[call("search_events", query=asked["event_name"], date_min=_day(0))]]


def _future_events_with(asked: Asked) -> Turns:
    return [asked.people("name"), [call("search_events", participant_email=asked.address("name"), date_min=_day(0))]]


def _recent_events_then_tomorrow(asked: Asked) -> Turns:
    first_day = _day(-int(asked["duration"]))
    recent = call("search_events", participant_email=asked.address("name"), date_min=first_day, date_max=_day(-1))
    return [asked.people("name"), [recent], *([] if asked.office.read(recent) else [_events_on(_day(1))])]


def _emails_from(sender: str, *others: str, **filters: str) -> Callable[[Asked], Turns]:
    def reads(asked: Asked) -> Turns:
        about = {"query": asked["subject"]} if "subject" in asked.values else {}
        search = call("search_emails", **about, sender=asked.address(sender), **filters)
        return [asked.people(sender, *others), [search]]

    return reads


def _recent_emails_from(asked: Asked) -> Turns:
    return _emails_from("name", date_min=_day(-int(asked["days"])))(asked)


def _emails_about(*recipients: str) -> Callable[[Asked], Turns]:
    return lambda asked: [[call("search_emails", query=asked["subject"]), *asked.people(*recipients)]]


def _tasks_of(lists: list[str], owner: str, *others: str, **filters: str) -> Callable[[Asked], Turns]:
    def reads(asked: Asked) -> Turns:
        address = asked.address(owner)
        searches = [call("search_tasks", assigned_to_email=address, list_name=name, **filters) for name in lists]
        return [asked.people(owner, *others), searches]

    return reads


_LAST_WEEK = {"date_min": _day(-TODAY.weekday() - 7), "date_max": _day(-TODAY.weekday() - 1)}

KINDS = {
    "analytics": [
        Kind("chart since a date", True, _nothing),
        Kind("histogram of a day", True, _nothing),
        Kind("two histograms", True, _nothing),
        Kind("threshold since a date", False, _metrics_since_date),
        Kind("two bar charts", True, _nothing),
        Kind("threshold in recent weeks", False, lambda asked: _metrics(asked, _day(-7 * int(asked["past_n_weeks"])))),
        Kind("growth since a date", False, _metrics_since_date),
        Kind("growth since a weekday", False, _metrics_since_weekday),
        Kind("growth week on week", False, _metrics_week_on_week),
        Kind("growth of two metrics", False, _metrics_since_weekday),
        Kind("top or bottom source", False, lambda asked: _traffic(_SOURCES, asked.day)),
        Kind("two sources compared", False, _two_sources),
    ],
    "calendar": [
        Kind("cancel a day's first", True, _events_that_day),
        Kind("rename a day's last", True, _events_that_day),
        Kind("delay a meeting", False, _events_that_day_with),
        Kind("cancel next by name", True, _future_events_named),
        Kind("rename next by name", True, _future_events_named),
        Kind("cancel next by person", True, _future_events_with),
        Kind("book if not met", False, _recent_events_then_tomorrow),
        Kind("cancel part of a day", False, lambda asked: [_events_on(_day(asked.days_to("next_day", 1)))]),
        Kind("cancel all by person", True, _future_events_with),
        Kind("cancel all by name", True, _future_events_named),
        Kind("book an event", False, _people("name")),
    ],
    "email": [
        Kind("delete newest", True, _emails_from("name")),
        Kind("delete recent", False, _recent_emails_from),
        Kind("send", True, _people("name")),
        Kind("reply by subject", True, _emails_from("name")),
        Kind("forward last week's", False, _emails_from("name", "recipient_name", **_LAST_WEEK)),
        Kind("forward by subject", True, _emails_about("recipient_name")),
        Kind("forward by sender", True, _emails_from("sender_name", "recipient_name")),
        Kind("forward to two", True, _emails_about("recipient_name1", "recipient_name2")),
        Kind("reply by sender", True, _emails_from("sender_name")),
    ],
    "project_management": [
        Kind("send to review", True, _tasks_of(["In Progress"], "name")),
        Kind("add a task", True, _people("name")),
        Kind("start overdue", True, _tasks_of(["Backlog"], "name", due_before=_day(0))),
        Kind("complete reviewed", True, _tasks_of(["In Review"], "name")),
        Kind("reassign started", True, _tasks_of(["In Progress"], "name_1", "name_2")),
        Kind("shelve unfinished", True, _tasks_of(["In Progress"], "name_1")),
        Kind("reassign overdue", True, _tasks_of(["Backlog"], "name_1", "name_2", due_before=_day(0))),
        Kind("reassign most urgent", False, _tasks_of(["Backlog"], "name_1", "name_2")),
    ],
}
