"""Only a pass deposits, and a failure leads to another attempt."""

import hashlib
import sys

import pytest
from kvmemory.verifiers import AnswerKey, Program
from stores import is_untouched
from support import Scripted, accept, block_files, cold_hash, turns

from kvmemory import Memory, Verdict

pytestmark = pytest.mark.conformance


async def asynchronous(task, solution):
    return False


NOT_A_PASS = {
    "wrong": (AnswerKey("5"), "fail"),
    "false": (lambda task, solution: False, "fail"),
    "undecided": (lambda task, solution: Verdict("undecided"), "undecided"),
    "crashed": (lambda task, solution: 1 / 0, "undecided"),
    "exited": (lambda task, solution: sys.exit(0), "undecided"),
    "truthy": (lambda task, solution: "pass", "undecided"),
    "one": (lambda task, solution: 1, "undecided"),
    "misspelt": (lambda task, solution: Verdict("passed"), "undecided"),
    "false when awaited": (asynchronous, "fail"),
}


@pytest.mark.parametrize(("verifier", "status"), NOT_A_PASS.values(), ids=NOT_A_PASS)
def test_nothing_but_a_pass_is_stored(store, tiny, verifier, status):
    with Memory(store, Scripted(tiny, "4", "4", "4", "4")) as memory:
        refused = memory.deposit("2 + 2?", "4", verifier=verifier)
        assert (refused.verdict.status, refused.entry_id) == (status, None)
        assert is_untouched(store)

        result = memory.solve("2 + 2?", verifier=verifier)
        assert (result.text, result.verdict.status, result.entry_id) == ("4", status, None)
        assert "not deposited" in result.reason
        assert (list(memory.entries()), block_files(store)) == ([], {})

        assert memory.solve("2 + 2?", verifier=AnswerKey("4")).entry_id
        assert block_files(store)


def test_a_crashed_verifier_is_logged(memory, caplog):
    assert "ZeroDivisionError" in memory.deposit("2 + 2?", "4", verifier=NOT_A_PASS["crashed"][0]).reason
    assert "ZeroDivisionError" in caplog.text


def test_without_a_verifier_there_is_one_attempt_and_no_deposit(store, tiny):
    with Memory(store, Scripted(tiny, "4")) as memory:
        result = memory.solve("2 + 2?")
        assert (result.text, result.route, result.verdict, result.entry_id) == ("4", "cold", None, None)
        assert list(memory.entries()) == []


@pytest.mark.parametrize("verifier", [accept, None])
def test_a_cut_off_reply_says_so_and_is_not_deposited(store, tiny, verifier):
    with Memory(store, Scripted(tiny, "12345")) as memory:
        result = memory.solve("Count.", verifier=verifier, attempts=1, max_new_tokens=3)
        assert (result.text, result.entry_id) == ("123", None)
        assert not result.verdict
        assert "cut off by the token limit" in result.reason
        assert list(memory.entries()) == []


def test_a_reply_cut_off_by_the_context_says_so(store, tiny):
    with Memory(store, tiny) as memory:
        result = memory.solve("x" * 1000, verifier=accept, attempts=1)
    assert "cut off" in result.reason and "context" in result.reason
    assert result.entry_id is None


def test_an_empty_reply_is_not_deposited(store, tiny):
    with Memory(store, Scripted(tiny, " ")) as memory:
        assert memory.solve("Say something.", verifier=accept, attempts=1).entry_id is None


def test_an_entry_records_its_certifier_and_hashes(memory):
    entry = memory.entry(memory.deposit("2 + 2?", "print(4)", verifier=Program(AnswerKey("4"))).entry_id)
    assert (entry.verifier.kind, entry.verifier.version, entry.output) == ("program(answer-key)", "1(2)", "4\n")
    assert entry.task_sha256 == hashlib.sha256(b"2 + 2?").hexdigest()
    assert entry.solution_sha256 == hashlib.sha256(b"print(4)").hexdigest()
    assert memory.entry(memory.deposit("3?", "3", verifier=accept).entry_id).verifier.kind == "support.accept"


def test_attempts_go_from_the_best_example_to_none_to_sampling_with_feedback(store, tiny):
    def picky(task, solution):
        return Verdict("pass") if solution == "7" else Verdict("fail", "SECRET", f"Not {solution}.")

    engine = Scripted(tiny, "1", "2", "3", "7")
    with Memory(store, engine) as memory:
        example = memory.deposit("Add 1 and 1.", "two", verifier=accept).entry_id
        engine.computed = 0
        result = memory.solve("Add 3 and 4.", verifier=picky, attempts=9)
        assert (memory.entry(example).passes, memory.entry(example).failures) == (1, 2)
        assert memory.recall("Add 3 and 4.").answer == "7"
        built = memory.stats().state_tokens - len(tiny.chat.encode(turns("Add 1 and 1.", "two"), reply=False))

    shown = ("Add 1 and 1.", "two", "Add 3 and 4.")
    expected = [shown, shown[2:], (*shown, "2", "Not 2."), (*shown, "3", "Not 3.")]
    assert engine.prompts == [tiny.chat.encode(turns(*texts)) for texts in expected]
    assert engine.seeds[:2] == [None, None] and len({None, *engine.seeds[2:]}) == 3
    assert (result.text, result.route, result.logits_sha256) == ("7", "graft", cold_hash(tiny, engine.prompts[-1]))
    assert "attempt 4 of 9" in result.reason
    assert result.usage.generated_tokens == 8
    assert result.usage.prefilled_tokens + built == engine.computed


def test_the_second_attempt_takes_the_next_example(store, tiny):
    engine = Scripted(tiny, "1", "2")
    with Memory(store, engine) as memory:
        memory.deposit("Please add 1 and 1.", "next", verifier=accept)
        memory.deposit("Add 1 and 1.", "best", verifier=accept)
        memory.solve("Add 3 and 4.", verifier=AnswerKey("7"), attempts=2)
    assert "best" in engine.prompt_text(0) and "next" in engine.prompt_text(1)


def test_the_seed_decides_the_sampled_attempts(store, tiny):
    with Memory(store, tiny) as memory:
        one, again, other = (memory.solve("Hi", verifier=AnswerKey("7"), seed=s, max_new_tokens=20) for s in (1, 1, 2))
    assert one.text == again.text != other.text
