"""The interface for adapters, through the example adapter and on its own."""

import copy
import json
import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest
from endpoint import completion
from kvmemory.adapters import per_call
from kvmemory.adapters.agent import Agent
from openai import OpenAI
from support import ROOT, python

from kvmemory import InputError, Memory, Verdict, Why, pure, read_only, report
from kvmemory.loop import Call, CallerModel, Conversation, Reply, Settings, Tool

EXAMPLE = ROOT / "examples" / "openai_adapter.py"
TASK = "What does a lamp cost?"


def calling(name, **arguments):
    call = {"id": "a", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return completion(None, "tool_calls", tool_calls=[call])


def right(task, answer):
    return Verdict("pass") if "30" in answer else Verdict("fail", feedback="Look again.")


def codes(result):
    return [cause.code for cause in result.causes]


@read_only
def price(item: str) -> int:
    """The price of an item."""
    report({f"prices/{item}": "v1"})
    return {"lamp": 30}[item]


def order(item: str) -> int:
    """Orders an item, and gives its price."""
    return 30


@pytest.fixture
def loop(memory, endpoint):
    tool_loop = runpy.run_path(str(EXAMPLE))["ToolLoop"]
    with OpenAI(base_url=endpoint.url, api_key="none") as client:
        yield tool_loop(memory, client, "m", [price, order], max_steps=3)


def test_the_example_is_short_and_reaches_a_replay(tmp_path, endpoint):
    assert len(EXAMPLE.read_text().splitlines()) < 100
    endpoint.replies = [calling("multiply", a=17, b=23), completion("391")]
    code = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    printed = python(code, EXAMPLE, "m", endpoint.url, env={"OPENAI_API_KEY": "none"}, cwd=tmp_path)
    assert printed.splitlines() == ["cold pass 391", "replay pass 391"]


def test_its_entry_has_the_tools_stamps_and_replays_through_our_own_agent(loop, memory, endpoint):
    endpoint.replies = [calling("price", item="lamp"), completion("30")]
    assert memory.entry(loop.run(TASK, verifier=right).entry_id).stamps["prices/lamp"] == "v1"
    assert Agent(memory, [price, order]).run(TASK).route == "replay"
    memory.set_version("prices/lamp", "v2")
    assert codes(loop.run(TASK)) == [Why.SAME_RESULTS]


def test_it_retries_with_the_feedback_and_shows_a_later_task_the_example(loop, endpoint):
    endpoint.replies = [calling("price", item="lamp"), completion("29"), completion("30")]
    assert loop.run(TASK, verifier=right).entry_id
    assert endpoint.requests[-1]["messages"][-1] == {"role": "user", "content": "Look again."}
    endpoint.replies = [completion("No idea.")]
    assert loop.run("What does a lamp cost today?").route == "text"
    assert endpoint.requests[-1]["messages"][1]["tool_calls"][0]["function"]["arguments"] == '{"item": "lamp"}'


def test_it_neither_repeats_nor_skips_a_side_effect(loop, endpoint):
    endpoint.replies = [calling("order", item="lamp"), completion("29")]
    assert codes(loop.run(TASK, verifier=right))[-2:] == [Why.NOT_RETRIED, Why.UNDECLARED_TOOL]
    endpoint.replies = [calling("order", item="lamp"), completion("30")] * 2
    assert loop.run(TASK, verifier=right).entry_id
    assert loop.run(TASK, verifier=right).route == "text"


def test_it_hears_a_tool_that_raises_and_keeps_the_repair(loop, endpoint):
    endpoint.replies = [calling("price", item="Lamp"), calling("price", item="lamp"), completion("30")]
    (repair,) = loop.run(TASK, verifier=right).receipt["repairs"]
    assert (repair["failed"], repair["fixed"]) == ('{"item": "Lamp"}', '{"item": "lamp"}')


@pytest.mark.parametrize("replies", [[completion("30", "length")] * 3, [calling("price", item="lamp")] * 3])
def test_it_stores_nothing_unfinished(loop, memory, endpoint, replies):
    endpoint.replies = list(replies)
    assert loop.run(TASK, verifier=lambda *_: True).verdict.status == "undecided"
    assert not list(memory.entries())


def test_it_takes_the_namespace_of_per_call(loop, memory, endpoint):
    endpoint.replies = [completion("30")]
    with per_call(namespace="ann"):
        loop.run(TASK, verifier=right)
    assert memory.namespaces() == ["ann"]


def scripted(*replies):
    pending = list(replies)

    def call(ask):
        reply = pending.pop(0)
        return Reply.of(ask, "", [reply]) if isinstance(reply, Call) else Reply.of(ask, reply)

    return CallerModel(call)


def test_a_saved_run_goes_on_in_another_memory_and_holds_no_history_or_rejected_answer(store):
    history = [{"role": "user", "content": "Hello there."}, {"role": "assistant", "content": "Good day."}]
    messages = [*history, {"role": "user", "content": TASK}]
    settings, tools = Settings(verifier=right), [Tool.of(price)]
    with Memory(store) as first:
        model = scripted(Call("price", {"item": "lamp"}, id="a"))
        run = first.runtime.begin(Conversation(messages=messages, tools=tools), settings, model)
        messages.append({"role": "assistant", "content": None, "tool_calls": run.step(messages).finish().tool_calls})
        saved = json.dumps(run.save(history=2))
    assert "Hello" not in saved and TASK in saved

    with Memory(store) as second:
        with second.runtime.tool_call(settings) as outcome:
            messages.append({"role": "tool", "tool_call_id": "a", "content": str(price("lamp"))})
        conversation = Conversation(messages=messages, tools=tools)
        model = scripted("Nothing.", "Little.", "30")
        run = second.runtime.resume(json.loads(saved), conversation, settings, model, history=history)
        assert run.awaited == ["a"]
        promised = run.step(messages, {"a": outcome}, settle=False).finish().entry_id
        assert not list(second.entries())
        answers = [step["text"] for step in run.save()["steps"] if step["kind"] == "answer"]
        assert answers == ["", "", "30"] and "Nothing." not in json.dumps(run.save())
        assert run.settle().entry_id == promised
        assert second.recall(messages[:3], tools=[price]).answer == "30"


def test_a_barred_run_answers_and_stores_nothing(memory):
    conversation = Conversation.of_task(TASK)
    run = memory.runtime.begin(conversation, Settings(verifier=right), scripted("30"))
    run.bar(Why.ADAPTER(text="the page held a picture"))
    result = run.step(conversation.messages).finish()
    assert result.verdict and result.reason.endswith("not deposited: the page held a picture")
    assert not list(memory.entries()) and TASK not in json.dumps(result.receipt)


def test_a_declined_replay_goes_to_the_model(memory):
    memory.deposit(TASK, "30", verifier=right)
    conversation = Conversation.of_task(TASK)
    run = memory.runtime.begin(conversation, Settings(), scripted("30 dollars"))
    assert run.step(conversation.messages).finish().route == "replay"
    run.decline(Why.ADAPTER(text="it has no unit"))
    assert run.step(conversation.messages).finish().text == "30 dollars"


def test_misuse_is_named(memory):
    conversation = Conversation.of_task(TASK)
    with pytest.raises(InputError, match="no answer yet"):
        memory.runtime.begin(conversation, Settings()).settle()
    with pytest.raises(InputError, match="saved run cannot be read"):
        memory.runtime.resume({"steps": 3}, conversation, Settings())
    with pytest.raises(InputError, match="text as its content"):
        Conversation(messages=[{"role": "user", "content": [{"type": "text", "text": TASK}]}])
    for misuse in (
        lambda: Conversation(messages=conversation.messages, unkeyed="an image"),
        lambda: memory.runtime.begin(conversation, Settings()).bar("no"),
        lambda: Why.ADAPTER("no"),
        lambda: memory.runtime.begin(conversation, Settings(), lambda ask: "30"),
        lambda: memory.runtime.begin(conversation, Settings(), CallerModel(str)).step(conversation.messages).finish(),
    ):
        with pytest.raises(InputError, match=r"Give|Return|keywords"):
            misuse()
    with pytest.raises(InputError, match="no such tool"):
        Conversation(messages=conversation.messages, tools=[pure(order)], tool_choice="price")


def test_an_adapter_can_be_copied(memory):
    memory.deposit(TASK, "30", verifier=right)
    assert copy.deepcopy(Agent(memory)).run(TASK).route == "replay"


def begun(memory, *replies, tools=(), messages=None):
    messages = messages or [{"role": "user", "content": TASK}]
    conversation = Conversation(messages=messages, tools=tools)
    return memory.runtime.begin(conversation, Settings(verifier=right), scripted(*replies)), messages


def test_a_tools_own_answer_does_not_hide_its_side_effect(memory):
    run, messages = begun(memory, Call("order", {"item": "lamp"}, id="a"), tools=[order])
    messages.append({"role": "assistant", "content": "", "tool_calls": run.step(messages).finish().tool_calls})
    messages.append({"role": "tool", "tool_call_id": "a", "content": "30"})
    run.conclude("30", messages)
    assert memory.entry(run.settle().entry_id).no_replay


def test_an_edited_replay_is_not_stored_without_its_stamps(memory):
    memory.deposit(TASK, "30", verifier=right, depends_on={"prices": "v1"})
    run, messages = begun(memory)
    replayed = run.step(messages, settle=False).finish()
    resumed = memory.runtime.resume(run.save(), Conversation(messages=messages), Settings(verifier=right))
    for either in run, resumed:
        either.conclude("30 dollars", messages)
    assert run.settle() == replayed and resumed.settle().entry_id is None
    assert len(list(memory.entries())) == 1


def test_a_follow_up_that_is_resumed_without_its_history_is_not_stored(memory):
    turns = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "A lamp?"}]
    run, messages = begun(memory, "30", messages=[*turns, {"role": "user", "content": "Yes"}])
    run.step(messages, settle=False).finish()
    resumed = memory.runtime.resume(run.save(2), Conversation(messages=messages), Settings(verifier=right))
    assert codes(resumed.settle())[-1] == Why.HISTORY_CHANGED and not list(memory.entries())


def test_other_messages_than_the_run_began_with_get_no_replay(memory):
    memory.deposit(TASK, "30", verifier=right)
    run, _ = begun(memory, "300")
    result = run.step([{"role": "user", "content": "And a desk?"}]).finish()
    assert (result.text, result.entry_id) == ("300", None)


def test_a_response_that_is_a_dict_shows_that_it_was_cut_off(memory):
    model = CallerModel(lambda ask: Reply.of(ask, "30", facts={"choices": [{"finish_reason": "length"}]}))
    conversation = Conversation.of_task(TASK)
    run = memory.runtime.begin(conversation, Settings(verifier=right), model)
    assert run.step(conversation.messages).finish().verdict.status == "undecided"


def test_plain_settings_still_take_the_namespace_from_further_out(memory):
    with per_call(namespace="ann"):
        run, messages = begun(memory, "30")
    run.step(messages).finish()
    assert memory.namespaces() == ["ann"]


def test_a_result_that_must_not_be_kept_is_noticed_in_another_thread(memory):
    def secret() -> int:
        """A secret."""
        report(keep=False)
        return 30

    run, messages = begun(memory, Call("secret", {}, id="a"), "30", tools=[secret])
    messages.append({"role": "assistant", "content": "", "tool_calls": run.step(messages).finish().tool_calls})
    with run.tool_call() as outcome, ThreadPoolExecutor() as pool:
        messages.append({"role": "tool", "tool_call_id": "a", "content": str(pool.submit(secret).result())})
    assert run.step(messages, {"a": outcome}).finish().entry_id is None
