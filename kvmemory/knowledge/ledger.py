"""Counts the work that was done and the work that was spared, by the day. Every figure comes from a timed run.

A counter's name is "day/", its date in UTC, "/", and one of these. Those with no day are from earlier releases.

    ROUTE.FIELD                      a field of RouteStats
    spent|saved/ROUTE/KIND/MODEL     tokens to be priced, by the kinds that a Bill has
    miss/CODE                        why the model was asked
    short/FIELD/CODE                 grafts that missed much of their example, by a field of ShortGrafts and the cause
    checked|agreed/ROUTE or FAMILY   shadow's comparisons. What it would have saved is under the route "shadow".
"""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ..domain.bills import Bill
from ..domain.causes import Cause, Why
from ..domain.entry import Entry
from ..domain.errors import StoreError
from ..domain.results import Result, Usage
from ..domain.review import Comparison
from ..store import Store
from ..store.counters import requiring, serving
from . import telemetry

logger = logging.getLogger("kvmemory")

DAY = "day/"
SHADOW = "shadow"
KINDS = "input", "cached", "output"
_SHORT = Why.GRAFT_SHORT, Why.STATE_REBUILT, Why.STATE_COMPUTED


class Ledger:
    """Savings are against a bare agent, which makes one attempt with no example. They may be negative."""

    def __init__(self, store: Store, namespace: str, began_at: float = math.inf, approvers: int = 1) -> None:
        self._store = store
        self._namespace = namespace
        self._began_at = began_at
        self._approvers = approvers

    def replayed(self, result: Result, entry: Entry) -> None:
        counts = _counts(result, entry)
        if entry.bare_tokens is None:
            counts["unmeasured_replays"] = 1
        self._add(counts, serving(entry.id, self._moment))

    def computed(self, result: Result, evidence: Sequence[Entry]) -> None:
        self._add(_counts(result, cheapest(evidence)))

    def generated(
        self, result: Result, bare: Usage, spent: Sequence[Bill], spared: Sequence[Bill], miss: Cause | None
    ) -> None:
        """`spared` is what the bare agent would have paid."""
        saved = bare.computed_tokens - result.usage.computed_tokens, bare.seconds - result.usage.seconds
        counts = _of_route(result, *saved, spent, spared)
        if miss:
            counts[f"miss/{miss.code}"] = 1
        for cause in result.causes:
            if cause.code in _SHORT and cause.because and "tokens" in cause.data:
                counts[f"short/calls/{cause.because.code}"] = 1
                counts[f"short/example_tokens/{cause.because.code}"] = cause.data["tokens"]
                counts[f"short/grafted_tokens/{cause.because.code}"] = cause.data["grafted"]
        self._add(counts)

    def compared(self, comparison: Comparison, spared: Sequence[Bill]) -> None:
        stand_in, counts = comparison.stand_in, defaultdict[str, float](float)
        for name in filter(None, [comparison.is_allowed and stand_in.route, stand_in.family]):
            counts[f"checked/{name}"] = 1
            counts[f"agreed/{name}"] = comparison.agrees
        if comparison.is_allowed and comparison.agrees:
            counts[f"{SHADOW}.saved_calls"] = len(spared)
            counts[f"{SHADOW}.saved_tokens"] = sum(bill.input + bill.output for bill in spared)
            _add_bills(counts, f"saved/{SHADOW}", spared)
        telemetry.count_comparison(comparison)
        self._add(counts)

    def tried_in_vain(self, usage: Usage) -> None:
        self._add({}, {"vain_tokens": usage.computed_tokens, "vain_seconds": usage.seconds})

    def built_state(self, usage: Usage) -> None:
        self._add({"state_tokens": usage.prefilled_tokens, "state_seconds": usage.seconds})

    @property
    def _moment(self) -> float:
        return self._began_at if 0 < self._began_at < math.inf else time.time()

    def _add(self, counts: dict[str, float], undated: dict[str, float] | None = None) -> None:
        day = time.strftime(f"{DAY}%Y-%m-%d/", time.gmtime(self._moment))
        dated = {day + name: value for name, value in counts.items() if value}
        dated |= requiring(self._approvers, self._moment)
        try:
            self._store.counters.add(self._namespace, dated | (undated or {}), self._began_at)
        except StoreError as error:  # An answer in hand is worth more than its tally.
            logger.warning("This call is missing from the statistics. %s", error)


def cheapest(evidence: Iterable[Entry]) -> Entry | None:
    """A family is taken to save what the cheapest of the model's own solutions in it cost."""
    measured = (entry for entry in evidence if entry.bare_tokens)
    return min(measured, key=lambda entry: (entry.bare_tokens, entry.bare_seconds), default=None)


def chief_cause(causes: Sequence[Cause]) -> Cause | None:
    """Of those that a search gave: the one at the root of the first that says more than that there was no entry."""
    cause = next((cause for cause in causes if cause.code is not Why.NO_ENTRY), next(iter(causes), None))
    while cause and cause.because and cause.because.code is not Why.RECORDED:
        cause = cause.because
    return cause


def _counts(result: Result, spared: Entry | None) -> defaultdict[str, float]:
    """Of an answer that took no model."""
    if spared is None or spared.bare_tokens is None:
        return _of_route(result, 0, 0, (), ())
    bills = [Bill(**bill) for bill in spared.bills]
    counts = _of_route(result, spared.bare_tokens, spared.bare_seconds - result.usage.seconds, (), bills)
    if not bills:  # An earlier release counted only its tokens.
        counts[f"{result.route}.saved_calls"] = 1
    return counts


def _of_route(
    result: Result, saved_tokens: int, saved_seconds: float, spent: Sequence[Bill], spared: Sequence[Bill]
) -> defaultdict[str, float]:
    route = result.route
    by_field = {
        "calls": 1,
        "passed": int(bool(result.verdict)),
        "model_calls": len(spent),
        "saved_calls": len(spared) - len(spent),
        "saved_tokens": saved_tokens,
        "saved_seconds": saved_seconds,
        **vars(result.usage),
    }
    counts = defaultdict(float, {f"{route}.{name}": value for name, value in by_field.items() if value})
    _add_bills(counts, f"spent/{route}", spent)
    _add_bills(counts, f"saved/{route}", spared)
    _add_bills(counts, f"saved/{route}", spent, sign=-1)
    telemetry.count_answer(route, len(spared) - len(spent), saved_tokens)
    return counts


def _add_bills(counts: defaultdict[str, float], prefix: str, bills: Iterable[Bill], sign: int = 1) -> None:
    for bill in bills:
        for kind in KINDS:
            counts[f"{prefix}/{kind}/{bill.model}"] += sign * getattr(bill, kind)
