"""Shows an evaluation, and the audit of one, at the terminal."""

from ..batch.evaluation.manifest import Rerun
from ..batch.evaluation.phrases import ARMS, GROUPS, against_bare, counted, paid_back, percent
from ..batch.evaluation.report import Report
from ..batch.evaluation.summary import Group, Totals
from . import display

_MOST_LINES = 30


def show_report(report: Report) -> None:
    for name, group in report.groups.items():
        display.say(f"{GROUPS[name]}: {group.tasks:,}", "bold")
        if name == "stored":
            lines = [task.line for task in report.tasks if task.stored_as]
            display.say(f"They show recall, and not transfer. Their lines are {_lines(lines)}.")
        _show_group(group)
    cost = report.building
    unknown = f" That leaves out writing {counted(cost.supplied_entries, 'supplied solution')}." * bool(
        cost.supplied_entries
    )
    display.say(f"Building the memory took {cost.tokens:,} tokens and {cost.seconds:,.1f} seconds.{unknown}")


def _show_group(group: Group) -> None:
    columns = [_column(totals, group.tasks) for totals in group.arms.values()]
    display.table(
        ["", *map(ARMS.__getitem__, group.arms)], ([n, *(column[n] for column in columns)] for n in columns[0])
    )
    for arm, paired in group.against_bare.items():
        lost = f" Lost on lines: {_lines(paired.losses)}." * bool(paired.losses)
        display.say(f"{ARMS[arm].capitalize()}: {against_bare(paired)}.{lost}")
    for unit in group.payback:
        display.say(paid_back(group, unit))
    display.say()


def _column(totals: Totals, tasks: int) -> dict[str, object]:
    fields = "grafted_tokens", "prefilled_tokens", "generated_tokens", "forward_passes", "wall_seconds"
    return {
        "correct": f"{totals.correct:,} of {tasks:,} ({percent(totals.accuracy)})",
        "95% interval": " to ".join(map(percent, totals.interval)),
        "undecided": totals.undecided,
        "by route": "\n".join(f"{name} {route.correct:,} of {route.tasks:,}" for name, route in totals.routes.items()),
        **{name.replace("_", " "): getattr(totals, name) for name in fields},
        "CPU seconds": totals.cpu_seconds,
        "joules": "no counter" if totals.joules is None else totals.joules,
    }


def _lines(lines: list[int]) -> str:
    return ", ".join(map(str, lines[:_MOST_LINES])) + " and others" * (len(lines) > _MOST_LINES)


def show_rerun(rerun: Rerun) -> None:
    for difference in rerun.differences:
        display.say(
            f"DIFFERENT: {difference.what}"
            + (f" at line {difference.line}, in the arm {difference.arm}" if difference.arm else "")
        )
    skipped = f" {counted(rerun.without_model, 'answer')} needed no model." * bool(rerun.without_model)
    display.say(f"{rerun.equal:,} of {rerun.compared:,} calls have the manifest's input, logits and output.{skipped}")
