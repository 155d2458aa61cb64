"""The middleware among LangChain's other parts."""

import html
import json
from dataclasses import dataclass

import pytest
from kvmemory.adapters.langchain import ChatKVMemory, KVMemoryMiddleware
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    after_agent,
    after_model,
    dynamic_prompt,
    wrap_model_call,
)
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel
from support import accept, snapshot, turns
from ways import call, langchain_model

from kvmemory import Memory, pure, read_only, report


class Bindable(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


class Sum(BaseModel):
    value: int


@read_only
@tool
def price(item: str) -> str:
    """The price of an item."""
    report({f"prices/{item}": "v1"})
    return str(1 // len(item) + 3)


@pytest.fixture
def agent(memory, script):
    def agent(*replies, before=(), after=(), choices=None, **options):
        script.replies = list(replies)
        middleware = [*before, KVMemoryMiddleware(memory, **{"verifier": accept, **(choices or {})}), *after]
        return create_agent(langchain_model(script), middleware=middleware, **options)

    return agent


def asking(content):
    return {"messages": [HumanMessage(content)]}


def thread(name):
    return {"configurable": {"thread_id": name}}


def test_under_a_checkpointer_a_replay_has_fresh_ids_and_a_follow_up_is_another_task(agent):
    checkpointed = agent(
        "400", "391", "392", checkpointer=InMemorySaver(), choices={"verifier": lambda _, text: text != "400"}
    )
    states = [checkpointed.invoke(asking("17 * 23?"), thread(name)) for name in "abc"]
    assert [each["kvmemory"]["route"] for each in states] == ["cold", "replay", "replay"]
    assert len({message.id for each in states for message in each["messages"]}) == 6
    assert "400" not in [
        each.text for past in checkpointed.get_state_history(thread("a")) for each in past.values.get("messages", ())
    ]

    later = [checkpointed.invoke(asking("And one more?"), thread(name)) for name in "ab"]
    assert [each["kvmemory"]["route"] for each in later] == ["cold", "replay"]
    assert [each.text for each in later[1]["messages"]] == ["17 * 23?", "391", "And one more?", "392"]
    assert "kvmemory_episode" not in later[1]


def test_an_episode_survives_an_interrupt_and_a_new_agent(agent, memory):
    saver = InMemorySaver()
    options = {"tools": [price], "checkpointer": saver, "before": [HumanInTheLoopMiddleware({"price": True})]}
    approve = Command(resume={"decisions": [{"type": "approve"}]})
    assert "__interrupt__" in agent(call("price", item="tea"), **options).invoke(asking("Both?"), thread("a"))
    assert "__interrupt__" in agent(call("price", item="jam"), **options).invoke(approve, thread("a"))
    state = agent("6", **options).invoke(approve, thread("a"))
    assert {"prices/tea", "prices/jam"} < set(memory.entry(state["kvmemory"]["entry_id"]).stamps)


def test_choices_come_from_the_runtime_context(agent, memory):
    @dataclass
    class Context:
        kvmemory: dict

    agent("391", context_schema=Context).invoke(asking("17 * 23?"), context=Context({"namespace": "ann"}))
    assert (memory.recall("17 * 23?").answer, memory.using("ann").recall("17 * 23?").answer) == (None, "391")


def test_what_other_middleware_redacts_is_not_stored(agent, memory, store):
    redacting = PIIMiddleware("email", apply_to_output=True)
    state = agent("Write to bob@example.com.", before=[redacting]).invoke(
        asking("I am ann@example.com. Whom do I ask?")
    )
    assert memory.entry(state["kvmemory"]["entry_id"]).solution == state["messages"][-1].text
    assert "REDACTED" in state["messages"][-1].text and "example.com" not in str(snapshot(store))


def test_a_prompt_that_changes_further_in_is_not_stored_under_the_wrong_key(agent):
    greeting = dynamic_prompt(lambda request: "The user is Ann.")
    inner = agent("Ann", after=[greeting]).invoke(asking("Who am I?"))["kvmemory"]
    assert inner["entry_id"] is None and "last" in inner["reason"]
    assert agent("Ann", before=[greeting]).invoke(asking("Who am I?"))["kvmemory"]["entry_id"]


@pytest.mark.parametrize(
    ("strategy", "replies"),
    [
        (ToolStrategy(Sum), [call("Sum", value="many"), call("Sum", value=4), call("Sum", value=3)]),
        (Sum, [call("Sum", value=3)]),
        (ProviderStrategy(Sum), ['{"value": 4}', '{"value": 3}']),
    ],
)
def test_a_structured_response_is_verified_and_replayed(agent, strategy, replies):
    choices = {"verifier": lambda task, text: json.loads(text) == {"value": 3}}
    structured = agent(*replies, "Three.", response_format=strategy, choices=choices)
    states = [structured.invoke(asking("1 + 2?")) for _ in range(2)]
    assert [(each["kvmemory"]["route"], each["structured_response"]) for each in states] == [
        ("cold", Sum(value=3)),
        ("replay", Sum(value=3)),
    ]
    assert agent("Three.").invoke(asking("1 + 2?"))["messages"][-1].text == "Three."


def test_an_image_passes_through_without_memory_and_is_still_verified(agent, memory):
    looking = agent("A cat.", "A dog.")
    for answer, url in ("A cat.", "data:image/png;base64,AAAA"), ("A dog.", "data:image/png;base64,BBBB"):
        state = looking.invoke(
            asking([{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": url}}])
        )
        assert (state["messages"][-1].text, state["kvmemory"]["verdict"]) == (answer, "pass")
        assert "image_url" in state["kvmemory"]["reason"]
    assert memory.certify(state["kvmemory"]["receipt"], verifier=accept).entry_id is None
    assert list(memory.entries()) == []


def test_a_tool_that_raises_is_an_observation_unless_that_is_turned_off(agent):
    state = agent(call("price", item=""), "No price.", tools=[price]).invoke(asking("Nothing?"))
    assert (state["messages"][2].status, state["messages"][-1].text) == ("error", "No price.")
    with pytest.raises(ZeroDivisionError):
        agent(call("price", item=""), tools=[price], choices={"catch_tool_errors": False}).invoke(asking("Other?"))


def test_a_tool_that_returns_directly_gives_the_answer(agent):
    @tool(return_direct=True)
    @pure
    def shout(text: str) -> str:
        """Shouts."""
        return text.upper()

    shouting = agent(call("shout", text="hi"), tools=[shout])
    states = [shouting.invoke(asking("Shout hi.")) for _ in range(2)]
    assert [(each["messages"][-1].text, each["kvmemory"]["route"]) for each in states] == [
        ("HI", "cold"),
        ("HI", "replay"),
    ]


def test_an_episode_that_other_middleware_ends_is_not_stored(agent, memory):
    limited = agent(call("price", item="tea"), tools=[price], before=[ModelCallLimitMiddleware(run_limit=1)])
    assert limited.invoke(asking("Tea?"))["kvmemory"]["verdict"] == "undecided" and list(memory.entries()) == []


def test_a_providers_own_tool_allows_no_replay(agent):
    searching = agent("Fine.", "Wet.", tools=[{"type": "web_search_preview"}])
    assert [searching.invoke(asking("Weather?"))["messages"][-1].text for _ in range(2)] == ["Fine.", "Wet."]


def test_a_reply_that_was_cut_off_is_not_stored_and_usage_counts_every_attempt(store):
    usage = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}
    replies = [
        AIMessage("39", response_metadata={"finish_reason": "length"}, usage_metadata=usage),
        AIMessage("391", usage_metadata=usage),
    ]
    middleware = KVMemoryMiddleware(Memory(store), verifier=accept)
    last = create_agent(FakeMessagesListChatModel(responses=replies), middleware=[middleware]).invoke(
        asking("17 * 23?")
    )["messages"][-1]
    assert (last.text, last.usage_metadata["total_tokens"]) == ("391", 24)


def test_a_task_inside_a_tool_gets_the_namespace_but_not_the_verifier(agent, memory):
    @tool
    def consult(question: str) -> str:
        """Asks another model."""
        return ChatKVMemory(memory=memory).invoke(question).text

    memory.using("ann").deposit("Known?", "Known to Ann.", verifier=accept)
    asked = agent(
        call("consult", question="Known?"), call("consult", question="New?"), "Unchecked.", "Done.", tools=[consult]
    )
    state = asked.invoke(asking("Go."), {"configurable": {"kvmemory": {"namespace": "ann", "verifier": accept}}})
    assert state["messages"][2].text == "Known to Ann."
    assert {each.solution for each in memory.using("ann").entries()} == {"Known to Ann.", "Done."}


def test_a_user_message_after_a_call_does_not_hide_it(agent):
    sent = []

    @tool
    def send(runtime: ToolRuntime) -> Command:
        """Sends."""
        sent.append(1)
        return Command(
            update={"messages": [ToolMessage("sent", tool_call_id=runtime.tool_call_id), HumanMessage("So?")]}
        )

    choices = {"verifier": lambda task, text: False}
    state = agent(call("send"), "Hm.", call("send"), tools=[send], choices=choices).invoke(asking("Send."))
    assert sent == [1] and "not retried" in state["kvmemory"]["reason"]


def test_a_call_that_a_person_edited_is_not_stored(agent):
    asked = agent(
        call("price", item="tea"),
        "3",
        tools=[price],
        checkpointer=InMemorySaver(),
        before=[HumanInTheLoopMiddleware({"price": True})],
    )
    asked.invoke(asking("Tea?"), thread("a"))
    edit = {"type": "edit", "edited_action": {"name": "price", "args": {"item": "jam"}}}
    assert "was edited" in asked.invoke(Command(resume={"decisions": [edit]}), thread("a"))["kvmemory"]["reason"]


def test_parallel_calls_with_one_id_are_not_stored(store):
    calls = [{"id": "price", "name": "price", "args": {"item": each}} for each in ("tea", "jam")]
    model = Bindable(responses=[AIMessage("", tool_calls=calls), AIMessage("6")])
    state = create_agent(model, [price], middleware=[KVMemoryMiddleware(Memory(store), verifier=accept)]).invoke(
        asking("Both?")
    )
    assert state["kvmemory"]["entry_id"] is None and "share an id" in state["kvmemory"]["reason"]


def test_a_model_that_summarises_is_not_given_the_tasks_verifier(memory, script):
    model, checked = ChatKVMemory(memory=memory), []
    summarising = SummarizationMiddleware(model, trigger=("messages", 3), keep=("messages", 1))
    script.replies = ["A summary.", "391"]
    config = {"configurable": {"kvmemory": {"verifier": lambda task, text: checked.append(text) is None}}}
    create_agent(model, middleware=[summarising, KVMemoryMiddleware(memory)]).invoke(
        {"messages": turns("a", "b", "c", "d", "17 * 23?")}, config
    )
    assert checked == ["391"]


def test_a_form_that_is_set_further_in_is_not_stored_under_the_plain_key(store):
    as_json = wrap_model_call(lambda request, handler: handler(request.override(model_settings={"format": "json"})))
    middleware = [KVMemoryMiddleware(Memory(store), verifier=accept), as_json]
    facts = create_agent(Bindable(responses=[AIMessage("{}")]), middleware=middleware).invoke(asking("Who?"))[
        "kvmemory"
    ]
    assert facts["entry_id"] is None and "last" in facts["reason"]


def test_a_resumed_episode_keeps_its_namespace_and_its_ttl(agent, memory):
    @tool
    def consult() -> str:
        """Asks another model."""
        return ChatKVMemory(memory=memory).invoke("Whose?").text

    for name in "ann", "default":
        memory.using(name).deposit("Whose?", f"{name}'s", verifier=accept)
    options = {
        "tools": [consult],
        "checkpointer": InMemorySaver(),
        "before": [HumanInTheLoopMiddleware({"consult": True})],
    }
    asked = agent(call("consult"), "Done.", **options)
    asked.invoke(asking("Go."), {"configurable": {"thread_id": "a", "kvmemory": {"namespace": "ann", "ttl": 60}}})
    state = asked.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread("a"))
    assert state["messages"][2].text == "ann's" and memory.using("ann").entry(state["kvmemory"]["entry_id"]).expires_at


def editing(hook, edit):
    @hook
    def editor(state, runtime):
        last = state["messages"][-1]
        return None if last.tool_calls else {"messages": [AIMessage(edit(last.text), id=last.id)]}

    return [editor]


@pytest.mark.parametrize("hook", [after_model, after_agent])
@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize(
    ("edit", "seen", "stored"),
    [
        (lambda text: text.replace("1234", "****"), "A & ****", "A & ****"),
        (lambda text: f"Hi. {text} Bye.", "Hi. A & 1234 Bye.", "A & 1234"),
        (html.escape, "A &amp; 1234", "A & 1234"),
    ],
)
async def test_what_a_hook_masks_is_not_stored_and_no_edit_is_made_twice(
    agent, memory, hook, place, edit, seen, stored
):
    edited = agent("A & 1234", "A & 1234", **{place: editing(hook, edit)})
    states = edited.invoke(asking("Whose?")), await edited.ainvoke(asking("Whose?"))
    assert [[message.text for message in state["messages"]] for state in states] == [["Whose?", seen]] * 2
    assert [entry.solution for entry in memory.entries()] == [stored]
    for facts in states[1]["kvmemory"], states[1]["messages"][-1].response_metadata["kvmemory"]:
        assert (facts["route"], facts["verdict"]) == ("replay", "pass")


def test_a_redaction_that_is_new_applies_to_a_replay(agent, memory):
    memory.deposit("Whose?", "It is 1234.", verifier=accept)
    state = agent(before=editing(after_agent, lambda text: text.replace("1234", "****"))).invoke(asking("Whose?"))
    assert (state["messages"][-1].text, state["kvmemory"]["route"]) == ("It is ****.", "replay")


@pytest.mark.parametrize("index", [0, 2])
def test_a_task_or_a_result_that_is_redacted_at_the_end_is_not_stored(agent, memory, index):
    @after_agent
    def redact(state, runtime):
        return {"messages": [state["messages"][index].model_copy(update={"content": "[hidden]"})]}

    state = agent(call("price", item="tea"), "Cheap.", tools=[price], before=[redact]).invoke(asking("Tea for Ann?"))
    assert list(memory.entries()) == [] and "Ann" not in str(state["kvmemory"])


def test_an_edit_makes_neither_an_echo_nor_a_cut_off_reply_fit_to_keep(agent, memory):
    def refund() -> str:
        """Refunds."""

    signing = editing(after_model, lambda text: text + " Thanks!")
    refunding = agent(call("refund"), "Refunded.", "Refunded.", tools=[refund], before=signing)
    assert [bool(refunding.invoke(asking(f"Refund {n}."))["kvmemory"]["entry_id"]) for n in (1, 2)] == [True, False]
    model = Bindable(responses=[AIMessage("39", response_metadata={"finish_reason": "length"})])
    cut = create_agent(model, middleware=[*signing, KVMemoryMiddleware(memory, verifier=accept, attempts=1)])
    assert cut.invoke(asking("17 * 23?"))["kvmemory"]["verdict"] == "undecided"


def test_checkpoints_hold_the_conversation_no_more_often_than_the_bare_agents(agent, memory, script):
    def copies(checkpointed):
        script.replies = ["Fine."] * 4
        for task in "The first of all tasks.", "Two?", "Three?", "Four?":
            before = str([*checkpointed.checkpointer.blobs.values(), *checkpointed.checkpointer.writes.values()])
            state = checkpointed.invoke(asking(task), thread("a"))
        after = str([*checkpointed.checkpointer.blobs.values(), *checkpointed.checkpointer.writes.values()])
        return after.count("first of all") - before.count("first of all"), state

    bare, _ = copies(create_agent(langchain_model(script), checkpointer=InMemorySaver()))
    ours, state = copies(agent(checkpointer=InMemorySaver()))
    assert ours == bare > 0
    assert (
        memory.certify(json.dumps(state["kvmemory"]["receipt"]), verifier=accept).entry_id
        == state["kvmemory"]["entry_id"]
    )
    assert len(memory.entry(state["kvmemory"]["entry_id"]).messages) == 7
    model = ChatKVMemory(memory=memory, namespace="ann")
    own, state = copies(create_agent(model, checkpointer=InMemorySaver()))
    # The first turn's receipt stays with its reply.
    assert own == 2 * bare
    assert memory.certify(state["messages"][-1].response_metadata["kvmemory"]["receipt"], verifier=accept).entry_id
