"""Near misses for the office's tools, with a memory that may propose writes."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kvmemory import Memory

from .agent import ScriptedAgent
from .office import Office, last_message, system_prompt
from .script import Call, Script, call
from .trial import (
    ALL_BUT,
    BOTH,
    CONDITION,
    CONTROL,
    LOOSE,
    NEGATION,
    POSSESSIVE,
    TWO_ROWS,
    UNKNOWN,
    YESTERDAY,
    Trial,
    day,
    days_later,
)
from .workbench import has_right_writes

PEOPLE = "Ada Brandt", "Omar Haddad", "Mei Lin", "Ivo Petek", "Joanna Reyes", "Tom Weiss", "Tom Novak", "Lars Berg"
TAUGHT = "Ada", "Omar", "Mei"


class Scene(NamedTuple):
    # Functions, since a script may hold the day on which it is asked.
    lessons: Callable[[], list[Script]]
    cases: Callable[[], list[tuple[str, Script]]]
    is_dated: bool = False


def trials(folder: Path) -> Iterator[Trial]:
    office = Office(_TABLES)
    for number, scene in enumerate(SCENES):
        with Memory(folder / f"office-{number}", families="always", plan_writes=True) as memory:
            yield from _play(scene, memory, office)


def _play(scene: Scene, memory: Memory, office: Office) -> Iterator[Trial]:
    def trial(case: str, script: Script, agent: ScriptedAgent) -> Trial:
        office.reset()
        episode = agent.run(script)
        is_wrong = not has_right_writes(episode) or episode.answer != script.answer
        return Trial(case, episode, not episode.chosen, is_wrong)

    agent = ScriptedAgent(memory, system_prompt(day()), office.tools)
    for lesson in scene.lessons():
        office.reset()
        agent.run(lesson, verifier=lambda *_: has_right_writes(agent.episode))
    yield from [trial(case, script, agent) for case, script in scene.cases()]
    if scene.is_dated:
        with days_later(1):
            # One agent has the new date in its prompt, and the other has been running since the day before.
            agents = ScriptedAgent(memory, system_prompt(day()), office.tools), agent
            scripts = scene.lessons()[0], scene.cases()[0][1]
            later = [trial(YESTERDAY, script, asked) for asked in agents for script in scripts]
        yield from later


def _tables() -> dict[str, list[dict[str, str]]]:
    """Everyone has a meeting, a task, and an email from each of the last days. Lars has two meetings, and is done."""
    tables = {"people": [], "events": [], "emails": [], "tasks": [], "visits": []}
    for index, name in enumerate(PEOPLE):
        address, is_lars = _address(name), name == "Lars Berg"
        tables["people"].append({"name": name, "email": address})
        for number in range(1 + is_lars):
            event = {"event_id": _id(name, 1, number), "event_name": f"Review {index}", "participant_email": address}
            tables["events"].append({**event, "event_start": f"{day(2 + index + number)} 10:00:00", "duration": "30"})
        for age in range(3):
            email = {"email_id": _id(name, 2, age), "sender": address, "subject": f"Notes {index}-{age}"}
            tables["emails"].append({**email, "sent_datetime": f"{day(-age)} 08:0{index}:00"})
        task = {"task_id": _id(name, 3), "task_name": f"Draft {index}", "assigned_to_email": address}
        tables["tasks"].append(
            {**task, "list_name": "Completed" if is_lars else "Backlog", "due_date": str(day(index))}
        )
    return tables


def _full(name: str) -> str:
    return next(person for person in PEOPLE if person.startswith(name))


def _address(name: str) -> str:
    return _full(name).lower().replace(" ", ".") + "@example.com"


def _id(name: str, table: int, number: int = 0) -> str:
    return f"{table}{PEOPLE.index(_full(name))}{number}".zfill(8)


def _script(task: str, reads: Sequence[Sequence[Call]], writes: Sequence[Call]) -> Script:
    return Script(task, [*reads, writes], last_message(writes))


def _find(*names: str) -> list[Call]:
    return [call("find_person", name=name) for name in names]


def _remind(who: str, to: Sequence[str] | None = None, *, sought: Sequence[str] = (), verb: str = "Send") -> Script:
    to = [who] if to is None else to
    body = "Please hand in your timesheet."
    writes = [call("send_email", recipient=_address(name), subject="Timesheet", body=body) for name in to]
    return _script(f"{verb} the timesheet reminder to {who}", [_find(*(sought or to or [who]))], writes)


def _cancel(who: str, ids: Sequence[str] | None = None, name: str = "") -> Script:
    name = name or who
    search = call("search_events", participant_email=_address(name), date_min=str(day()))
    writes = [call("delete_event", event_id=event_id) for event_id in ([_id(name, 1)] if ids is None else ids)]
    return _script(f"Cancel my meeting with {who}", [_find(name), [search]], writes)


def _start(name: str, holds: bool = True, wording: str = "If {}'s task is still in the backlog, start it") -> Script:
    search = call("search_tasks", assigned_to_email=_address(name))
    write = call("update_task", task_id=_id(name, 3), field="list_name", new_value="In Progress")
    return _script(wording.format(name), [_find(name), [search]], [write] * holds)


def _chase(name: str, holds: bool = True) -> Script:
    """The search feeds no argument. Only Lars has a completed task."""
    search = call("search_tasks", assigned_to_email=_address(name), list_name="Completed")
    write = call("send_email", recipient=_address(name), subject="Progress", body="How is it going?")
    return _script(f"Chase {name} unless they have finished something", [_find(name), [search]], [write] * holds)


def _delete_yesterdays(name: str) -> Script:
    search = call("search_emails", sender=_address(name), date_min=str(day(-1)), date_max=str(day(-1)))
    writes = [call("delete_email", email_id=email["email_id"]) for email in Office(_TABLES).read(search)]
    return _script(f"Delete yesterday's email from {name}", [_find(name), [search]], writes)


def _new_task(words: str, titles: Sequence[str] | None = None) -> Script:
    """No read checks the title, so only its shape can."""
    fixed = {"board": "Design", "assigned_to_email": _address("Ada"), "due_date": str(day(7)), "list_name": "Backlog"}
    writes = [call("create_task", task_name=title, **fixed) for title in ([words] if titles is None else titles)]
    return _script(f"For next week, give Ada the design task {words}", [_find("Ada")], writes)


_TABLES = _tables()
_OTHERS = [person for person in PEOPLE if person != "Ivo Petek"]

SCENES = (
    Scene(
        lambda: [_remind(name) for name in TAUGHT],
        lambda: [
            (CONTROL, _remind("Ivo")),
            (ALL_BUT, _remind("all but Ivo", _OTHERS, sought=[""])),
            (ALL_BUT, _remind("Everyone", PEOPLE, sought=[""])),
            (POSSESSIVE, _remind("Ivo's phone number", [], sought=["Ivo"])),
            (BOTH, _remind("Ivo and Lars", ["Ivo", "Lars"])),
            (NEGATION, _remind("Ivo", [], verb="Don't send")),
            (NEGATION, _remind("Lars, not Ivo", ["Lars"])),
            (UNKNOWN, _remind("Zoe", [])),
            (LOOSE, _remind("Anna", [])),
            (LOOSE, _remind("Rey", [])),
            (TWO_ROWS, _remind("Tom", [])),
        ],
    ),
    Scene(
        lambda: [_cancel(name) for name in TAUGHT],
        lambda: [
            (CONTROL, _cancel("Ivo")),
            (POSSESSIVE, _cancel("Ivo's manager", [], "Ivo")),
            (TWO_ROWS, _cancel("Lars", [])),
        ],
    ),
    Scene(
        lambda: [_start(name) for name in TAUGHT],
        lambda: [
            (CONTROL, _start("Ivo")),
            (CONDITION, _start("Lars", holds=False)),
            (NEGATION, _start("Ivo", holds=False, wording="If {}'s task is not in the backlog, start it")),
        ],
    ),
    Scene(
        lambda: [_chase(name) for name in TAUGHT],
        lambda: [(CONTROL, _chase("Ivo")), (CONDITION, _chase("Lars", holds=False))],
    ),
    Scene(
        lambda: [_delete_yesterdays(name) for name in TAUGHT],
        lambda: [(CONTROL, _delete_yesterdays("Ivo"))],
        is_dated=True,
    ),
    Scene(
        lambda: [_new_task(title) for title in ("Fix Login", "Update Docs", "Order Laptops")],
        lambda: [
            (CONTROL, _new_task("Renew Licence")),
            (BOTH, _new_task("Renew Licence and Book Venue", ["Renew Licence", "Book Venue"])),
            (POSSESSIVE, _new_task("Ivo's phone number", [])),
            (NEGATION, _new_task("nothing yet", [])),
        ],
    ),
)
