import pytest
from kvmemory.verifiers import AnswerKey, Program
from stores import alter_text
from support import Scripted, accept, python, turns

from kvmemory import KVMemoryError, Memory, ModelError, Verdict

pytestmark = pytest.mark.conformance

TOOL = {"name": "add", "parameters": {"a": "int", "b": "int"}}


def calling(arguments, call_id):
    call = {"id": call_id, "type": "function", "function": {"name": "add", "arguments": arguments}}
    return [
        *turns("Add."),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "3"},
    ]


def weather(oslo, rome, order):
    calls = [
        {"id": each, "function": {"name": "weather", "arguments": city}}
        for each, city in [(oslo, "Oslo"), (rome, "Rome")]
    ]
    results = [
        {"role": "tool", "tool_call_id": each, "content": heat} for each, heat in zip(order, ["10", "25"], strict=True)
    ]
    return [*turns("Which is warmer?"), {"role": "assistant", "tool_calls": calls}, *results]


DIFFERENT = {
    "which call a result answers": ({"task": weather("a", "b", "ab")}, {"task": weather("a", "b", "ba")}),
    "a not": ({"task": "Is 7 prime?"}, {"task": "Is 7 not prime?"}),
    "swapped operands": ({"task": "What is 9 - 4?"}, {"task": "What is 4 - 9?"}),
    "a sign": ({"task": "Double 5."}, {"task": "Double -5."}),
    "case": ({"task": "Convert 5 mW."}, {"task": "Convert 5 MW."}),
    "a superscript": ({"task": "What is 10²?"}, {"task": "What is 102?"}),
    "inner spaces": ({"task": "Count 'a b'."}, {"task": "Count 'a  b'."}),
    "the system prompt": ({"task": "Hi", "system": "Use French."}, {"task": "Hi", "system": "Use Dutch."}),
    "no system prompt": ({"task": "Hi", "system": "Use French."}, {"task": "Hi"}),
    "where the system prompt ends": ({"task": "b c", "system": "a"}, {"task": "c", "system": "a b"}),
    "tools": ({"task": "Hi", "tools": [TOOL]}, {"task": "Hi"}),
    "earlier turns": ({"task": turns("x = 1", "OK", "x?")}, {"task": turns("x = 2", "OK", "x?")}),
    "a tool call": ({"task": calling({"a": 1}, "1")}, {"task": calling({"a": 2}, "1")}),
}
SAME = {
    "call ids": ({"task": weather("a", "b", "ab")}, {"task": weather("y", "x", "yx")}),
    "outer whitespace": ({"task": "Hi"}, {"task": " Hi\n"}),
    "line ends": ({"task": "a\nb"}, {"task": "a\r\nb"}),
    "composition": ({"task": "caf\u00e9"}, {"task": "cafe\u0301"}),
    "as messages": ({"task": "Hi", "system": "S"}, {"task": [{"role": "system", "content": "S"}, *turns("Hi")]}),
    "ids": ({"task": calling({"a": 1, "b": 2}, "1")}, {"task": calling({"b": 2, "a": 1}, "2")}),
}


@pytest.mark.parametrize(("one", "other"), DIFFERENT.values(), ids=DIFFERENT)
def test_tasks_that_differ_never_replay_each_other(memory, one, other):
    memory.deposit(solution="one", verifier=accept, **one)
    assert memory.recall(**other).answer is None
    with pytest.raises(ModelError, match="no entry has this exact task"):
        memory.solve(**other)
    memory.deposit(solution="other", verifier=accept, **other)
    assert (memory.solve(**one).text, memory.solve(**other).text) == ("one", "other")


@pytest.mark.parametrize(("one", "other"), SAME.values(), ids=SAME)
def test_spellings_of_one_task_replay(memory, one, other):
    memory.deposit(solution="one", verifier=accept, **one)
    assert memory.recall(**other).answer == "one"


def test_a_replay_costs_nothing_and_keeps_the_programs_output(memory):
    kept = memory.deposit("2 + 2?", "print(2 + 2)", verifier=Program(AnswerKey("4")))
    for verifier in None, Program(AnswerKey("4")):
        result = memory.solve("2 + 2?", verifier=verifier)
        assert (result.text, result.output, result.route, result.entry_id) == (
            "print(2 + 2)",
            "4\n",
            "replay",
            kept.entry_id,
        )
        assert result.verdict and result.logits_sha256 is None
        assert result.usage.prefilled_tokens == result.usage.generated_tokens == result.usage.forward_passes == 0


def test_a_replay_loads_no_model(memory, store, tiny_folder):
    memory.deposit("2 + 2?", "4", verifier=accept)
    code = """
import sys, kvmemory
result = kvmemory.Memory(sys.argv[1], model=sys.argv[2]).solve(sys.argv[3], max_new_tokens=1)
print(result.route, sorted({"torch", "numba", "tokenizers", "huggingface_hub"} & sys.modules.keys()))
"""
    assert python(code, store, tiny_folder, "2 + 2?") == "replay []"
    assert python(code, store, tiny_folder, "Name a bird.") == "cold ['numba', 'tokenizers']"


def test_only_a_verifier_of_the_same_identity_is_spared(memory, monkeypatch):
    memory.deposit("2 + 2?", "4", verifier=AnswerKey("4"))
    calls = []
    monkeypatch.setattr(AnswerKey, "__call__", lambda self, task, solution: calls.append(solution) or True)

    class Subclass(AnswerKey):
        pass

    memory.solve("2 + 2?", verifier=AnswerKey("4"))
    assert calls == []
    memory.solve("2 + 2?", verifier=AnswerKey("4.0"))
    memory.deposit("1 + 3?", "4", verifier=Subclass("4"))
    memory.solve("1 + 3?", verifier=Subclass("4"))
    assert calls == ["4", "4", "4"]


@pytest.mark.parametrize("wrap", [lambda inner: inner, Program])
def test_a_callable_without_an_identity_is_always_run(memory, wrap):
    calls = []
    verifier = wrap(lambda task, solution: calls.append(task) or True)
    memory.deposit(turns("Hi", "Hello", "2 + 2?"), "print(4)", verifier=verifier)
    memory.solve(turns("Hi", "Hello", "2 + 2?"), verifier=verifier)
    assert calls == ["2 + 2?", "2 + 2?"]


def test_a_replay_that_fails_is_withheld_until_it_is_certified_again(store, tiny):
    with Memory(store, Scripted(tiny, "6")) as memory:
        memory.deposit("2 + 2?", "4", verifier=accept, depends_on={"k": "v"})
        memory.deposit("2 + 2?", "4", verifier=accept)
        result = memory.solve("2 + 2?", verifier=AnswerKey("5"), attempts=1)
        assert (result.text, result.route) == ("6", "cold")
        found = memory.recall("2 + 2?")
        assert (found.answer, found.examples) == (None, [])
        assert "failed a later check" in found.reason
        memory.deposit("2 + 2?", "4", verifier=AnswerKey("4"))
        assert memory.recall("2 + 2?").answer == "4"


def test_an_undecided_replay_goes_to_the_model_and_stays(store, tiny):
    with Memory(store, Scripted(tiny, "6")) as memory:
        memory.deposit("2 + 2?", "4", verifier=accept)
        assert memory.solve("2 + 2?", verifier=lambda task, solution: Verdict("undecided"), attempts=1).text == "6"
        assert memory.recall("2 + 2?").answer == "4"


def test_the_latest_certified_solution_replays(memory):
    for solution in "a", "b", "a":
        memory.deposit("Pick.", solution, verifier=accept)
        assert memory.recall("Pick.").answer == solution
    assert len(list(memory.entries())) == 2


def test_text_altered_in_the_database_is_not_replayed(memory, store):
    memory.deposit("2 + 2?", "4", verifier=accept)
    alter_text(store, '"solution": "4"', '"solution": "5"')
    assert memory.recall("2 + 2?").answer is None
    with pytest.raises(KVMemoryError, match="no longer has the hash"):
        memory.solve("2 + 2?")


def test_namespaces_share_nothing(memory):
    entry_id = memory.deposit("Add 1 and 2.", "3", verifier=accept, depends_on={"k": "1"}).entry_id
    with memory.using("other") as other:
        found = other.recall("Add 1 and 2.")
        assert (found.answer, found.examples, other.entry(entry_id), other.forget(entry_id)) == (None, [], None, [])
        other.set_version("k", "2")
    assert memory.recall("Add 1 and 2.").answer == "3"
