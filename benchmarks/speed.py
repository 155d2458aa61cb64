"""Times the ordered engine beside stock transformers, prints a Markdown table, and draws the first-token curve.

It takes about ten minutes, and wants nothing else running. Stock has as many threads as we do. The sides take turns,
and a figure is the median of three rounds: five for the short prefill and two for the long one. The modules of timing/
have each row's method.

The manual's figures are with two threads and numba 0.68. On the EPYC with AVX-512 each group of --rows was run by
itself, and the other columns were run with --no-bfloat16. To hold both sides to AVX2 on a wider processor, set
NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES= MKL_ENABLE_INSTRUCTIONS=AVX2 ATEN_CPU_CAPABILITY=avx2
ONEDNN_MAX_CPU_ISA=AVX2.
"""

import argparse
import sys
import time
from dataclasses import astuple
from functools import partial
from pathlib import Path

from common import parser, print_setting
from timing import grafts, processes, throughput
from timing.rig import Rig

from kvmemory import KVMemoryError

ROWS = {
    "decode": throughput.decode,
    "prefill": partial(throughput.prefill, length=512),
    "long-prefill": partial(throughput.prefill, length=4096),
    "together": throughput.together,
    "graft": grafts.graft,
    "curve": grafts.curve,
    "task": throughput.task,
    "guessing": throughput.guessing,
    "draft": throughput.draft,
    "memory": processes.memory,
    "start": processes.start,
    "closeness": throughput.closeness,
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="run only these")
    arguments.add_argument("--rounds", type=int, default=3, help="how often each side runs (default: 3)")
    arguments.add_argument(
        "--bfloat16",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="time stock in bfloat16 too, which is very slow on processors without instructions for it",
    )
    arguments.add_argument("--figure", type=Path, default=Path(__file__).parent.parent / "docs" / "first-token.svg")
    arguments.add_argument("--scratch", help="a folder on the disk to measure, if the temporary folder is in RAM")
    options = arguments.parse_args()
    if options.rounds < 1:
        arguments.error("--rounds must be at least 1")

    rig = Rig(options)
    print_setting(options)
    print("| measure | ours | against | result | stock in bfloat16 | must | goal |\n|---|---|---|---|---|---|---|")
    began = time.perf_counter()
    for name in options.rows:
        for row in ROWS[name](rig):
            print("| " + " | ".join(astuple(row)) + " |", flush=True)
    if rig.notes:
        print("\n" + "\n".join(rig.notes))
    print(f"\nThat took {time.perf_counter() - began:.0f} seconds.", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except KVMemoryError as error:
        sys.exit(str(error))
