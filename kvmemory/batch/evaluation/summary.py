"""Adds up the scored tasks. Those that the store already had are never mixed with the new ones."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ...domain.results import Usage
from ...knowledge.prices import Prices
from ...knowledge.stats import read_stats
from ...store import Store
from ...util import intervals
from .scores import Arm, Attempt, Scored


@dataclass(frozen=True)
class Building:
    """What the memory cost. Tokens are prefilled and generated ones, of whichever model did the work."""

    found_entries: int
    # Nothing is known of what these cost.
    supplied_entries: int
    solving_tokens: int
    solving_seconds: float
    # On tasks that `learn` left unsolved.
    vain_tokens: int
    vain_seconds: float
    state_tokens: int
    state_seconds: float
    tokens: int
    seconds: float


@dataclass(frozen=True)
class Share:
    tasks: int
    correct: int


@dataclass(frozen=True)
class Totals:
    correct: int
    # Neither passed nor failed, as when the token limit cut the reply off.
    undecided: int
    accuracy: float
    interval: tuple[float, float]
    routes: dict[str, Share]
    given_an_example: int
    grafted_tokens: int
    prefilled_tokens: int
    generated_tokens: int
    forward_passes: int
    wall_seconds: float
    cpu_seconds: float
    joules: float | None


@dataclass(frozen=True)
class Paired:
    """Against the bare arm. Wins and losses are lines of the file."""

    wins: list[int]
    losses: list[int]
    difference: float
    interval: tuple[float, float]
    p_value: float


@dataclass(frozen=True)
class Payback:
    cost: float
    saved_per_task: float
    # After this many tasks like these, the savings have covered the cost. None if no saving is shown.
    tasks: int | None


@dataclass(frozen=True)
class Group:
    tasks: int
    arms: dict[Arm, Totals]
    against_bare: dict[Arm, Paired]
    # In "tokens" and in "seconds".
    payback: dict[str, Payback]


def building_cost(store: Store, namespace: str, scored: Sequence[Scored]) -> Building:
    found, supplied, tokens, seconds = store.entries.costs(namespace)
    counts, late = Counter(store.counters.read(namespace)), sum((row.state for row in scored), Usage())
    built = read_stats(store, namespace, None, Prices(None))
    vain = int(counts["vain_tokens"]), counts["vain_seconds"]
    state = built.state_tokens + late.prefilled_tokens, built.state_seconds + late.seconds
    total = tokens + vain[0] + state[0], seconds + vain[1] + state[1]
    return Building(found, supplied, tokens, seconds, *vain, *state, *total)


def groups(scored: Sequence[Scored], building: Building) -> dict[str, Group]:
    parted = {"new": [row for row in scored if not row.stored_as], "stored": [e for e in scored if e.stored_as]}
    return {name: _group(tasks, building) for name, tasks in parted.items() if tasks}


def _group(scored: Sequence[Scored], building: Building) -> Group:
    arms = {arm: _totals([row.arms[arm] for row in scored]) for arm in scored[0].arms}
    bare, memory, count = arms["bare"], arms["memory"], len(scored)
    saved_tokens = bare.prefilled_tokens + bare.generated_tokens - memory.prefilled_tokens - memory.generated_tokens
    saved_seconds = [row.arms["bare"].cost.wall_seconds - row.arms["memory"].cost.wall_seconds for row in scored]
    payback = {
        "tokens": _payback(building.tokens, saved_tokens / count),
        "seconds": _payback(building.seconds, fmean(saved_seconds), intervals.margin_of_mean(saved_seconds)),
    }
    return Group(count, arms, {arm: _paired(scored, arm) for arm in arms if arm != "bare"}, payback)


def _totals(attempts: Sequence[Attempt]) -> Totals:
    correct, usage = sum(attempt.correct for attempt in attempts), sum((attempt.usage for attempt in attempts), Usage())
    taken, passed = (
        Counter(attempt.route for attempt in attempts),
        Counter(attempt.route for attempt in attempts if attempt.correct),
    )
    joules = [attempt.cost.joules for attempt in attempts if attempt.cost.joules is not None]
    return Totals(
        correct=correct,
        undecided=sum(attempt.is_undecided for attempt in attempts),
        accuracy=correct / len(attempts),
        interval=intervals.of_rate(correct, len(attempts)),
        routes={route: Share(count, passed[route]) for route, count in taken.most_common()},
        given_an_example=sum(attempt.example_id is not None for attempt in attempts),
        grafted_tokens=usage.grafted_tokens,
        prefilled_tokens=usage.prefilled_tokens,
        generated_tokens=usage.generated_tokens,
        forward_passes=usage.forward_passes,
        wall_seconds=sum(attempt.cost.wall_seconds for attempt in attempts),
        cpu_seconds=sum(attempt.cost.cpu_seconds for attempt in attempts),
        joules=sum(joules) if len(joules) == len(attempts) else None,
    )


def _paired(scored: Sequence[Scored], arm: Arm) -> Paired:
    wins = [row.line for row in scored if row.arms[arm].correct > row.arms["bare"].correct]
    losses = [row.line for row in scored if row.arms[arm].correct < row.arms["bare"].correct]
    won, lost, count = len(wins), len(losses), len(scored)
    interval = intervals.of_difference(won, lost, count)
    return Paired(wins, losses, (won - lost) / count, interval, intervals.chance(won, lost))


def _payback(cost: float, saved: float, noise: float = 0.0) -> Payback:
    return Payback(cost, saved, math.ceil(cost / saved) if saved > noise else None)
