from concurrent.futures import ThreadPoolExecutor

import pytest
from shop import CERTIFIED, WORDING, certify, keep, keyed, order
from stores import alter_text, found_in, sql

from kvmemory import Memory
from kvmemory.families import keeper

pytestmark = pytest.mark.conformance


def test_the_listing_has_the_program_its_guards_and_its_evidence(memory, ids):
    (family,) = memory.families()
    assert (family.task, family.status) == (WORDING.format("{1}", "{2}"), "fresh")
    assert family.program == "count, price = {1}, {2}\nprint(count * price + 4)"
    assert family.guards == ["{1} is a positive whole number", "{2} is a positive whole number", "{1} < {2}", "{2} > 4"]
    found = {each.entry_id: (each.numbers, each.output) for each in family.evidence}
    assert found == {each: ([str(a), str(b)], f"{a * b + 4}\n") for each, (a, b) in zip(ids, CERTIFIED, strict=True)}


@pytest.mark.parametrize("erase", [lambda memory, entry_id: memory.forget(entry_id), lambda m, _: m.erase_namespace()])
def test_a_family_is_erased_with_the_entry_that_its_program_came_from(store, memory, erase):
    for a, b in CERTIFIED[:2]:
        keep(memory, WORDING.format(a, b), f"print({a * b + 4})", a * b + 4)
    source = keep(memory, WORDING.format(7, 25), "zanzibar = 7\nprint(zanzibar * 25 + 4)", 179)
    keep(memory, WORDING.format(9, 50), "print(454)", 454)
    assert "zanzibar" in order(memory).text and found_in(store, "zanzibar")
    erase(memory, source)
    assert memory.families() == [] and "no model" in order(memory) and not found_in(store, "zanzibar")


def test_after_a_forget_the_next_deposit_finds_the_family_again(memory, ids, monkeypatch):
    monkeypatch.setattr(keeper, "_ALWAYS_TRIED", 3)
    for count in 5, 6, 7:
        certify(memory, count, 19)
    memory.forget(ids[0])
    assert "no model" in order(memory)
    certify(memory, 6, 13)
    assert order(memory).route == "family"


def test_a_damaged_family_answers_nothing_and_check_has_it_found_again(store, memory, ids):
    alter_text(store, "+ 4", "+ 5", "number = (SELECT text FROM families)")
    assert "no model" in order(memory)
    assert [(each.repaired, "family" in each.description) for each in memory.check().problems] == [(True, True)]
    assert order(memory).route == "family"


@pytest.mark.parametrize("namespace", ["default", "moved"])
def test_an_export_carries_families_and_their_retirement(memory, ids, tmp_path, namespace):
    other = Memory(tmp_path / "other", namespace=namespace)
    for status in "fresh", "retired":
        memory.export_archive(tmp_path / "export.zip")
        other.import_archive(tmp_path / "export.zip")
        assert [each.status for each in other.families()] == [status]
        unchecked = Memory(tmp_path / "other", namespace=namespace, families="always")
        assert (getattr(order(unchecked, verifier=None), "route", None) == "family") == (status == "fresh")
        order(memory, verifier=keyed(1))


def test_an_entry_that_is_forgotten_while_its_program_is_tried_makes_no_family(store, memory, monkeypatch):
    def lift(cases, limits, lift=keeper.lift):
        Memory(store).forget(cases[0].entry.id)
        return lift(cases, limits)

    monkeypatch.setattr(keeper, "lift", lift)
    for row in CERTIFIED:
        certify(memory, *row)
    assert sql(store, "SELECT * FROM families") == []


def test_deposits_that_race_end_in_one_family_that_has_seen_them_all(store, memory):
    with ThreadPoolExecutor(4) as threads:
        ids = list(threads.map(lambda count: certify(Memory(store), count, 50 + count), range(5, 13)))
    assert order(memory, 6, 70).route == "family"
    assert sorted(each.entry_id for each in memory.families()[0].evidence) == sorted(ids)
