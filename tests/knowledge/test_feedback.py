"""Verdicts that come after an answer has been stored or served."""

import time

import pytest
from kvmemory.verifiers import AnswerKey, Program, Schema
from shop import answer
from stores import set_clock
from support import Scripted, accept

from kvmemory import Memory

pytestmark = pytest.mark.conformance

TASK = "What is 17 * 23?"


def reject(task, solution):
    return False


def test_a_mistyped_key_binds_only_callers_with_it_or_with_none(memory):
    entry_id = memory.deposit(TASK, "391", verifier=AnswerKey("391")).entry_id
    for _ in range(2):
        assert "no model" in answer(memory, TASK, verifier=AnswerKey("319"))
        assert memory.recall(TASK).answer is None
    assert memory.solve(TASK, verifier=AnswerKey("391")).entry_id == entry_id
    assert memory.recall(TASK).answer == "391"


def test_the_right_entry_comes_back_even_if_the_model_has_matched_the_mistyped_key(store, tiny):
    with Memory(store, Scripted(tiny, "319")) as memory:
        memory.deposit(TASK, "391", verifier=AnswerKey("391"))
        assert memory.solve(TASK, verifier=AnswerKey("319")).entry_id
        result = memory.solve(TASK, verifier=AnswerKey("391"))
        assert (result.route, result.text, memory.recall(TASK).answer) == ("replay", "391", "391")


def test_a_failed_answer_does_not_come_back_when_its_correction_goes_stale(memory):
    memory.deposit(TASK, "319", verifier=accept)
    memory.certify(memory.solve(TASK).receipt, verifier=reject)
    memory.deposit(TASK, "391", verifier=accept, depends_on={"table": "v1"})
    memory.set_version("table", "v2")
    assert "no model" in answer(memory, TASK, verifier=accept)


def test_a_fail_withholds_the_answer_on_whichever_route_it_was_served(store, tiny):
    with Memory(store, Scripted(tiny, "319")) as memory:
        for route in "cold", "replay":
            result = memory.solve(TASK, verifier=accept)
            assert (result.route, memory.recall(TASK).answer) == (route, "319")
            assert f"{result.entry_id} is now withheld" in memory.certify(result.receipt, verifier=reject).reason
            assert (memory.recall(TASK).answer, memory.recall("What is 1 * 2?").examples) == (None, [])


@pytest.mark.parametrize("is_replay", [False, True])
def test_a_late_pass_undoes_neither_a_correction_nor_forgetting(store, tiny, is_replay):
    with Memory(store, Scripted(tiny, "319", "The answer is 391.")) as memory:
        if is_replay:
            memory.solve(TASK, verifier=accept)
        receipt = memory.solve(TASK).receipt
        correction = memory.deposit(TASK, "391", verifier=accept).entry_id
        assert correction in memory.certify(receipt, verifier=accept).reason
        assert memory.recall(TASK).answer == "391"
        for entry in list(memory.entries()):
            memory.forget(entry.id)
        assert "forgotten" in memory.certify(receipt, verifier=accept).reason
        assert list(memory.entries()) == []
        assert memory.certify(memory.solve(TASK).receipt, verifier=accept).entry_id


def test_a_check_of_form_does_not_undo_a_fail(memory):
    memory.deposit(TASK, "319", verifier=accept)
    memory.certify(memory.solve(TASK).receipt, verifier=AnswerKey("391"))
    assert "no model" in answer(memory, TASK, verifier=Schema({"type": "number"}))
    assert memory.recall(TASK).answer is None


def test_a_models_answer_does_not_replace_a_correction_that_came_while_it_was_made(store, tiny):
    with Memory(store, Scripted(tiny, "319")) as memory:
        result = memory.solve(TASK, verifier=lambda *_: bool(memory.deposit(TASK, "391", verifier=accept)))
        assert (result.entry_id, memory.recall(TASK).answer) == (None, "391")


def test_a_late_pass_takes_nothing_from_an_entry_that_is_served(memory):
    entry = memory.entry(memory.deposit(TASK, "print(391)", verifier=Program(AnswerKey("391"))).entry_id)
    assert memory.certify(memory.solve(TASK).receipt, verifier=accept).entry_id == entry.id
    assert memory.entry(entry.id) == entry


def test_a_receipt_that_is_certified_after_its_ttl_keeps_its_lifetime(store, tiny, monkeypatch):
    with Memory(store, Scripted(tiny, "391")) as memory:
        receipt = memory.solve(TASK, ttl=100).receipt
        set_clock(store, monkeypatch, later := time.time() + 1000)
        kept = memory.certify(receipt, verifier=accept)
        assert "stale on arrival" in kept.reason
        memory.recertify(kept.entry_id, verifier=accept)
        assert (memory.recall(TASK).answer, round(memory.entry(kept.entry_id).expires_at - later)) == ("391", 100)
