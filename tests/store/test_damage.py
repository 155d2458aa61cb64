"""`check`, and a disk that is full."""

import shutil
import subprocess
import sys

import pytest
from fleets import Fleet
from stores import remove_blocks, sql
from support import accept, block_files, linux, python, snapshot

from kvmemory import Memory, StoreError

pytestmark = pytest.mark.conformance


@pytest.fixture
def stocked(store, tiny, tmp_path):
    with Memory(store, tiny) as memory:
        memory.deposit("Add 1 and 2.", "Three. " * 30, verifier=accept)
        memory.add_document("birds", "The wren nests low.")
        memory.warm()
        memory.export_archive(tmp_path / "export.zip")
        yield memory


def flip(path):
    path.write_bytes(path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1]))


def either(in_sqlite, in_postgresql):
    return lambda store: sql(store, in_postgresql if isinstance(store, Fleet) else in_sqlite)


def spoil_text(table):
    return lambda store: sql(store, f"UPDATE texts SET body = 'x' WHERE number IN (SELECT text FROM {table})")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda store: flip(min(block_files(store))),
        lambda store: max(block_files(store)).unlink(),
        remove_blocks,
        lambda store: sql(store, "UPDATE disk SET used = 5"),
        lambda store: sql(store, "DELETE FROM shapes_terms"),
        either("INSERT INTO parts_index (parts_index) VALUES ('delete-all')", "DELETE FROM parts_index"),
        either(
            "UPDATE shapes_index_data SET block = x'0102030405' WHERE id > 10", "UPDATE shapes_index SET listing = 5"
        ),
        spoil_text("shapes"),
    ],
)
def test_check_repairs_whatever_is_derived(stocked, store, spoil):
    assert stocked.check().problems == []
    stocked.close()
    spoil(store)
    before = snapshot(store)
    assert not stocked.check(repair=False).sound and snapshot(store) == before
    repaired = stocked.check()
    assert repaired.problems and repaired.sound and stocked.check().problems == []
    stocked.warm()
    for result in stocked.solve("Add 3 and 4 up.", max_new_tokens=1), stocked.ask("Wren?", max_new_tokens=1):
        assert result.route == "graft" and "rebuilt" not in result.reason


@pytest.mark.parametrize("table", ["entries", "parts"])
def test_damaged_text_is_reported_never_served_and_mended_by_an_import(stocked, store, table, tmp_path):
    def served():
        return stocked.recall("Add 1 and 2.").answer if table == "entries" else stocked.recall("Wren?").passages

    spoil_text(table)(store)
    assert not served() and not stocked.check().sound and not stocked.check().sound
    stocked.import_archive(tmp_path / "export.zip")
    assert served() and stocked.check().problems == []


@pytest.mark.parametrize(
    "change", ["entries SET verifier_stamps = '{'", "entries SET expires_at = 1e12", "entries SET solution_sha256 = ''"]
)
def test_an_entry_with_a_damaged_row_is_reported_withheld_and_can_be_forgotten(stocked, store, change):
    sql(store, f"UPDATE {change}")
    (entry,) = stocked.entries()
    assert entry.withheld and not stocked.recall("Add 1 and 2.").answer and not stocked.check().sound
    assert stocked.forget(entry.id) and stocked.check().problems == []


@pytest.mark.parametrize(("name", "is_mended"), [("entries_by_filing", True), ("texts", False)])
@pytest.mark.folder_only
def test_a_damaged_page_is_mended_in_an_index_and_else_refused(stocked, store, name, is_mended):
    key = next(stocked.entries()).key.encode()
    stocked.close()
    ((page,),) = sql(store, f"SELECT rootpage FROM sqlite_master WHERE name = '{name}'")
    data = bytearray((store / "memory.db").read_bytes())
    at = data.index(key, (page - 1) * 4096) if is_mended else (page - 1) * 4096
    data[at : at + 8] = b"!" * 8
    (store / "memory.db").write_bytes(data)
    if is_mended:
        assert not stocked.recall("Add 1 and 2.").answer and stocked.check().sound
        assert stocked.recall("Add 1 and 2.").answer
    else:
        with pytest.raises(StoreError, match="backup"):
            stocked.check()
        stocked.close()
        assert (store / "memory.db").read_bytes() == data


ON_A_FULL_DISK = """
import os, pathlib, resource, signal, sys
sys.path.insert(0, sys.argv[4])
from support import Scripted, accept
from kvmemory import Memory, StoreError, load_engine
folder, is_real = pathlib.Path(sys.argv[1]), sys.argv[3] == "mounted"
memory = Memory(folder / "store", Scripted(load_engine(sys.argv[2]), "Seven."))
memory.deposit("Add 1 and 2.", "Three. " * 30, verifier=accept)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

def fill():
    if not is_real:
        return resource.setrlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    try:
        with open(folder / "filler", "ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))
    except OSError:
        pass

def refused(work):
    try:
        work()
    except StoreError as error:
        return "disk" in str(error)

memory.gc()
fill()
assert refused(lambda: memory.deposit("Lost?", "Yes", verifier=accept))
assert refused(lambda: memory.add_document("lost", "Yes."))
result = memory.solve("Add 3 and 4.", verifier=accept)
assert (result.text, result.route, result.entry_id) == ("Seven.", "graft", None), result
memory.close()
fill()
assert memory.solve("Add 1 and 2.").route == "replay"

(folder / "filler").unlink(missing_ok=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
memory.deposit("Kept?", "Yes", verifier=accept)
print([each.task for each in memory.entries()], memory.documents(), memory.check().problems)
"""


@linux
@pytest.mark.parametrize("kind", ["limited", "mounted"])
def test_a_full_disk_fails_that_write_alone(tmp_path, tiny, tiny_folder, kind, request):
    arguments = [tmp_path, tiny_folder, kind, request.config.rootpath / "tests"]
    if kind == "limited":
        said = python(ON_A_FULL_DISK, *arguments)
    else:
        mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m none "$0" && exec "$@"', tmp_path]
        if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
            pytest.skip("this system cannot mount a small disk")
        done = subprocess.run(
            [*mounted, sys.executable, "-c", ON_A_FULL_DISK, *arguments], capture_output=True, text=True
        )
        said = done.stdout.strip() or done.stderr
    assert said == "['Kept?', 'Add 1 and 2.'] [] []"
