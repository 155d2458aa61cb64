"""Advising's questions with no answer key: a scripted model that is wrong one time in ten, and a scripted reviewer.

The only verifier is `Sql(database)`, which shows that a query runs and certifies nothing. After each twentieth of the
stream the reviewer decides the first five things that `pending` lists, which makes 100 decisions. The reviewer knows
the right query, approves or corrects an answer by that, and approves any family whose entries are all right.

One stream has each question once. The other draws as many from the same wordings by Zipf's law, each with the values of
any question of its query, as a product's traffic has favourites.
"""

import random
import re
import sqlite3
from argparse import Namespace
from collections import Counter
from pathlib import Path

from kvmemory.verifiers import Sql

from kvmemory import Memory

from . import advising_database, report
from .advising import Question, all_questions
from .agent import ScriptedAgent
from .script import Script, canonical
from .sql_agents import Database

DECISIONS, ROUNDS, WRONG = 100, 20, 0.1


def measure(options: Namespace, folder: Path) -> None:
    rng = random.Random(options.seed)
    groups = all_questions(options.data)
    groups = rng.sample(groups, max(2, round(options.share * len(groups))))
    database = Database(folder / "advising.db")
    queries = [question.sql for group in groups for question in group]
    advising_database.build(database.path, options.data / "advising_schema.csv", queries, options.seed)
    groups = [group for group in groups if _runs(database, group[0].sql)]
    once = [question for group in groups for question in group]
    rng.shuffle(once)
    streams = {"each question once": once, "with favourites": _with_favourites(groups, once, rng)}
    rows = [[name, *_run(folder / name, database, stream, rng, options.explain)] for name, stream in streams.items()]
    header = ["questions", "the model was wrong", "decisions", "calls saved", "for each decision", "wrong ones served"]
    report.table(["the stream", *header], rows)


def _runs(database: Database, sql: str) -> bool:
    try:
        database.rows(f"EXPLAIN {sql}")
    except sqlite3.OperationalError:
        return False
    return True


def _with_favourites(groups: list[list[Question]], ranked: list[Question], rng: random.Random) -> list[Question]:
    group_of = {id(question): group for group in groups for question in group}
    stream = []
    for drawn in rng.choices(ranked, [1 / rank for rank in range(1, len(ranked) + 1)], k=len(ranked)):
        others = [other for other in group_of[id(drawn)] if other.values.keys() == drawn.values.keys()]
        stream.append(rng.choice(others)._replace(wording=drawn.wording))
    return stream


def _run(store: Path, database: Database, stream: list[Question], rng: random.Random, explain: bool) -> list[object]:
    # The data gives a few questions two different queries. Either counts as right.
    right: dict[str, list[str]] = {}
    for question in stream:
        right.setdefault(question.text, []).append(canonical(question.sql))
    counts: Counter[str] = Counter()
    with Memory(store, review=True) as memory:
        agent = ScriptedAgent(memory, f"Reply with one SQLite query.\n\n{database.schema}")
        verifier = Sql(database.path, timeout=0.2)
        for number, question in enumerate(stream, 1):
            is_wrong = rng.random() < WRONG
            said = _mistake(question, stream, rng) if is_wrong else question.sql
            episode = agent.run(Script(question.text, [], said), verifier=verifier, attempts=1)
            if episode.model_calls:
                counts["mistakes"] += is_wrong
            else:
                counts["saved"] += 1
                if canonical(episode.answer) not in right[question.text]:
                    counts["wrong"] += 1
                    if explain:
                        report.explain("wrong", episode)
            if number * ROUNDS // len(stream) > (number - 1) * ROUNDS // len(stream):
                counts["decisions"] += sum(_decide(memory, right) for _ in range(DECISIONS // ROUNDS))
    saved = counts["saved"]
    each = f"{saved / counts['decisions']:.1f}"
    return [
        len(stream),
        counts["mistakes"],
        counts["decisions"],
        report.share(saved, len(stream)),
        each,
        counts["wrong"],
    ]


def _mistake(question: Question, stream: list[Question], rng: random.Random) -> str:
    """A query that runs: with one number off, or that of another question."""
    off = re.sub(r"(?<== )\d+", lambda number: str(int(number[0]) + 1), question.sql, count=1)
    while off == question.sql or rng.random() < 0.5:
        if (other := rng.choice(stream).sql) != question.sql:
            return other
    return off


def _decide(memory: Memory, right: dict[str, list[str]]) -> int:
    for item in memory.pending(1):
        if item.family:
            is_right = all(canonical(one.output) in right[one.task] for one in item.family.evidence)
            (memory.approve if is_right else memory.reject)(item, by="reviewer")
        elif canonical(item.answer) in right[item.task]:
            memory.approve(item, by="reviewer")
        else:
            memory.reject(item, by="reviewer", correction=right[item.task][0])
        return 1
    return 0
