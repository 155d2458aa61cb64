"""A fleet's replays, deposits and fetches. Run it under scripts/servers.py. DATA holds gsm8k_train.jsonl.

`--only namespaces` needs neither DATA nor a model.
"""

import multiprocessing
import os
import random
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import psycopg
from common import machine, parser, timed
from scaling import accept, sentences_in

from kvmemory import Identity, Memory, Verdict, load_engine
from kvmemory.domain.receipt import Receipt
from kvmemory.domain.request import Request
from kvmemory.models.graft import StoredStates
from kvmemory.store.fleet.bucket import Bucket
from kvmemory.store.fleet.disk_cache import FOLDER_VARIABLE
from kvmemory.store.states import Holder, Need
from kvmemory.util.digest import sha256

URL, NAMESPACE = os.environ.get("KVMEMORY_STORE", ""), "benchmark"
ROWS, ROUNDS, SECONDS = 200, 5, 2.0
# The state of 256 tokens is four blocks. They are small here, so that the bucket takes no core from the workers.
BUCKET_SECONDS, BLOCKS, BLOCK_BYTES = 0.05, 4, 2**16
Job = Callable[[], Callable[[], object]]


def solution(number: int) -> str:
    return f"It is {number}."


def fill(tasks: list[str]) -> None:
    """As an import does. The bare table has the same solutions under their tasks' hashes."""
    with Memory(URL, namespace=NAMESPACE) as memory, psycopg.connect(URL, autocommit=True) as db:
        if set(memory.namespaces()) - {NAMESPACE}:
            sys.exit("The store is in use. Give the benchmark a database of its own.")
        if memory.stats().entries >= len(tasks):
            return
        store, began = memory.resources.store, time.perf_counter()
        with store.writing(), store.shapes.batch():
            for row in range(ROWS):
                memory.set_version(f"rows/{row}", "v1")
            for number, task in enumerate(tasks):
                request = Request.of(NAMESPACE, task, None, None, {f"rows/{number % ROWS}": "v1"})
                store.entries.put(
                    Receipt(request=request, solution=solution(number)).entry(Identity.of(accept), Verdict("pass"), 0)
                )
        db.execute("CREATE TABLE IF NOT EXISTS bare (key text PRIMARY KEY, solution text)")
        with db.cursor().copy("COPY bare FROM STDIN") as copy:
            for number, task in enumerate(tasks):
                copy.write_row([sha256(task), solution(number)])
        db.execute("VACUUM ANALYZE")
        size = store.size() / len(tasks)
        print(f"Filling took {time.perf_counter() - began:.0f} s, and {size:,.0f} bytes an entry.", flush=True)


def jobs(tasks: list[str], draw: Callable[[random.Random], str]) -> dict[str, Job]:
    keys = [*map(sha256, tasks)]

    def looking_up() -> Callable[[], object]:
        db, rng = psycopg.connect(URL, autocommit=True), random.Random()

        def look_up() -> None:
            number = rng.randrange(len(keys))
            found = db.execute("SELECT solution FROM bare WHERE key = %s", [keys[number]], prepare=True).fetchone()
            assert found == (solution(number),)

        return look_up

    def replaying() -> Callable[[], object]:
        memory, rng = Memory(URL, namespace=NAMESPACE), random.Random()

        def replay() -> None:
            number = rng.randrange(len(tasks))
            assert memory.solve(tasks[number]).text == solution(number)

        return replay

    def searching() -> Callable[[], object]:
        memory, rng = Memory(URL, namespace=NAMESPACE), random.Random()
        return lambda: memory.recall(draw(rng))

    def depositing() -> Callable[[], object]:
        memory, rng = Memory(URL, namespace=NAMESPACE), random.Random()
        return lambda: memory.deposit(draw(rng), "It is new.", verifier=accept, depends_on={"rows/0": "v1"})

    return {"lookups": looking_up, "replays": replaying, "searches": searching, "deposits": depositing}


def rates(each_job: dict[str, Job], workers: int) -> list[dict[str, float]]:
    """Calls a second, by round. All the workers do one job at a time, and the first round only warms them up."""
    context = multiprocessing.get_context("fork")
    together, results = context.Barrier(workers, timeout=120), context.SimpleQueue()

    def rate(call: Callable[[], object]) -> float:
        together.wait()
        began, calls = time.perf_counter(), 0
        while (spent := time.perf_counter() - began) < SECONDS:
            call()
            calls += 1
        return calls / spent

    def work() -> None:
        calls = {name: job() for name, job in each_job.items()}
        results.put([{name: rate(call) for name, call in calls.items()} for _ in range(1 + ROUNDS)][1:])

    processes = [context.Process(target=work) for _ in range(workers)]
    for each in processes:
        each.start()
    for each in processes:
        each.join()
    assert not any(each.exitcode for each in processes)
    rounds = zip(*(results.get() for _ in processes), strict=True)
    return [{name: sum(each[name] for each in of_all) for name in each_job} for of_all in rounds]


def throughput(each_job: dict[str, Job]) -> None:
    print(f"\n| workers | {' | '.join(each_job)} | ratio (range) |\n|---|{'---|' * (len(each_job) + 1)}")
    bare, *_, last = each_job
    for workers in 1, 2, 4, 8:
        rounds = rates(each_job, workers)
        ratios = sorted(each[last] / each[bare] for each in rounds)
        found = " | ".join(f"{median(each[name] for each in rounds):,.0f}" for name in each_job)
        print(f"| {workers} | {found} | {median(ratios):.3f} ({ratios[0]:.3f} to {ratios[-1]:.3f}) |", flush=True)


class SlowBucket(Bucket):
    """The real one, with a wait before each call."""

    def _run(self, requests, seconds):
        time.sleep(BUCKET_SECONDS)
        return super()._run(requests, seconds)


def depositing_with_state(cache: str) -> Callable[[], object]:
    """In a namespace of its own. It stores random bytes as a deposit stores state, so no model takes the cores."""
    os.environ[FOLDER_VARIABLE] = cache
    namespace = f"{NAMESPACE}/{secrets.token_hex(4)}"
    memory, rng = Memory(URL, namespace=namespace), random.Random()
    store = memory.resources.store
    vars(store.blocks)["_bucket"] = SlowBucket(os.environ["KVMEMORY_BLOCKS"])

    def deposit() -> None:
        task = " ".join("".join(rng.choices("etaoinshr", k=4)) for _ in range(30))
        entry_id = memory.deposit(task, "It is new.", verifier=accept, depends_on={"rows/0": "v1"}).entry_id
        holder, names = Holder(namespace, entry_id or "", "model"), [secrets.token_hex(16) for _ in range(BLOCKS)]
        for name in names:
            assert not store.blocks.share(holder, name)
            assert store.blocks.write_bytes(holder, name, rng.randbytes(BLOCK_BYTES), 1.0, Need())
        store.states.hold(holder, names, only=True)
        store.blocks.sweep()

    return deposit


def namespaces() -> None:
    with tempfile.TemporaryDirectory() as cache, Memory(URL) as memory:
        before = set(memory.namespaces())
        job = {"deposits": lambda: depositing_with_state(cache)}
        one, four = ([each["deposits"] for each in rates(job, workers)] for workers in (1, 4))
        for namespace in set(memory.namespaces()) - before:
            if namespace.startswith(f"{NAMESPACE}/"):
                memory.using(namespace).erase_namespace()
    ratios = sorted(rate / median(one) for rate in four)
    print(f"\n| a bucket of {BUCKET_SECONDS * 1e3:.0f} ms a call | 1 worker | 4 in 4 namespaces | ratio (range) |")
    found = f"{median(one):.1f} | {median(four):.1f} | {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    print(f"|---|---|---|---|\n| deposits a second | {found} |", flush=True)


class Turns:
    """Stands in for the turn that a lone writer has for as long as it has its namespace's lock, and times it."""

    seconds = 0.0

    @contextmanager
    def taking(self, namespaces: Collection[str], deadline: float) -> Iterator[None]:
        self.seconds -= time.perf_counter()
        yield
        self.seconds += time.perf_counter()


def state(model: str, threads: int) -> None:
    engine, rng = load_engine(model, threads=threads), random.Random(0)
    engine.forward([100] * 64, engine.new_state())
    steps = "compute", "store", "locked", "fetch", "disk"
    print(f"\n| tokens | KiB a token | {', ms | '.join(steps)}, ms | fetch, MB/s | compute, MB/s |\n|{'---|' * 9}")
    for length in 64, 256, 2048:
        times: dict[str, list[float]] = {each: [] for each in steps}
        for _ in range(ROUNDS):
            tokens, made = rng.choices(range(100, 10_000), k=length), engine.new_state()
            times["compute"].append(timed(engine.forward, tokens, made))
            with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
                writer, reader = (worker(each) for each in (one, other))
                entry_id = writer.deposit(str(tokens), "State.", verifier=accept).entry_id or ""
                before = reader.stats().state_bytes
                vars(writer.resources.store._database)["_turns"] = turns = Turns()  # noqa: SLF001 (it times the lock)
                times["store"].append(
                    timed(StoredStates(writer.resources.store, engine, NAMESPACE).save, entry_id, made, 1.0)
                )
                times["locked"].append(turns.seconds)
                shelf, size = (
                    StoredStates(reader.resources.store, engine, NAMESPACE),
                    reader.stats().state_bytes - before,
                )
                for source in "fetch", "disk":
                    began, restored = time.perf_counter(), shelf.restore(tokens, from_disk=True)
                    times[source].append(time.perf_counter() - began)
                    assert len(restored.state) == length
                writer.forget(entry_id)
                writer.close()
                reader.close()
        found = {name: median(each) for name, each in times.items()}
        spent = " | ".join(f"{each * 1e3:,.0f}" for each in found.values())
        rates = " | ".join(f"{size / found[each] / 1e6:,.0f}" for each in ("fetch", "compute"))
        print(f"| {length:,} | {size / length / 1024:.1f} | {spent} | {rates} |", flush=True)


def worker(cache: str) -> Memory:
    """With an empty cache, and connected to both servers."""
    os.environ[FOLDER_VARIABLE] = cache
    memory = Memory(URL, namespace=NAMESPACE)
    memory.resources.store.require_existing()
    memory.resources.store.blocks.require_reachable()
    return memory


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("data", type=Path, nargs="?")
    arguments.add_argument("--entries", type=int, default=100_000)
    arguments.add_argument("--only", choices=["replays", "state", "namespaces"])
    options = arguments.parse_args()
    if not URL or not os.environ.get("KVMEMORY_BLOCKS") or not (options.data or options.only == "namespaces"):
        sys.exit(__doc__)
    with psycopg.connect(URL) as db:
        print(f"{machine('psycopg', 'boto3')}, PostgreSQL {db.info.parameter_status('server_version')}")
    if options.only in (None, "namespaces"):
        namespaces()
    if options.only == "namespaces":
        return
    sentences, rng = sentences_in(options.data), random.Random(0)

    def draw(rng: random.Random) -> str:
        return " ".join(rng.sample(sentences, 4))

    if options.only != "state":
        fill(tasks := [draw(rng) for _ in range(options.entries)])
        every = jobs(tasks, draw)
        throughput({name: every[name] for name in ("lookups", "replays")})
        if not options.only:
            throughput({name: every[name] for name in ("lookups", "searches", "deposits")})
    if options.only != "replays":
        state(options.model, options.threads)


if __name__ == "__main__":
    main()
