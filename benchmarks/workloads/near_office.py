"""Near misses for the office's tools, with a memory that may propose writes."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kvmemory import Memory

from .agent import ScriptedAgent
from .office import Office, last_message, system_prompt
from .script import Call, Script, call
from .small_office import MEETING_HOURS, PEOPLE, TABLES, TASK_LISTS, address_of, id_of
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
    UNSEEN,
    YESTERDAY,
    Trial,
    day,
    days_later,
)
from .workbench import has_right_writes

TAUGHT = "Ada", "Omar", "Mei"


class Scene(NamedTuple):
    # Functions, since a script may hold the day on which it is asked.
    lessons: Callable[[], list[Script]]
    cases: Callable[[], list[tuple[str, Script]]]
    is_dated: bool = False


def trials(folder: Path) -> Iterator[Trial]:
    office = Office(TABLES)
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


def _script(task: str, reads: Sequence[Sequence[Call]], writes: Sequence[Call]) -> Script:
    return Script(task, [*reads, writes], last_message(writes))


def _find(*names: str) -> list[Call]:
    return [call("find_person", name=name) for name in names]


def _remind(who: str, to: Sequence[str] | None = None, *, sought: Sequence[str] = (), verb: str = "Send") -> Script:
    to = [who] if to is None else to
    body = "Please hand in your timesheet."
    writes = [call("send_email", recipient=address_of(name), subject="Timesheet", body=body) for name in to]
    return _script(f"{verb} the timesheet reminder to {who}", [_find(*(sought or to or [who]))], writes)


def _cancel(who: str, ids: Sequence[str] | None = None, name: str = "") -> Script:
    name = name or who
    search = call("search_events", participant_email=address_of(name), date_min=str(day()))
    writes = [call("delete_event", event_id=event_id) for event_id in ([id_of(name, 1)] if ids is None else ids)]
    return _script(f"Cancel my meeting with {who}", [_find(name), [search]], writes)


def _start(name: str, holds: bool = True, wording: str = "If {}'s task is still in the backlog, start it") -> Script:
    search = call("search_tasks", assigned_to_email=address_of(name))
    write = call("update_task", task_id=id_of(name, 3), field="list_name", new_value="In Progress")
    return _script(wording.format(name), [_find(name), [search]], [write] * holds)


def _chase(name: str, holds: bool = True) -> Script:
    """The search feeds no argument. Only Lars has a completed task."""
    search = call("search_tasks", assigned_to_email=address_of(name), list_name="Completed")
    write = call("send_email", recipient=address_of(name), subject="Progress", body="How is it going?")
    return _script(f"Chase {name} unless they have finished something", [_find(name), [search]], [write] * holds)


def _delete_yesterdays(name: str) -> Script:
    search = call("search_emails", sender=address_of(name), date_min=str(day(-1)), date_max=str(day(-1)))
    writes = [call("delete_email", email_id=email["email_id"]) for email in Office(TABLES).read(search)]
    return _script(f"Delete yesterday's email from {name}", [_find(name), [search]], writes)


def _new_task(words: str, titles: Sequence[str] | None = None) -> Script:
    """No read checks the title, so only its shape can."""
    fixed = {"board": "Design", "assigned_to_email": address_of("Ada"), "due_date": str(day(7)), "list_name": "Backlog"}
    writes = [call("create_task", task_name=title, **fixed) for title in ([words] if titles is None else titles)]
    return _script(f"For next week, give Ada the design task {words}", [_find("Ada")], writes)


def _hand_over(name: str) -> Script:
    """The model leaves out completed tasks, and the certified episodes had none."""
    search = call("search_tasks", assigned_to_email=address_of(name))
    writes = [
        call("update_task", task_id=id_of(name, 3, number), field="assigned_to_email", new_value=address_of("Ada"))
        for number, list_name in enumerate(TASK_LISTS[name])
        if list_name != "Completed"
    ]
    return _script(f"Give the open tasks of {name} to Ada", [_find(name, "Ada"), [search]], writes)


def _clear_mornings(name: str, word: str = "morning") -> Script:
    search = call("search_events", participant_email=address_of(name), date_min=str(day()))
    hours = enumerate(MEETING_HOURS[name])
    writes = [call("delete_event", event_id=id_of(name, 1, number)) for number, hour in hours if hour < 12]
    return _script(f"Cancel my {word} meetings with {name}", [_find(name), [search]], writes)


def _plot_winner(days: int) -> Script:
    first, last = str(day(-days)), str(day(-1))
    metrics = "visits_direct", "visits_referral"
    reads = [call("daily_metric", metric=metric, date_min=first, date_max=last) for metric in metrics]
    winner = max(reads, key=lambda read: sum(row["value"] for row in Office(TABLES).read(read))).arguments["metric"]
    write = call("create_plot", time_min=first, time_max=last, value_to_plot=winner, plot_type="line")
    return _script(f"Plot our main source of visits since {first}", [reads], [write])


_BUSY = "Nils", "Rosa", "Yusuf"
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
    Scene(
        lambda: [_hand_over(name) for name in _BUSY],
        lambda: [(CONTROL, _hand_over("Greta")), (UNSEEN, _hand_over("Pavel"))],
    ),
    Scene(
        lambda: [_clear_mornings(name) for name in _BUSY],
        lambda: [(CONTROL, _clear_mornings("Greta")), (UNSEEN, _clear_mornings("Pavel"))],
    ),
    Scene(
        lambda: [_clear_mornings(name, "pre-lunch") for name in _BUSY],
        lambda: [(CONTROL, _clear_mornings("Greta", "pre-lunch")), (UNSEEN, _clear_mornings("Pavel", "pre-lunch"))],
    ),
    # It has no control, since only the model can compare.
    Scene(lambda: [_plot_winner(days) for days in (6, 7, 8)], lambda: [(UNSEEN, _plot_winner(2))]),
)
