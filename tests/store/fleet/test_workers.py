"""What one worker does, the others see."""

import gc
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from hashlib import sha256

import pytest
from kvmemory.adapters.agent import Agent
from support import Scripted, accept, cold_hash, python, save_model, turns

from kvmemory import InputError, KVMemoryError, Memory, StoreError, load_engine, read_only, report
from kvmemory.store.fleet import migrations
from kvmemory.store.working_copy import WorkingCopy

TASK, SOLUTION, NEW = "Add 1 and 2.", "Three. " * 30, "Add 3 and 4."


def graft(memory):
    return memory.solve(NEW, max_new_tokens=1)


def test_a_worker_with_an_empty_cache_replays_and_grafts_what_another_deposited(
    fleet, first, tiny, tiny_folder, tmp_path
):
    code = """
import json, sys, kvmemory
with kvmemory.Memory(sys.argv[1], sys.argv[2], blocks=sys.argv[3]) as memory:
    replayed, new = memory.solve(sys.argv[4]), memory.solve(sys.argv[5], max_new_tokens=1)
tokens = new.usage.grafted_tokens, new.usage.prefilled_tokens
print(json.dumps([replayed.route, replayed.text, new.logits_sha256, *tokens]))
"""
    elsewhere = {"KVMEMORY_DISK_CACHE": str(tmp_path / "elsewhere"), "KVMEMORY_BLOCKS": ""}
    found = json.loads(python(code, fleet, tiny_folder, fleet.blocks, TASK, NEW, env=elsewhere))
    example, prompt = tiny.chat.encode(turns(TASK, SOLUTION), reply=False), tiny.chat.encode(turns(TASK, SOLUTION, NEW))
    assert found == ["replay", SOLUTION, graft(first).logits_sha256, len(example), len(prompt) - len(example)]
    assert found[2] == cold_hash(tiny, prompt) != cold_hash(tiny, tiny.chat.encode(turns(NEW)))


def test_without_a_bucket_each_worker_keeps_its_own_state(fleet, worker, monkeypatch):
    monkeypatch.delenv("KVMEMORY_BLOCKS")
    one, two = worker(), worker()
    entry_id = one.deposit(TASK, SOLUTION, verifier=accept).entry_id
    results = graft(one), graft(two), graft(two)
    assert [each.usage.grafted_tokens > 0 for each in results] == [True, False, True]
    assert len({each.logits_sha256 for each in results}) == 1 and not fleet.objects()
    assert worker().check().problems == [] and worker().warm().built == 1 and len(two.cached()) == 4
    one.forget(entry_id)
    assert one.cached() == [] and two.stats().entries == 0 and two.cached() == []


def test_state_that_a_worker_kept_to_itself_is_uploaded_by_one_with_a_bucket(fleet, worker, monkeypatch):
    monkeypatch.delenv("KVMEMORY_BLOCKS")
    (alone := worker()).deposit(TASK, SOLUTION, verifier=accept)
    assert worker(blocks=fleet.blocks).warm().built == 1 and graft(worker(blocks=fleet.blocks)).usage.grafted_tokens
    with pytest.raises(StoreError, match=r"records are erased.*--blocks"):
        alone.erase_namespace()
    assert fleet.objects() and worker(blocks=fleet.blocks).gc() and not fleet.objects()


def test_workers_with_other_models_share_the_text_and_not_the_state(fleet, first, worker, tmp_path):
    other = load_engine(save_model(tmp_path / "other", seed=1))
    assert worker(other).solve(TASK).text == SOLUTION
    results = graft(worker(other)), graft(worker(other))
    assert [each.usage.grafted_tokens > 0 for each in results] == [False, True] and len(fleet.objects()) == 8
    assert {each.logits_sha256 for each in results} == {cold_hash(other, other.chat.encode(turns(TASK, SOLUTION, NEW)))}


def test_no_read_that_starts_after_set_version_serves_the_stale_entry(first, worker):
    readers = [worker(None) for _ in range(3)]

    def is_served(memory):
        try:
            return memory.solve(TASK).route == "replay"
        except KVMemoryError as error:
            assert "stale" in str(error) and memory.recall(TASK).answer is None
            return False

    with ThreadPoolExecutor(3) as pool:
        for version in "21" * 20:
            busy = pool.map(lambda memory: memory.recall(TASK), readers)
            first.set_version("row", version)
            assert [*map(is_served, readers)] == [version == "1"] * 3 and len([*busy]) == 3


def test_forget_deletes_the_objects_and_workers_purge_their_caches(fleet, first, worker):
    connected, away = worker(), worker()
    first.deposit("Name a bird.", "Wren.", verifier=accept)
    for each in connected, away:
        assert graft(each).usage.grafted_tokens and len(each.cached()) == 4
    away.close()
    first.forget(first.entry_id)
    assert len(fleet.objects()) == len(first.cached()) == 1 and len(away.cached()) == 4
    for each in connected, away:
        assert each.solve("Name a bird.").route == "replay"
        assert each.cached() == [] and each._store.blocks.cache.size == 0 and not each._model._parked


def test_the_disk_cache_stays_under_its_cap_and_keeps_what_was_used_last(first, worker, monkeypatch):
    monkeypatch.setenv("KVMEMORY_CACHE_BYTES", "0")
    monkeypatch.setenv("KVMEMORY_DISK_CACHE_BYTES", "150000")
    small = worker()
    graft(small)
    used = set(small.cached())
    for word in "abcdef":
        small.deposit(word * 9, word * 150, verifier=accept)
        assert 0 < sum(each.stat().st_size for each in small.cached()) <= 150_000
        monkeypatch.setattr(small._store.blocks._bucket, "fetch", None)
        assert graft(small).usage.grafted_tokens and used <= set(small.cached())
        monkeypatch.delattr(small._store.blocks._bucket, "fetch")


@pytest.mark.parametrize("setting", [("KVMEMORY_DISK_CACHE_BYTES", "0"), ("KVMEMORY_DISK_CACHE", __file__)])
def test_a_worker_grafts_without_a_disk_cache(fleet, first, tiny, monkeypatch, setting):
    monkeypatch.setenv(*setting)
    with Memory(fleet, tiny) as memory:
        assert graft(memory).usage.grafted_tokens == graft(first).usage.grafted_tokens > 0


def test_a_damaged_copy_on_a_workers_disk_is_fetched_again(first):
    sound = graft(first)
    first.close()
    for path in first.cached():
        path.write_bytes(path.read_bytes()[::-1])
    again = graft(first)
    assert (again.logits_sha256, again.usage.grafted_tokens) == (sound.logits_sha256, sound.usage.grafted_tokens)


@pytest.mark.parametrize("skew", [-1e6, 1e6])
def test_lifetimes_go_by_the_databases_clock(fleet, worker, roomy, monkeypatch, tmp_path, skew):
    @read_only
    def look() -> str:
        """Looks."""
        report({"row": "1"}, ttl=100)
        return "Rain."

    memory = worker(Scripted(roomy, '<tool_call>{"name": "look", "arguments": {}}</tool_call>', "Rain.", "Sun."))
    now, clock = time.time(), time.time
    monkeypatch.setattr(time, "time", lambda: clock() + skew)
    memory.deposit(TASK, SOLUTION, verifier=accept, ttl=100)
    Agent(memory, tools=[look], verifier=accept).run("Weather?")
    memory.solve("Tomorrow?", verifier=accept, ttl=100)
    assert [now + 100 < each.expires_at < now + 150 and not each.withheld for each in memory.entries()] == [True] * 3
    assert memory.solve(TASK).route == "replay"
    fleet.set_clock(now + 200)
    assert [each.withheld for each in memory.entries()] == ["its ttl ran out"] * 3
    with pytest.raises(KVMemoryError, match="ttl ran out"):
        worker(None).solve(TASK)
    with closing(WorkingCopy(memory._store, "default")) as copy:
        assert now + 200 <= copy.now() < now + 250


def test_names_may_be_as_long_and_as_odd_as_in_a_folder(worker):
    def odd(seed):
        return "".join(chr(0x1F000 + byte) for n in range(125) for byte in sha256(f"{seed}{n}".encode()).digest())

    for name in odd(1), "a\0b\1\2 \\u0001\\u0001 %s $1 :key ? ';--\\":
        memory, stamps = worker().using(name), {name: name, odd(2): odd(3)}
        entry_id = memory.deposit(f"Add {name[:40]}", name[:40], verifier=accept, depends_on=stamps).entry_id
        assert memory.solve(f"Add {name[:40]}", depends_on=stamps).text == name[:40] and name in memory.namespaces()
        assert memory.entry(entry_id).stamps == stamps and memory.recall(f"Add {name[:40]} 1").examples
        assert memory.add_document(name, "Wrens.").name == name and memory.stats().routes["replay"].calls == 1
        memory.set_version(name, name + "2")
        assert memory.entry(entry_id).withheld and memory.erase_namespace().entries == 1


def test_an_export_moves_a_memory_from_a_folder_to_a_fleet_and_back(worker, tiny, tmp_path, fleet):
    with Memory(tmp_path / "there", tiny) as there, Memory(tmp_path / "back", tiny) as back:
        there.deposit(TASK, SOLUTION, verifier=accept, depends_on={"row": "1"}, ttl=1e6)
        there.add_document("birds", "The wren nests low.")
        there.export_archive(tmp_path / "out.zip", state=True)
        worker().import_archive(tmp_path / "out.zip")
        worker().export_archive(tmp_path / "in.zip", state=True)
        back.import_archive(tmp_path / "in.zip")
        for each in worker(), back:
            assert ([*each.entries()], each.documents()) == ([*there.entries()], there.documents())
            assert (graft(each).usage.grafted_tokens, graft(each).logits_sha256) == (
                graft(there).usage.grafted_tokens,
                graft(there).logits_sha256,
            )


def test_a_backup_of_the_database_alone_restores_the_memory(fleet, first, worker, tmp_path):
    sound, entries = graft(first), [*first.entries()]
    fleet.back_up(tmp_path)
    for each in tmp_path.glob("*/*.safetensors"):
        each.unlink()
    fleet.empty()
    fleet.restore(tmp_path)
    restored = worker()
    assert [*restored.entries()] == entries and restored.check().problems and restored.warm().built == 1
    again = graft(worker())
    assert (again.logits_sha256, again.usage.grafted_tokens) == (sound.logits_sha256, sound.usage.grafted_tokens)
    assert restored.deposit(NEW, "Seven.", verifier=accept).entry_id and restored.check().problems == []


def test_a_worker_that_runs_through_a_restore_still_purges(fleet, first, worker, tmp_path):
    fleet.back_up(tmp_path)
    for _ in range(3):
        first.gc()
    assert graft(running := worker()).usage.grafted_tokens and running.cached()
    fleet.empty()
    fleet.restore(tmp_path)
    first.forget(first.entry_id)
    assert running.stats().entries == 0 and running.cached() == []


def test_a_worker_with_another_prefix_harms_nothing_until_the_state_is_moved(fleet, first, worker):
    sound, astray = graft(first), worker(blocks=f"{fleet.blocks}/other")
    objects, result = fleet.objects(), graft(astray)
    assert result.logits_sha256 == sound.logits_sha256 and f"keeps its state in {fleet.blocks}." in result.reason
    for call in astray.check, astray.gc:
        with pytest.raises(StoreError, match="keeps its state in"):
            call()
    assert fleet.objects() == objects and graft(worker()).usage.grafted_tokens == sound.usage.grafted_tokens
    with pytest.raises(StoreError, match=r"records are erased.*keeps its state in"):
        astray.forget(first.deposit("Name a bird.", "Wren.", verifier=accept).entry_id)
    assert first.gc() and fleet.objects() == objects

    fleet.sql(f"UPDATE kvmemory_store SET bucket = '{fleet.blocks}/other'")
    assert astray.check().problems and astray.warm().built == 1
    assert graft(worker(blocks=f"{fleet.blocks}/other")).usage.grafted_tokens == sound.usage.grafted_tokens


def test_each_way_to_name_a_schema_opens_it(fleet, first, worker, monkeypatch):
    for options in "--search-path%3D", "-cSEARCH_PATH%3D", "-csearch_path%3Dother%20-c%20search_path%3D":
        assert worker(url=f"{fleet.servers.url}?options={options}{fleet.schema}").stats().entries == 1
    monkeypatch.setenv("PGOPTIONS", f"-csearch_path={fleet.schema}")
    assert worker(url=fleet.servers.url).stats().entries == 1


@pytest.mark.unpooled
def test_a_memory_that_is_dropped_unclosed_gives_up_its_connections(fleet, first):
    first.close()
    gc.disable()
    try:
        assert [Memory(fleet).solve(TASK).text for _ in range(5)] == [SOLUTION] * 5
        deadline = time.monotonic() + 30
        while fleet.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'kvmemory'"):
            assert time.monotonic() < deadline
            time.sleep(0.05)
    finally:
        gc.enable()


@pytest.mark.parametrize("start", ["work()", "multiprocessing.get_context('fork').Process(target=work).start()"])
def test_a_process_that_ends_without_closing_is_counted(fleet, first, start):
    code = f"""
import multiprocessing, sys, kvmemory
memory = kvmemory.Memory(sys.argv[1])
def work():
    for _ in range(50):
        memory.solve(sys.argv[2])
{start}
"""
    python(code, fleet, TASK)
    assert first.stats().routes["replay"].calls == 50


def test_a_fleets_counts_all_arrive_though_a_busy_worker_gathers_them(fleet, first, worker):
    busy = worker(None)
    for _ in range(200):
        busy.solve(TASK)
    deadline = time.monotonic() + 30
    while fleet.sql("SELECT sum(value) FROM counters WHERE name ~ '/replay.calls$'") != [(200,)]:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_many_workers_set_up_and_migrate_one_store_at_once(fleet, worker, monkeypatch):
    def start(number):
        with Memory(fleet) as memory:
            return memory.deposit(f"Task {number}", "Done.", verifier=accept).entry_id

    (old := worker(None)).stats()
    fleet.empty()
    old.close()
    with ThreadPoolExecutor(12) as pool:
        assert all(pool.map(start, range(12))) and old.stats().entries == 12
        monkeypatch.setattr(
            migrations, "MIGRATIONS", [*migrations.MIGRATIONS, "CREATE TABLE notes (); SELECT pg_sleep(0.3)"]
        )
        assert all(pool.map(start, range(12, 24))) and fleet.sql("SELECT format FROM kvmemory_store") == [(5,)]
    monkeypatch.setattr(migrations, "MIGRATIONS", migrations.MIGRATIONS[:-1])
    for memory in old, worker(None):
        with pytest.raises(StoreError, match=r"format 5.*Upgrade"):
            memory.solve("Task 1")


def test_a_migration_that_fails_changes_nothing(fleet, first, worker, monkeypatch):
    before = fleet.rows()
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, "DELETE FROM stamps; SELECT 1 / 0"])
    with pytest.raises(StoreError, match="division by zero"):
        worker().check()
    assert fleet.rows() == before


def test_a_schema_that_holds_something_else_is_left_alone(fleet, worker):
    fleet.sql(f"CREATE SCHEMA {fleet.schema}; CREATE TABLE entries (own text)")
    with pytest.raises(StoreError, match="holds 'entries', and no store"):
        worker().stats()
    assert fleet.rows() == {"entries": []}


def test_a_worker_needs_only_the_documented_rights(role, worker):
    memory = worker(url=role("agents"))
    entry_id = memory.deposit(NEW, "Seven.", verifier=accept).entry_id
    memory.add_document("birds", "The wren nests low.")
    memory.set_version("row", "2")
    assert memory.solve(NEW).route == "replay" and memory.stats().routes["replay"].calls == 1
    assert memory.forget(entry_id) and memory.gc().states == 1 and memory.check().problems == []


def test_a_read_only_worker_replays_grafts_and_changes_nothing(fleet, first, role, worker, tiny, monkeypatch, caplog):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    memory, before = worker(Scripted(tiny, "Seven.", "Eight.", "Nine."), url=role("readers")), fleet.rows()
    assert memory.solve(TASK).text == SOLUTION
    result = memory.solve(NEW, verifier=accept, ttl=5)
    assert result.usage.grafted_tokens and not result.entry_id and "may only read" in result.reason
    assert memory.solve(TASK, depends_on={"row": "2"}).route == "cold"
    assert memory.solve(TASK, verifier=lambda _, solution: solution == "Nine.").text == "Nine."
    for refused in lambda: memory.deposit(NEW, "7", verifier=accept), lambda: memory.forget(first.entry_id), memory.gc:
        with pytest.raises(StoreError, match="may only read"):
            refused()
    assert fleet.rows() == before and memory.check(repair=False).sound and not caplog.records


def test_a_read_only_worker_answers_in_shadow_and_keeps_nothing_for_review(fleet, first, role, tiny, caplog):
    before = fleet.rows()
    with Memory(role("readers"), Scripted(tiny, "Seven."), review=True, shadow=True) as memory:
        result = memory.solve(TASK)
        assert result.text == "Seven." and "not kept for review: this worker may only read" in result.reason
        with pytest.raises(StoreError, match="may only read"):
            memory.reject(first.entry_id, by="Ann")
    assert fleet.rows() == before and not caplog.records


def test_a_read_only_worker_leaves_deletions_to_others_and_writes_once_it_may(fleet, first, role, worker):
    memory = worker(url=(url := role("readers")))
    fleet.sql("INSERT INTO dropped_objects VALUES ('pending')")
    assert memory.check().sound and fleet.sql("SELECT * FROM dropped_objects")
    fleet.sql(f"GRANT ALL ON ALL TABLES IN SCHEMA {fleet.schema} TO {url.split('//')[1].partition(':')[0]}")
    assert memory.deposit(NEW, "7", verifier=accept).entry_id


def test_a_folder_takes_no_bucket_and_ignores_the_variable(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="PostgreSQL URL"):
        Memory(tmp_path, blocks="s3://bucket")
    monkeypatch.setenv("KVMEMORY_BLOCKS", "s3://bucket")
    assert Memory(tmp_path).stats().entries == 0
