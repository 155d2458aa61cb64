"""`kvmemory serve` as a proxy, beside the bare path in the same run. The upstream is a mock that answers at once.

`timed DATA` measures the time added to a miss among 100,000 entries, and replays a second against the same framework
returning a constant. DATA holds gsm8k_train.jsonl, and a task is four random sentences of it. Nothing is verified, so
the run leaves the entries as they are, and --store keeps them for the next. KVMEMORY_EMBEDDINGS applies as ever.

`soak` runs 64 clients for ten minutes on PostgreSQL, and kills the upstream and the database once each.
"""

import argparse
import asyncio
import itertools
import os
import random
import sys
import tempfile
from pathlib import Path

from common import machine
from load import timed
from load.processes import Process, server
from scaling import filled, workloads

from kvmemory import Memory


def measure(data: Path, store: Path, entries: int) -> None:
    draw = workloads(data, random.Random(0))["varied"]
    tasks = [draw() for _ in range(entries)]
    with Memory(store) if store.exists() else filled(store, tasks) as memory:
        if (found := memory.stats().entries) != len(set(tasks)):
            sys.exit(f"{store} has {found:,} entries, and not this run's. Give another --store.")
    replayed = itertools.cycle([timed.request(task) for task in random.Random(1).choices(tasks, k=20_000)])
    with (
        Process("load.peers", "upstream") as upstream,
        Process("load.peers", "constant") as constant,
        server(store.resolve(), upstream) as served,
    ):
        print(f"| Added to a miss at {entries:,} entries | {asyncio.run(timed.misses(served, upstream, draw))} |")
        print(f"| Replays a second | {asyncio.run(timed.replays(served, constant, replayed))} |")


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    jobs = arguments.add_subparsers(dest="job", required=True)
    timing, soaking = jobs.add_parser("timed"), jobs.add_parser("soak")
    timing.add_argument("data", type=Path)
    timing.add_argument("--entries", type=int, default=100_000)
    timing.add_argument("--store", type=Path, help="Is filled if it does not exist, and else used as it is.")
    soaking.add_argument("--clients", type=int, default=64)
    soaking.add_argument("--seconds", type=float, default=600)
    options = arguments.parse_args()
    embeddings = "off" if os.environ.get("KVMEMORY_EMBEDDINGS") == "off" else "on"
    print(
        f"{machine('fastapi', 'uvicorn')}. Embeddings are {embeddings}.\n\n| measure | result |\n|---|---|", flush=True
    )
    if options.job == "soak":
        from load.soak import soak

        sys.exit(not soak(options.clients, options.seconds))
    with tempfile.TemporaryDirectory() as folder:
        measure(options.data, options.store or Path(folder, "store"), options.entries)


if __name__ == "__main__":
    main()
