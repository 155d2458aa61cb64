"""`gc` and `forget` against a worker that is between uploading a block and committing it."""

import time

import pytest
from fleets import Stored
from support import accept

TASK, SOLUTION = "Add 1 and 2.", "Three. " * 30


@pytest.fixture
def deposit_around(worker, monkeypatch):
    def deposit(before=lambda: None, after=lambda: None):
        memory = worker()
        put = memory._store.blocks._bucket.put
        monkeypatch.setattr(memory._store.blocks._bucket, "put", lambda *given: (before(), put(*given), after()))
        return memory.deposit(TASK, SOLUTION, verifier=accept)

    return deposit


def test_gc_leaves_a_block_that_is_about_to_be_committed(fleet, worker, deposit_around):
    other, collected = worker(), []
    deposit_around(after=lambda: collected.append(other.gc().stray_files))
    assert collected == [0] * 4 and other.check(repair=False).problems == [] and len(fleet.objects()) == 4
    assert other.solve("Add 3 and 4.", max_new_tokens=1).usage.grafted_tokens > 200


def test_an_upload_that_gc_has_given_up_on_is_not_committed(fleet, worker, deposit_around):
    other = worker()
    done = deposit_around(after=lambda: (fleet.set_clock(time.time() + 4000), other.gc()))
    assert done.entry_id and "not stored" in done.reason
    assert other.check(repair=False).blocks == 0 and not fleet.objects()


@pytest.mark.parametrize("moment", ["before", "after"])
def test_an_upload_does_not_outlive_its_forgotten_entry(fleet, worker, deposit_around, moment):
    other = worker()
    done = deposit_around(**{moment: lambda: other.forget(next(other.entries()).id)})
    assert "forgotten meanwhile" in done.reason and not fleet.objects()


def test_forget_takes_what_a_killed_worker_had_uploaded(fleet, worker, deposit_around):
    with pytest.raises(pytest.fail.Exception):
        deposit_around(after=pytest.fail)
    assert len(fleet.objects()) == 1 and (other := worker()).forget(next(other.entries()).id) and not fleet.objects()


def test_gc_takes_strays_and_nothing_of_another_store(fleet, first):
    sound = fleet.objects()
    own = sound[0].key.rpartition("/")[0]
    others = [Stored(f"{fleet.schema}/{'0' * 32}/a.b.safetensors", fleet), Stored(f"{own}/notes.txt", fleet)]
    for each in Stored(f"{own}/a.b.safetensors", fleet), *others:
        each.write_bytes(b"x")
    assert first.gc().stray_files == 1 and set(fleet.objects()) == {*sound, *others}
