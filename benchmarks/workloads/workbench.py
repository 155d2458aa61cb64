"""WorkBench's tasks in one shuffled pass from an empty memory, which may propose writes.

The tables are reset for each task. The verifier passes an episode whose writes are those of the published answer.
"""

import random
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from kvmemory import Memory

from . import report
from .agent import Episode, ScriptedAgent
from .office import WRITES, Office, system_prompt
from .workbench_kinds import KINDS, TODAY, Kind
from .workbench_tasks import Task, read_office, read_tasks


def has_right_writes(episode: Episode) -> bool:
    made = [step.call for step in episode.steps if step.call.tool in WRITES]
    return Counter(made) == Counter(call for call in episode.script.calls if call.tool in WRITES)


def wrong_writes(episode: Episode) -> int:
    """Those that the memory proposed and the answer lacks."""
    proposed = Counter(call for call in episode.proposed if call.tool in WRITES)
    return (proposed - Counter(episode.script.calls)).total()


def measure(options: Namespace, folder: Path) -> None:
    office = read_office(options.data / "workbench")
    every_kind = [kind for kinds in KINDS.values() for kind in kinds]
    rng = random.Random(options.seed)
    tasks = read_tasks(options.data / "workbench", office)
    rng.shuffle(tasks)
    chosen = rng.sample(every_kind, max(1, round(options.share * len(every_kind))))
    tasks = [task for task in tasks if task.kind in chosen]

    bare = _one_pass(None, office, tasks)
    with Memory(folder / "memory", families="always", plan_writes=True) as memory:
        remembering = _one_pass(memory, office, tasks)
    if options.explain:
        for task, episode in zip(tasks, remembering, strict=True):
            if _is_wrong(episode) or episode.chosen:
                report.explain(f"{'wrong' if _is_wrong(episode) else 'not served'}, {task.kind.name}", episode)

    def of(kinds: Sequence[Kind], arm: list[Episode]) -> list[Episode]:
        return [episode for task, episode in zip(tasks, arm, strict=True) if task.kind in kinds]

    def row(name: str, kinds: Sequence[Kind]) -> list[object]:
        episodes = of(kinds, remembering)
        return [name, _served(episodes), sum(map(wrong_writes, episodes)), *report.costs(of(kinds, bare), episodes)]

    plain = [kind for kind in chosen if kind.is_plain]
    rows = [row(kind.name + "*" * kind.is_plain, [kind]) for kind in every_kind if kind in chosen]
    report.table(
        ["kind (* is plain)", "no model call chose a tool", "wrong writes", *report.COSTS],
        [*rows, row("**plain**", plain), row("**all**", chosen)],
    )
    report.table(
        ["measure", "result", "must", "goal"],
        [
            ["Tasks in which no model call chose a tool", _served(remembering), "15%", "50%"],
            ["The same, of the plain kinds", _served(of(plain, remembering)), "40%", ""],
            ["Tasks with no model call at all", sum(not episode.model_calls for episode in remembering), "", ""],
            ["Wrong writes by a plan", sum(map(wrong_writes, remembering)), 0, 0],
            ["Tasks that ended with other writes or another last message", sum(map(_is_wrong, remembering)), 0, 0],
        ],
    )


def _one_pass(memory: Memory | None, office: Office, tasks: Sequence[Task]) -> list[Episode]:
    agent = ScriptedAgent(memory, system_prompt(TODAY), office.tools)
    episodes = []
    for task in tasks:
        office.reset()
        episodes.append(agent.run(task.script, verifier=lambda *_: has_right_writes(agent.episode)))
    return episodes


def _is_wrong(episode: Episode) -> bool:
    return not has_right_writes(episode) or episode.answer != episode.script.answer


def _served(episodes: Sequence[Episode]) -> str:
    return report.share(sum(not episode.chosen and has_right_writes(episode) for episode in episodes), len(episodes))
