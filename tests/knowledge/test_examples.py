import pytest
from hypothesis import given
from hypothesis import strategies as st
from kvmemory.verifiers import AnswerKey, Program
from support import accept, turns

from kvmemory import Memory
from kvmemory.demo.tasks import KINDS

pytestmark = pytest.mark.conformance


def test_each_kind_finds_its_own_example_and_no_other(memory):
    for kind in KINDS:
        first = kind.instances[0]
        assert memory.deposit(first.task, kind.solution, verifier=Program(AnswerKey(first.key))).entry_id
    for kind in KINDS:
        found = memory.recall(kind.instances[1].task)
        assert found.answer is None
        assert [(each.solution, each.score) for each in found.examples] == [(kind.solution, 1)]


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        ("How many integers from 1 to 50 are divisible by 4?", "Count the integers from 1 to 90 divisible by 3."),
        ("What is 17 * 23?", "Compute 3.5 * 1,000"),
        ("计算 3 和 4 的最小公倍数", "请计算 6 和 9 的最小公倍数"),
    ],
)
def test_a_rewording_finds_the_example(memory, stored, asked):
    memory.deposit(stored, "solution", verifier=accept)
    assert 0 < memory.recall(asked).examples[0].score < 1


def test_a_follow_up_replays_but_is_no_example(memory):
    asked = turns("Shall I name France's capital?", "May I?", "Yes please")
    memory.deposit(asked, "Paris", verifier=accept)
    assert memory.recall(asked).answer == "Paris"
    assert memory.recall(turns("Solve 2x = 6.", "Step by step?", "Yes please")).examples == []


def test_every_miss_has_its_reason(memory):
    assert "no entry has this exact task" in memory.recall("Sum the digits of 71.").reason
    memory.deposit("Sum the digits of 25.", "7", verifier=accept, depends_on={"k": "1"})
    assert "similar enough" in memory.recall("Which bird has most digits on its feet?").reason
    assert "system prompt" in memory.recall("Sum the digits of 71.", system="Use French.").reason
    memory.set_version("k", "2")
    assert "withheld" in memory.recall("Sum the digits of 71.").reason


def test_stale_entries_do_not_crowd_out_a_fresh_one(memory):
    memory.deposit("Sum the digits of 25 quickly and carefully.", "fresh", verifier=accept)
    for index in range(1, 60):
        memory.deposit(f"Sum the digits of 25 {'x' * index}.", "stale", verifier=accept, depends_on={"k": "1"})
    memory.set_version("k", "2")
    assert [each.solution for each in memory.recall("Sum the digits of 71.").examples] == ["fresh"]


SYNTAX = ['"', "'", "*", " OR ", " NEAR(", "scope:", "^", "-", "{", ";", "%", "\0", "a", "?"]


@given((st.lists(st.sampled_from(SYNTAX)).map("".join) | st.text()).filter(str.strip))
def test_any_text_is_stored_and_searched_as_text(tmp_path_factory, text):
    with Memory(tmp_path_factory.mktemp("store")) as memory:
        entry_id = memory.deposit(text, text, verifier=accept, system=text).entry_id
        assert memory.recall(text, system=text).answer == memory.entry(entry_id).task == text
        assert memory.recall(f"{text} more", system=text).answer is None
