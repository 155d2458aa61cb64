"""Whether examples pay: 800 tasks of 250 kinds, with families off, one attempt each and a verifier.

A kind is one of Advising's wordings with a course number, and every task has a new number. The model is scripted, and a
token is four characters. Each stream runs with no examples, with one wherever there is one, and with the default.
"""

import random
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from kvmemory import Memory
from kvmemory.loop import Ask, CallerModel, Conversation, Reply, Settings

from . import report
from .advising import Question, all_questions

TASKS, KINDS = 800, 250
SYSTEM = "Reply with one SQLite query for the course database. " * 6


class Task(NamedTuple):
    kind: int
    text: str
    sql: str
    is_first: bool
    luck: float


class Model(NamedTuple):
    name: str
    # From the task, its place in the stream, and whether it has an example of its own kind.
    is_right: Callable[[Task, int, bool], bool]
    is_seeded: bool = False


MODELS = [
    Model("always right", lambda task, at, helped: True),
    Model("right only with an example of its kind, which is supplied", lambda task, at, helped: helped, True),
    Model("the same, but right at a kind's first sight", lambda task, at, helped: helped or task.is_first),
    Model("needs one for a fifth of the kinds", lambda task, at, helped: helped or task.kind % 5 > 0, True),
    Model("wrong one time in ten, whatever it is shown", lambda task, at, helped: task.luck > 0.1),
    Model("always right, then from task 400 on needs one", lambda task, at, helped: helped or at < TASKS // 2, True),
]


def measure(options: Namespace, folder: Path) -> None:
    rng = random.Random(options.seed)
    questions = (question for group in all_questions(options.data) for question in group)
    usable = {one.wording: one for one in questions if "number0" in one.values}
    kinds = rng.sample(list(usable.values()), KINDS)
    drawn = [*range(KINDS), *rng.choices(range(KINDS), k=TASKS - KINDS)]
    rng.shuffle(drawn)
    tasks = [
        Task(kind, *_instance(kinds[kind], 1000 + at), drawn.index(kind) == at, rng.random())
        for at, kind in enumerate(drawn)
    ]
    rows = []
    for number, model in enumerate(MODELS):
        (bare, bare_tokens), (best, all_tokens), (passed, tokens) = (
            _run(folder / f"{number}-{examples}", kinds, tasks, model, examples) for examples in (0, 1, "auto")
        )
        kept = f"{(passed - bare) / (best - bare):.1%}" if best > bare else ""
        costs = (f"{spent / bare_tokens - 1:+.1%}" for spent in (all_tokens, tokens))
        rows.append([model.name, bare, best, passed, kept, *costs])
    header = ["right: `examples=0`", "`examples=1`", "default", "gain kept", "input: `examples=1`", "default"]
    report.table(["the model", *header], rows)


def _instance(kind: Question, number: int) -> tuple[str, str]:
    text = kind._replace(values=kind.values | {"number0": str(number)}).text
    return text, kind.sql.replace(f" {kind.values['number0']} ", f" {number} ")


def _run(store: Path, kinds: list[Question], tasks: list[Task], model: Model, examples: object) -> tuple[int, int]:
    """How many were right, and the tokens of input."""
    seeds = {_instance(kind, 999): number for number, kind in enumerate(kinds)}
    kind_of = {text: number for (text, _), number in seeds.items()} | {task.text: task.kind for task in tasks}
    passed = tokens = 0
    with Memory(store, families="off", examples=examples) as memory:
        for text, sql in seeds if model.is_seeded else ():
            memory.deposit(text, sql, verifier=lambda task, solution: True, system=SYSTEM)
        for at, task in enumerate(tasks):

            def speak(ask: Ask, at: int = at, task: Task = task) -> Reply:
                nonlocal tokens
                shown = [message["content"] for message in ask.as_text()]
                tokens += (len(SYSTEM) + sum(map(len, shown))) // 4
                is_helped = len(shown) > 1 and kind_of[shown[0]] == task.kind
                return Reply.of(ask, task.sql if model.is_right(task, at, is_helped) else "SELECT 0")

            conversation = Conversation.of_task(task.text, SYSTEM)
            settings = Settings(verifier=lambda text, solution: solution != "SELECT 0", attempts=1)
            run = memory.runtime.begin(conversation, settings, CallerModel(speak))
            passed += bool(run.step(conversation.turns).finish().verdict)
    return passed, tokens
