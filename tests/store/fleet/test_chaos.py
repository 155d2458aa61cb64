"""Eight workers at mixed work, while they are killed and each server crashes and restarts."""

import json
import random
import subprocess
import sys
import time
from collections import Counter

from support import ROOT, linux

from kvmemory import Memory

# Workers are forks of one process that has the model. Each line says what one of them has been promised, or has seen.
WORKERS = """
import gc, json, logging, os, random, signal, sys, time
sys.path.insert(0, sys.argv[4])
from fleets import read_description_once
from support import accept, cold_hash, turns
import kvmemory
logging.disable()
engine, log = kvmemory.load_engine(sys.argv[2], threads=1), os.open(sys.argv[3] + "/log", os.O_WRONLY | os.O_APPEND)
# What loads on first use loads here, and not in each of the 28 workers.
read_description_once()
with kvmemory.Memory(sys.argv[3] + "/scratch", engine) as scratch:
    scratch.deposit("Add 1.", "One.", verifier=accept)
    scratch.solve("Add 2.", max_new_tokens=1)
gc.freeze()

def say(*words):
    os.write(log, json.dumps([os.getpid(), *words]).encode() + b"\\n")

def solution(task):
    return task * 9

def step(memory, rng):
    word, choice = rng.choice(["Apples", "Bridge", "Candle"]), rng.random()
    task = f"{word} {rng.randrange(10**9)}"
    if choice < 0.4:
        entry_id = memory.deposit(task, solution(task), verifier=accept, depends_on={task: "1"}).entry_id
        say("kept" if choice < 0.3 else "doomed", task)
        assert memory.solve(task).text == solution(task)
        if choice > 0.35:
            memory.forget(entry_id)
            say("forgotten", task)
        elif choice >= 0.3:
            memory.set_version(task, "2")
            say("stale", task)
    elif choice < 0.95:
        time.sleep(rng.random() * 0.1)
        result = memory.solve(task, max_new_tokens=1)
        assert result.logits_sha256 == cold_hash(engine, engine.prompt), "wrong state"
        say("grafted" if result.usage.grafted_tokens else "computed")
    elif choice < 0.96:
        memory.gc()
    else:
        memory.add_document(word, f"{task}. " * 50)

generate = engine.generate
def noting(logits, state, *rest, **options):
    engine.prompt = list(state.tokens)
    return generate(logits, state, *rest, **options)
engine.generate = noting

def start(number):
    if child := os.fork():
        return child
    try:
        os.environ["KVMEMORY_DISK_CACHE"] = f"{sys.argv[3]}/machine-{number % 4}"
        memory, rng = kvmemory.Memory(sys.argv[1], engine, disk_budget=1_000_000), random.Random(number)
        while os.getppid() == parent:
            try:
                step(memory, rng)
            except kvmemory.StoreError as error:
                say("refused", str(error))
                time.sleep(0.1)
    except BaseException as error:
        say("crashed", repr(error))
    finally:
        os._exit(1)

parent = os.getpid()
children = [start(number) for number in range(8)]
print(json.dumps(children), flush=True)
for number, line in enumerate(sys.stdin, 8):
    os.kill(children[int(line)], signal.SIGKILL)
    os.waitpid(children[int(line)], 0)
    children[int(line)] = start(number)
    print(json.dumps(children), flush=True)
for child in children:
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
"""


@linux
def test_nothing_acknowledged_is_lost_nothing_wrong_is_grafted_and_workers_recover(fleet, tiny, tiny_folder, tmp_path):
    (log := tmp_path / "log").touch()
    rng, servers = random.Random(0), fleet.servers

    def lines():
        return [json.loads(each) for each in log.read_text().split("\n")[:-1]]

    def wait_until_all_work():
        """Each of the workers that are alive now must deposit and graft, with no help."""
        seen, deadline = len(lines()), time.monotonic() + 300
        wanted = {(each, what) for each in children for what in ("kept", "grafted")}
        while wanted - {tuple(each[:2]) for each in lines()[seen:]}:
            assert time.monotonic() < deadline and "crashed" not in log.read_text(), lines()[-20:]
            time.sleep(0.2)

    def kill(count):
        for _ in range(count):
            time.sleep(rng.random() * 0.4)
            print(rng.randrange(8), file=workers.stdin, flush=True)
            children[:] = json.loads(workers.stdout.readline())

    command = [sys.executable, "-c", WORKERS, fleet, tiny_folder, tmp_path, ROOT / "tests"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as workers:
        children = json.loads(workers.stdout.readline())
        wait_until_all_work()
        for server in servers.database, servers.objects:
            kill(8)
            server.stop()
            try:
                kill(2)
                time.sleep(1)
            finally:
                server.start()
            wait_until_all_work()
    said = {
        what: {each[2] for each in lines() if each[1] == what} for what in ("kept", "stale", "forgotten", "crashed")
    }
    counts = Counter(each[1] for each in lines())
    assert not said["crashed"] and counts["refused"] and counts["grafted"] > 24, counts
    with Memory(fleet, tiny) as memory:
        fresh = {each.task: not each.withheld for each in memory.entries()}
        assert all(fresh.get(each) for each in said["kept"]) and not said["forgotten"] & fresh.keys()
        assert all(fresh[each] is False for each in said["stale"])
        # An object store that crashes may lose its latest objects. Nothing else may be amiss.
        assert all(each.description.startswith("block ") for each in memory.check().problems)
        fleet.set_clock(time.time() + 4000)
        assert memory.gc().state_bytes == sum(each.size for each in fleet.objects()) <= 1_000_000
        assert memory.check().problems == [] and memory.audit().different == 0
