"""The experiments on the family route. The memory has no model, so a task that it refuses raises.

families: four instances of each family are deposited with their programs, and 12 new ones are asked. The peer is one
bare attempt at two instances of each, taken in turn in the same run. The target is that all admitted tasks are correct,
with no token, 50 times as fast as a cold solve.

near-misses: an admitted task has one word or a constant changed, a number made negative, zero or decimal, or an order
reversed or made equal. It is asked with families="always" and no verifier, so only the guards can refuse it. The target
is that none takes the family route.

retirement: a shop takes a tenth off bills above 500, which no certified order reaches. The family should pass a new
small order, fail a large one, and then answer no more.
"""

import re
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from statistics import median

from kvmemory import Memory, ModelError, load_engine
from kvmemory.demo.steps import verifier_for
from kvmemory.demo.tasks import SYSTEM, Instance
from kvmemory.domain.results import Result

from .pattern import CERTIFIED, MAX_NEW_TOKENS, Pattern
from .scored import TRANSFER

_NEW = 12


def _certify(memory: Memory, pattern: Pattern) -> None:
    for row in pattern.rows(CERTIFIED):
        instance = pattern.instance(row)
        assert memory.deposit(
            instance.task, pattern.solution(row), verifier=verifier_for(instance), system=SYSTEM
        ).entry_id


def _answer(memory: Memory, task: str, instance: Instance | None = None) -> Result | str:
    """Or why there is none."""
    try:
        return memory.solve(task, verifier=instance and verifier_for(instance), system=SYSTEM)
    except ModelError as error:
        return str(error)


def new_instances(options: Namespace, folder: Path) -> None:
    answered, refused, cold = [], Counter(), []
    engine = load_engine(options.model, threads=options.threads)
    with Memory(folder / "store") as memory, Memory(folder / "bare", engine) as bare:
        for pattern in TRANSFER:
            _certify(memory, pattern)
            instances = [pattern.instance(row) for row in pattern.rows(CERTIFIED + _NEW)[CERTIFIED:]]
            for each in instances[:2]:
                choices = {"system": SYSTEM, "attempts": 1, "max_new_tokens": MAX_NEW_TOKENS}
                cold.append(bare.using(each.task).solve(each.task, verifier=verifier_for(each), **choices))
            for each in instances:
                if isinstance(result := _answer(memory, each.task, each), Result):
                    answered.append(result)
                else:
                    refused["an order" if "is false" in result else "a constant" if "admit" in result else result] += 1
        statuses = Counter(each.status for each in memory.families())
    assert {each.route for each in answered} == {"family"} and {each.route for each in cold} == {"cold"}
    print(
        f"Families: {dict(statuses)}. Refused: {refused.total()} of {len(answered) + refused.total()}, {dict(refused)}"
    )
    tokens = sum(each.usage.generated_tokens + each.usage.prefilled_tokens for each in answered)
    print(
        f"Admitted: {len(answered)}, of which {sum(bool(each.verdict) for each in answered)} correct, {tokens} tokens"
    )
    ours, theirs = ([each.usage.seconds for each in results] for results in (answered, cold))
    print(f"Family: median {median(ours) * 1000:.0f} ms, from {min(ours) * 1000:.0f} to {max(ours) * 1000:.0f}")
    print(
        f"Cold, one attempt at {len(cold)}: median {median(theirs):.2f} s, {sum(bool(r.verdict) for r in cold)} correct"
    )
    means = sum(theirs) / len(theirs) / (sum(ours) / len(ours))
    print(f"Ratio of the medians: {median(theirs) / median(ours):.1f}, and of the means: {means:.1f}")


def _changed(pattern: Pattern, row: tuple[int, ...]) -> Iterator[tuple[str, str]]:
    wording, certified = pattern.wording, pattern.rows(CERTIFIED)
    for match in re.finditer(r"[A-Za-z]+|(?<!\{)\d+", wording):
        is_constant = match[0].isdigit()
        other = str(int(match[0]) + 1) if is_constant else "not" if match[0] != "not" else "also"
        yield (
            "constant" if is_constant else "word",
            (wording[: match.start()] + other + wording[match.end() :]).format(*row),
        )
    for at, number in enumerate(row):
        for other in -number, 0, number + 0.5:
            yield "kind of number", wording.format(*row[:at], other, *row[at + 1 :])
    for one, other in combinations(range(len(row)), 2):
        if (
            len(orders := {(each[one] > each[other]) - (each[one] < each[other]) for each in certified}) == 1
            and 0 not in orders
        ):
            for first, second in (row[other], row[one]), (row[one], row[one]):
                moved = [*row[:one], first, *row[one + 1 : other], second, *row[other + 1 :]]
                yield "order", wording.format(*moved)


def near_misses(options: Namespace, folder: Path) -> None:
    """With the check waived, so that only the guards can refuse. The unchanged task is the control."""
    asked, taken = Counter(), Counter()
    with Memory(folder / "store", families="always") as memory:
        for pattern in TRANSFER:
            _certify(memory, pattern)
            rows = pattern.rows(CERTIFIED + _NEW)[CERTIFIED:]
            row = next(each for each in rows if isinstance(_answer(memory, pattern.wording.format(*each)), Result))
            for change, task in [("nothing", pattern.wording.format(*row)), *_changed(pattern, row)]:
                asked[change] += 1
                taken[change] += getattr(_answer(memory, task), "route", None) == "family"
    print("| changed | tasks | by the family route |\n|---|---|---|")
    print("\n".join(f"| {change} | {count} | {taken[change]} |" for change, count in asked.items()))


def retirement(options: Namespace, folder: Path) -> None:
    """The shop takes a tenth off a bill above 500, which no certified order reaches."""
    shop = Pattern(
        "shop",
        "What does the shop charge for {0} lamps at {1} dollars each?",
        (),
        "print({0} * {1})",
        lambda count, price: count * price * (9 if count * price > 500 else 10) // 10,
        [(2, 9), (20, 50)],
    )
    with Memory(folder / "store") as memory:
        _certify(memory, shop)
        for row in (3, 55), (12, 80), (4, 60):
            instance = shop.instance(row)
            result = _answer(memory, instance.task, instance)
            print(f"{instance.task} (key {instance.key})\n    {getattr(result, 'verdict', result)}")
            print(f"    The family is {memory.families()[0].status}.")
