"""What is evicted, what is collected, and what is built ahead."""

import time

import pytest
from stores import is_untouched, set_clock, state_bytes
from support import Scripted, accept, block_files, cold_hash, python, save_model, turns

from kvmemory import InputError, Memory, StoreError, load_engine

pytestmark = pytest.mark.conformance

WORDS = ["Apples", "Bridge", "Candle", "Donkey", "Engine", "Forest"]
# Of each entry below: three blocks, of which none is shared.
STATE = 47_000


def keep(memory, word, **options):
    return memory.deposit(f"{word} 1", word * 25, verifier=accept, **options).entry_id


def with_state(memory):
    """Audits read the state, and neither build nor count as a use."""
    found = memory.audit([f"{word} 2" for word in WORDS]).comparisons
    return [each.task[:6] for each in found if each.grafted_tokens and not each.reason]


@pytest.fixture
def memory(store, tiny):
    with Memory(store, tiny, disk_budget=3 * STATE) as memory:
        yield memory


def test_the_least_used_state_goes_and_no_text_does(memory, store, tiny):
    for word in WORDS[:3]:
        keep(memory, word)
    memory.solve("Apples 2", max_new_tokens=1)
    for word in WORDS[3:5]:
        keep(memory, word)
        assert 2 * STATE < state_bytes(store) == memory.stats().state_bytes <= 3 * STATE
    assert with_state(memory) == ["Apples", "Donkey", "Engine"]
    assert [memory.solve(f"{word} 1").text for word in WORDS[:5]] == [word * 25 for word in WORDS[:5]]
    rebuilt = memory.solve("Bridge 2", max_new_tokens=1)
    assert rebuilt.logits_sha256 == cold_hash(tiny, tiny.chat.encode(turns("Bridge 1", "Bridge" * 25, "Bridge 2")))
    assert "rebuilt" in rebuilt.reason and "Bridge" in with_state(memory)


def test_old_uses_fade(memory):
    keep(memory, "Apples")
    for _ in range(3):
        memory.solve("Apples 2", max_new_tokens=1)
    for number in range(12):
        keep(memory, f"Item{'xyz'[number % 3]}{'klmn'[number % 4]}")
        assert number > 4 or with_state(memory) == ["Apples"]
    assert with_state(memory) == []


@pytest.mark.parametrize("cause", ["version", "ttl"])
def test_stale_state_goes_first(memory, store, monkeypatch, cause):
    keep(memory, "Apples"), keep(memory, "Bridge")
    keep(memory, "Candle", depends_on={"row": "v1"}, ttl=50)
    memory.solve("Candle 2", max_new_tokens=1)
    if cause == "version":
        memory.set_version("row", "v2")
    else:
        later = time.time() + 60
        set_clock(store, monkeypatch, later)
    keep(memory, "Donkey")
    assert with_state(memory) == ["Apples", "Bridge", "Donkey"]


def test_pinned_state_stays_even_above_the_budget(memory, store, tiny):
    memory.pin(pinned := keep(memory, "Apples"))
    for word in WORDS[1:]:
        keep(memory, word)
    assert with_state(memory) == ["Apples", "Engine", "Forest"]
    with Memory(store, tiny, disk_budget=0) as tight:
        tight.gc()
        assert with_state(tight) == ["Apples"] and tight.entry(pinned).pinned
        tight.pin(pinned, False)
    assert state_bytes(store) == 0
    with pytest.raises(InputError, match="no entry"):
        memory.using("other").pin(pinned)


def test_nothing_is_evicted_for_a_state_that_cannot_fit(memory):
    for word in WORDS[:3]:
        keep(memory, word)
    assert "disk budget" in memory.deposit("Long 1", "x" * 900, verifier=accept).reason
    assert with_state(memory) == WORDS[:3]


def test_the_budget_holds_in_a_process_that_names_none(memory, store, tiny_folder):
    keep(memory, "Apples")
    code = """
import sys, kvmemory
for word in sys.argv[3:]:
    kvmemory.Memory(*sys.argv[1:3]).deposit(f"{word} 1", word * 25, verifier=lambda *_: True)
"""
    python(code, store, tiny_folder, *WORDS[1:])
    assert with_state(memory) == WORDS[3:] and state_bytes(store) <= 3 * STATE


def test_a_running_memory_follows_a_lowered_budget_unless_that_call_was_refused(memory, store, tmp_path):
    keep(memory, "Apples")
    with pytest.raises(InputError), Memory(store, disk_budget=1) as refused:
        refused.import_archive(tmp_path / "no-such.zip")
    assert memory.stats().disk_budget == 3 * STATE
    with Memory(store, disk_budget=STATE):
        pass
    keep(memory, "Bridge")
    assert with_state(memory) == ["Bridge"]


def test_a_prefix_that_is_shared_with_a_pinned_entry_counts_once(store, tiny):
    with Memory(store, tiny, disk_budget=260_000) as memory:
        memory.pin(keep(memory, "Apples", system="x" * 600))
        assert not any(
            "budget" in memory.deposit(word, word * 25, verifier=accept, system="x" * 600).reason for word in WORDS
        )


@pytest.mark.folder_only
def test_gc_takes_strays_and_stale_state_and_shrinks_the_database(store, tiny):
    with Memory(store, tiny) as memory:
        keep(memory, "Apples")
        sound = block_files(store)
        keep(memory.using("ann"), "Bridge", depends_on={"row": "v1"})
        memory.using("ann").set_version("row", "v2")
        memory.forget(memory.deposit("Long", "x" * 10**6, verifier=accept).entry_id)
        folder = next(iter(sound)).parent
        for name in "half.tmp", f"{folder.name * 32}.safetensors":
            (folder / name).write_bytes(b"x" * 1000)
        done = memory.gc()
        assert (done.states, done.stray_files, block_files(store)) == (1, 2, sound) and done.freed_bytes > 10**6
        assert memory.using("ann").stats().entries == 1 and state_bytes(store) == done.state_bytes


def test_warm_rebuilds_for_a_new_model_in_the_old_ones_room_and_resumes(memory, store, tiny, tmp_path):
    ids = [keep(memory, word) for word in WORDS[:4]]
    memory.pin(ids[0])
    model = Scripted(load_engine(save_model(tmp_path / "new", seed=1)))
    score = model.score
    model.score = lambda *given: score(*given) if model.computed < 200 else pytest.fail("interrupted")
    with Memory(store, model) as changed:
        with pytest.raises(pytest.fail.Exception):
            changed.warm()
        model.score = score
        done = changed.warm()
        assert (done.already_stored, done.built, done.left, "disk budget" in done.reason) == (2, 1, 1, True)
        assert with_state(changed) == ["Apples", "Candle", "Donkey"] and changed.audit().passed
    with Memory(store, model, disk_budget=10**7) as changed:
        assert (changed.warm().built, changed.warm().tokens, Memory(store, tiny).warm().built) == (1, 0, 4)
        assert with_state(memory) == WORDS[:4] and changed.gc(other_models=True).states == 4
        assert (with_state(changed), with_state(memory)) == (WORDS[:4], [])


@pytest.mark.folder_only
def test_upkeep_makes_no_store(store, tiny):
    for name in "gc", "check", "warm":
        with pytest.raises(StoreError, match="no store at"):
            getattr(Memory(store, tiny), name)()
    assert is_untouched(store)
