import gzip
import json
import shutil
import stat
import tarfile

import pytest
import shop
from fleets import Fleet
from kvmemory.adapters.agent import Agent
from released import CHAT, call, pinned_down, price, stock
from safetensors.numpy import load_file
from stores import found_in, sql
from support import ROOT, accept, block_files, posix, snapshot, turns

from kvmemory import Memory, StoreError
from kvmemory.loop import Settings
from kvmemory.store.folder import migrations

FORMAT = 7


@pytest.fixture
def closed(memory):
    memory.deposit("2 + 2?", "4", verifier=accept)
    memory.close()


def test_a_store_is_versioned_sqlite_and_plain_safetensors(store, tiny):
    with Memory(store, tiny) as memory:
        memory.deposit("2 + 2?", "4", verifier=accept)
    assert sql(store, "PRAGMA user_version") == [(FORMAT,)]
    assert sql(store, "PRAGMA journal_mode") == [("wal",)]
    (path,) = block_files(store)
    assert {name: tensor.dtype.name for name, tensor in load_file(path).items()} == {
        "keys": "float16",
        "values": "float16",
    }


def test_a_store_of_format_1_opens_whole(store):
    """Written by commit 082afb1."""
    store.mkdir()
    (store / "memory.db").write_bytes(gzip.decompress((ROOT / "tests/store/format-1.db.gz").read_bytes()))
    assert sql(store, "PRAGMA user_version") == [(1,)]
    call = {"id": "y", "function": {"name": "add", "arguments": {"a": 1}}}
    adding = [{"role": "user", "content": "Add."}, {"role": "assistant", "tool_calls": [call]}]
    adding.append({"role": "tool", "tool_call_id": "y", "content": "2"})
    with Memory(store) as memory:
        assert memory.stats().routes["replay"].calls == 1
        assert memory.solve("What is 17 * 23?", system="Be brief.", depends_on={"table": "v1"}).text == "391"
        assert memory.using("ann").solve(adding, tools=[{"name": "add"}]).text == "2"
        assert "stale" in memory.recall("Stale?").reason
        (example,) = memory.recall("What is 12 * 12 in all?", system="Be brief.").examples
        assert (
            memory.deposit(
                example.task, "391", verifier=accept, system="Be brief.", depends_on={"table": "v1"}
            ).entry_id
            == example.id
        )
    assert sql(store, "PRAGMA user_version") == [(FORMAT,)]


@pytest.fixture
def export(store, tmp_path, number):
    """Puts the released store of that format into `store`, and gives its export."""
    folder, name = (tmp_path / "backup", "fleet") if isinstance(store, Fleet) else (store, "format")
    with tarfile.open(ROOT / f"tests/store/{name}-{number}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    if isinstance(store, Fleet):
        store.restore(folder)
    query = "SELECT format FROM kvmemory_store" if isinstance(store, Fleet) else "PRAGMA user_version"
    assert sql(store, query) == [(number,)]
    return (folder / "export.zip").rename(tmp_path / "export.zip") if (folder / "export.zip").exists() else None


def released(*folders):
    formats = [*(("folder", each) for each in folders), ("fleet", 1), ("fleet", 2), ("fleet", 3), ("fleet", 4)]
    return pytest.mark.parametrize(("store", "number"), formats, indirect=["store"])


@released(2, 3, 4, 5, 6, 7)
def test_a_released_store_opens_whole(store, export, roomy):
    """Written by `released.py`. Format 2 is from commit 4eab05e, 3 from 661c31c, and 4 from fa6b301."""
    blocks, model = block_files(store), pinned_down(roomy, "144", call("TEA"), "No idea.")
    with Memory(store, model) as memory:
        assert memory.check(repair=False).problems == [] and memory.gc(other_models=False).states == 1
        assert memory.stats().routes["replay"].calls == 1
        assert memory.solve("What is 17 * 23?").text == "391"
        assert memory.using("ann").solve("Größe?", system="Be brief.").text == "Zwölf \0 😀"
        assert '"item": "tea"' in json.dumps(memory.recall("How much is tea?", tools=[price]).examples[0].turns)
        assert "stamp month" in memory.recall("Stale?").reason
        grafted = memory.solve("What is 12 * 12?")
        assert grafted.usage.grafted_tokens > 0 and "rebuilt" not in grafted.reason
        Agent(memory, tools=[price]).run("Something else.")
        assert 'It then worked with {"item": "tea"}' in model.prompt_text(-1)
        assert block_files(store).items() < blocks.items()

        memory.set_version("verifier/answer-key", "next")
        assert "verifier/answer-key" in memory.recall("And twice it?").reason
        (times,) = (each for each in memory.entries() if each.solution == "391")
        assert len(memory.forget(times.id)) == 2 and not found_in(store, "twice")


@released(3, 4, 5, 6, 7)
def test_a_released_store_keeps_its_documents_pins_and_budget_and_its_export_imports(store, export, tmp_path, roomy):
    for folder in store, tmp_path / "other":
        with Memory(folder, pinned_down(roomy, "At nine.")) as memory:
            memory.import_archive(export)
            result = memory.ask("When does the library open?")
            assert "nine" in result.sources[0].text and result.usage.grafted_tokens > 0
            assert [each.solution for each in memory.entries() if each.pinned] == ["391"]
            assert memory.recall("Can I come at ten?").answer == "Yes"
    assert Memory(store).stats().disk_budget == 10**6


def test_programs_that_were_certified_in_format_3_make_a_family_on_first_use(store):
    """Written by commit 661c31c, with `shop.certify`."""
    store.mkdir()
    (store / "memory.db").write_bytes(gzip.decompress((ROOT / "tests/store/format-3-programs.db.gz").read_bytes()))
    assert sql(store, "PRAGMA user_version") == [(3,)]
    assert shop.order(Memory(store)).route == "family"


@released(4, 5, 6, 7)
def test_a_released_store_keeps_its_families_and_its_export_has_them(store, export, tmp_path):
    for folder in store, tmp_path / "other":
        with Memory(folder) as memory:
            memory.import_archive(export)
            assert [each.status for each in memory.families()] == ["retired", "fresh"]
            assert shop.order(memory).output == "209\n"


@pytest.mark.parametrize(
    ("store", "number"), [("folder", 5), ("folder", 6), ("fleet", 2), ("fleet", 3)], indirect=["store"]
)
def test_a_released_store_keeps_its_conversations_and_rival_versions(store, export):
    memory = Memory(store, namespace="chat")
    assert memory.recall(turns(*CHAT[:-1])).answer == CHAT[-1]
    assert [memory.recall("Colour?", depends_on=named).answer for named in (None, {"deploy": "blue"})] == [None, "blue"]


@pytest.mark.parametrize(("store", "number"), [("folder", 6), ("fleet", 3)], indirect=["store"])
def test_a_released_stores_labels_still_find_its_plans(store, export):
    with Memory(store, namespace="plans", families="always") as memory:
        assert memory.solve("Label K-4.").text == '{"label": "K-4"}'
        (proposed,) = memory.solve("Count K-4.", tools=[stock]).tool_calls
        assert proposed["function"]["name"] == "stock" and "K-4" in str(proposed["function"]["arguments"])


@released(4, 6)
def test_a_released_store_takes_reviews_and_keeps_its_counts(store, export, roomy):
    """Formats 4 and, of a fleet, 1 are those of 7407b53."""
    with Memory(store, pinned_down(roomy, "Tea."), review=True) as memory:
        assert memory.pending()[0].family and memory.stats().routes["replay"].calls == 1
        assert memory.approve(memory.solve("A drink?").answer_id, by="Ann")
        replay = memory.solve("What is 17 * 23?")
        assert memory.entry(replay.entry_id).served >= 1 and memory.stats().routes["replay"].calls == 2
        assert memory.reject(replay.answer_id, by="Ann", correction="It is 391.").withheld == [replay.entry_id]
        assert [memory.solve(task).text for task in ("A drink?", "What is 17 * 23?")] == ["Tea.", "It is 391."]


@pytest.mark.parametrize(("store", "number"), [("folder", 7), ("fleet", 4)], indirect=["store"])
def test_a_released_store_keeps_what_people_decided_and_what_waits_for_them(store, export):
    with Memory(store, namespace="review") as memory:
        assert memory.solve("Label K-4.").route == "family"
        assert memory.deposit("Tea?", "No.", verifier=accept).entry_id is None
        assert memory.approve(memory.pending()[0].id, by="Bob") and memory.solve("Milk?").text == "Yes."


@pytest.mark.parametrize(("store", "number"), [("folder", 5), ("fleet", 2)], indirect=["store"])
@pytest.mark.parametrize("write", [Memory.check, lambda memory: memory.deposit("Hi", "Hello", verifier=accept)])
def test_an_older_stores_examples_are_filed_anew_by_a_check_or_a_deposit(store, export, write):
    with Memory(store) as memory:
        assert memory.recall("How much is tea now?", tools=[price]).examples
        assert memory.runtime.retrieve("How much is tea?", Settings(), 3, passages=False) == []
        write(memory)
        (hit,) = memory.runtime.retrieve("How much is tea?", Settings(), 3, passages=False)
        assert (hit.metadata["solution"], hit.score) == ("3", 1)
        assert sql(store, "SELECT * FROM shapes WHERE prompt = ''") == [] and memory.check(repair=False).problems == []


def test_a_new_migration_runs_once_and_keeps_the_entries(closed, store, monkeypatch):
    def add_notes(db):
        db.table("notes").create({"text": str})

    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, add_notes])
    for _ in range(2):
        with Memory(store) as memory:
            memory.set_version("row", "1")
            assert memory.recall("2 + 2?").answer == "4"
    assert (sql(store, "PRAGMA user_version"), sql(store, "SELECT * FROM notes")) == ([(FORMAT + 1,)], [])


def test_a_migration_that_fails_changes_nothing(closed, store, monkeypatch):
    def broken(db):
        db.execute("DELETE FROM entries")
        raise RuntimeError

    before = snapshot(store)
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, broken])
    with pytest.raises(RuntimeError):
        Memory(store).set_version("row", "1")
    assert (snapshot(store), sql(store, "PRAGMA user_version")) == (before, [(FORMAT,)])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda store: sql(store, "PRAGMA user_version = 99"), "format 99.*Upgrade"),
        (lambda store: sql(store, "PRAGMA application_id = 0"), "another program"),
        (lambda store: (store / "memory.db").write_bytes(b"rubbish" * 999), "backup"),
    ],
)
def test_a_database_that_is_not_ours_to_write_is_refused(closed, store, spoil, message):
    spoil(store)
    before = (store / "memory.db").read_bytes()
    with pytest.raises(StoreError, match=message):
        Memory(store).deposit("Hi", "Hello", verifier=accept)
    assert (store / "memory.db").read_bytes() == before


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda store: (store / "memory.db").unlink(), "missing or empty"),
        (lambda store: ((store / "memory.db").write_bytes(b""), shutil.rmtree(store / "blocks")), "missing or empty"),
        (lambda store: (store / "memory.db").write_bytes((store / "memory.db").read_bytes()[:9000]), "backup"),
        (lambda store: (shutil.rmtree(store), store.mkdir(), (store / "thesis.tex").touch()), "not a kvmemory store"),
    ],
)
def test_what_is_not_a_sound_store_is_refused_by_every_call_and_left_alone(store, tiny, tmp_path, spoil, message):
    with Memory(store, tiny) as memory:
        memory.deposit("2 + 2?", "4", verifier=accept)
        memory.export_archive(tmp_path / "export.zip")
    spoil(store)
    before = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    memory = Memory(store, tiny, disk_budget=1)
    for refused in (
        lambda: memory.recall("2 + 2?"),
        lambda: memory.deposit("Hi", "Hello", verifier=accept),
        lambda: memory.add_document("a", "Text."),
        lambda: memory.import_archive(tmp_path / "export.zip"),
        memory.check,
        memory.gc,
    ):
        with pytest.raises(StoreError, match=message):
            refused()
    assert {path: path.read_bytes() for path in store.rglob("*") if path.is_file()} == before


@posix
@pytest.mark.parametrize("is_there", [False, True])
def test_a_new_store_is_open_to_its_owner_only(store, tiny, is_there):
    if is_there:
        store.mkdir(0o755)
        (store / ".gitkeep").touch(0o600)
    with Memory(store, tiny) as memory:
        memory.deposit("2 + 2?", "4", verifier=accept)
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [store, *store.rglob("*")]}
    assert "memory.db-wal" in modes and set(modes.values()) == {0o700, 0o600}
