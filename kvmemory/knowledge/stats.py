"""Reads the ledger's counts back, and prices them."""

import re
import reprlib
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import UTC, date, datetime, timedelta
from functools import cache
from typing import Any, get_args

from ..domain.errors import InputError
from ..domain.results import Route
from ..store import Store
from ..util import intervals
from .ledger import DAY, SHADOW
from .prices import Prices

Since = str | date | timedelta | float

_ROUTES = get_args(Route)
_SPAN = re.compile(r"([0-9]{1,6}) ?([hdw])")
_HOURS = {"h": 1, "d": 24, "w": 168}


@dataclass(frozen=True)
class RouteStats:
    # Of the memory, and of the model.
    calls: int
    passed: int
    grafted_tokens: int
    prefilled_tokens: int
    generated_tokens: int
    forward_passes: int
    seconds: float
    saved_tokens: int
    saved_seconds: float
    model_calls: int
    saved_calls: int
    # In US dollars, or in the currency of the prices that were given.
    money: float
    saved_money: float


@dataclass(frozen=True)
class Period:
    routes: dict[str, RouteStats]
    # Those of the routes, less what building state took.
    saved_tokens: int
    saved_seconds: float
    saved_calls: int
    money: float
    saved_money: float


@dataclass(frozen=True)
class Agreement:
    checked: int
    agreed: int
    # The lower end of Wilson's 95% interval for the true share.
    at_least: float


@dataclass(frozen=True)
class Shadow:
    routes: dict[str, Agreement]
    # By their ids, with those that still need an approval.
    families: dict[str, Agreement]
    # What the hits that agreed would have saved.
    saved_calls: int
    saved_tokens: int
    saved_money: float


@dataclass(frozen=True)
class ShortGrafts:
    calls: int
    # Their examples' tokens, and those of them that were grafted.
    example_tokens: int
    grafted_tokens: int


@dataclass(frozen=True)
class Stats(Period):
    entries: int
    # Replays of solutions on which no bare attempt was measured, such as supplied ones. They save nothing here.
    unmeasured_replays: int
    # What the memory cost: prefill that built state at deposit, or ahead.
    state_tokens: int
    state_seconds: float
    documents: int
    # These two are of the whole store.
    state_bytes: int
    disk_budget: int
    shadow: Shadow
    # The first day that counts, and the figures of each. Days are in UTC, and spelled as 2026-12-31.
    since: str | None
    days: dict[str, Period] = field(default_factory=dict)
    # How often each cause was why the model was asked, the commonest first.
    misses: dict[str, int] = field(default_factory=dict)
    # The models that have no price, and so are missing from the money.
    unpriced: list[str] = field(default_factory=list)
    # By the code of the cause: grafts whose state was rebuilt or computed, or that covered under 95% of their example.
    short_grafts: dict[str, ShortGrafts] = field(default_factory=dict)


def read_stats(store: Store, namespace: str, since: Since | None, prices: Prices) -> Stats:
    first_day = None if since is None else _first_day(since, store)
    store.counters.settle()
    with store.reading():
        counters = store.counters
        stored = counters.read(namespace, DAY + first_day, f"{DAY}~") if first_day else counters.read(namespace)
        entries, documents = store.entries.count(namespace), store.documents.count(namespace)
        used, budget = store.states.usage()
    days, unpriced = _by_day(stored, prices)
    total: defaultdict[str, float] = defaultdict(float)
    for counts in days.values():
        for name, value in counts.items():
            total[name] += value
    agreements = {name: _agreement(total, name) for name in _under(total, "checked/")}
    return Stats(
        **vars(_period(total)),
        entries=entries,
        unmeasured_replays=int(total["unmeasured_replays"]),
        state_tokens=int(total["state_tokens"]),
        state_seconds=total["state_seconds"],
        documents=documents,
        state_bytes=used,
        disk_budget=budget,
        shadow=Shadow(
            routes={name: agreement for name, agreement in agreements.items() if name in _ROUTES},
            families={name: agreement for name, agreement in agreements.items() if name not in _ROUTES},
            saved_calls=int(total[f"{SHADOW}.saved_calls"]),
            saved_tokens=int(total[f"{SHADOW}.saved_tokens"]),
            saved_money=total[f"{SHADOW}.saved_money"],
        ),
        since=first_day,
        days={day: _period(counts) for day, counts in sorted(days.items()) if day},
        misses=_under(total, "miss/"),
        unpriced=sorted(unpriced),
        short_grafts={
            code: ShortGrafts(*(int(total[f"short/{member.name}/{code}"]) for member in fields(ShortGrafts)))
            for code in _under(total, "short/calls/")
        },
    )


def _by_day(stored: dict[str, float], prices: Prices) -> tuple[dict[str, defaultdict[str, float]], set[str]]:
    """With money in place of the tokens to be priced, and the models that have no price. Undated ones are under ""."""
    days: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    rates_of, unpriced = cache(prices.of), set()
    for name, value in stored.items():
        day, name = name.removeprefix(DAY).split("/", 1) if name.startswith(DAY) else ("", name)
        if not name.startswith(("spent/", "saved/")):
            days[day][name] += value
            continue
        account, route, kind, model = name.split("/", 3)
        if (rates := rates_of(model, day)) is None:
            unpriced.add(model)
        else:
            days[day][f"{route}.{'money' if account == 'spent' else 'saved_money'}"] += value * rates.get(kind, 0)
    return days, unpriced


def _period(counts: defaultdict[str, float]) -> Period:
    members: Any = fields(RouteStats)
    routes = {
        route: RouteStats(*(member.type(counts[f"{route}.{member.name}"]) for member in members))
        for route in _ROUTES
        if route not in ("family", "text") or counts[f"{route}.calls"]
    }
    return Period(
        routes=routes,
        saved_tokens=sum(route.saved_tokens for route in routes.values()) - int(counts["state_tokens"]),
        saved_seconds=sum(route.saved_seconds for route in routes.values()) - counts["state_seconds"],
        saved_calls=sum(route.saved_calls for route in routes.values()),
        money=sum(route.money for route in routes.values()),
        saved_money=sum(route.saved_money for route in routes.values()),
    )


def _under(counts: dict[str, float], prefix: str) -> dict[str, int]:
    """The greatest first."""
    found = Counter(
        {name.removeprefix(prefix): int(value) for name, value in counts.items() if name.startswith(prefix)}
    )
    return dict(found.most_common())


def _agreement(counts: defaultdict[str, float], name: str) -> Agreement:
    checked, agreed = int(counts[f"checked/{name}"]), int(counts[f"agreed/{name}"])
    return Agreement(checked, agreed, intervals.of_rate(agreed, checked)[0])


def _first_day(since: Since, store: Store) -> str:
    """The day in which that moment falls."""
    moment: object = since
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(moment, str):
            span = _SPAN.fullmatch(text := moment.strip().lower())
            parse = datetime.fromisoformat if len(text) > 10 else date.fromisoformat
            moment = timedelta(hours=int(span[1]) * _HOURS[span[2]]) if span else parse(text.upper())
        if isinstance(moment, timedelta):
            moment = store.now() - abs(moment.total_seconds())
        if isinstance(moment, datetime):
            moment = moment.timestamp()
        # A small number is more likely to be meant as days than as a second of 1970.
        if isinstance(moment, int | float) and not (isinstance(since, int | float) and 0 < since < 10**6):
            moment = datetime.fromtimestamp(max(moment, 0), UTC).date()
        if isinstance(moment, date):
            return moment.isoformat()
    raise InputError(f"since is {reprlib.repr(since)}. Give a span such as '7d' or '2w', a date, or a time.")
