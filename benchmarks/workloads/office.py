"""An office's tools: a directory, a calendar, mail, a project board and a site's analytics.

The tools that write have the names and arguments that WorkBench's answers use. The rest are this benchmark's own.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Literal

from kvmemory import read_only

from .script import Call

Row = dict[str, str]
Tables = Mapping[str, Sequence[Row]]
Metric = Literal[
    "total_visits",
    "session_duration_seconds",
    "user_engaged",
    "visits_direct",
    "visits_referral",
    "visits_search_engine",
    "visits_social_media",
]
ListName = Literal["Backlog", "In Progress", "In Review", "Completed"]
Board = Literal["Back end", "Front end", "Design"]

READS = "find_person", "search_events", "search_emails", "search_tasks", "daily_metric"
WRITES = (
    *("create_event", "update_event", "delete_event"),
    *("send_email", "reply_email", "forward_email", "delete_email"),
    *("create_task", "update_task", "create_plot"),
)


def system_prompt(today: date) -> str:
    return (
        f"You are Sam's office assistant. Today is {today:%A}, {today}. Meetings lie between 09:00 and 18:00. "
        "Look up whatever you need, and never guess an address or an id. Then say briefly what you did."
    )


def last_message(writes: Sequence[Call]) -> str:
    if not writes:
        return "I checked, and there was nothing to change."
    done = [f"{write.tool.replace('_', ' ')} {next(iter(write.arguments.values()))}" for write in writes]
    return f"Done: {'; '.join(done)}."


class Office:
    """Its tables are `people`, `events`, `emails`, `tasks` and `visits`."""

    def __init__(self, tables: Tables) -> None:
        self._original = tables
        self.reset()

    def reset(self) -> None:
        self.tables = {name: list(rows) for name, rows in self._original.items()}

    @property
    def tools(self) -> list[Callable[..., str]]:
        return [getattr(self, name) for name in (*READS, *WRITES)]

    def read(self, call: Call) -> list[Row]:
        return json.loads(getattr(self, call.tool)(**call.arguments))

    @read_only
    def find_person(self, name: str) -> str:
        """Finds the colleagues whose name contains the text, with their addresses."""
        return json.dumps([person for person in self.tables["people"] if name.lower() in person["name"].lower()])

    @read_only
    def search_events(
        self, query: str = "", participant_email: str = "", date_min: str = "", date_max: str = ""
    ) -> str:
        """Lists events, the earliest first. `query` is a part of the name. Dates are YYYY-MM-DD, and inclusive."""
        found = [
            event
            for event in self.tables["events"]
            if query.lower() in event["event_name"].lower()
            and participant_email in ("", event["participant_email"])
            and _is_within(event["event_start"], date_min, date_max)
        ]
        return json.dumps(sorted(found, key=lambda event: event["event_start"]))

    @read_only
    def search_emails(self, query: str = "", sender: str = "", date_min: str = "", date_max: str = "") -> str:
        """Lists the ten newest emails that match, the newest first. `query` is a part of the subject."""
        found = [
            email
            for email in self.tables["emails"]
            if query.lower() in email["subject"].lower()
            and sender in ("", email["sender"])
            and _is_within(email["sent_datetime"], date_min, date_max)
        ]
        return json.dumps(sorted(found, key=lambda email: email["sent_datetime"], reverse=True)[:10])

    @read_only
    def search_tasks(self, assigned_to_email: str = "", list_name: ListName | None = None, due_before: str = "") -> str:
        """Lists the tasks on the project boards that match every filter given."""
        found = [
            task
            for task in self.tables["tasks"]
            if assigned_to_email in ("", task["assigned_to_email"])
            and list_name in (None, task["list_name"])
            and (not due_before or task["due_date"] < due_before)
        ]
        return json.dumps(found)

    @read_only
    def daily_metric(self, metric: Metric, date_min: str, date_max: str) -> str:
        """A metric of the site for each day. The data ends yesterday."""
        days = defaultdict(list)
        for visit in self.tables["visits"]:
            if _is_within(visit["date_of_visit"], date_min, date_max):
                days[visit["date_of_visit"]].append(visit)
        return json.dumps([{"date": day, "value": _measured(metric, days[day])} for day in sorted(days)])

    def create_event(self, event_name: str, participant_email: str, event_start: str, duration: str) -> str:
        """Schedules an event. It starts at YYYY-MM-DD HH:MM:SS, and its duration is in minutes."""
        event = {"event_name": event_name, "participant_email": participant_email, "event_start": event_start}
        return self._add("events", "event_id", {**event, "duration": duration})

    def update_event(self, event_id: str, field: str, new_value: str) -> str:
        """Sets one field of an event."""
        return self._change("events", "event_id", event_id, {field: new_value})

    def delete_event(self, event_id: str) -> str:
        """Cancels an event."""
        return self._change("events", "event_id", event_id, None)

    def send_email(self, recipient: str, subject: str, body: str) -> str:
        """Sends a new email to an address."""
        return "Email sent."

    def reply_email(self, email_id: str, body: str) -> str:
        """Replies to an email."""
        return "Reply sent."

    def forward_email(self, email_id: str, recipient: str) -> str:
        """Forwards an email to one address."""
        return "Email forwarded."

    def delete_email(self, email_id: str) -> str:
        """Deletes an email."""
        return self._change("emails", "email_id", email_id, None)

    def create_task(
        self, task_name: str, board: Board, assigned_to_email: str, due_date: str, list_name: ListName
    ) -> str:
        """Adds a task to a board."""
        task = {"task_name": task_name, "assigned_to_email": assigned_to_email, "list_name": list_name}
        return self._add("tasks", "task_id", {**task, "due_date": due_date, "board": board})

    def update_task(self, task_id: str, field: str, new_value: str) -> str:
        """Sets one field of a task."""
        return self._change("tasks", "task_id", task_id, {field: new_value})

    def create_plot(
        self,
        time_min: str,
        time_max: str,
        value_to_plot: Metric,
        plot_type: Literal["bar", "line", "scatter", "histogram"],
    ) -> str:
        """Draws a metric between two dates, and returns the file's path."""
        return f"plots/{time_min}_{time_max}_{value_to_plot}_{plot_type}.png"

    def _add(self, table: str, key: str, row: Row) -> str:
        row_id = f"{max(int(other[key]) for other in self.tables[table]) + 1:08}"
        self.tables[table].append({key: row_id, **row})
        return json.dumps({key: row_id})

    def _change(self, table: str, key: str, row_id: str, fields: Row | None) -> str:
        """Without `fields` it deletes the row. Rows are replaced, since the original tables share them."""
        rows = self.tables[table]
        for index, row in enumerate(rows):
            if row[key] == row_id:
                rows[index : index + 1] = [] if fields is None else [row | fields]
                return "Deleted." if fields is None else "Updated."
        return f"There is no {key} {row_id}."


def _is_within(moment: str, first_day: str, last_day: str) -> bool:
    return first_day <= moment[:10] <= (last_day or "9999")


def _measured(metric: str, visits: list[Row]) -> float:
    if metric == "total_visits":
        return len(visits)
    if metric == "user_engaged":
        return sum(visit[metric] == "True" for visit in visits)
    if metric == "session_duration_seconds":
        return round(sum(int(visit[metric]) for visit in visits) / len(visits), 2)
    return sum(f"visits_{visit['traffic_source'].replace(' ', '_')}" == metric for visit in visits)
