"""Looking at a store leaves it as it is, and takes no right to write."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
import shop
from old_stores import restore_fleet, unpack_folder
from stores import sql
from support import ROOT, accept, block_files, linux, turns

from kvmemory import Memory, StoreError
from kvmemory.store.folder import migrations, read_only_view

TASK = "What is 17 * 23?"


def files(store):
    """The log's index holds no data. Readers note their places in it."""
    return {path: path.name.endswith("-shm") or path.read_bytes() for path in store.rglob("*") if path.is_file()}


def looks(memory, export):
    return [
        lambda: memory.check(repair=False).sound,
        lambda: [entry.id for entry in memory.entries()],
        lambda: memory.entry("0" * 16),
        lambda: memory.recall(TASK).answer,
        lambda: memory.export_archive(export, state=True).entries,
        memory.stats,
        memory.families,
        memory.pending,
        lambda: memory.why(TASK),
        memory.documents,
        memory.namespaces,
    ]


def add_migration(monkeypatch):
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, lambda db: db.execute("CREATE TABLE n (a)")])


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_an_older_folder_is_read_as_it_will_be_and_only_a_write_migrates_it(store, tmp_path, monkeypatch, number):
    unpack_folder(store, number)
    add_migration(monkeypatch)
    monkeypatch.setattr(read_only_view, "_MOST_RAM_BYTES", 10**9 * (number % 2))
    before = files(store)
    with Memory(store) as memory:
        seen = [look() for look in looks(memory, tmp_path / "out.zip")]
    assert files(store) == before and seen[0] and seen[1]
    with Memory(store) as memory:
        assert [*memory.entries()]
        memory.set_version("new", "1")
        assert [look() for look in looks(memory, tmp_path / "out.zip")] == seen
    assert sql(store, "PRAGMA user_version") == [(len(migrations.MIGRATIONS),)]


def test_a_dry_run_reports_an_older_folders_damage_and_keeps_the_log_that_a_crash_left(
    store, tmp_path, tiny, monkeypatch
):
    with Memory(tmp_path / "live", tiny) as memory:
        memory.deposit(TASK, "391", verifier=accept)
        key = next(memory.entries()).key.encode()
        memory.close()
        ((page,),) = sql(tmp_path / "live", "SELECT rootpage FROM sqlite_master WHERE name = 'entries_by_key'")
        data = bytearray((tmp_path / "live/memory.db").read_bytes())
        data[data.index(key, (page - 1) * 4096)] ^= 1
        (tmp_path / "live/memory.db").write_bytes(data)
        memory.add_document("notes", "The wren nests low.")
        shutil.copytree(tmp_path / "live", store, ignore=shutil.ignore_patterns("*-shm"))
    min(block_files(store)).unlink()
    add_migration(monkeypatch)
    before = files(store)
    with Memory(store) as memory:
        found = memory.check(repair=False)
    assert found.parts == 1 and [problem.description.split()[0] for problem in found.problems] == ["a", "block"]
    assert before.items() <= files(store).items()


def test_what_an_older_worker_writes_is_seen_and_a_check_copies_the_folder_once(store, monkeypatch):
    older, newer, copies = Memory(store), Memory(store), []
    older.deposit(TASK, "391", verifier=accept, depends_on={"row": "1"})
    add_migration(monkeypatch)
    monkeypatch.setattr(
        read_only_view, "private_copy", lambda db, copy=read_only_view.private_copy: copies.append(db) or copy(db)
    )
    assert [newer.recall(TASK).answer for _ in range(3)] == ["391"] * 3 and len(copies) == 1
    older.set_version("row", "2")
    assert newer.recall(TASK).answer is None and len(copies) == 2
    get = newer._store.entries.get
    monkeypatch.setattr(newer._store.entries, "get", lambda *which: older.set_version("row", "3") or get(*which))
    assert newer.check(repair=False).sound and len(copies) == 3
    assert sql(store, "PRAGMA user_version") == [(len(migrations.MIGRATIONS) - 1,)]


def test_a_dry_run_makes_no_fleet(fleet):
    with Memory(fleet) as memory, pytest.raises(StoreError, match="no store"):
        memory.check(repair=False)
    assert fleet.sql(f"SELECT 1 FROM pg_namespace WHERE nspname = '{fleet.schema}'") == []


def test_an_older_fleet_is_read_as_it_will_be_and_only_its_owners_write_migrates_it(fleet, tmp_path):
    restore_fleet(fleet, 1, tmp_path)
    role = f"{fleet.schema}_worker"
    fleet.sql(f"""
        CREATE ROLE {role} LOGIN PASSWORD 'p'; GRANT USAGE ON SCHEMA {fleet.schema} TO {role};
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {fleet.schema} TO {role}
    """)
    before = fleet.rows()
    with Memory(fleet) as owner, Memory(re.sub("//[^@]*@", f"//{role}:p@", fleet)) as worker:
        seen = [look() for look in looks(owner, tmp_path / "out.zip")]
        assert (seen[0], seen[3]) == (True, "391") and owner.recall("When does the library open?").passages
        with pytest.raises(StoreError, match=r"may only read.*`kvmemory check`"):
            worker.set_version("row", "1")
        assert fleet.rows() == before
        assert owner.check().sound and fleet.sql("SELECT format FROM kvmemory_store") == [(4,)]
        assert [look() for look in looks(worker, tmp_path / "out.zip")] == seen
        assert worker.forget(worker.deposit(turns("Hi", "Hello", "Bye"), "Bye", verifier=accept).entry_id)


# It evaluates each line that it is sent.
READER = """
import json, logging, sys
sys.path.insert(0, sys.argv[1])
import shop
from kvmemory import Memory, StoreError, load_engine
from support import Scripted, accept
logging.getLogger("kvmemory").addHandler(logging.StreamHandler(sys.stdout))
for line in sys.stdin:
    try:
        said = eval(line)
    except StoreError as error:
        said = str(error)
    print(json.dumps(said, default=repr), flush=True)
"""


@pytest.fixture(scope="module")
def reader():
    """A process that files' modes hold for. Root ignores them, unless it gives that up."""
    bound = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if bound and not (shutil.which("setpriv") and subprocess.run([*bound, "true"]).returncode == 0):
        pytest.skip("root cannot be made to respect modes here")
    command = [*bound, sys.executable, "-c", READER, ROOT / "tests"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(expression):
            print(expression, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())  # A warning is no JSON.

        yield ask


def set_modes(store, file, folder):
    for path in store, *store.rglob("*"):
        path.chmod(folder if path.is_dir() else file)


@contextmanager
def as_owner(store):
    set_modes(store, 0o600, 0o700)
    yield
    set_modes(store, 0o400, 0o500)


@pytest.fixture(scope="module")
def crashed(tmp_path_factory, tiny):
    """A store whose entries are all still in its log."""
    folder = tmp_path_factory.mktemp("crashed")
    with Memory(folder / "live", tiny) as memory:
        memory.deposit(TASK, "391", verifier=accept, depends_on={"row": "1"})
        for numbers in shop.CERTIFIED:
            shop.certify(memory, *numbers)
        shutil.copytree(folder / "live", folder / "copy")
    return folder / "copy"


@linux
@pytest.mark.parametrize("left", ["log and index", "log", "nothing", "nothing, in a folder that may be written"])
def test_a_read_only_folder_serves_in_silence_and_refuses_writes(crashed, store, tmp_path, tiny_folder, reader, left):
    shutil.copytree(crashed, store)
    if left == "log":
        (store / "memory.db-shm").unlink()
    elif left != "log and index":
        sql(store, "PRAGMA wal_checkpoint")
    set_modes(store, 0o400, 0o700 if "written" in left else 0o500)
    before = files(store)
    reader(f"(memory := Memory({str(store)!r}, Scripted(load_engine({str(tiny_folder)!r}, threads=1), '144')))")
    assert reader(f"[memory.solve({TASK!r}).text for _ in range(2)]") == ["391"] * 2
    assert reader("shop.order(memory).route") == "family"
    assert reader("(result := memory.solve('What is 12 * 12?', verifier=accept)).text") == "144"
    assert reader("[result.route, result.entry_id]") == ["graft", None] and "not deposited" in reader("result.reason")
    assert reader(f"memory.export_archive({str(tmp_path / 'out.zip')!r}, state=True).entries") == 4
    assert reader("[len([*memory.entries()]), memory.check(repair=False).problems]") == [4, []]
    for write in (
        "deposit('Hi', 'Hello', verifier=accept)",
        "set_version('row', '2')",
        "add_document('notes', 'Text.')",
        "forget(next(memory.entries()).id)",
        f"import_archive({str(tmp_path / 'out.zip')!r})",
        "gc()",
        "warm()",
    ):
        assert "may only read" in reader(f"memory.{write}")
    reader("memory.close()")
    assert files(store) == before


@linux
def test_a_read_only_folder_of_an_older_format_replays(store, reader):
    unpack_folder(store, 2)
    set_modes(store, 0o400, 0o500)
    assert reader(f"Memory({str(store)!r}).solve({TASK!r}).text") == "391"


@linux
def test_a_reader_sees_what_the_owner_writes_whether_that_stays_or_leaves(store, reader):
    owner = Memory(store)
    with owner:
        owner.deposit(TASK, "391", verifier=accept, depends_on={"row": "1"})
    set_modes(store, 0o400, 0o500)
    assert reader(f"(memory := Memory({str(store)!r})).recall({TASK!r}).answer") == "391"
    for version, leaves in ("2", True), ("1", False), ("2", False), ("1", True), ("2", True):
        with as_owner(store):
            owner.set_version("row", version)
            if leaves:
                owner.close()
        assert reader(f"memory.recall({TASK!r}).answer") == ("391" if version == "1" else None)


@linux
@pytest.mark.parametrize("is_rewritten", [False, True])
def test_a_long_read_outlasts_an_owners_visit_and_fails_if_that_rewrites_the_file(store, reader, is_rewritten):
    with Memory(store) as owner:
        owner.deposit(TASK, "391", verifier=accept)
    set_modes(store, 0o400, 0o500)
    reader(f"(read := (memory := Memory({str(store)!r}))._store.reading()).__enter__()")
    with as_owner(store), owner:
        owner.add_document("notes", "The wren nests low.")
        if is_rewritten:
            owner.gc()
    assert ("Try again" in str(reader("read.__exit__(None, None, None)"))) == is_rewritten
    assert reader("len(memory.documents())") == 1
