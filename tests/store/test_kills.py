"""Writers that are killed, and writers that work at once."""

import json

from stores import state_bytes
from support import linux, python

from kvmemory import Memory

BUDGET = 150_000

# Each writer is a fork, since starting Python 200 times would take minutes. It says what it has been promised.
KILLER = """
import itertools, json, os, random, select, signal, statistics, sys, time, kvmemory
memory = kvmemory.Memory(sys.argv[1], kvmemory.load_engine(sys.argv[2], threads=1), disk_budget=int(sys.argv[3]))
scratch = kvmemory.Memory(sys.argv[1] + "-scratch", memory._model.engine(""))
rng, kept, forgotten, endings = random.Random(0), set(), set(), set()

def write(memory, name, say):
    for number in itertools.count():
        task = f"Task {name} {number}"
        entry_id = memory.deposit(task, task * 9, verifier=lambda *_: True, depends_on={name: "v"}).entry_id
        choice = rng.random()
        if choice < 0.2:
            memory.forget(entry_id)
        say(f"{'-' if choice < 0.2 else '+'}{task}")
        if choice > 0.9:
            memory.gc()
        elif choice > 0.7:
            memory.add_document("notes", f"{task}. " * 200)
        yield

moments = [time.perf_counter() for _ in itertools.islice(write(scratch, "warm", str), 20)]
pace = statistics.median(b - a for a, b in itertools.pairwise(moments))
for kill in range(200):
    reading, writing = os.pipe()
    rng.seed(kill)
    if not (child := os.fork()):
        try:
            name = "".join(rng.choices("abcdefgh", k=8))
            for _ in write(memory, name, lambda line: os.write(writing, line.encode() + b"\\n")):
                pass
        finally:
            os._exit(1)
    os.close(writing)
    if kill % 4 == 3:  # On a busy machine, opening the store alone can outlast the wait below.
        select.select([reading], [], [], 60)
    time.sleep(rng.random() * 6 * pace)
    os.kill(child, signal.SIGKILL)
    endings.add(os.waitpid(child, 0)[1])
    with os.fdopen(reading) as said:
        for line in said.read().splitlines():
            (kept if line[0] == "+" else forgotten).add(line[1:])
    if kept and (kill % 10 == 9):
        assert memory.check(repair=False).problems == [], kill
    stored = {each.task for each in memory.entries() if not each.withheld}
    assert kept <= stored and not forgotten & stored, kill
print(json.dumps([len(kept), len(forgotten), sorted(endings)]))
"""

WORKERS = """
import json, os, random, sys, kvmemory
from concurrent.futures import ThreadPoolExecutor
engine = kvmemory.load_engine(sys.argv[2], threads=1)

def work(memory, name):
    rng, kept = random.Random(name), {}
    for number in range(10):
        task = f"Task {number} of {name}"
        kept[task] = memory.deposit(task, task * 9, verifier=lambda *_: True, depends_on={"k": "v"}).entry_id
        earlier = rng.choice(sorted(kept))
        assert memory.recall(earlier).answer == earlier * 9
        if number % 3 == 1:
            assert memory.forget(kept[earlier]) == [kept.pop(earlier)] and memory.recall(earlier).answer is None
        elif number % 5 == 0:
            memory.gc()
        else:
            assert "damaged" not in memory.solve(f"Task 99 of {name}", max_new_tokens=1).reason
    return list(kept)

children = []
for process in "abcd":
    if not (child := os.fork()):
        memory = kvmemory.Memory(sys.argv[1], engine, disk_budget=int(sys.argv[3]))
        with memory, ThreadPoolExecutor(4) as pool:
            for kept in pool.map(lambda thread: work(memory, process + thread), "wxyz"):
                os.write(1, json.dumps(kept).encode() + b"\\n")
        os._exit(0)
    children.append(child)
assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
"""


@linux
def test_200_kills_lose_no_acknowledged_deposit_and_leave_no_damage(store, tiny, tiny_folder):
    kept, forgotten, endings = json.loads(python(KILLER, store, tiny_folder, BUDGET))
    assert kept > 20 and forgotten > 0 and endings == [9]
    with Memory(store, tiny) as memory:
        assert memory.check(repair=False).problems == []
        assert memory.gc().state_bytes == state_bytes(store) <= BUDGET and memory.audit().different == 0


@linux
def test_4_processes_of_4_threads_deposit_recall_forget_and_collect_at_once(store, tiny, tiny_folder):
    kept = [task for line in python(WORKERS, store, tiny_folder, BUDGET).splitlines() for task in json.loads(line)]
    with Memory(store, tiny) as memory:
        assert sorted(each.task for each in memory.entries()) == sorted(kept) and len(kept) == 16 * 7
        assert memory.check(repair=False).problems == [] and 0 < state_bytes(store) <= BUDGET
