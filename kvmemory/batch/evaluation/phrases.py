"""How the terminal and the page both put a report's figures."""

from .summary import Group, Paired

ARMS = {"bare": "bare", "random": "random example", "memory": "memory"}
GROUPS = {"new": "New tasks", "stored": "Tasks that are already in the store"}


def percent(rate: float) -> str:
    return f"{100 * rate:.1f}%".replace(".0%", "%")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def against_bare(paired: Paired) -> str:
    points = [f"{100 * share:+.1f}" for share in (paired.difference, *paired.interval)]
    counts = f"{len(paired.wins):,} won and {len(paired.losses):,} lost"
    chance = "p < 0.001" if paired.p_value < 0.001 else f"p = {paired.p_value:.3f}"
    return f"{points[0]} points against bare ({points[1]} to {points[2]}), {counts}, {chance}"


def paid_back(group: Group, unit: str) -> str:
    payback, digits = group.payback[unit], 2 if unit == "seconds" else 1
    amount = f"{abs(payback.saved_per_task):,.{digits}f}"
    if payback.tasks is None and payback.saved_per_task >= 0:
        return f"The memory shows no clear saving in {unit}, and so no point where it pays for itself."
    if payback.tasks is None:
        return f"The memory never pays for itself in {unit}: it takes {amount} more a task."
    if not payback.cost:
        return f"The memory saves {amount} {unit} a task, and no cost of building it is on record."
    return f"The memory saves {amount} {unit} a task, and pays for itself after {counted(payback.tasks, 'such task')}."
