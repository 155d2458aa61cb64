"""The experiments that compare arms. Each fills a store, writes a file of tasks, and runs `kvmemory eval` on them.

transfer: the memory holds one supplied program of each family, families are off, and each family has five tasks with
new numbers. The target is at least 90% correct, and 50 points above bare.

reworded: the same memory, and four tasks of each family with other words and names. It has no target.

no-harm: the memory holds those of GSM8K's training solutions that AnswerKey certifies, which at its version 1 were all
but three. The tasks are 100 test questions, drawn with a fixed seed, and none is in the store. The target is to be no
worse than bare, within the paired interval.
"""

import json
import random
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from kvmemory.verifiers import AnswerKey

from kvmemory import Memory
from kvmemory.demo.steps import verifier_for
from kvmemory.demo.tasks import SYSTEM, Instance

from . import gsm8k
from .pattern import CERTIFIED, MAX_NEW_TOKENS
from .scored import TRANSFER


def _evaluate(options: Namespace, folder: Path, tasks: Iterable[Instance | gsm8k.Problem], *flags: object) -> None:
    rows = (json.dumps({"task": each.task, "expected": each.key}) + "\n" for each in tasks)
    (folder / "tasks.jsonl").write_text("".join(rows), "utf-8")
    places = folder / "tasks.jsonl", "--store", folder / "store", "--out", folder / "report"
    command = sys.executable, "-m", "kvmemory", "eval", *places, "--model", options.model, *flags
    subprocess.run(list(map(str, command)), check=True)


def _with_one_program_each(options: Namespace, folder: Path, tasks: Iterable[Instance]) -> None:
    with Memory(folder / "store") as memory:
        for pattern in TRANSFER:
            first = pattern.instance(row := pattern.rows(1)[0])
            assert memory.deposit(
                first.task, pattern.solution(row), verifier=verifier_for(first), system=SYSTEM
            ).entry_id
    flags = "--program", "--system", SYSTEM, "--families", "off", "--max-new-tokens", MAX_NEW_TOKENS
    _evaluate(options, folder, tasks, *flags)


def transfer(options: Namespace, folder: Path) -> None:
    tasks = (each.instance(row) for each in TRANSFER for row in each.rows(CERTIFIED + 5)[CERTIFIED:])
    _with_one_program_each(options, folder, tasks)


def reworded(options: Namespace, folder: Path) -> None:
    tasks = (
        each.instance(row, each.rewordings[number % 2])
        for each in TRANSFER
        for number, row in enumerate(each.rows(CERTIFIED + 4)[CERTIFIED:])
    )
    _with_one_program_each(options, folder, tasks)


def no_harm(options: Namespace, folder: Path) -> None:
    with Memory(folder / "store") as memory:
        for each in gsm8k.read(options.data, "train"):
            memory.deposit(each.task, each.solution, verifier=AnswerKey(each.key))
        print(f"{memory.stats().entries:,} training solutions were certified.", flush=True)
    tasks = random.Random(0).sample(gsm8k.read(options.data, "test"), 100)
    _evaluate(options, folder, tasks, "--max-new-tokens", gsm8k.MAX_NEW_TOKENS)
