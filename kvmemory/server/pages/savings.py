"""The page of net savings, routes by day and shadow's agreement."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, get_args

from fastapi import Query, Response

from ...domain.results import Route
from ...knowledge.stats import Period
from .charts import chart
from .visit import Visitor, page_router

router = page_router()

SPANS = 7, 30, 90, 366
_ROUTES = get_args(Route)


@router.get("/savings")
def savings(visit: Visitor, days: Annotated[int, Query(ge=1, le=SPANS[-1])] = 30) -> Response:
    today = datetime.fromtimestamp(visit.memory.resources.store.now(), UTC).date()
    dates = [str(today - timedelta(back)) for back in reversed(range(days))]
    stats = visit.memory.stats(dates[0])

    def by_day(values: Callable[[Period], Mapping[str, float]]) -> dict[str, Mapping[str, float]]:
        return {day: values(stats.days[day]) if day in stats.days else {} for day in dates}

    is_priced = any(period.money or period.saved_money for period in stats.days.values())
    return visit.page(
        "savings",
        stats=stats,
        days=days,
        spans=SPANS,
        calls=_calls(stats),
        rows=[(day, period, _calls(period)) for day, period in reversed(stats.days.items())],
        money=_money,
        tokens_chart=chart(by_day(lambda period: {"saved": period.saved_tokens}), _short, 1),
        money_chart=chart(by_day(lambda period: {"saved": period.saved_money}), _money, 0.01) if is_priced else None,
        routes_chart=chart(by_day(_calls), _short, 1),
        wordings={one: family.task for family in visit.memory.families() for one in family.ids}
        if stats.shadow.families
        else {},
    )


def _calls(period: Period) -> dict[str, int]:
    return {route: period.routes[route].calls if route in period.routes else 0 for route in _ROUTES}


def _short(number: float) -> str:
    for size, mark in (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if abs(number) >= size:
            return f"{round(number / size, 1):g}{mark}"
    return f"{number:.0f}"


def _money(amount: float) -> str:
    return f"{amount:,.4f}" if 0 < abs(amount) < 0.01 else f"{amount:,.2f}"
