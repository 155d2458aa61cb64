"""Whether an example does worse than none, on the tasks that it is chosen for.

Each entry has a record of the greedy attempts that had it as their example, and of those that could have had it and had
none. After three failures or more, it rests while there is a 90% chance that it does worse than none, from uniform
priors. With nothing known of the bare model, that takes eight failures and no pass. Tasks that differ from its own only
in their values have a separate record. A resting entry still replays.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from ..domain.errors import StoreError
from ..domain.results import Example
from ..store import Store
from ..store.trials import Tally

_LEAST_FAILURES = 3
_SURENESS = 0.9
# Longer tallies are scaled down to this, which bounds the work and leaves a small difference unproven.
_MOST_TRIALS = 200


class Candidate(NamedTuple):
    """An entry that could be a task's example."""

    id: str
    score: float
    calls_only: bool = False

    @classmethod
    def of(cls, example: Example) -> "Candidate":
        return cls(example.id, example.score, example.calls_only)


def note_trial(
    store: Store,
    namespace: str,
    example: Example | None,
    candidates: Iterable[Candidate],
    *,
    is_greedy: bool,
    passed: bool,
) -> None:
    """An attempt without an example counts for each that could have been given, so a rested one can come back.

    Sampled attempts follow a failure, and so would count a hard task twice.
    """
    if example:
        tallies = [(example.id, Tally(example.score == 1, passes=passed, failures=not passed))]
    else:
        tallies = [
            (candidate.id, Tally(candidate.score == 1, bare_passes=passed, bare_failures=not passed))
            for candidate in candidates
        ]
    if example or (is_greedy and tallies):
        with suppress(StoreError):  # A tally is not worth an answer.
            store.trials.note(namespace, tallies if is_greedy else (), example.id if example else None, passed)


def does_harm(store: Store, entry_id: str, score: float) -> bool:
    for tally in store.trials.of_entry(entry_id):
        if tally.is_close == (score == 1):
            return tally.failures >= _LEAST_FAILURES and chance_of_harm(tally) >= _SURENESS - 1e-9
    return False


def chance_of_harm(tally: Tally) -> float:
    """That its true rate of passing is below the bare model's, if every pair of rates was equally likely before."""
    own_passes, own_failures = _posterior(tally.passes, tally.failures)
    passes, failures = _posterior(tally.bare_passes, tally.bare_failures)
    return sum(
        math.exp(
            _log_beta(own_passes + more, own_failures + failures)
            - _log_beta(1 + more, failures)
            - _log_beta(own_passes, own_failures)
        )
        / (failures + more)
        for more in range(passes)
    )


def _posterior(passes: int, failures: int) -> tuple[int, int]:
    scale = min(1, _MOST_TRIALS / max(passes + failures, 1))
    return 1 + round(passes * scale), 1 + round(failures * scale)


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
