"""The report as one page that loads nothing and runs nothing. Its plots are SVG, and every value is escaped."""

from dataclasses import dataclass
from importlib.resources import files

import jinja2

from ...text.invisible import spelled_out
from .phrases import ARMS, GROUPS, against_bare, counted, paid_back, percent
from .report import Report
from .summary import Group

_SHOWN_CHARACTERS = 4_000


@dataclass(frozen=True)
class _Race:
    """The running total of a cost, bare and with memory, up to twice the point where they meet."""

    tasks: int
    start: float
    bare: float
    memory: float
    meeting: int | None

    @property
    def top(self) -> float:
        return max(self.bare, self.memory) or 1


def page(report: Report) -> str:
    pages = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined)
    pages.filters |= {"percent": percent, "counted": counted, "number": _number, "text": _text}
    template = pages.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    phrases = {"ARMS": ARMS, "GROUPS": GROUPS, "against_bare": against_bare, "paid_back": paid_back}
    return template.render(report=report, race=_race, **phrases)


def _race(group: Group, unit: str) -> _Race:
    bare, payback = group.arms["bare"], group.payback[unit]
    each = (bare.wall_seconds if unit == "seconds" else bare.prefilled_tokens + bare.generated_tokens) / group.tasks
    tasks = max(group.tasks, 2 * (payback.tasks or 0))
    return _Race(
        tasks, payback.cost, each * tasks, payback.cost + (each - payback.saved_per_task) * tasks, payback.tasks
    )


def _number(value: float | None) -> str:
    return "no counter" if value is None else f"{value:,.1f}" if isinstance(value, float) else f"{value:,}"


def _text(value: str, most: int = _SHOWN_CHARACTERS) -> str:
    cut = value if len(value) <= most else f"{value[:most]}\u2026"
    return spelled_out(cut)
