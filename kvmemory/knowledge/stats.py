"""Counts the work that was done and the work that was spared. Every figure comes from a timed run."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import get_args

from ..domain.entry import Entry
from ..domain.errors import StoreError
from ..domain.results import Result, Route, Usage
from ..store import Store

logger = logging.getLogger("kvmemory")


@dataclass(frozen=True)
class RouteStats:
    calls: int
    passed: int
    grafted_tokens: int
    prefilled_tokens: int
    generated_tokens: int
    forward_passes: int
    seconds: float
    saved_tokens: int
    saved_seconds: float


@dataclass(frozen=True)
class Stats:
    entries: int
    routes: dict[str, RouteStats]
    # Those of the routes, less what building state took.
    saved_tokens: int
    saved_seconds: float
    # Replays of solutions on which no bare attempt was measured, such as supplied ones. They save nothing here.
    unmeasured_replays: int
    # What the memory cost: prefill that built state at deposit, or ahead.
    state_tokens: int
    state_seconds: float
    documents: int = 0
    # These two are of the whole store.
    state_bytes: int = 0
    disk_budget: int = 0


class Ledger:
    """Savings are against a bare agent, which makes one attempt with no example. They may be negative."""

    def __init__(self, store: Store, namespace: str, began_at: float = math.inf) -> None:
        self._store, self._namespace, self._began_at = store, namespace, began_at

    def replayed(self, result: Result, entry: Entry) -> None:
        if entry.bare_tokens is not None:
            self._add(_counts(result, entry.bare_tokens, entry.bare_seconds - result.usage.seconds))
        else:
            self._add(_counts(result, 0, 0) | {"unmeasured_replays": 1})

    def computed(self, result: Result, evidence: Sequence[Entry]) -> None:
        """A family's answer is taken to save what the cheapest of the model's own solutions in it cost."""
        if costs := [(entry.bare_tokens, entry.bare_seconds) for entry in evidence if entry.bare_tokens]:
            tokens, seconds = min(costs)
            self._add(_counts(result, tokens, seconds - result.usage.seconds))
        else:
            self._add(_counts(result, 0, 0))

    def tried_in_vain(self, usage: Usage) -> None:
        self._add({"vain_tokens": usage.computed_tokens, "vain_seconds": usage.seconds})

    def generated(self, result: Result, bare: Usage) -> None:
        self._add(
            _counts(result, bare.computed_tokens - result.usage.computed_tokens, bare.seconds - result.usage.seconds)
        )

    def built_state(self, usage: Usage) -> None:
        self._add({"state_tokens": usage.prefilled_tokens, "state_seconds": usage.seconds})

    def read(self) -> Stats:
        self._store.counters.settle()
        with self._store.reading():
            counts = defaultdict(float, self._store.counters.read(self._namespace))
            entries = self._store.entries.count(self._namespace)
            documents, (used, budget) = self._store.documents.count(self._namespace), self._store.states.usage()
        routes = {
            route: RouteStats(*(field.type(counts[f"{route}.{field.name}"]) for field in fields(RouteStats)))  # type: ignore[operator]
            for route in get_args(Route)
            if route not in ("family", "text") or counts[f"{route}.calls"]
        }
        return Stats(
            entries=entries,
            routes=routes,
            saved_tokens=sum(route.saved_tokens for route in routes.values()) - int(counts["state_tokens"]),
            saved_seconds=sum(route.saved_seconds for route in routes.values()) - counts["state_seconds"],
            unmeasured_replays=int(counts["unmeasured_replays"]),
            state_tokens=int(counts["state_tokens"]),
            state_seconds=counts["state_seconds"],
            documents=documents,
            state_bytes=used,
            disk_budget=budget,
        )

    def _add(self, counts: dict[str, float]) -> None:
        try:
            self._store.counters.add(self._namespace, counts, self._began_at)
        except StoreError as error:  # An answer in hand is worth more than its tally.
            logger.warning("This call is missing from the statistics. %s", error)


def _counts(result: Result, saved_tokens: int, saved_seconds: float) -> dict[str, float]:
    """By the fields of RouteStats."""
    counts = {
        "calls": 1,
        "passed": int(bool(result.verdict)),
        "saved_tokens": saved_tokens,
        "saved_seconds": saved_seconds,
    }
    return {f"{result.route}.{name}": value for name, value in (counts | vars(result.usage)).items() if value}
