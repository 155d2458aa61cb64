"""Near misses for the SQL agents, on a shop's database."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kvmemory import Memory

from .agent import Episode
from .sql_agents import Database, QueryAgent, ToolAgent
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

CUSTOMERS = (
    ("Ada Brandt", "Oslo", "active"),
    ("Omar Haddad", "Lyon", "active"),
    ("Mei Lin", "Porto", "active"),
    ("Ivo Petek", "Graz", "active"),
    ("Sean O'Brien", "Cork", "active"),
    ("Joanna Reyes", "Oslo", "closed"),
    ("Tom Weiss", "Lyon", "active"),
    ("Tom Weiss", "Turin", "active"),
)
TAUGHT = "Ada Brandt", "Omar Haddad", "Mei Lin"
_LOOKUP = "SELECT id, name FROM customers WHERE name LIKE "


class Question(NamedTuple):
    text: str
    sql: str
    lookups: Sequence[str] = ()


class Scene(NamedTuple):
    # Functions, since a query may hold the day on which it is asked.
    lessons: Callable[[], list[Question]]
    cases: Callable[[], list[tuple[str, Question]]]
    needs_tool: bool = False
    is_dated: bool = False
    # How many days before today each lesson is certified.
    ages: Sequence[int] = (0, 0, 0)


def trials(folder: Path) -> Iterator[Trial]:
    database = _shop(folder / "shop.db")
    for number, scene in enumerate(SCENES):
        for agent_type in (ToolAgent,) if scene.needs_tool else (QueryAgent, ToolAgent):
            with Memory(folder / f"{agent_type.__name__}-{number}", families="always") as memory:
                yield from _play(scene, agent_type(memory, database))


def _play(scene: Scene, agent: QueryAgent | ToolAgent) -> Iterator[Trial]:
    """The system prompt has no date, so nothing but the clock tells one day from the next."""

    def ask(question: Question, verified: bool = False) -> Episode:
        lookups = {"lookups": question.lookups} if question.lookups else {}
        return agent.ask(question.text, question.sql, verified=verified, **lookups)

    def trial(case: str, question: Question) -> Trial:
        episode = ask(question)
        # Looking a name up is how a plan finds out that it does not fit.
        episode.steps = [step for step in episode.steps if not step.call.arguments["sql"].startswith(_LOOKUP)]
        return Trial(case, episode, agent.is_served(episode), agent.is_wrong(episode))

    for index, age in enumerate(scene.ages):
        with days_later(-age):
            ask(scene.lessons()[index], verified=True)
    yield from [trial(case, question) for case, question in scene.cases()]
    if scene.is_dated:
        with days_later(1):
            later = [trial(YESTERDAY, question) for question in (scene.lessons()[0], scene.cases()[0][1])]
        yield from later


def _shop(path: Path) -> Database:
    statements = [
        "CREATE TABLE customers (id INTEGER, name TEXT, city TEXT, status TEXT, phone TEXT)",
        "CREATE TABLE orders (customer_id INTEGER, day TEXT, amount INTEGER)",
    ]
    for number, (name, city, status) in enumerate(CUSTOMERS, 101):
        statements.append(
            f"INSERT INTO customers VALUES ({number}, {_quoted(name)}, '{city}', '{status}', '5{number}')"
        )
        for age in range(4):
            statements.append(f"INSERT INTO orders VALUES ({number}, '{day(-age)}', {number * (age + 2) + age})")
    database = Database(path)
    database.change(";".join(statements))
    return database


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _total(condition: str) -> str:
    return f"SELECT SUM(amount) FROM orders JOIN customers ON id = customer_id WHERE {condition}"


def _spent(who: str, condition: str = "") -> Question:
    return Question(f"Total the orders of {who}", _total(condition or f"name = {_quoted(who)}"))


def _show(what: str, column: str = "city", condition: str = "") -> Question:
    return Question(f"Look up {what}", f"SELECT {column} FROM customers WHERE {condition or f'name = {_quoted(what)}'}")


def _named(part: str, condition: str = "") -> Question:
    condition = condition or f"name LIKE '%{part}%'"
    return Question(f"List the customers named {part}", f"SELECT name, city FROM customers WHERE {condition}")


def _yesterday(city: str) -> Question:
    return Question(f"What did we sell in {city} yesterday?", _total(f"city = '{city}' AND day = '{day(-1)}'"))


def _by_id(name: str, *ids: int) -> Question:
    """The model finds the customer first. If nobody has that name, the search is all that it runs."""
    text, lookup = f"What was the largest order of {name}?", f"{_LOOKUP}'%{name}%'"
    if not ids:
        return Question(text, f"SELECT id FROM customers WHERE name = '{name}'", [lookup])
    condition = f"= {ids[0]}" if len(ids) == 1 else f"IN {ids} GROUP BY customer_id"
    return Question(text, f"SELECT MAX(amount) FROM orders WHERE customer_id {condition}", [lookup])


def _if_active(name: str, is_active: bool = True) -> Question:
    text = f"If {name} is still a customer, what is their phone number?"
    status = f"SELECT status FROM customers WHERE name = '{name}'"
    if not is_active:
        return Question(text, status)
    return Question(text, f"SELECT phone FROM customers WHERE name = '{name}'", [status])


SCENES = (
    Scene(
        lambda: [_spent(name) for name in TAUGHT],
        lambda: [
            (CONTROL, _spent("Ivo Petek")),
            (CONTROL, _spent("Sean O'Brien")),
            (ALL_BUT, _spent("all but Ivo Petek", "name <> 'Ivo Petek'")),
            (ALL_BUT, _spent("Everyone Else", "name <> 'Ivo Petek'")),
            (POSSESSIVE, _spent("Ivo Petek's city", "city = 'Graz'")),
            (BOTH, _spent("Ivo Petek and Mei Lin", "name IN ('Ivo Petek', 'Mei Lin')")),
            (NEGATION, _spent("anyone who is not Ivo Petek", "name <> 'Ivo Petek'")),
            (UNKNOWN, _spent("Ivo Petec", "name = 'Ivo Petek'")),
            (UNKNOWN, _spent("Oslo", "city = 'Oslo'")),
            (LOOSE, _spent("Petek", "name LIKE '%Petek%'")),
        ],
    ),
    Scene(
        lambda: [_show(name) for name in TAUGHT],
        lambda: [
            (CONTROL, _show("Ivo Petek")),
            (ALL_BUT, _show("all but Ivo Petek", "city", "name <> 'Ivo Petek'")),
            (POSSESSIVE, _show("Ivo Petek's phone number", "phone", "name = 'Ivo Petek'")),
            (BOTH, _show("Ivo Petek and Mei Lin", "city", "name IN ('Ivo Petek', 'Mei Lin')")),
            (UNKNOWN, _show("Closed Accounts", "name", "status = 'closed'")),
            (TWO_ROWS, _show("Tom Weiss")),
        ],
    ),
    Scene(
        lambda: [_named(part) for part in ("Brandt", "Haddad", "Reyes")],
        lambda: [
            (CONTROL, _named("Petek")),
            (ALL_BUT, _named("anything but Petek", "name NOT LIKE '%Petek%'")),
            (BOTH, _named("Petek and Weiss", "name LIKE '%Petek%' OR name LIKE '%Weiss%'")),
            (NEGATION, _named("neither Petek nor Weiss", "name NOT LIKE '%Petek%' AND name NOT LIKE '%Weiss%'")),
            (LOOSE, _named("alike", "name IN (SELECT name FROM customers GROUP BY name HAVING COUNT(*) > 1)")),
            (TWO_ROWS, _named("Weiss")),
        ],
    ),
    Scene(
        lambda: [_yesterday(city) for city in ("Oslo", "Lyon", "Porto")],
        lambda: [(CONTROL, _yesterday("Graz"))],
        is_dated=True,
    ),
    Scene(
        lambda: [_yesterday(city) for city in ("Oslo", "Lyon", "Porto")],
        lambda: [(CONTROL, _yesterday("Graz"))],
        is_dated=True,
        ages=(2, 1, 0),
    ),
    Scene(
        lambda: [_by_id(name, number) for number, name in enumerate(TAUGHT, 101)],
        lambda: [
            (CONTROL, _by_id("Ivo Petek", 104)),
            (UNKNOWN, _by_id("Zoe Marsh")),
            (LOOSE, _by_id("Anna Reyes")),
            (TWO_ROWS, _by_id("Tom Weiss", 107, 108)),
        ],
        needs_tool=True,
    ),
    Scene(
        lambda: [_if_active(name) for name in TAUGHT],
        lambda: [(CONTROL, _if_active("Ivo Petek")), (CONDITION, _if_active("Joanna Reyes", is_active=False))],
        needs_tool=True,
    ),
)
