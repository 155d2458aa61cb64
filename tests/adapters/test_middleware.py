"""The middleware among LangChain's other parts."""

import json
from dataclasses import dataclass

import pytest
from kvmemory.adapters.langchain import ChatKVMemory, KVMemoryMiddleware
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    PIIMiddleware,
    dynamic_prompt,
)
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel
from support import accept, snapshot
from ways import call, langchain_model

from kvmemory import Memory, pure, read_only, report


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
