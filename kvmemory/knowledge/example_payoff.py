"""Whether examples pay, learned from first attempts that had one and from some that were left without.

One kind of task comes too seldom to show that, so the evidence is pooled in each scope. Examples that all but match
their task are pooled apart from looser ones. Within each, an entry is in one of three groups, by whether the model last
passed or failed its kind of task alone, or has not tried. A new entry takes over its example's group.

A group's examples are sent if they raise the pass rate or save tool calls. The other choice keeps a small share, and
older trials count for less, so that a change of model shows.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field

from ..domain.causes import Cause, Why
from ..domain.errors import StoreError
from ..domain.messages import calls_in
from ..domain.request import Request
from ..domain.results import Example
from ..domain.review import Trial
from ..store import Store
from ..store.labels import label
from ..store.shapes import Place
from ..util import records
from ..util.digest import digest

# So many are sent before any is left out.
_FIRST_SENT = 6
# Three, as they count once they have faded a little.
_LEAST_TRIALS = 2.5
_CLOSE = 0.9
_FADING = 1 - 1 / 400
# The share that is sent where examples do not pay, and that is left out where they do.
_IDLE = 0.01
_HELD_OUT = 0.02
# Below this rate of failures, or after so many passes in a row, the model has nothing to gain.
_LEAST_FAILURES = 0.05
_LONG_STREAK = 20
_WORTHWHILE = 0.1
# In standard errors.
_SURE = 2.0
_LABELS = {True: label("unaided"), False: label("aided")}


@dataclass
class _Arm:
    count: float = 0
    passes: float = 0
    # Over the passes: the calls beyond the example's own, and their squares.
    calls: float = 0
    squares: float = 0

    @property
    def scatter_of_calls(self) -> float:
        return self.squares - self.calls**2 / self.passes

    def fade(self) -> None:
        for name, value in vars(self).items():
            setattr(self, name, value * _FADING)


@dataclass
class _Group:
    sent: _Arm = field(default_factory=_Arm)
    bare: _Arm = field(default_factory=_Arm)
    # The latest passes in a row without an example.
    streak: int = 0
    # Whether the model calls tools without one, so that there may be calls to save.
    has_calls: bool = False

    @property
    def share_sent(self) -> float:
        sent, bare = self.sent, self.bare
        if self._saves_calls:
            return 1 - _HELD_OUT
        if self.has_calls and sent.count < _LEAST_TRIALS:
            return 0.75
        if bare.count >= _LEAST_TRIALS and (
            bare.passes > (1 - _LEAST_FAILURES) * bare.count or self.streak >= _LONG_STREAK
        ):
            return _IDLE
        if bare.passes == bare.count:  # Nothing has spoken for them yet.
            return 0.25
        # Each rate leans towards that of both together, so that a few trials show no difference.
        shared = (sent.passes + bare.passes + 1) / (sent.count + bare.count + 2)
        gain = (sent.passes + shared) / (sent.count + 1) - (bare.passes + shared) / (bare.count + 1)
        error = math.sqrt(shared * (1 - shared) * (1 / (sent.count + 1) + 1 / (bare.count + 1)))
        if gain > _SURE * error:
            return max(1 - _HELD_OUT * 2.0**self.streak, 0.5)
        if gain + error < _WORTHWHILE:
            return _IDLE
        return 0.75 if gain > _WORTHWHILE or shared < 0.5 else 0.2

    @property
    def _saves_calls(self) -> bool:
        sent, bare = self.sent, self.bare
        if min(sent.passes, bare.passes) < _LEAST_TRIALS:
            return False
        variance = (sent.scatter_of_calls + bare.scatter_of_calls + 1) / (sent.passes + bare.passes - 2)
        margin = _SURE * math.sqrt(variance * (1 / sent.passes + 1 / bare.passes))
        return bare.calls / bare.passes - sent.calls / sent.passes > max(margin, _WORTHWHILE)


@dataclass
class _Pool:
    trials: int = 0
    sent: int = 0
    groups: dict[str, _Group] = field(default_factory=dict)

    def group(self, is_unaided: bool | None) -> _Group:
        return self.groups.setdefault(str(is_unaided), _Group())


def plan_trial(store: Store, request: Request, example: Example, *, is_judged: bool) -> tuple[Trial, Cause | None]:
    """Whether to send the example, and why not. A call that nobody will judge gives no evidence, so it is no test."""
    scope = digest(Place.of(request).scope, example.score >= _CLOSE)
    with store.reading():
        pool = _pool(store, scope)
        is_unaided = next((value for value, mark in _LABELS.items() if store.labels.among(mark, [example.id])), None)
    share = pool.group(is_unaided).share_sent if pool.sent >= _FIRST_SENT else 1.0
    draw = int(digest(request.opening_key, pool.trials)[:8], 16) / 16**8 if is_judged else _IDLE
    trial = Trial(
        scope=scope,
        example=example.id,
        is_unaided=is_unaided,
        is_sent=draw < share,
        usual_calls=len(calls_in(example.turns)),
        is_judged=is_judged,
    )
    cause = Why.EXAMPLE_UNPAID if share == _IDLE else Why.EXAMPLE_HELD_OUT
    return trial, None if trial.is_sent else cause(entry=example.id)


def note_payoff(store: Store, namespace: str, trial: Trial, *, passed: bool, calls: int) -> None:
    if not trial.is_judged:
        return
    with suppress(StoreError), store.noting(namespace):  # A tally is not worth an answer.
        if store.entries.key_of(trial.example) is None:  # Its namespace may have been erased.
            return
        pool = _pool(store, trial.scope)
        group = pool.group(trial.is_unaided)
        group.sent.fade()
        group.bare.fade()
        arm, extra = group.sent if trial.is_sent else group.bare, calls - trial.usual_calls
        arm.count += 1
        arm.passes += passed
        arm.calls += extra * passed
        arm.squares += extra**2 * passed
        pool.trials += 1
        pool.sent += trial.is_sent
        if not trial.is_sent:
            group.streak = min(group.streak + 1, _LONG_STREAK) if passed else 0
            group.has_calls |= calls > 0
            note_unaided(store, trial.example, passed)
        store.trials.set_payoff(namespace, trial.scope, records.dump(pool))


def note_unaided(store: Store, entry_id: str, is_unaided: bool | None) -> None:
    if is_unaided is not None:
        store.labels.remove(entry_id, _LABELS[not is_unaided])
        store.labels.add(entry_id, [_LABELS[is_unaided]])


def _pool(store: Store, scope: str) -> _Pool:
    with suppress(ValueError):  # A damaged record starts again.
        return records.load(_Pool, store.trials.payoff(scope) or {})
    return _Pool()
