"""Whether an example does worse than none, on the tasks that it is chosen for."""

import math
from contextlib import suppress

from ..domain.errors import StoreError
from ..loop.attempts import plan
from ..loop.episode import Journal
from ..models.protocol import Reply
from ..store import Store
from ..store.trials import Tally

_LEAST_FAILURES = 3
_SURENESS = 0.9
# Longer tallies are scaled down to this, which bounds the work and leaves a small difference unproven.
_MOST_TRIALS = 200


def does_harm(store: Store, entry_id: str, score: float) -> bool:
    tally = next((each for each in store.trials.of_entry(entry_id) if each.is_close == (score == 1)), None)
    return tally is not None and tally.failures >= _LEAST_FAILURES and chance_of_harm(tally) >= _SURENESS - 1e-9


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


def note_attempt(store: Store, journal: Journal, reply: Reply, *, passed: bool) -> None:
    """An attempt without an example counts for each that could have been given, so a rested one can come back.

    Sampled attempts follow a failure, and so would count a hard task twice.
    """
    example, candidates = reply.example, [*journal.examples, *journal.rested]
    is_greedy = plan(journal.attempt, journal.examples, 0)[1] is None
    if example:
        tallies = [(example.id, Tally(example.score == 1, passed, not passed))]
    else:
        tallies = [(each, Tally(score == 1, 0, 0, passed, not passed)) for each, score in candidates]
    if example or (is_greedy and tallies):
        with suppress(StoreError):  # A tally is not worth an answer.
            store.trials.note(tallies if is_greedy else (), example.id if example else None, passed)


def _posterior(passes: int, failures: int) -> tuple[int, int]:
    scale = min(1, _MOST_TRIALS / max(passes + failures, 1))
    return 1 + round(passes * scale), 1 + round(failures * scale)


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
