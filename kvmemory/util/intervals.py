"""Intervals at 95%, for one rate, for the difference of two on the same tasks, and for a mean."""

import math
from collections.abc import Sequence
from statistics import NormalDist, stdev

_Z = NormalDist().inv_cdf(0.975)


def of_rate(correct: int, tasks: int) -> tuple[float, float]:
    """Wilson's score interval."""
    middle, spread = correct + _Z**2 / 2, _Z * math.sqrt(correct * (tasks - correct) / tasks + _Z**2 / 4)
    low, high = ((middle + sign * spread) / (tasks + _Z**2) for sign in (-1, 1))
    return low if correct else 0.0, high if correct < tasks else 1.0


def of_difference(wins: int, losses: int, tasks: int) -> tuple[float, float]:
    """Bonett and Price's adjusted Wald interval, which adds a win and a loss."""
    won, lost = (wins + 1) / (tasks + 2), (losses + 1) / (tasks + 2)
    spread = _Z * math.sqrt((won + lost - (won - lost) ** 2) / (tasks + 2))
    return max(won - lost - spread, -1.0), min(won - lost + spread, 1.0)


def margin_of_mean(values: Sequence[float]) -> float:
    return _Z * stdev(values) / math.sqrt(len(values)) if len(values) > 1 else 0.0


def chance(wins: int, losses: int) -> float:
    """McNemar's exact test: how often a fair coin would give a split this uneven."""
    count, ways, total = wins + losses, 1, 0
    for fewer in range(min(wins, losses) + 1):
        total, ways = total + ways, ways * (count - fewer) // (fewer + 1)
    return float(min(2 * total / 2**count, 1.0))
