"""The experiments that compare arms. Each fills a store, writes a file of tasks, and runs `kvmemory eval` on them.

transfer: the memory holds one supplied program of each family, families are off, and each family has five tasks with
new numbers. The target is at least 90% correct, and 50 points above bare.

reworded: the same memory, and four tasks of each family with other words and names. The target is 24 of 60.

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
from contextlib import closing
from pathlib import Path

from kvmemory.verifiers import AnswerKey, Program

from kvmemory import Memory, load_engine
from kvmemory.batch.evaluation.arms import Arms
from kvmemory.batch.tasks import FileTask
from kvmemory.demo.steps import verifier_for
from kvmemory.demo.tasks import SYSTEM, Instance
from kvmemory.domain.request import Request
from kvmemory.domain.settings import Settings
from kvmemory.models import embeddings
from kvmemory.store.working_copy import WorkingCopy

from . import gsm8k
from .pattern import CERTIFIED, MAX_NEW_TOKENS
from .scored import TRANSFER


def _evaluate(
    options: Namespace, folder: Path, tasks: Iterable[Instance | gsm8k.Problem], tokens: int, *, programs: bool
) -> None:
    if embedder := embeddings.embedder():  # As in a store that has been in use for a while.
        with Memory(folder / "store") as memory:
            memory.resources.store.vectors.store_all(embedder, "default")
    if options.memory_only:
        return _memory_arm(options, folder, list(tasks), tokens, programs=programs)
    rows = (json.dumps({"task": each.task, "expected": each.key}) + "\n" for each in tasks)
    (folder / "tasks.jsonl").write_text("".join(rows), "utf-8")
    places = folder / "tasks.jsonl", "--store", folder / "store", "--out", folder / "report"
    flags = "--families", "off", "--max-new-tokens", tokens, *(["--program", "--system", SYSTEM] if programs else [])
    command = sys.executable, "-m", "kvmemory", "eval", *places, "--model", options.model, *flags
    subprocess.run(list(map(str, command)), check=True)


def _memory_arm(
    options: Namespace, folder: Path, tasks: list[Instance | gsm8k.Problem], tokens: int, *, programs: bool
) -> None:
    """The same attempts as in `kvmemory eval`, without the other arms and the report."""
    requests = [Request.of("default", task.task, SYSTEM if programs else None, None, None) for task in tasks]
    attempts = []
    with (
        Memory(folder / "store", load_engine(options.model, threads=options.threads), families="off") as memory,
        closing(WorkingCopy(memory.resources.store, "default")) as store,
    ):
        arms = Arms(memory.resources, store, Settings(max_new_tokens=tokens), ["memory"], requests[0])
        for number, (task, request) in enumerate(zip(tasks, requests, strict=True)):
            verifier = Program(AnswerKey(task.key)) if programs else AnswerKey(task.key)
            attempt = arms.score(FileTask(number + 1, request, verifier), number).arms["memory"]
            print(f"{number + 1}: {attempt.route}, {'right' if attempt.correct else 'wrong'}", flush=True)
            attempts.append(attempt)
    correct = sum(attempt.correct for attempt in attempts)
    helped = sum(attempt.example_id is not None for attempt in attempts)
    generated = sum(attempt.usage.generated_tokens for attempt in attempts)
    print(f"{correct} of {len(attempts)} are right, {helped} had an example, and {generated:,} tokens were generated.")


def _with_one_program_each(options: Namespace, folder: Path, tasks: Iterable[Instance]) -> None:
    with Memory(folder / "store") as memory:
        for pattern in TRANSFER:
            first = pattern.instance(row := pattern.rows(1)[0])
            assert memory.deposit(
                first.task, pattern.solution(row), verifier=verifier_for(first), system=SYSTEM
            ).entry_id
    _evaluate(options, folder, tasks, MAX_NEW_TOKENS, programs=True)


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
    _evaluate(options, folder, tasks, gsm8k.MAX_NEW_TOKENS, programs=False)
