"""Servers that are down, stalled or refusing, and what is said of it."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from botocore.exceptions import ClientError
from fleets import FETCH_SECONDS
from kvmemory.adapters.agent import Agent
from support import Scripted, accept, python

from kvmemory import InputError, Memory, StoreError
from kvmemory.store.fleet import blocks, bucket, connections, database

TASK, SOLUTION, NEW = "Add 1 and 2.", "Three. " * 30, "Add 3 and 4."


def graft(memory):
    return memory.solve(NEW, max_new_tokens=4)


@contextmanager
def paused(*processes):
    for each in processes:
        os.kill(each, signal.SIGSTOP)
    try:
        yield
    finally:
        for each in processes:
            os.kill(each, signal.SIGCONT)


@contextmanager
def relay(port, change):
    """The URL of a slow or faulty way to that port. `change` gives the pieces in which each answer is passed on."""

    def pump(source, target, change):
        with suppress(OSError), source, target:
            while data := source.recv(2**16):
                for piece in change(data):
                    target.sendall(piece)

    def serve():
        with suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for way in (near, far, lambda data: [data]), (far, near, change):
                    threading.Thread(target=pump, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def trickled(data):
    for start in range(0, len(data), 300):
        yield data[start : start + 300]
        time.sleep(0.2)


def flipped(data):
    yield data[:-1] + bytes([data[-1] ^ 1]) if len(data) > 4000 else data


@pytest.mark.parametrize(
    ("change", "cause"),
    [(trickled, "took more than 2 seconds"), (flipped, "damaged"), (lambda data: [b"?\r\n"], "could not be fetched")],
)
def test_state_is_computed_when_its_bytes_come_slowly_or_damaged(fleet, first, worker, monkeypatch, change, cause):
    sound = graft(first)
    if change is trickled:
        monkeypatch.setattr(blocks, "_FETCH_SECONDS", FETCH_SECONDS)
    with relay(fleet.servers.s3_port, change) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        result = graft(memory := worker())
        assert (result.text, result.logits_sha256) == (sound.text, sound.logits_sha256) and cause in result.reason
        assert result.usage.grafted_tokens < sound.usage.grafted_tokens == graft(memory).usage.grafted_tokens
    assert first.check(repair=False).problems == []


def test_with_the_object_store_down_everything_but_erasing_works(fleet, first, worker, monkeypatch):
    sound, url = graft(first), os.environ["AWS_ENDPOINT_URL"]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}")
        result = graft(memory := worker())
        assert (result.text, result.logits_sha256) == (sound.text, sound.logits_sha256) and "connect" in result.reason
        assert "state was not stored" in memory.deposit("Name a bird.", "Wren.", verifier=accept).reason
        with pytest.raises(StoreError, match="connect") as caught:
            memory.check()
        assert "hunter2" not in f"{caught.value} {result.reason}"
        with pytest.raises(StoreError, match=r"records are erased.*connect"):
            memory.forget(first.entry_id)
    assert first.recall(TASK).answer is None and memory.cached() == [] and fleet.objects()
    monkeypatch.setenv("AWS_ENDPOINT_URL", url)
    assert worker().gc() and not fleet.objects()


def test_a_worker_goes_back_to_an_object_store_that_was_stalled(fleet, first, worker, monkeypatch):
    monkeypatch.setattr(bucket, "_RESTING_SECONDS", 0.5)
    monkeypatch.setattr(blocks, "_FETCH_SECONDS", FETCH_SECONDS)
    memory = worker()
    memory._store.blocks.require_reachable()
    with paused(fleet.servers.objects.process.pid):
        assert graft(memory).logits_sha256 == graft(first).logits_sha256
    time.sleep(0.5)
    assert "not stored" not in memory.deposit("Name a bird.", "Wren.", verifier=accept).reason


def test_a_refusal_is_still_named_while_a_late_bucket_rests(fleet, monkeypatch):
    monkeypatch.setattr(bucket, "_RESTING_SECONDS", 600)
    begun, released = threading.Event(), threading.Event()

    def hang(client):
        begun.set()
        released.wait()

    def be_refused(client):
        begun.wait()
        raise ClientError({"Error": {"Code": "NoSuchBucket"}}, "GetObject")

    with closing(bucket.Bucket(fleet.blocks)) as late:
        late._run([hang, be_refused], 2)
        released.set()
        with pytest.raises(StoreError, match="does not exist"):
            late.require_reachable()


def test_with_the_database_down_nothing_is_replayed_and_the_worker_comes_back(fleet, first, worker, tiny):
    memory = worker(Scripted(tiny, "Without."))
    assert memory.solve(TASK).route == "replay"
    fleet.servers.database.stop()
    try:
        for call in (
            lambda: memory.solve(TASK),
            lambda: memory.recall(TASK),
            lambda: memory.deposit(NEW, "7", verifier=accept),
        ):
            with pytest.raises(
                StoreError, match=r"Cannot reach the store at postgresql://kvmemory@127.*(refused|no answer|failing)"
            ):
                call()
        assert Agent(memory, verifier=accept, ttl=5).run(TASK).text == "Without."
    finally:
        fleet.servers.database.start()
    # The first has not noticed that its connections were lost.
    assert [each.solve(TASK).text for each in (memory, first)] == [SOLUTION] * 2


@pytest.mark.unpooled
def test_a_database_that_stops_answering_fails_every_waiting_deposit(fleet, first, monkeypatch):
    backends = [pid for (pid,) in fleet.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'kvmemory'")]
    with paused(*backends), monkeypatch.context() as patch:
        patch.setattr(connections, "SILENT_SECONDS", 0.5)
        with pytest.raises(StoreError, match=r"no answer came in 0\.5 seconds"):
            first.deposit(NEW, "7", verifier=accept)
    with closing(Memory(f"{fleet}&connect_timeout=2")) as memory, ThreadPoolExecutor(6) as pool:
        with paused(fleet.servers.database.process.pid):
            tries = [pool.submit(memory.deposit, NEW, "7", verifier=accept) for _ in range(6)]
            assert all("timeout" in str(each.exception(timeout=60)) for each in tries)
        assert memory.deposit(NEW, "7", verifier=accept).entry_id and first.solve(NEW).text == "7"


def test_a_worker_that_freezes_while_it_writes_loses_its_turn(first, worker, monkeypatch):
    monkeypatch.setattr(database, "STALLED_SECONDS", 1)
    other = worker(None)
    with pytest.raises(StoreError), first._store.writing():
        monkeypatch.setattr(database, "STALLED_SECONDS", connections.STALLED_SECONDS)  # The other is only slow.
        first.set_version("row", "2")
        assert other.solve(TASK).route == "replay" and other.deposit(NEW, "7", verifier=accept).entry_id
    assert first.solve(TASK).route == "replay"


def test_a_write_gives_up_on_a_long_one_and_says_so(first, worker, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.2)
    with first._store.writing(), pytest.raises(StoreError, match="another worker holds it"):
        worker(None).set_version("row", "2")


def test_a_failed_statement_is_not_hidden_by_a_caller_that_goes_on(first):
    with pytest.raises(StoreError, match="division"), first._store._database.writing() as db:
        first.set_version("row", "2")
        with suppress(StoreError):
            db.execute("SELECT 1 / 0")
    assert first.solve(TASK).route == "replay"


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("AWS_SECRET_ACCESS_KEY", "hunter2", "credentials were refused"),
        ("AWS_ACCESS_KEY_ID", "nobody", "credentials were refused"),
        ("KVMEMORY_BLOCKS", "s3://no-such-bucket/x", "bucket no-such-bucket does not exist"),
    ],
)
def test_wrong_settings_of_the_bucket_are_named(first, worker, monkeypatch, caplog, variable, value, cause):
    sound = graft(first)
    monkeypatch.setenv(variable, value)
    result = graft(memory := worker())
    assert result.logits_sha256 == sound.logits_sha256 and cause in result.reason and cause in caplog.text
    assert cause in memory.deposit("Name a bird.", "Wren.", verifier=accept).reason
    for call in memory.check, memory.gc:
        with pytest.raises(StoreError, match=cause):
            call()
    assert "hunter2" not in caplog.text and first.check(repair=False).problems == []


@pytest.mark.unpooled
def test_no_password_is_in_an_error_a_log_or_an_export(fleet, first, worker, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    password, said = fleet.servers.password, []
    for url, cause in [
        (fleet.replace(password, password + "x"), "password authentication failed"),
        (fleet.replace("/postgres?", "/nowhere?"), '"nowhere" does not exist'),
        (fleet.replace(f":{password}", "") + f"&password={password}x", "password authentication failed"),
        (fleet + "&sslmode=require", "SSL"),
    ]:
        with pytest.raises(StoreError, match=cause) as caught:
            worker(url=url).deposit(NEW, "7", verifier=accept)
        said += traceback.format_exception(caught.value)
    (memory := worker()).export_archive(tmp_path / "all.zip", state=True)
    with zipfile.ZipFile(tmp_path / "all.zip") as archive:
        said += [str(archive.read(each)) for each in archive.namelist()]
    command = [sys.executable, "-m", "kvmemory", "stats", "--store", fleet.replace(password, password + "x")]
    for mistaken in command, [*command[:4], fleet], [*command[:3], fleet]:
        said += [subprocess.run(mistaken, capture_output=True, text=True).stderr, caplog.text]
    said += [repr(graft(memory)), repr(vars(memory._store._database)), *map(str, memory.cached())]
    assert "Error: Cannot reach" in "".join(said)
    assert password not in "".join(said) and fleet.servers.secret not in "".join(said)


@pytest.mark.parametrize(
    ("store", "blocks"),
    [
        *(
            (f"postgresql://me:{each}@127.0.0.1/db", None)
            for each in ("a@hunter2", "hunter2/a", "1/hunter2", "hunter2%")
        ),
        ("postgresql://me:hunter2/db", None),
        ("postgresql://127.0.0.1/db?hunter2", None),
        ("postgresql://127.0.0.1/db&password=hunter2", None),
        ("postgresql://me%3Ahunter2@127.0.0.1/db", None),
        ("host=127.0.0.1 password=hunter2", None),
        ("host=127.0.0.1 user=me", None),
        ("Host=127.0.0.1;Username=me;Password=hunter2", None),
        *((f"{each}me:hunter2@127.0.0.1/db", None) for each in ("", "postgresql//", "URL=postgresql://")),
        *(
            (each, None)
            for each in ('"postgresql://me:hunter2@127.0.0.1/db"', "jdbc:postgresql://me:hunter2@127.0.0.1")
        ),
        (Path("postgresql://me:hunter2@127.0.0.1/db"), None),
        (b"postgresql://me:hunter2@127.0.0.1/db", None),
        *(("postgresql://127.0.0.1/db", each) for each in ("s3://me:hunter2@bucket", "s3://b?key=hunter2", "b", "", 3)),
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(store, blocks):
    with pytest.raises(InputError) as caught:
        Memory(store, blocks=blocks)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("name", ["host=web1/memory", "postgres/memory", "me@work", "runs/12:30@web1", "a b=c"])
def test_a_folder_may_have_an_odd_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Memory(name) as memory:
        assert memory.deposit(NEW, "7", verifier=accept).entry_id and (tmp_path / name / "memory.db").exists()


def test_urls_as_people_write_them_open_the_same_store(fleet, first, worker):
    rest = fleet.removeprefix("postgresql")
    for url in f"postgres{rest}", f"postgresql+psycopg{rest}", f" {fleet}\n":
        assert graft(worker(url=url, blocks=fleet.blocks + "/")).usage.grafted_tokens


@pytest.mark.parametrize("package", ["psycopg", "psycopg_pool", "boto3"])
def test_a_missing_client_names_the_extra(package):
    code = """
import sys, kvmemory
sys.modules[sys.argv[1]] = None
try:
    kvmemory.Memory("postgresql://127.0.0.1/db", blocks="s3://bucket")
except kvmemory.StoreError as error:
    print(error)
"""
    assert "kvmemory[fleet]" in python(code, package)
