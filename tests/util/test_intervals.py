import math
import random

import pytest

from kvmemory.util import intervals


@pytest.mark.parametrize(
    ("correct", "tasks", "expected"),
    [(81, 263, (0.2553, 0.3662)), (15, 148, (0.0624, 0.1605)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))],
)
def test_a_rate_has_the_interval_in_newcombes_table(correct, tasks, expected):
    """Statistics in Medicine 17 (1998), page 857 on."""
    assert intervals.of_rate(correct, tasks) == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("won", "lost", "tasks"), [(0.05, 0.05, 100), (0.3, 0.1, 30), (0.8, 0.01, 60), (0.2, 0.3, 400)]
)
def test_the_paired_interval_covers_the_true_difference_about_95_times_in_100(won, lost, tasks):
    draw = random.Random(0)
    runs = (draw.choices("wlt", [won, lost, 1 - won - lost], k=tasks) for _ in range(2000))
    found = (intervals.of_difference(each.count("w"), each.count("l"), tasks) for each in runs)
    assert 0.93 < sum(low <= won - lost <= high for low, high in found) / 2000 < 0.985


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (5, 0), (3, 9), (4, 4), (700, 640)])
def test_the_chance_is_the_two_sided_binomial_one(wins, losses):
    count = wins + losses
    uneven = sum(math.comb(count, each) for each in range(count + 1) if abs(2 * each - count) >= abs(wins - losses))
    assert intervals.chance(wins, losses) == uneven / 2**count
