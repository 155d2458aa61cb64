"""What all adapters promise alike."""

import asyncio
import json
import logging
import threading

import pytest
import shop
from kvmemory.verifiers import AnswerKey
from support import ROOT, SMOLLM, accept, cold_hash, python, turns
from ways import GRAFTING, MODES, WAYS, ask, ask_async

from kvmemory import InputError, Memory, UnverifiedError, Verdict

every_way = pytest.mark.parametrize("way", WAYS)
TASK, SIMILAR = "What is 17 * 23?", "What is 12 * 12?"


def with_feedback(task, solution):
    return Verdict("pass") if solution == "391" else Verdict("fail", "it is not 391", "Multiply again.")


@every_way
@pytest.mark.parametrize("mode", MODES)
def test_a_rejected_answer_is_retried_with_feedback_and_only_the_right_one_is_shown_and_kept(way, mode, memory, script):
    script.replies = ["400", "391"]
    first = ask(way, memory, TASK, mode=mode, verifier=with_feedback)
    assert (first.text, first.route, first.verdict) == ("391", "cold", "pass")
    assert "Multiply again." in script.asked[1] and "it is not 391" not in script.asked[1]
    assert [(each.id, each.solution) for each in memory.entries()] == [(first.entry_id, "391")]

    again = ask(way, memory, TASK, mode=mode, verifier=with_feedback)
    assert (again.text, again.route, again.entry_id, len(script.asked)) == ("391", "replay", first.entry_id, 2)
    if "stream" in mode:
        assert first.streamed == again.streamed == "391"


@every_way
@pytest.mark.parametrize("mode", ["stream", "astream"])
def test_without_a_verifier_the_stream_is_the_answer_and_nothing_is_kept(way, mode, memory, script):
    script.replies = ["It is 391, I think. [sic] 語 "]
    answered = ask(way, memory, TASK, mode=mode)
    assert answered.streamed == answered.text == "It is 391, I think. [sic] 語 "
    assert (answered.verdict, list(memory.entries())) == (None, [])


@every_way
def test_an_answer_that_failed_every_attempt_is_marked_or_raises(way, memory, script):
    script.replies = ["1", "2", "3", "4"]
    answered = ask(way, memory, TASK, verifier=AnswerKey("391"), attempts=2)
    assert (answered.text, answered.verdict, answered.entry_id) == ("2", "fail", None)
    with pytest.raises(UnverifiedError, match="verdict is fail") as raised:
        ask(way, memory, TASK, verifier=AnswerKey("391"), attempts=2, on_unverified="raise")
    assert (raised.value.result.text, list(memory.entries())) == ("4", [])


@every_way
def test_a_similar_task_gets_one_example(way, memory, script, roomy):
    entry_id = memory.deposit(TASK, "17 * 23 = 391", verifier=accept, system="Be brief.").entry_id
    script.replies = ["144"]
    answered = ask(way, memory, SIMILAR, system="Be brief.", verifier=AnswerKey("144"))
    assert script.asked[0].count("17 * 23 = 391") == 1 and entry_id in answered.reason
    assert answered.route == ("graft" if way in GRAFTING else "text")
    assert memory.entry(entry_id).passes == 1
    if way in GRAFTING:
        prompt = roomy.chat.encode([{"role": "system", "content": "Be brief."}, *turns(TASK, "17 * 23 = 391", SIMILAR)])
        assert answered.logits_sha256 == cold_hash(roomy, prompt)
        assert answered.usage["grafted_tokens"] > 50
        assert answered.usage["grafted_tokens"] + answered.usage["prefilled_tokens"] == len(prompt)


@every_way
def test_an_entry_replays_through_every_other_way_until_its_version_changes(way, memory, script):
    script.replies = ["391", "392"]
    made = ask(way, memory, TASK, system="Be brief.", verifier=accept, depends_on={"table": "v1"})
    assert {ask(other, memory, TASK, system="Be brief.").entry_id for other in WAYS} == {made.entry_id}
    assert memory.solve(TASK, system="Be brief.").route == "replay"
    memory.set_version("table", "v2")
    stale = ask(way, memory, TASK, system="Be brief.")
    assert (stale.text, stale.route) == ("392", "cold") and "stale" in stale.reason


@every_way
async def test_two_namespaces_at_once_never_cross(way, memory, script):
    together = threading.Barrier(2, timeout=60)

    def reply(prompt):
        together.wait()
        return "blue" if "for ann" in prompt else "red"

    for name in "ann", "bob":
        memory.using(name).deposit("What is colour 1?", f"for {name}", verifier=accept)
    script.replies = [reply, reply]
    for route in ("graft" if way in GRAFTING else "text"), "replay":
        asked = (
            ask_async(way, memory, "What is colour 2?", namespace=name, verifier=accept) for name in ("ann", "bob")
        )
        assert [(each.text, each.route) for each in await asyncio.gather(*asked)] == [("blue", route), ("red", route)]
    assert list(memory.entries()) == []


@every_way
@pytest.mark.parametrize("mode", ["async", "astream"])
async def test_neither_model_nor_verifier_nor_store_runs_on_the_event_loop(way, mode, memory, script, monkeypatch):
    threads = []

    def noting(value):
        return lambda *given: threads.append(threading.current_thread()) or value(*given)

    database = memory._store._database
    monkeypatch.setattr(database, "reading", noting(database.reading))
    script.replies = [noting(lambda prompt: "391")]
    for route in "cold", "replay":
        assert (await ask_async(way, memory, TASK, mode=mode, verifier=noting(accept))).route == route
    assert threads and threading.current_thread() not in threads


@every_way
def test_without_its_store_the_agent_goes_on_and_warns_once(way, store, script, caplog):
    store.mkdir()
    (store / "memory.db").write_bytes(b"rubbish" * 999)
    script.replies = ["400", "391", "391"]
    with Memory(store, script) as memory, caplog.at_level(logging.WARNING, "kvmemory"):
        for _ in range(2):
            answered = ask(way, memory, TASK, verifier=with_feedback)
            assert (answered.text, answered.verdict, answered.entry_id) == ("391", "pass", None)
            assert "store is unavailable" in answered.reason
    assert [each.levelname for each in caplog.records if each.name == "kvmemory"] == ["WARNING"]


@every_way
def test_a_receipt_is_certified_later_in_its_namespace(way, memory, script, store):
    script.replies = ["391"]
    receipt = json.dumps(ask(way, memory, TASK, namespace="ann", depends_on={"table": "v1"}).receipt)
    with Memory(store) as later:
        assert later.certify(receipt, verifier=AnswerKey("392")).entry_id is None
        entry_id = later.certify(receipt, verifier=AnswerKey("391")).entry_id
    assert ask(way, memory, TASK, namespace="ann", depends_on={"table": "v1"}).entry_id == entry_id


@every_way
@pytest.mark.parametrize(("choices", "named"), [({"verifer": accept}, "verifer"), ({"attempts": 0}, "attempts")])
def test_a_bad_choice_is_named(way, memory, choices, named):
    with pytest.raises(InputError, match=named):
        ask(way, memory, TASK, **choices)


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [("langchain", "langchain", "langchain"), ("llamaindex", "llama_index", "llamaindex")],
)
def test_a_missing_extra_names_the_install_command(module, package, extra):
    code = f"""
import sys
sys.modules[{package!r}] = None
try:
    import kvmemory.adapters.{module}
except ImportError as error:
    print(error)
"""
    assert f'pip install -e ".[{extra}]"' in python(code)


@pytest.mark.real_model
def test_each_adapter_on_a_real_model(store, smollm):
    system, task = "Reply with a Python program.", "How many divisors does {} have?"
    solution = "```python\nn = 360\nprint(sum(n % d == 0 for d in range(1, n + 1)))\n```"
    made = {}
    with Memory(store, smollm) as memory:
        for way in GRAFTING:
            memory.using(way).deposit(task.format(360), solution, verifier=accept, system=system)
            choices = {"system": system, "namespace": way, "attempts": 1, "depends_on": {"maths": "v1"}}
            wrong = ask(way, memory, task.format(99), verifier=lambda task, text: False, **choices)
            right = ask(way, memory, task.format(5040), verifier=lambda task, text: "n = 5040" in text, **choices)
            assert (wrong.verdict, right.verdict, right.route) == ("fail", "pass", "graft")
            assert len(list(memory.using(way).entries())) == 2
            made[way] = [right.text, right.entry_id]
            prompt = [{"role": "system", "content": system}, *turns(task.format(360), solution, task.format(5040))]
            assert right.logits_sha256 == cold_hash(smollm, smollm.chat.encode(prompt))
            assert right.usage["grafted_tokens"] > 40

        code = f"""
import json, sys
from ways import GRAFTING, ask
from kvmemory import Memory
memory = Memory(sys.argv[1], {SMOLLM!r})
asked = {{way: ask(way, memory, {task.format(5040)!r}, system={system!r}, namespace=way) for way in GRAFTING}}
print(json.dumps([{{way: [each.text, each.entry_id] for way, each in asked.items()}}, "numba" in sys.modules]))
"""
        assert json.loads(python(code, store, cwd=ROOT / "tests")) == [made, False]
        for way in GRAFTING:
            memory.using(way).set_version("maths", "v2")
            stale = ask(way, memory, task.format(5040), system=system, namespace=way, max_new_tokens=1)
            assert stale.route == "graft" and f"entry {made[way][1]} is withheld" in stale.reason


@every_way
@pytest.mark.parametrize("mode", ["sync", "astream"])
def test_a_family_shows_the_user_what_its_program_printed(way, mode, memory, script):
    for row in shop.CERTIFIED:
        shop.certify(memory, *row)
    answered, program = (
        ask(way, memory, shop.WORDING.format(5, 41), mode=mode, verifier=shop.keyed(209)),
        shop.PROGRAM.format(5, 41),
    )
    assert (answered.route, answered.verdict, answered.output, answered.program) == ("family", "pass", "209\n", program)
    assert answered.text == (program if way == "agent" else "209") and not script.asked
    assert answered.streamed == "209" or mode == "sync"
