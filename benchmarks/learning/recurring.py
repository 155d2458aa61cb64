"""The experiments in which tasks come back: the very same ones, or new instances with nothing but a verifier.

recurrence: the first eight tasks that the bare model fails in three attempts get their supplied programs. The target is
that all are then correct, with no token. This shows that the memory keeps what it is given, and says nothing of
transfer.

stream: twenty rounds each have one new instance of each of ten families, so the quarters are equally hard, and no task
is a replay. The target is that accuracy rises and tokens fall, from the first quarter to the last.
"""

import random
from argparse import Namespace
from collections import Counter
from pathlib import Path

from kvmemory import Memory, load_engine
from kvmemory.demo.steps import verifier_for
from kvmemory.demo.tasks import SYSTEM, Instance
from kvmemory.domain.results import Result, Usage

from .pattern import MAX_NEW_TOKENS
from .scored import STREAM, TRANSFER

_RECURRING, _STREAM_TASKS = 8, 200


def _solve(memory: Memory, instance: Instance) -> Result:
    return memory.solve(instance.task, verifier=verifier_for(instance), system=SYSTEM, max_new_tokens=MAX_NEW_TOKENS)


def _empty(options: Namespace, folder: Path) -> Memory:
    memory = Memory(folder / "store", load_engine(options.model, threads=options.threads))
    assert not memory.namespaces(), f"This experiment begins with an empty store. Remove {folder}."
    return memory


def recurrence(options: Namespace, folder: Path) -> None:
    failed, before, tried = [], Usage(), 0
    with _empty(options, folder) as memory:
        for pattern in TRANSFER:
            instance, tried = pattern.instance(row := pattern.rows(1)[0]), tried + 1
            if not (result := _solve(memory.using(pattern.name), instance)).verdict:
                failed.append((instance, pattern.solution(row)))
                before += result.usage
            if len(failed) == _RECURRING:
                break
        for instance, solution in failed:
            memory.deposit(instance.task, solution, verifier=verifier_for(instance), system=SYSTEM)
        again = [_solve(memory, instance) for instance, _ in failed]
    after = sum((each.usage for each in again), Usage())
    print(f"Bare, {len(failed)} of {tried} tasks fail three attempts, which take {before}.")
    print(f"Once certified, {sum(bool(each.verdict) for each in again)} are correct, which takes {after}.")
    print(f"Routes: {dict(Counter(each.route for each in again))}")


def stream(options: Namespace, folder: Path) -> None:
    """Each round has one new instance of each family, in a new order, so the quarters are equally hard."""
    rounds, draw = _STREAM_TASKS // len(STREAM), random.Random(0)
    solved: list[tuple[Instance, Result]] = []
    with _empty(options, folder) as memory:
        for number in range(rounds):
            for pattern in draw.sample(STREAM, len(STREAM)):
                instance = pattern.instance(pattern.rows(rounds)[number])
                solved.append((instance, result := _solve(memory, instance)))
                print(len(solved), instance.kind, result.route, result.verdict.status, result.usage, flush=True)
        print(f"\nFamilies: {[(each.task, each.status) for each in memory.families()]}")
        print(f"Never solved: {sorted({each.name for each in STREAM} - {i.kind for i, r in solved if r.verdict})}\n")
    print("| quarter | correct | generated a task | prefilled a task | by family | by graft | cold | replays |")
    print("|---|---|---|---|---|---|---|---|")
    for quarter in range(4):
        results = [result for _, result in solved[quarter * len(solved) // 4 : (quarter + 1) * len(solved) // 4]]
        usage, passed = sum((each.usage for each in results), Usage()), Counter(r.route for r in results if r.verdict)
        tokens = (f"{each / len(results):.0f}" for each in (usage.generated_tokens, usage.prefilled_tokens))
        routes = (passed[each] for each in ("family", "graft", "cold", "replay"))
        cells = quarter + 1, f"{passed.total()} of {len(results)}", *tokens, *routes
        print(f"| {' | '.join(map(str, cells))} |")
