"""The two sandboxes side by side: their verdicts on HumanEval, and the time of a check and of a family's whole answer.

They take turns. Each of HumanEval's solutions also gets a seeded edit, on which the portable sandbox should give the
kernel's verdict. A family answers the new instances of the demo's six kinds, with Program(AnswerKey(...)) as its check.
In the kernel's sandbox those programs are plain, so they are run once more with a process each, as other programs are.
The last row has no sandbox at all: the program is run by exec, which shows what the memory itself takes.
"""

import argparse
import contextlib
import io
import json
import os
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from unittest.mock import patch

from common import machine
from kvmemory.verifiers import UnitTests
from wrong_edits import wrong_edits

from kvmemory import Memory
from kvmemory.demo.steps import verifier_for
from kvmemory.demo.tasks import KINDS
from kvmemory.sandbox import Limits, Run, run_python
from kvmemory.sandbox.limits import CHOICE
from kvmemory.sandbox.scratch import run_in_process

SANDBOXES = "kernel", "portable"


def bare(code: str, limits: Limits) -> Run:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, {})
    return Run(output.getvalue(), "", 0, None)


WAYS = {
    "kernel": ("kernel", run_python),
    "kernel, with a process each": ("kernel", run_in_process),
    "portable": ("portable", run_python),
    "no sandbox": ("kernel", bare),
}


def humaneval(path: Path) -> None:
    statuses, seconds, differing = defaultdict(Counter), defaultdict(list), []
    for row in map(json.loads, path.read_text("utf-8").splitlines()):
        tests, code = f"import random\nrandom.seed(0)\n{row['test']}", row["prompt"] + row["canonical_solution"]
        edits = [("edited", edited) for edited in wrong_edits(code, 1, row["task_id"])]
        for kind, solution in ("as published", code), *edits:
            verdicts = []
            for sandbox in SANDBOXES:
                os.environ[CHOICE] = sandbox
                began = time.perf_counter()
                verdicts.append(UnitTests(tests, entry_point=row["entry_point"], timeout=5)(row["prompt"], solution))
                seconds[kind, sandbox].append(time.perf_counter() - began)
                statuses[kind, sandbox][verdicts[-1].status] += 1
            if len({verdict.status for verdict in verdicts}) > 1:
                differing.append(f"{row['task_id']}, {kind}: " + " | ".join(map(str, verdicts)))
    print("| HumanEval | sandbox | pass | fail | undecided | median ms |\n|---|---|---|---|---|---|")
    for (kind, sandbox), counts in statuses.items():
        cells = " | ".join(str(counts[status]) for status in ("pass", "fail", "undecided"))
        print(f"| {kind} | {sandbox} | {cells} | {1000 * statistics.median(seconds[kind, sandbox]):.0f} |")
    print("\nWhere the two differ:", *differing or ["nowhere"], sep="\n", end="\n\n")


def families(rounds: int) -> None:
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, Memory(folder) as memory:
        for kind in KINDS:
            for numbers, instance in zip(kind.numbers[:3], kind.instances, strict=False):
                assert memory.deposit(instance.task, kind.program.format(*numbers), verifier=verifier_for(instance))
        for way, (sandbox, run) in [*WAYS.items()] * rounds:
            os.environ[CHOICE] = sandbox
            with patch("kvmemory.verifiers.program.run_python", run):
                for instance in [kind.instances[3] for kind in KINDS]:
                    began = time.perf_counter()
                    result = memory.solve(instance.task, verifier=verifier_for(instance))
                    seconds[way].append(time.perf_counter() - began)
                    assert result.route == "family" and result.verdict
    ours = statistics.median(seconds["kernel"])
    print("| a family's answer | answers | median ms | 90th percentile | times the first row |\n|---|---|---|---|---|")
    for way, taken in seconds.items():
        median, high = statistics.median(taken), statistics.quantiles(taken, n=10)[-1]
        print(f"| {way} | {len(taken)} | {1000 * median:.1f} | {1000 * high:.1f} | {median / ours:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "humaneval", type=Path, nargs="?", help="HumanEval, unpacked. Without it only families are run."
    )
    parser.add_argument("--rounds", type=int, default=30, help="how often each family is asked")
    options = parser.parse_args()
    if options.humaneval and not options.humaneval.is_file():
        parser.error(f"{options.humaneval} is not a file")
    print(machine("wasmtime", "componentize-py"), end="\n\n")
    for sandbox in SANDBOXES:  # Neither building nor starting one is timed.
        os.environ[CHOICE] = sandbox
        run_python("pass", Limits.of({}))
    if options.humaneval:
        humaneval(options.humaneval)
    families(options.rounds)


if __name__ == "__main__":
    main()
