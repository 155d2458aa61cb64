"""The command that shows what the memory has saved."""

from typing import Any

import click

from ..domain.errors import InputError
from ..knowledge.stats import Shadow, Stats
from ..memory import Memory
from . import display, options

_MOST_CAUSES = 5
_MOST_DAYS = 31


def _prices(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    prices = {}
    for spelled in given:
        model, _, rates = spelled.rpartition("=")
        try:
            numbers = [float(rate) for rate in rates.split(",")]
        except ValueError:
            numbers = []
        if len(numbers) not in (2, 3):
            raise InputError(f"--price is {spelled!r}. Write it as gpt-4o=2.5,10 or gpt-4o=2.5,10,1.25.")
        prices[model.strip()] = dict(zip(["input", "output", "cached"], numbers, strict=False))
    return prices


@click.command()
@click.option("--since", metavar="WHEN", help="A span such as 7d or 2w, or a date. Its whole day in UTC counts.")
@click.option(
    "--price",
    "prices",
    multiple=True,
    metavar="[MODEL=]IN,OUT[,CACHED]",
    callback=_prices,
    help="Your price for a million tokens of input, output and cached input. May be repeated.",
)
@options.with_memory
def stats(memory: Memory, json: bool, since: str | None, prices: dict[str, Any]) -> None:
    """Show the routes taken, and the model calls, tokens, seconds and money saved.

    Savings are of this namespace, and are net, so they may be negative. They are measured against a bare agent, which
    makes one attempt with no example, no verifier and no stored state. A call counts under its last attempt's route.

    A replay saves what the first attempt on that task took without its example, less its own time. A family's answer
    saves the same, by the cheapest of its entries that a model found. Where all of those were supplied, no model was
    timed on the task, so the call is counted and saves nothing.

    A graft, text or cold call saves what its first attempt took without its example, less all that the call spent. So
    examples, retries, recall and the verifier are costs, and a graft saves what it covers of the system prompt, the
    tools or a document. A hosted model counts only whole prompts, so its example is given its share of the characters,
    and none of the seconds.

    The totals also take off the prefill that was spent on building state, at a deposit or by warm.

    Money is in US dollars, from the prices that come with genai-prices, unless --price gives yours.
    """
    counted = memory.stats(since, prices=prices)
    if json:
        display.as_json(counted)
        return
    _show_routes(counted)
    if days := list(counted.days.items())[-_MOST_DAYS:]:
        rows = [
            (
                day,
                sum(route.calls for route in period.routes.values()),
                period.saved_calls,
                period.saved_tokens,
                period.saved_seconds,
                _money(period.money),
                _money(period.saved_money),
            )
            for day, period in days
        ]
        display.table(["day", "calls", "model calls saved", "tokens saved", "seconds saved", "spent", "saved"], rows)
    if counted.misses:
        display.table(["why the model was asked", "calls"], list(counted.misses.items())[:_MOST_CAUSES])
    if counted.short_grafts:
        shorts = [(code, *vars(short).values()) for code, short in counted.short_grafts.items()]
        display.table(["why a graft fell short", "calls", "example tokens", "grafted"], shorts)
    _show_shadow(counted.shadow)
    _show_totals(counted)


def _show_routes(counted: Stats) -> None:
    rows = [
        (
            name,
            route.calls,
            route.passed,
            route.prefilled_tokens,
            route.generated_tokens,
            route.seconds,
            route.saved_calls,
            route.saved_tokens,
            route.saved_seconds,
            _money(route.saved_money),
        )
        for name, route in counted.routes.items()
    ]
    saved = [f"{what} saved" for what in ("calls", "tokens", "seconds", "money")]
    display.table(["route", "calls", "passed", "prefilled", "generated", "seconds", *saved], rows)


def _show_shadow(shadow: Shadow) -> None:
    named = shadow.routes | {f"family {family_id}": agreement for family_id, agreement in shadow.families.items()}
    if rows := [(name, one.checked, one.agreed, f"{one.at_least:.1%}") for name, one in named.items()]:
        display.table(["shadow", "checked", "agreed", "at least, with 95% confidence"], rows)


def _show_totals(counted: Stats) -> None:
    shadow = counted.shadow
    unmeasured = f"{counted.unmeasured_replays:,} replays of supplied solutions, or of ones from an earlier release"
    could_save = f"{shadow.saved_calls:,} model calls, {shadow.saved_tokens:,} tokens, {_money(shadow.saved_money)}"
    display.facts(
        [
            ("since", counted.since),
            ("entries", counted.entries),
            ("documents", counted.documents or None),
            ("stored state", f"{counted.state_bytes:,} of {counted.disk_budget:,} bytes, in all namespaces"),
            ("saved", f"{counted.saved_tokens:,} tokens, {counted.saved_seconds:,.2f} seconds"),
            ("money", f"{_money(counted.saved_money)} saved, {_money(counted.money)} spent"),
            ("shadow could save", could_save if shadow.routes else None),
            ("spent on state", f"{counted.state_tokens:,} tokens, {counted.state_seconds:,.2f} seconds"),
            ("not counted", unmeasured if counted.unmeasured_replays else None),
            ("no price", f"{', '.join(counted.unpriced)}. Give yours with --price." if counted.unpriced else None),
        ]
    )


def _money(amount: float) -> str:
    return f"{amount:,.2f}" if abs(amount) >= 1 or not amount else f"{amount:.{4 if abs(amount) >= 0.001 else 6}f}"
