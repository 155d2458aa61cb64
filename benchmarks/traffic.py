"""The measures of docs/traffic.md, one a run: queries and tool steps through a LangChain agent with a scripted model.

The modules of workloads/ have each one's method. DATA holds advising.jsonl, advising_schema.csv and workbench/.
"""

import argparse
import tempfile
from pathlib import Path

from workloads import advising, choosing, examples, near_misses, review, workbench

WORKLOADS = {
    "advising": advising,
    "near-misses": near_misses,
    "workbench": workbench,
    "choosing": choosing,
    "examples": examples,
    "review": review,
}


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("workload", choices=WORKLOADS)
    arguments.add_argument("--data", type=Path, help="The folder with the files of Advising and WorkBench.")
    arguments.add_argument("--share", type=float, default=1.0, help="The share of the queries or kinds to run.")
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--explain", action="store_true", help="Show each wrong or unserved task on stderr.")
    options = arguments.parse_args()
    if options.workload not in ("near-misses", "choosing") and options.data is None:
        arguments.error(f"{options.workload} needs --data")
    if not 0 < options.share <= 1:
        arguments.error("--share must be above 0 and at most 1")
    with tempfile.TemporaryDirectory() as scratch:
        WORKLOADS[options.workload].measure(options, Path(scratch))


if __name__ == "__main__":
    main()
