"""`solve` as one step of a plain agent loop, and receipts."""

import json
import pickle
import time

import pytest
from stores import set_clock
from support import accept, python, save_model, turns
from ways import Script, call

from kvmemory import InputError, Memory, load_engine

pytestmark = pytest.mark.conformance

ADD = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}
NATIVE = (
    "{% if tools %}<|im_start|>tools {{ tools | tojson }}<|im_end|>{% endif %}{% for m in messages %}<|im_start|>"
    "{{ m.role }}\n{{ m.content }}{% if m.tool_calls and m.tool_calls | length > 1 %}{{ raise_exception('one call') }}"
    "{% endif %}{% for c in m.tool_calls %}CALL {{ c.function.arguments.a }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def converse(memory, task, **options):
    messages, results = turns(task), []
    while True:
        results.append(result := memory.solve(messages, tools=[ADD], **options))
        if not result.tool_calls:
            return results
        messages.append({"role": "assistant", "content": result.text, "tool_calls": result.tool_calls})
        messages += [{"role": "tool", "tool_call_id": each["id"], "content": "2"} for each in result.tool_calls]


@pytest.mark.parametrize("native", [False, True])
def test_each_step_of_a_plain_loop_computes_only_what_is_new(store, roomy, tmp_path, native):
    script = Script(load_engine(save_model(tmp_path / "model", template=NATIVE)) if native else roomy)
    script.replies = [*[call("add", a=1)] * 4, "2"]
    results = converse(Memory(store, script), "1 + 1?")
    assert [each.tool_calls[0]["function"] for each in results[:4]] == [{"name": "add", "arguments": {"a": 1}}] * 4
    assert script.fed == list(enumerate(script.prompts[-1]))
    assert ("<tool_response>2" in script.asked[-1]) != native


def test_a_template_that_refuses_parallel_calls_gets_them_as_text(tmp_path):
    chat = load_engine(save_model(tmp_path, template=NATIVE)).chat
    one = {"function": {"name": "add", "arguments": '{"a": 7}'}}
    texts = [
        chat.decode(
            chat.encode([*turns("Hi"), {"role": "assistant", "content": "", "tool_calls": [one] * count}], [ADD])
        )
        for count in (1, 2)
    ]
    assert "CALL 7" in texts[0] and texts[1].count('"arguments": {"a": 7}') == 2


def test_a_plain_loop_never_skips_or_repeats_a_call(store, roomy):
    script = Script(roomy, call("add", a=1), "2", call("add", a=1), call("add", a=5), "3")
    memory = Memory(store, script)
    first, again = (converse(memory, "1 + 1?", verifier=accept) for _ in range(2))
    assert first[0].verdict is None and first[1].entry_id
    assert again[0].tool_calls and again[1].route == "replay"
    script.replies.append(call("add", a=5))
    last = converse(memory, "Other?", verifier=lambda task, text: False, attempts=2)[-1]
    assert not last.tool_calls and "a retry may call no tool" in last.reason


def test_a_follow_up_reuses_the_turn_before_within_its_namespace(store, roomy):
    memory = Memory(store, Script(roomy, "Hello.", "Fine.", "Fine."))
    memory.solve("Hi " * 50)
    asked = turns("Hi " * 50, "Hello.", "And you?")
    assert (
        memory.solve(asked).usage.prefilled_tokens < 40 < 150 < memory.using("bob").solve(asked).usage.prefilled_tokens
    )


def test_a_receipt_is_certified_by_another_process_with_its_stamps_as_they_were_read(store, roomy):
    memory = Memory(store, Script(roomy, "391", "144"))
    fresh, stale = (memory.solve(task, depends_on={task: "v1"}).receipt for task in ("17 * 23?", "12 * 12?"))
    assert fresh == json.loads(json.dumps(fresh)) == pickle.loads(pickle.dumps(fresh))
    memory.set_version("12 * 12?", "v2")
    code = """
import sys, kvmemory
for receipt in sys.argv[2:]:
    print(kvmemory.Memory(sys.argv[1]).certify(receipt, verifier=lambda task, text: True).reason)
"""
    reasons = python(code, store, json.dumps(fresh), json.dumps(stale)).splitlines()
    assert ["stale on arrival" in each for each in reasons] == [False, True]
    assert (memory.recall("17 * 23?").answer, memory.recall("12 * 12?").answer) == ("391", None)


def test_a_receipt_keeps_its_lifetime_its_namespace_and_its_flaw(store, roomy, monkeypatch):
    memory = Memory(store, Script(roomy, "391", "a long reply"))
    receipt = memory.using("ann").solve("17 * 23?", ttl=60).receipt
    with pytest.raises(InputError, match="another namespace"):
        memory.using("bob").certify(receipt, verifier=accept)
    assert "cut off" in memory.certify(memory.solve("Talk.", max_new_tokens=3).receipt, verifier=accept).reason
    later = time.time() + 61
    set_clock(store, monkeypatch, later)
    assert "ttl ran out" in memory.certify(receipt, verifier=accept).reason


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda receipt: json.dumps(receipt)[:-9], "not JSON"),
        (lambda receipt: None, "not a receipt"),
        (lambda receipt: receipt | {"kvmemory_receipt": 9}, "Upgrade"),
        (lambda receipt: receipt | {"solution": 3}, "solution"),
        (lambda receipt: receipt | {"request": receipt["request"] | {"messages": []}}, "task is empty"),
    ],
)
def test_a_damaged_receipt_is_refused(memory, spoil, message):
    memory.deposit("2 + 2?", "4", verifier=accept)
    with pytest.raises(InputError, match=message):
        memory.certify(spoil(memory.solve("2 + 2?").receipt), verifier=accept)


@pytest.mark.parametrize("extract", [lambda transcript: None, lambda transcript: transcript.steps[0]])
def test_an_extract_that_finds_nothing_decides_nothing(store, roomy, extract):
    result = Memory(store, Script(roomy, "Hello.")).solve("Hi", verifier=accept, extract=extract, attempts=1)
    assert (result.verdict.status, result.entry_id) == ("undecided", None) and "extract" in result.reason
