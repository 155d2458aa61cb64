"""The geometry of a chart with a column for each day. Places are in per cent, so it fits any width."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

_MOST_STEPS = 4
# Of a day's width, between two columns.
_GAP = 0.2


@dataclass(frozen=True, kw_only=True)
class Bar:
    series: str
    is_negative: bool
    label: str
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True, kw_only=True)
class Chart:
    bars: list[Bar]
    # Each with its place and its label.
    lines: list[tuple[float, str]]
    days: list[tuple[float, str]]
    zero: float


def chart(days: Mapping[str, Mapping[str, float]], spelled: Callable[[float], str], least_step: float) -> Chart:
    """A day's values are stacked in their order, those above zero upwards and the others downwards."""
    highest = max(sum(max(value, 0) for value in values.values()) for values in days.values())
    lowest = min(sum(min(value, 0) for value in values.values()) for values in days.values())
    step = _round_step(max((highest - lowest) / _MOST_STEPS, least_step))
    first, last = math.floor(lowest / step), max(math.ceil(highest / step), int(lowest == 0))

    def place(value: float) -> float:
        return round(100 * (last - value / step) / (last - first), 2)

    width, bars = 100 / len(days), []
    for index, (day, values) in enumerate(days.items()):
        ends = {False: 0.0, True: 0.0}
        for series, value in values.items():
            if not value:
                continue
            start = ends[value < 0]
            ends[value < 0] += value
            top, bottom = sorted([place(start), place(start + value)])
            bar = Bar(
                series=series,
                is_negative=value < 0,
                label=f"{day}, {series}: {spelled(value)}",
                x=round((index + _GAP / 2) * width, 2),
                y=top,
                width=round((1 - _GAP) * width, 2),
                height=round(bottom - top, 2),
            )
            bars.append(bar)
    names = list(days)
    labelled = sorted({0, len(names) // 2, len(names) - 1})
    return Chart(
        bars=bars,
        lines=[(place(number * step), spelled(number * step)) for number in range(first, last + 1)],
        days=[(round((index + 0.5) * width, 2), names[index][5:]) for index in labelled],
        zero=place(0),
    )


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
