"""Where Windows and macOS differ. Other systems stand in for them as far as they can."""

import errno
import os
import site
import sqlite3
import subprocess
import sys
import threading
import time
import tracemalloc
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from support import accept, block_files, posix

from kvmemory import InputError, Memory, file_stamp
from kvmemory.databases import named_database
from kvmemory.domain.input_files import read_saved
from kvmemory.tools import code
from kvmemory.util import clock
from kvmemory.util.files import settled_identity, write_whole


@pytest.fixture
def open_files_stay(monkeypatch):
    """As on Windows, a file that is open can be neither moved, replaced nor removed."""

    def refusing(action, paths):
        def act(*arguments, **options):
            if {file.path for file in psutil.Process().open_files()} & set(map(os.path.realpath, arguments[:paths])):
                error = PermissionError(errno.EACCES, "The file is being used by another process")
                error.winerror = 32
                raise error
            return action(*arguments, **options)

        return act

    if sys.platform != "win32":
        monkeypatch.setattr(os, "replace", refusing(os.replace, 2))
        monkeypatch.setattr(os, "unlink", refusing(os.unlink, 1))


def read_for_a_moment(path):
    file = path.open("rb")
    threading.Timer(0.3, file.close).start()


def test_an_archive_is_closed_before_it_gets_its_name(memory, tmp_path, open_files_stay):
    memory.deposit("Who?", "Zoë", verifier=accept)
    memory.export_archive(tmp_path / "all.zip")
    with Memory(tmp_path / "other") as other:
        other.import_archive(tmp_path / "all.zip")
        assert other.solve("Who?").text == "Zoë"


def test_forgetting_waits_for_the_reader_of_a_block(store, tiny, open_files_stay):
    with Memory(store, tiny) as memory:
        entry_id = memory.deposit("Add 1 and 2.", "3 " * 100, verifier=accept).entry_id
        read_for_a_moment(min(block_files(store)))
        memory.forget(entry_id)
    assert not block_files(store)


def test_a_file_is_replaced_once_its_reader_has_closed_it(tmp_path, open_files_stay):
    (report := tmp_path / "report").write_bytes(b"old")
    read_for_a_moment(report)
    write_whole(report, b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_a_file_that_stays_open_is_left_as_it_was(tmp_path, open_files_stay):
    (report := tmp_path / "report").write_bytes(b"old")
    with report.open("rb"), pytest.raises(PermissionError):
        write_whole(report, b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_change_that_keeps_a_files_size_and_times_is_seen_after_its_hash_was_kept(tmp_path):
    def settled_stamp():
        while not settled_identity(file):
            time.sleep(0.01)
        return file_stamp(file)

    (file := tmp_path / "prices.txt").write_bytes(b"tea 3")
    before, times = settled_stamp(), file.stat()
    file.write_bytes(b"tea 4")
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert settled_stamp() != before


def test_the_clock_tells_apart_what_is_a_millisecond_apart():
    moments = []
    for _ in range(5):
        moments.append(clock.now())
        time.sleep(0.001)
    assert moments == sorted(set(moments)) and abs(clock.now() - time.time()) < 1


def test_a_database_opens_under_any_spelling_of_its_path(tmp_path):
    """In a URI, this prefix would be a host, as a network path's server is."""
    path = ("\\\\?\\" if sys.platform == "win32" else "/") + str(tmp_path / "Zoë #1 %41.db")
    with closing(sqlite3.connect(path)) as db:
        db.executescript("CREATE TABLE people (name TEXT); INSERT INTO people VALUES ('Ada')")
    assert named_database(path).spellings("people", "name", "ada") == ["Ada"]


def test_code_beside_an_environment_is_no_library(monkeypatch):
    packages = str(Path(sys.prefix, "Lib", "site-packages"))
    monkeypatch.setattr(site, "getsitepackages", lambda: [sys.prefix, packages])
    libraries = code._libraries.__wrapped__()
    found = [os.path.normcase(Path(folder, "tools.py")).startswith(libraries) for folder in (sys.prefix, packages)]
    assert found == [False, True]


@posix
def test_a_temporary_path_is_known_behind_a_link(tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to("real")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "link"))
    linked, real, other = (code._constant(tmp_path / folder / "file") for folder in ("link", "real", "other"))
    assert linked == real != other


def test_reading_a_file_asks_for_memory_by_its_size_and_not_by_the_limit(tmp_path):
    size = 2**21
    (file := tmp_path / "tasks").write_bytes(b"x" * size)
    tracemalloc.start()
    try:
        assert len(read_saved(file, None, 2**30)) == size
        assert tracemalloc.get_traced_memory()[1] < 10 * size
    finally:
        tracemalloc.stop()
    assert len(read_saved(file, None, size)) == size
    with pytest.raises(InputError, match="larger than"):
        read_saved(file, None, size - 1)


def test_the_command_expands_nothing_in_a_task(memory, store):
    task = "Is %PATH% the same as $PATH?"
    memory.deposit(task, "No", verifier=accept)
    command = [sys.executable, "-m", "kvmemory", "solve", task, "--store", store]
    assert subprocess.run(command, capture_output=True).stdout == b"No\n"
