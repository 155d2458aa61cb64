"""From 1,000 to 100,000 entries: replay, deposit and finding an example. DATA holds gsm8k_train.jsonl.

Two folders with no state take turns for 300 rounds, and 5 for `forget`. A decode step is timed in the same run. Varied
tasks are four random sentences of OpenAI's grade-school-math. The second kind draws 20 of 200 words, so that no word is
rare. The third differs only in a number. An example is sought for a stored task with a fifth of its words replaced, and
the run counts how often that task comes first. `forget` grows with the search index, and with the stamps if it erases
one.
"""

import random
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median, quantiles

from common import machine, parser, timed
from learning import gsm8k

from kvmemory import Memory, load_engine

ROUNDS = 300


def accept(task: str, solution: str) -> bool:
    return True


def sentences_in(data: Path) -> list[str]:
    return [each for row in gsm8k.read(data, "train") for each in re.split(r"(?<=[.?]) +", row.task)]


def workloads(data: Path, rng: random.Random) -> dict[str, Callable[[], str]]:
    sentences = sentences_in(data)
    words = sorted({word for each in sentences[:100] for word in re.findall(r"[a-z]{4,}", each)})[:200]
    return {
        "varied": lambda: " ".join(rng.sample(sentences, 4)),
        "200 words": lambda: " ".join(rng.sample(words, 20)),
        "one wording": lambda: f"How many integers from 1 to {rng.randrange(10**9)} are divisible by 7 or by 9?",
    }


def decode_step(model: str, threads: int) -> float:
    engine = load_engine(model, threads=threads)
    engine.forward(list(range(100, 228)), state := engine.new_state())
    return median(timed(engine.forward, [token], state) for token in range(300, 324))


def filled(folder: Path, tasks: list[str]) -> Memory:
    memory = Memory(folder)
    for start in range(0, len(tasks), 1000):
        with memory.resources.store.writing():  # One sync for each thousand. The timed deposits each have their own.
            for number, task in enumerate(tasks[start : start + 1000], start):
                memory.deposit(task, f"It is {number}.", verifier=accept, depends_on={f"rows/{number % 200}": "v1"})
    return memory


def reworded(task: str, rng: random.Random) -> str:
    """With a fifth of its words replaced by one that no entry has."""
    words = task.split()
    changed = rng.sample(range(len(words)), len(words) // 5)
    return " ".join("reworded" if at in changed else each for at, each in enumerate(words))


def compare(name: str, draw: Callable[[], str], sizes: list[int], step: float, rng: random.Random) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tasks = [draw() for _ in range(sizes[-1])]
        memories = {size: filled(Path(folder, str(size)), tasks[:size]) for size in sizes}
        times: dict[str, dict[int, list[float]]] = {
            each: {size: [] for size in sizes} for each in ("replay", "deposit", "example", "miss", "forget")
        }
        found = dict.fromkeys(sizes, 0)
        for _ in range(ROUNDS):
            for size, memory in memories.items():
                task, near = rng.choice(tasks[:size]), reworded(source := rng.choice(tasks[:size]), rng)
                times["replay"][size].append(timed(memory.solve, task))
                times["deposit"][size].append(timed(memory.deposit, draw(), "It is new.", verifier=accept))
                began, examples = time.perf_counter(), memory.recall(near).examples
                times["example"][size].append(time.perf_counter() - began)
                found[size] += bool(examples) and (name == "one wording" or examples[0].task == source)
                times["miss"][size].append(timed(memory.recall, draw()))
        for size, memory in memories.items():
            ids = rng.sample(memory.resources.store.entries.ids("default"), 5)
            times["forget"][size] = [timed(memory.forget, each) for each in ids]
        for measure, by_size in times.items():
            small, large = (median(by_size[size]) for size in sizes)
            worst = quantiles(by_size[sizes[-1]], n=100, method="inclusive")[-1]
            steps = f"{large / step:.2f} ({worst / step:.2f})" if measure in ("example", "miss") else ""
            print(f"| {name} | {measure} | {small * 1e3:.2f} | {large * 1e3:.2f} | {large / small:.2f} | {steps} |")
        print(f"| {name} | found its source, of {ROUNDS} | {' | '.join(map(str, found.values()))} | | |", flush=True)
        if name == "varied":
            whole, archive = memories[sizes[-1]], Path(folder, "export.zip")
            chores = {
                "check": whole.check,
                "gc": whole.gc,
                "export": lambda: whole.export_archive(archive),
                "import": lambda: Memory(Path(folder, "copy")).import_archive(archive),
            }
            seconds = ", ".join(f"{chore} {timed(work):.1f} s" for chore, work in chores.items())
            print(f"| {name} | {seconds}; {whole.resources.store.size() / 1e6:.0f} MB | | | | |", flush=True)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("data", type=Path)
    arguments.add_argument("--sizes", type=int, nargs=2, default=[1_000, 100_000])
    options, rng = arguments.parse_args(), random.Random(0)
    step = decode_step(options.model, options.threads)
    print(f"{machine('numba')}. A decode step of {options.model} takes {step * 1e3:.1f} ms.\n")
    print(
        "| tasks | measure | ms at {:,} | ms at {:,} | ratio | decode steps (99th percentile) |".format(*options.sizes)
    )
    print("|---|---|---|---|---|---|")
    for name, draw in workloads(options.data, rng).items():
        compare(name, draw, options.sizes, step, rng)


if __name__ == "__main__":
    main()
