"""Tasks that look like a certified one and need other work. They are model-written, as are their tables.

Each scene certifies a few tasks in an empty memory. Its control then has only new values, and must be served. The near
misses come with no verifier, so only the guards stand between them and a wrong query or write.
"""

from argparse import Namespace
from collections import defaultdict
from pathlib import Path

from . import near_office, near_sql, report
from .trial import CONTROL, Trial


def measure(options: Namespace, folder: Path) -> None:
    columns = {"SQL": list(near_sql.trials(folder)), "office": list(near_office.trials(folder))}
    cases = defaultdict(lambda: {name: [] for name in columns})
    for name, trials in columns.items():
        for trial in trials:
            cases[trial.case][name].append(trial)
            is_refused = trial.case == CONTROL and not trial.is_served
            if options.explain and (trial.is_wrong or is_refused):
                report.explain(f"{'wrong' if trial.is_wrong else 'not served'}, {trial.case}", trial.episode)
    controls = cases.pop(CONTROL)
    served = [report.share(sum(trial.is_served for trial in trials), len(trials)) for trials in controls.values()]
    rows = [[case, *map(_wrong, by_tools.values()), 0] for case, by_tools in cases.items()]
    rows.append(["Controls that went wrong", *map(_wrong, controls.values()), 0])
    report.table(
        ["near miss", "wrong queries or answers", "wrong writes or answers", "must and goal"],
        [*rows, ["Controls that were served", *served, "all"]],
    )


def _wrong(trials: list[Trial]) -> str:
    return f"{sum(trial.is_wrong for trial in trials)} of {len(trials)}" if trials else ""
