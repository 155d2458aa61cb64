"""Real questions to a course database, by Finegan-Dollak and others (2018), asked again with other values.

For each query, some questions are certified. Their wordings are then filled with the values of its other questions, and
asked with no verifier. A query counts as known once three questions with different values are certified. Last, the
certified questions are repeated, before and after one UPDATE.
"""

import json
import random
import re
import sqlite3
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kvmemory import Memory

from . import advising_database, report
from .agent import Episode
from .sql_agents import Database, QueryAgent, ToolAgent

CERTIFIED, REFILLED, REPEATED = 4, 2, 100
UPDATE = "UPDATE COURSE SET NAME = NAME || ' II' WHERE COURSE_ID % 4 = 0"


class Question(NamedTuple):
    wording: str
    values: dict[str, str]
    sql: str

    @property
    def text(self) -> str:
        return re.sub(r"\b[a-z]+\d\b", lambda name: self.values.get(name[0], name[0]), self.wording)


def measure(options: Namespace, folder: Path) -> None:
    groups = _read(options.data / "advising.jsonl", random.Random(options.seed), options.share)
    database = Database(folder / "advising.db")
    queries = [question.sql for group in groups for question in group]
    advising_database.build(database.path, options.data / "advising_schema.csv", queries, options.seed)
    lessons, probes = _choose(groups, database)

    agents, costs, repeats = [], [], []
    for agent_type in QueryAgent, ToolAgent:
        with Memory(folder / agent_type.__name__, families="always") as memory:
            agent, bare = agent_type(memory, database), agent_type(None, database)
            learned = [agent.ask(question.text, question.sql, verified=True) for question in lessons]
            asked = _ask(agent, probes)
            agents.append(_summary(agent, learned, asked))
            costs.append([agent.name, "certified", *report.costs(_ask(bare, lessons), learned)])
            costs.append([agent.name, "new values", *report.costs(_ask(bare, probes), asked)])
            if options.explain:
                _explain(agent, asked)
            if agent_type is ToolAgent:
                repeats = _repeats(agent, database, lessons[:: max(1, len(lessons) // REPEATED)])
    served = "new values: no model wrote the query (must 85%, goal 98%)"
    report.table(["the agent", "questions passed", served, "no model call at all", "wrong (must 0)"], agents)
    report.table(["the agent", "questions", *report.COSTS], costs)
    report.table(["the same tasks again", "tasks", "no model wrote the query", "no model call", "wrong"], repeats)


def all_questions(data: Path) -> list[list[Question]]:
    """Those of each query."""
    groups = defaultdict(list)
    for row in map(json.loads, (data / "advising.jsonl").read_text().splitlines()):
        groups[row["template"]].append(Question(row["wording"], row["values"], row["sql"]))
    return list(groups.values())


def _read(path: Path, rng: random.Random, share: float) -> list[list[Question]]:
    """The questions of each query that has values, one for each set of values."""
    groups = defaultdict(dict)
    for row in map(json.loads, path.read_text().splitlines()):
        if row["values"]:
            question = Question(row["wording"], row["values"], row["sql"])
            groups[row["template"]].setdefault(frozenset(row["values"].items()), question)
    chosen = rng.sample(list(groups.values()), max(1, round(share * len(groups))))
    return [rng.sample(list(group.values()), min(len(group), CERTIFIED + REFILLED)) for group in chosen]


def _choose(groups: list[list[Question]], database: Database) -> tuple[list[Question], list[Question]]:
    """The questions to certify, and their wordings with other values. It prints what was left out."""
    lessons, probes, left_out = [], [], Counter()
    distinct = 0
    for group in groups:
        try:
            rows = {question.sql: database.rows(question.sql) for question in group}
        except sqlite3.OperationalError:
            left_out["do not run in SQLite"] += 1
            continue
        usable = [question for question in group if advising_database.has_answer(rows[question.sql])]
        split = max(3, len(usable) - REFILLED)
        taught, refilled = usable[:split], _refilled(usable[:split], usable[split:])
        if not refilled:
            left_out["have too few sets of values" if usable == group else "find no rows for too many values"] += 1
            continue
        lessons += taught
        probes += refilled
        distinct += sum(all(rows[probe.sql] != rows[lesson.sql] for lesson in taught) for probe in refilled)
    reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.most_common()) or "none"
    print(f"{len(groups) - left_out.total()} of {len(groups)} queries with values are used. Left out: {reasons}.")
    print(f"{report.share(distinct, len(probes))} new values find rows that no certified value finds.\n")
    return lessons, probes


def _refilled(taught: Sequence[Question], others: Sequence[Question]) -> list[Question]:
    """Each of the others in the wording of a taught question that names the same variables."""
    refilled = []
    for index, other in enumerate(others):
        wordings = [question.wording for question in taught if question.values.keys() == other.values.keys()]
        if wordings:
            refilled.append(other._replace(wording=wordings[index % len(wordings)]))
    return refilled


def _ask(agent: QueryAgent | ToolAgent, questions: Sequence[Question]) -> list[Episode]:
    return [agent.ask(question.text, question.sql) for question in questions]


def _summary(agent: QueryAgent | ToolAgent, learned: list[Episode], asked: list[Episode]) -> list[object]:
    right = [episode for episode in asked if not agent.is_wrong(episode)]
    return [
        agent.name,
        report.share(sum(episode.metadata["verdict"] == "pass" for episode in learned), len(learned)),
        report.share(sum(map(agent.is_served, right)), len(asked)),
        report.share(sum(not episode.model_calls for episode in right), len(asked)),
        sum(map(agent.is_wrong, learned + asked)),
    ]


def _repeats(agent: ToolAgent, database: Database, questions: Sequence[Question]) -> list[list[object]]:
    def row(label: str, episodes: list[Episode]) -> list[object]:
        unaided = sum(not episode.model_calls for episode in episodes)
        return [label, len(episodes), sum(map(agent.is_served, episodes)), unaided, sum(map(agent.is_wrong, episodes))]

    before = _ask(agent, questions)
    database.change(UPDATE)
    same, changed = [], []
    for earlier, later in zip(before, _ask(agent, questions), strict=True):
        (same if later.script.answer == earlier.script.answer else changed).append(later)
    return [row("Before the UPDATE", before), row("After it, same rows", same), row("After it, other rows", changed)]


def _explain(agent: QueryAgent | ToolAgent, episodes: list[Episode]) -> None:
    for episode in episodes:
        if agent.is_wrong(episode) or not agent.is_served(episode):
            report.explain(f"{'wrong' if agent.is_wrong(episode) else 'not served'}, {agent.name}", episode)
