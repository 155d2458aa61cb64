import hashlib
import json
import os
import stat
import zipfile

import pytest
from kvmemory.verifiers import AnswerKey
from stores import found_in, is_untouched, state_bytes
from support import accept, block_files, python, snapshot

from kvmemory import InputError, Memory
from kvmemory.maintenance.archive.container import Reader

pytestmark = pytest.mark.conformance


@pytest.fixture
def source(tmp_path, tiny):
    with Memory(tmp_path / "source", tiny, namespace="ann") as memory:
        memory.using("bob").deposit("Bob's secret?", "Herring", verifier=accept, depends_on={"herring": "1"})
        memory.using("bob").add_document("herring", "Herring.")
        first = memory.deposit("Add 1 and 2.", "So: " * 30 + "3", verifier=AnswerKey("3"), depends_on={"row": "v1"})
        notes = memory.add_document("notes", "The wren nests low.\u2028Größe 😀")
        memory.deposit("Derived?", "Yes", verifier=accept, depends_on={f"entry/{first.entry_id}": "1", **notes.stamp})
        memory.deposit("Stale?", "Yes", verifier=accept, depends_on={"month": "May"}, ttl=10**6)
        memory.set_version("month", "June")
        memory.pin(first.entry_id)
        memory.warm()
        yield memory


@pytest.fixture
def archive(source, tmp_path):
    (tmp_path / "out").mkdir()
    source.export_archive(path := tmp_path / "out" / "memory.zip", state=True)
    return path


def repack(archive, change, *, honest=True, method=zipfile.ZIP_DEFLATED):
    """With `honest`, the manifest fits the changed files."""
    with zipfile.ZipFile(archive) as old:
        files = {name: old.read(name) for name in old.namelist()}
    change(files)
    if honest:
        manifest = json.loads(files.pop("manifest.json"))
        manifest["files"] = {k: {"sha256": hashlib.sha256(v).hexdigest(), "size": len(v)} for k, v in files.items()}
        files["manifest.json"] = json.dumps(manifest).encode()
    with zipfile.ZipFile(archive, "w", method) as new:
        for name, data in files.items():
            new.writestr(name, data)


def replacing(member, old, new):
    def change(files):
        assert old in files[member]
        files[member] = files[member].replace(old, new)

    return change


def test_a_namespace_arrives_as_it_was_and_alone_however_often_it_is_imported(source, archive, memory, store):
    done = memory.import_archive(archive)
    assert (done.namespace, done.entries, done.documents, memory.namespaces()) == ("ann", 3, 1, ["ann"])
    arrived = memory.using("ann")
    assert ([*arrived.entries()], arrived.documents()) == ([*source.entries()], source.documents())
    assert all(each.imported_from for each in arrived.entries()) and found_in(archive.parent, "herring|bob") == set()
    assert memory.check().problems == []
    if os.name == "posix":
        assert stat.S_IMODE(archive.stat().st_mode) == 0o600
    before = snapshot(store)
    assert memory.import_archive(archive).unchanged == 4 and snapshot(store) == before
    # The month that was over is still known as one.
    assert arrived.recall("Stale?", depends_on={"month": "May"}).answer is None


def test_exported_state_grafts_in_another_folder_and_process_with_the_same_hash(source, archive, store, tiny_folder):
    code = """
import sys, kvmemory
memory = kvmemory.Memory(*sys.argv[1:3], namespace="ann")
memory.import_archive(sys.argv[3])
for each in memory.solve("Add 5 and 6.", max_new_tokens=1), memory.ask("Wren?", max_new_tokens=1):
    print(each.logits_sha256, each.usage.grafted_tokens)
"""
    here = source.solve("Add 5 and 6.", max_new_tokens=1), source.ask("Wren?", max_new_tokens=1)
    assert all(each.usage.grafted_tokens for each in here)
    assert python(code, store, tiny_folder, archive).splitlines() == [
        f"{e.logits_sha256} {e.usage.grafted_tokens}" for e in here
    ]


def test_state_is_carried_only_if_asked_and_only_whole_into_free_room(source, archive, store, tmp_path, tiny):
    tight = Memory(store, tiny, namespace="ann", disk_budget=30_000)
    assert tight.import_archive(archive, state=False).blocks == 0 and "left out" in tight.import_archive(archive).reason
    assert 0 < state_bytes(store) <= 30_000 and not any(
        each.reason for each in tight.audit().comparisons if each.grafted_tokens
    )
    assert source.export_archive(archive).blocks == Memory(tmp_path / "other").import_archive(archive).blocks == 0


def test_into_another_namespace_ties_hold_and_the_first_is_untouched(source, archive):
    before, copy = [*source.entries()], source.using("carl")
    assert "state was left out" in copy.import_archive(archive).reason
    assert [copy.recall(task).answer for task in ("Derived?", "Stale?")] == ["Yes", None]
    assert len(copy.forget(next(each.id for each in copy.entries() if each.pinned))) == 2
    assert [*source.entries()] == before


def test_what_the_store_knows_itself_is_not_overwritten(archive, store):
    with Memory(store, namespace="ann") as memory:
        memory.set_version("row", "v2")
        memory.add_document("notes", "My own notes.")
        assert "keeps its own" in memory.import_archive(archive).reason
        assert memory.recall("Add 1 and 2.").answer is None and memory.recall("Own notes?").passages
        memory.set_version("row", "v1")
        memory.recertify(next(each.id for each in memory.entries() if each.pinned), verifier=lambda *_: False)
        memory.import_archive(archive)
        assert memory.recall("Add 1 and 2.").answer is None


def test_a_second_import_follows_the_sender_and_an_old_one_brings_nothing_back(source, archive, store, tmp_path):
    receiver = Memory(store, namespace="ann")
    source.deposit("Price?", "10", verifier=accept)
    source.export_archive(archive)
    receiver.import_archive(archive)
    source.set_version("row", "v2")
    source.add_document("notes", "The wren has moved.")
    source.export_archive(later := tmp_path / "later.zip")
    for each in later, archive:
        receiver.import_archive(each)
        assert receiver.recall("Add 1 and 2.").answer is None and "moved" in receiver.recall("Wren?").passages[0].text

    other = receiver.using("carl")
    other.deposit("Price?", "12", verifier=accept, depends_on={"price": "v2"})
    other.recertify(
        other.deposit("Add 1 and 2.", "So: " * 30 + "3", verifier=accept).entry_id, verifier=lambda *_: False
    )
    other.import_archive(archive)
    other.set_version("price", "v3")
    assert [other.recall(task).answer for task in ("Price?", "Add 1 and 2.")] == [None, None]


def test_a_round_trip_through_another_namespace_makes_no_duplicate(memory, tmp_path):
    memory.deposit("2 + 2?", "4", verifier=accept)
    for source, target in [("default", "ann"), ("ann", "default")] * 2:
        memory.using(source).export_archive(tmp_path / "trip.zip")
        memory.using(target).import_archive(tmp_path / "trip.zip")
    assert [memory.using(each).stats().entries for each in ("default", "ann")] == [1, 1]
    with pytest.raises(InputError, match="empty"):
        memory.using("typo").export_archive(tmp_path / "trip.zip")


def test_an_id_that_the_store_has_for_another_task_refuses_the_archive_before_any_write(source, archive, memory, store):
    mine = memory.deposit("Mine?", "Yes", verifier=accept).entry_id
    repack(archive, replacing("entries.jsonl", next(source.entries()).id.encode(), mine.encode()))
    before = snapshot(store)
    with pytest.raises(InputError, match=r"another task.*Nothing was imported"):
        memory.import_archive(archive)
    assert snapshot(store) == before


@pytest.mark.folder_only
def test_a_record_that_changes_after_the_check_is_not_stored(archive, memory, monkeypatch):
    def records(reader, member, records=Reader.records, readings=[]):  # noqa: B006
        readings.append(member)
        for line, values in records(reader, member):
            is_changed = member == "entries.jsonl" and readings.count(member) > 1
            yield line, values | {"entry": values["entry"] | {"output": "Other"}} if is_changed else values

    monkeypatch.setattr(Reader, "records", records)
    with pytest.raises(InputError, match="changed while"):
        memory.import_archive(archive)
    assert memory.using("ann").stats().entries == 0


def test_an_archive_that_is_cut_or_changed_anywhere_is_refused(source, archive, memory, store):
    source.export_archive(archive)
    data = archive.read_bytes()
    flipped = (data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :] for at in range(0, len(data), 5))
    for spoilt in *flipped, *(data[:at] for at in range(0, len(data), 23)), data[:-1], data[:-64], data + b"!":
        archive.write_bytes(spoilt)
        with pytest.raises(InputError, match=r"memory\.zip"):
            memory.import_archive(archive)
    assert is_untouched(store)


def first_block(files):
    return min(name for name in files if name.startswith("blocks/"))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (replacing("entries.jsonl", b"Yes", b"Nay"), {"honest": False}, "does not have the hash"),
        (lambda files: files.pop(first_block(files)), {"honest": False}, "disagree"),
        (lambda files: files.pop("manifest.json"), {"honest": False}, "no manifest"),
        (replacing("manifest.json", b'archive": 4', b'archive": 5'), {}, "format 5.*Upgrade"),
        (lambda files: files.update({"../escape": b"x"}), {}, "outside itself"),
        (lambda files: files.update({"/escape": b"x"}), {}, "outside itself"),
        (lambda files: files.update({"memory.db": b"x"}), {}, "no part of an archive"),
        (lambda files: files.update({first_block(files): bytes(10**8)}), {}, "too large when unpacked"),
        (lambda files: None, {"method": zipfile.ZIP_BZIP2}, "another method"),
        (lambda files: files.update({first_block(files): b"rubbish"}), {}, "that is not one"),
        (replacing("states.jsonl", b'"blocks": {"', b'"blocks": {"../../'), {}, "lacks the block"),
        (replacing("entries.jsonl", b'"solution": "Yes"', b'"solution": "No"'), {}, "line 2 of entries.*certified"),
        (replacing("entries.jsonl", b'"passes": 0', b'"passes": "many"'), {}, "line 1 of entries.*passes"),
        (replacing("entries.jsonl", b'"cost_seconds": 0.0', b'"cost_seconds": NaN'), {}, "time is odd"),
        (replacing("entries.jsonl", b'"namespace": "ann"', b'"namespace": "bob"'), {}, "key is not"),
        (replacing("documents.jsonl", b"low", b"\\ud800"), {}, "line 1 of documents"),
        (replacing("versions.jsonl", b"{", b"[" * 10**5), {}, "not JSON"),
    ],
)
@pytest.mark.folder_only
def test_a_bad_archive_is_refused_by_its_cause_and_changes_nothing(archive, memory, store, change, options, message):
    repack(archive, change, **options)
    with pytest.raises(InputError, match=message):
        memory.import_archive(archive)
    assert is_untouched(store) and [*store.parent.rglob("escape")] == []


def test_an_archive_that_was_only_packed_again_imports(archive, memory, store):
    repack(archive, lambda files: files.update({"blocks/": b""}), honest=False)
    assert memory.import_archive(archive).blocks == len(block_files(store)) > 0


def test_an_export_never_lands_on_the_store_or_on_what_is_not_a_file(source, tmp_path):
    for target in tmp_path / "source" / "memory.db", tmp_path, tmp_path / "no" / "such.zip":
        with pytest.raises(InputError, match=target.name):
            source.export_archive(target)
    assert source.check().problems == []
