"""The experiments of docs/experiments.md, one a run.

The modules of learning/ have each one's method and target. DATA holds gsm8k_train.jsonl and gsm8k_test.jsonl, the two
splits of OpenAI's grade-school-math, whose authors wrote the solutions.
"""

import tempfile
from pathlib import Path

from common import parser, print_setting
from learning import compared, families, recurring, states

EXPERIMENTS = {
    "recurrence": recurring.recurrence,
    "transfer": compared.transfer,
    "reworded": compared.reworded,
    "families": families.new_instances,
    "near-misses": families.near_misses,
    "retirement": families.retirement,
    "stream": recurring.stream,
    "no-harm": compared.no_harm,
    "exactness": states.exactness,
    "shift": states.shift,
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("experiment", choices=EXPERIMENTS)
    arguments.add_argument("--data", type=Path, help="For no-harm: the folder with GSM8K's two splits.")
    arguments.add_argument(
        "--keep", type=Path, help="A folder for the store and the report. A run with arms resumes there."
    )
    arguments.add_argument("--memory-only", action="store_true", help="Of an experiment with arms, run only that one.")
    options = arguments.parse_args()
    if options.experiment == "no-harm" and options.data is None:
        arguments.error("no-harm needs --data")
    print_setting(options)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (options.keep or Path(scratch)) / options.experiment).mkdir(parents=True, exist_ok=True)
        EXPERIMENTS[options.experiment](options, folder)


if __name__ == "__main__":
    main()
