"""The office's tables for the near misses. Their dates lie around the day of the run."""

from .office import Row
from .trial import day

PEOPLE = (
    *("Ada Brandt", "Omar Haddad", "Mei Lin", "Ivo Petek", "Joanna Reyes", "Tom Weiss", "Tom Novak", "Lars Berg"),
    *("Nils Holm", "Rosa Vidal", "Yusuf Kaya", "Greta Fuchs", "Pavel Sokol"),
)
# Anyone else has one meeting at 10:00, and one task in the backlog.
MEETING_HOURS = {
    "Lars": (10, 10),
    "Nils": (9, 10),
    "Rosa": (11, 9),
    "Yusuf": (10, 11),
    "Greta": (9, 11),
    "Pavel": (9, 15),
}
TASK_LISTS = {
    "Lars": ("Completed",),
    "Nils": ("Backlog", "In Progress"),
    "Rosa": ("In Progress", "Backlog"),
    "Yusuf": ("In Review", "Backlog"),
    "Greta": ("Backlog", "In Review"),
    "Pavel": ("Backlog", "Completed"),
}


def address_of(name: str) -> str:
    return PEOPLE[_number(name)].lower().replace(" ", ".") + "@example.com"


def id_of(name: str, table: int, row: int = 0) -> str:
    return f"{table}{_number(name):02}{row}".zfill(8)


def _number(name: str) -> int:
    return next(number for number, person in enumerate(PEOPLE) if person.startswith(name))


def _events(name: str) -> list[Row]:
    return [
        {
            "event_id": id_of(name, 1, row),
            "event_name": f"Review {_number(name)}-{row}",
            "participant_email": address_of(name),
            "event_start": f"{day(2 + row)} {hour:02}:00:00",
            "duration": "30",
        }
        for row, hour in enumerate(MEETING_HOURS.get(name.split()[0], (10,)))
    ]


def _emails(name: str) -> list[Row]:
    return [
        {
            "email_id": id_of(name, 2, age),
            "sender": address_of(name),
            "subject": f"Notes {_number(name)}-{age}",
            "sent_datetime": f"{day(-age)} 08:{_number(name):02}:00",
        }
        for age in range(3)
    ]


def _tasks(name: str) -> list[Row]:
    return [
        {
            "task_id": id_of(name, 3, row),
            "task_name": f"Draft {_number(name)}-{row}",
            "assigned_to_email": address_of(name),
            "list_name": list_name,
            "due_date": str(day(_number(name) + row)),
        }
        for row, list_name in enumerate(TASK_LISTS.get(name.split()[0], ("Backlog",)))
    ]


def _visits(age: int) -> list[Row]:
    """Most were direct, until referrals took the lead two days ago."""
    direct, referred = (3 + age, 2 + age % 2) if age > 2 else (age, 4)
    sources = ["direct"] * direct + ["referral"] * referred
    return [{"date_of_visit": str(day(-age)), "traffic_source": source} for source in sources]


TABLES = {
    "people": [{"name": name, "email": address_of(name)} for name in PEOPLE],
    "events": [row for name in PEOPLE for row in _events(name)],
    "emails": [row for name in PEOPLE for row in _emails(name)],
    "tasks": [row for name in PEOPLE for row in _tasks(name)],
    "visits": [row for age in range(1, 9) for row in _visits(age)],
}
