import re
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest
from kvmemory.verifiers import AllOf, AnswerKey, AnyOf, Program, Schema
from shop import CERTIFIED, PROGRAM, WORDING, answer, certify, keep, keyed, order
from stores import set_clock
from support import ROOT, Scripted, accept, python, turns

from kvmemory import Identity, Memory, Verdict, read_only
from kvmemory.sandbox import run_python

pytestmark = pytest.mark.conformance

FINISHED_RUNS = {}


@pytest.fixture(autouse=True)
def each_program_runs_once(monkeypatch):
    """These tests run the same few programs a thousand times, and a sandbox takes a twentieth of a second to start."""

    def run_once(code, limits):
        key = code, replace(limits, timeout=0)  # A family's search passes on whatever time it has left.
        run = FINISHED_RUNS.get(key) or run_python(code, limits)
        if not run.exceeded:
            FINISHED_RUNS[key] = run
        return run

    for module in "kvmemory.families.programs", "kvmemory.verifiers.program":
        monkeypatch.setattr(f"{module}.run_python", run_once)


def test_a_new_instance_is_answered_and_checked_with_no_model(memory, ids):
    result = order(memory)
    assert (result.route, result.text, result.output) == ("family", PROGRAM.format(5, 41), "209\n")
    assert (result.verdict.status, result.entry_id, result.logits_sha256) == ("pass", None, None)
    assert result.usage.generated_tokens == result.usage.prefilled_tokens == result.usage.forward_passes == 0
    assert sorted(result.evidence) == sorted(ids) and len(list(memory.entries())) == 3
    assert order(memory, *CERTIFIED[0]).route == "replay"
    assert memory.stats().routes["family"].passed == 1
    assert memory.certify(result.receipt, verifier=keyed(209)).entry_id and order(memory).route == "replay"


def test_another_process_answers_without_loading_a_model(store, ids):
    code = """
import sys
from kvmemory import Memory
result = Memory(sys.argv[1], "nobody/no-such-model", families="always").solve(sys.argv[2])
print(result.output.strip(), {"numba", "torch", "tokenizers"} & set(sys.modules))
"""
    assert python(code, store, WORDING.format(5, 41)) == "209 set()"


def test_it_takes_three_different_instances_that_a_program_certified(memory):
    certify(memory, 2, 30), certify(memory, 3, 17), certify(memory, 3, 17, depends_on={"k": "1"})
    memory.deposit(WORDING.format(7, 25), PROGRAM.format(7, 25), verifier=accept)
    assert memory.families() == [] and "no model" in order(memory)
    certify(memory, 7, 25)
    assert order(memory).route == "family"


def test_only_always_answers_without_a_verifier_and_off_never_answers(store, memory, ids):
    assert "only a call with a verifier" in order(memory, verifier=None)
    waived = order(Memory(store, families="always").using("default"), verifier=None)
    assert (waived.route, waived.output, waived.verdict) == ("family", "209\n", None)
    assert all(each in waived.reason for each in ids)
    assert order(Memory(store, families="always")).verdict
    assert "no model" in order(Memory(store, families="off"))


def test_entries_that_were_deposited_with_families_off_make_one_on_first_use(store, memory):
    for row in CERTIFIED:
        certify(Memory(store, families="off"), *row)
    assert memory.families() == [] and order(memory).route == "family"


NEAR_MISSES = [
    WORDING.format(5, 41).replace("lamps", "lambs"),
    WORDING.format(5, 41).replace("What", "what"),
    WORDING.format(5, 41).replace("4 dollars for", "5 dollars for"),
    WORDING.format(5, 41).replace("?", "."),
    WORDING.format(5, 41) + " Round it.",
    *(WORDING.format(*row) for row in [(-5, 41), ("\u22125", 41), (0, 41), (5, 41.5), (5, "41.0"), (5, "1,200")]),
    *(WORDING.format(*row) for row in [(41, 5), (41, 41), (2, 3), ("05", 41), (5, "4e1"), (5, "\u0664\u0661")]),
    WORDING.format(5, "9" * 5000),
    turns("Prices are doubled today.", "Noted.", WORDING.format(5, 41)),
]


def test_no_near_miss_takes_the_route(store, ids):
    memory = Memory(store, families="always")
    assert [each for each in NEAR_MISSES if "no model" not in str(answer(memory, each))] == []
    for other in {"system": "Be brief."}, {"tools": [{"name": "add"}]}, {"depends_on": {"shop": "north"}}:
        assert "no model" in order(memory, **other)
    assert "no model" in order(memory.using("ann"))
    assert answer(memory, f"  {WORDING.format(5, 10**30)}\r\n").output == f"{5 * 10**30 + 4}\n"


def test_a_certified_instance_widens_the_guards(memory, ids):
    assert "41 < 5 is false" in order(memory, 41, 5)
    certify(memory, 20, 6)
    assert order(memory, 41, 5).route == order(memory, 9, 9).route == "family"


def test_a_failure_retires_the_family_until_an_entry_shows_what_it_lacked(store, tiny, memory, ids):
    discounted = "```python\ncount, price = {}, {}\nprint(count * price + 4 * (count * price < 500))\n```"
    with Memory(store, Scripted(tiny, "print(1)")) as asking:
        result = order(asking, 9, 100, verifier=keyed(900), attempts=1)
    assert (result.route, result.verdict.status) == ("graft", "fail") and "is now retired" in result.reason
    certify(memory, 6, 11)
    assert [each.status for each in memory.families()] == ["retired"]
    assert "is retired" in order(Memory(store, families="always"), verifier=None)

    keep(memory, WORDING.format(9, 100), discounted.format(9, 100), 900)
    assert order(memory, 8, 200, verifier=keyed(1600)).route == order(memory).route == "family"


def test_a_retired_program_does_not_come_back_when_the_entry_that_refuted_it_goes(memory, ids):
    order(memory, 9, 100, verifier=keyed(900))
    memory.forget(keep(memory, WORDING.format(9, 100), "print(900)", 900))
    certify(memory, 6, 11)
    assert "is retired" in order(memory)
    memory.forget(ids[0])
    certify(memory, 8, 12)
    assert order(memory).route == "family"


@pytest.mark.parametrize("verifier", [lambda *_: Verdict("undecided"), lambda *_: 1 / 0])
def test_an_undecided_check_passes_the_family_over_and_keeps_it(memory, ids, verifier):
    assert "passed over" in order(memory, verifier=verifier)
    assert order(memory).route == "family"


def test_a_verifier_of_answers_gets_the_output_and_any_other_the_program_once(memory, ids):
    seen = []
    for verifier in AnswerKey("209"), AllOf(keyed(209), accept), lambda *asked: not seen.append(asked):
        assert order(memory, verifier=verifier).output == "209\n"
    assert seen == [(WORDING.format(5, 41), PROGRAM.format(5, 41))]
    assert "is now retired" in order(memory, verifier=AnswerKey("4"))  # The program's text ends in that number.


def test_a_program_that_crashes_gives_no_unchecked_answer(store, memory):
    for a, b in (9, 2), (20, 3), (14, 5):
        keep(memory, f"Halve {a} and {b}.", f"a, b = {a}, {b}\nassert a < 50\nprint(a - b)", a - b)
    assert "printed no answer" in answer(Memory(store, families="always"), "Halve 70 and 3.")


def test_programs_run_under_the_limits_of_the_call_and_not_of_the_store(store, memory, tmp_path):
    (rates := tmp_path / "rates").write_text("3")
    for amount in 5, 8, 11:
        verifier = AllOf(Program(AnswerKey(str(3 * amount)), readable=[rates]))
        memory.deposit(f"Convert {amount}.", f"print({amount} * int(open({str(rates)!r}).read()))", verifier=verifier)
    assert answer(memory, "Convert 20.", verifier=Program(AnswerKey("60"), readable=[rates])).route == "family"


def test_a_family_carries_the_stamps_of_all_its_entries(memory, ids):
    stamped = certify(memory, 8, 19, depends_on={"prices": "v1"})
    assert memory.families()[0].stamps == {"prices": "v1"}
    assert order(memory, depends_on={"prices": "v1"}).route == "family"
    memory.set_version("other", "v9")
    assert order(memory).route == "family"
    memory.set_version("prices", "v2")
    assert "stamp prices" in order(memory) and memory.families()[0].status == "withheld"
    memory.recertify(stamped, verifier=keyed(8 * 19 + 4))
    assert order(memory).route == "family" and memory.families()[0].stamps == {"prices": "v2"}
    memory.set_version("verifier/answer-key", "next")
    assert "verifier/answer-key" in order(memory)


def test_a_new_version_of_its_verifier_checks_each_answer_and_does_not_lose_it(store, memory):
    class Check:
        def __init__(self, version):
            self.identity = Identity.from_settings("check", version)

        def __call__(self, task, solution):
            return True

    for row in CERTIFIED:
        memory.deposit(WORDING.format(*row), PROGRAM.format(*row), verifier=Program(Check("1")))
    assert order(memory, verifier=Program(Check("2"))).route == "family"
    assert "verifier/check" in order(Memory(store, families="always"), verifier=None)


def test_a_mistyped_key_binds_only_callers_with_it_or_with_none(store, memory, ids):
    unchecked = partial(order, Memory(store, families="always"), verifier=None)
    for _ in range(2):
        assert "is now retired" in order(memory, verifier=keyed(290))
        assert "is retired" in unchecked(6, 50)
    assert order(memory, 6, 50).route == unchecked(6, 50).route == "family"
    assert "failed a check on these numbers" in unchecked()
    assert order(memory).route == unchecked().route == "family"

    assert "no model" in order(memory, *CERTIFIED[0], verifier=keyed(1))
    assert order(memory, *CERTIFIED[0]).route == "replay" and unchecked().route == "family"


def test_a_later_fail_of_its_answer_retires_it(store, memory, ids):
    receipt = order(memory).receipt
    assert "is now retired" in memory.certify(receipt, verifier=AnswerKey("290")).reason
    assert "is retired" in order(Memory(store, families="always"), verifier=None)
    assert "only its form" in memory.certify(receipt, verifier=Schema({"type": "number"})).reason
    entry_id = memory.certify(receipt, verifier=AnswerKey("209")).entry_id
    assert (memory.entry(entry_id).solution, memory.families()[0].status) == ("209", "fresh")
    memory.forget(ids[0])
    assert "erased" in memory.certify(receipt, verifier=keyed(209)).reason


@pytest.mark.folder_only
def test_a_check_of_form_does_not_verify_its_answer(store, memory, ids):
    number = Schema({"type": "number"})
    for verifier in number, Program(number), AllOf(number, number), AnyOf(AnswerKey("1"), number):
        assert "only the form" in order(memory, verifier=verifier)
    assert order(memory, verifier=AllOf(number, AnswerKey("209"))).route == "family"
    assert "only its form is checked" in order(Memory(store, families="always"), verifier=number).reason


def test_a_new_version_gets_a_family_of_its_own_entries(memory):
    for version, fee in ("v1", 4), ("v2", 1000):
        memory.set_version("fees", version)
        for a, b in CERTIFIED:
            assert "no model" in order(memory, verifier=accept)
            keep(memory, WORDING.format(a, b), f"print({a} * {b} + {fee})", a * b + fee, depends_on={"fees": version})
        assert order(memory, verifier=accept).output == f"{205 + fee}\n"


def test_a_ttl_or_a_failed_entry_withholds_it(memory, store, ids, monkeypatch):
    certify(memory, 8, 19, ttl=100)
    set_clock(store, monkeypatch, (now := time.time()) + 101)
    assert "ttl ran out" in order(memory)
    set_clock(store, monkeypatch, now)
    assert order(memory).route == "family"
    order(memory, *CERTIFIED[0], verifier=lambda *_: False)
    assert "failed a later check" in order(Memory(store, families="always"), verifier=None)
    assert order(memory).route == "family"


def test_an_entry_that_it_gets_wrong_ends_it_however_that_arrived(store, memory, ids):
    refuting = keep(Memory(store, families="off"), WORDING.format(9, 100), "print(900)", 900)
    assert "a later entry has another output" in order(memory)
    memory.forget(refuting)
    certify(memory, 6, 11)
    assert "is retired" in order(memory)


def test_a_retirement_lapses_with_the_version_that_it_was_under(memory):
    for version in "v1", "v2":
        memory.set_version("discounts", version)
        for row in CERTIFIED:
            certify(memory, *row, depends_on={"discounts": version})
        assert order(memory).route == "family" and "now retired" in order(memory, 9, 100, verifier=keyed(900))


def test_a_tool_that_is_answered_by_a_family_has_read_its_stamps(store, tiny, memory):
    from kvmemory.adapters.agent import Agent
    from ways import call

    for row in CERTIFIED:
        certify(memory, *row, depends_on={"prices": "v1"})

    @read_only
    def quote() -> str:
        """Asks for a price."""
        return order(memory).output

    with Memory(store, Scripted(tiny, call("quote"), "209")) as outer:
        entry_id = Agent(outer, [quote], verifier=accept).run("Quote?").entry_id
    assert memory.entry(entry_id).stamps["prices"] == "v1"


def test_the_manuals_snippet(tmp_path):
    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/families.md").read_text("utf-8"), re.DOTALL)
    with closing(sqlite3.connect(tmp_path / "geo.db")) as db, db:
        db.execute("CREATE TABLE city (name, people)")
        db.executemany("INSERT INTO city VALUES (?, 1)", zip(["Austin", "Boston", "Chicago", "Coeur d'Alene"]))
    assert python(snippet, cwd=tmp_path) == snippet.rpartition("# ")[2].strip()
