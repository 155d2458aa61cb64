"""What a framework's model says of its reply, what is set on it, and what it raises."""

import enum
import json
from typing import Any

import openai
import pytest
from kvmemory.adapters.langchain import ChatKVMemory, KVMemoryMiddleware
from kvmemory.adapters.llamaindex import KVMemoryLLM, KVMemoryQueryEngine
from langchain.agents import create_agent
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from llama_index.core.llms import ChatMessage, ChatResponse, MockLLM
from support import accept, snapshot
from ways import AGENTS, WAYS, ask, call

from kvmemory import InputError, Memory, pure
from kvmemory.models.providers import unfinished

Reason = enum.IntEnum("Reason", ["STOP", "MAX_TOKENS"])
wrapping = pytest.mark.parametrize("way", ["middleware", "llm", "query"])


def next_of(replies):
    if isinstance(reply := replies.pop(0), Exception):
        raise reply
    return reply if isinstance(reply, tuple) else (reply, {})


class Chat(BaseChatModel):
    _llm_type = "chat"
    replies: Any
    model_kwargs: dict

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *_, **__):
        text, facts = next_of(self.replies)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text, response_metadata=facts))])


class Llm(MockLLM):
    replies: Any = None
    additional_kwargs: Any = None

    def chat(self, messages, **_):
        text, facts = next_of(self.replies)
        return ChatResponse(message=ChatMessage(text, role="assistant"), raw=facts)


@pytest.fixture
def memory(store):
    with Memory(store) as memory:
        yield memory


def answer(way, memory, *replies, task="The price?", settings=None, tools=(), verifier=accept):
    """The text and the metadata. Each reply is a text, a text with the provider's facts, or an error."""
    if way == "middleware":
        model = Chat(replies=list(replies), model_kwargs=settings or {})
        agent = create_agent(model, tools, middleware=[KVMemoryMiddleware(memory, verifier=verifier)])
        state = agent.invoke({"messages": [("user", task)]})
        return state["messages"][-1].text, state["kvmemory"]
    llm = Llm()
    llm.replies, llm.additional_kwargs = list(replies), settings
    if way == "llm":
        response = KVMemoryLLM(memory=memory, llm=llm, verifier=verifier).complete(task)
        return response.text, response.raw["kvmemory"]
    response = KVMemoryQueryEngine(memory=memory, llm=llm, verifier=verifier).query(task)
    return response.response, response.metadata["kvmemory"]


@pytest.mark.parametrize(
    ("whole", "broken"),
    [
        ({}, {"finish_reason": "something_new"}),
        ({"finish_reason": None}, {"finish_reason": "abort"}),
        ({"finish_reason": "stopstop"}, {"finish_reason": "stoplength"}),
        ({"finish_reason": "stop", "stop_reason": "###"}, {"finish_reason": "length", "stop_reason": None}),
        ({"status": "completed"}, {"status": "incomplete"}),
        ({"stop_reason": "end_turn"}, {"stop_reason": "pause_turn"}),
        ({"stopReason": "stop_sequence"}, {"stopReason": "guardrail_intervened"}),
        ({"finish_reason": "FinishReason.STOP"}, {"finish_reason": "RECITATION"}),
        ({"candidates": [{"finish_reason": Reason.STOP}]}, {"candidates": [{"finish_reason": Reason.MAX_TOKENS}]}),
        ({"candidates": [{"finishReason": 1}]}, {"candidates": [{"finishReason": 0}]}),
        ({"done": True, "done_reason": "stop"}, {"done": False}),
        ({"finish_reason": "COMPLETE"}, {"finish_reason": "ERROR_TOXIC"}),
        ({"details": {"finish_reason": "eos_token"}}, {"details": {"finish_reason": "length"}}),
        ({"results": [{"stop_reason": "eos_token"}]}, {"results": [{"stop_reason": "time_limit"}]}),
        ({"finish_state": "complete"}, {"finish_reason": "stop", "finish_state": "suspended"}),
    ],
)
def test_only_a_known_good_reason_or_none_is_a_finished_reply(whole, broken):
    assert not unfinished(whole) and unfinished(broken)


@wrapping
def test_an_unfinished_reply_is_an_attempt_and_is_not_stored(way, memory):
    text, facts = answer(way, memory, ("1", {"stop_reason": "pause_turn"}), ("100", {"stop_reason": "end_turn"}))
    assert (text, [entry.solution for entry in memory.entries()]) == ("100", ["100"]) and "attempt 2" in facts["reason"]


@wrapping
@pytest.mark.parametrize(
    "error", [openai.ContentFilterFinishReasonError(), ValueError("400: max_tokens or model output limit was reached")]
)
def test_an_error_for_an_unfinished_reply_is_an_attempt_and_is_raised_if_it_is_the_last(way, memory, error):
    with pytest.raises(type(error)):
        answer(way, memory, error, "100", verifier=None)
    with pytest.raises(type(error)):
        answer(way, memory, error, error, error)
    assert answer(way, memory, error, "100")[1]["verdict"] == "pass"


@wrapping
def test_an_example_that_does_not_fit_is_left_out_but_another_error_is_the_callers(way, memory):
    memory.deposit("What is 17 * 23?", "391", verifier=accept)
    with pytest.raises(ConnectionError):
        answer(way, memory, ConnectionError(), "144", task="What is 12 * 12?")
    text, facts = answer(way, memory, ContextOverflowError(), "144", task="What is 12 * 12?")
    assert (text, facts["route"], facts["verdict"]) == ("144", "cold", "pass")


@pytest.mark.parametrize(
    "tool",
    [
        {"type": "web_search_20250305", "name": "web_search"},
        {"type": "bash_20250124", "name": "bash"},
        {"google_search": {}},
        {"systemTool": {"name": "nova_grounding"}},
        {"type": "mcp", "headers": {"Authorization": "hunter2"}},
    ],
)
def test_a_providers_tool_allows_no_replay_and_no_retry(memory, store, tool):
    assert [answer("middleware", memory, text, tools=[tool])[0] for text in ("100", "200")] == ["100", "200"]
    assert answer("middleware", memory, "300", tools=[tool], verifier=lambda task, text: False)[0] == "300"
    assert "hunter2" not in str(snapshot(store))
    with pytest.raises(InputError, match="cannot run a provider's tool"):
        ChatKVMemory(memory=memory).bind_tools([tool]).invoke("The price?")


@wrapping
@pytest.mark.parametrize("settings", [{"built_in_tools": [{"type": "web_search"}]}, {"web_search_options": {}}])
def test_a_providers_tool_that_is_set_on_the_model_allows_no_replay(way, memory, settings):
    answer(way, memory, "Unknown.")
    assert [answer(way, memory, text, settings=settings)[0] for text in ("100", "200")] == ["100", "200"]


@wrapping
@pytest.mark.parametrize("facts", [{"grounding_metadata": {"queries": ["a"]}}, {"output": [{"type": "mcp_call"}]}])
def test_a_providers_tool_that_shows_only_in_the_reply_is_not_stored(way, memory, facts):
    assert answer(way, memory, ("100", facts))[1]["verdict"] == "pass" and list(memory.entries()) == []


def test_a_providers_tool_shows_in_a_replys_blocks(memory):
    blocks = [{"type": "server_tool_use", "id": "1", "name": "web_search"}, {"type": "text", "text": "100"}]
    assert answer("middleware", memory, blocks)[0] == "100" and list(memory.entries()) == []


@wrapping
@pytest.mark.parametrize(
    "settings",
    [{"response_format": {"type": "json_object"}}, {"generation_config": {"response_mime_type": "a"}}, {"stop": ["."]}],
)
def test_what_shapes_the_answer_is_in_the_key_and_nothing_else_is(way, memory, settings):
    memory.deposit("The price?", "It is 100.", verifier=accept)
    assert answer(way, memory, "{}", settings=settings)[0] == answer(way, memory, settings=settings)[0] == "{}"
    assert answer(way, memory, settings={"temperature": 1, "format": "", "stop": None})[0] == "It is 100."


def test_what_is_bound_to_a_model_counts_too(memory):
    memory.deposit("The price?", "It is 100.", verifier=accept)
    for bound in {"format": "json"}, {"tools": [{"type": "web_search"}]}:
        model = Chat(replies=["{}"], model_kwargs={}).bind(**bound)
        agent = create_agent(model, middleware=[KVMemoryMiddleware(memory)])
        assert agent.invoke({"messages": [("user", "The price?")]})["messages"][-1].text == "{}"


@pytest.mark.parametrize("way", AGENTS)
def test_half_an_emoji_in_a_result_is_stored_as_its_escape(way, store, script):
    @pure
    def snippet() -> str:
        """The start of a page."""
        return json.loads('"42 \\ud83d"')

    script.replies = [call("snippet"), "42"]
    with Memory(store, script) as memory:
        made = ask(way, memory, "Stars?", tools=[snippet], verifier=accept)
        assert memory.entry(made.entry_id).steps[1]["content"] == "42 \\ud83d"


@pytest.mark.parametrize("way", WAYS)
def test_tasks_that_differ_in_half_an_emoji_are_two_tasks(way, store, script):
    script.replies = ["One.", "Other."]
    with Memory(store, script) as memory:
        texts = [ask(way, memory, f"Is {half} it?", verifier=accept).text for half in "\ud83d\ud83e\ud83d"]
    assert texts == ["One.", "Other.", "One."]


@wrapping
def test_a_reply_with_half_an_emoji_is_passed_on_and_not_stored(way, memory):
    text, facts = answer(way, memory, "No \ud83d", "Yes \ud83d", verifier=lambda task, text: "Yes" in text)
    assert (text, facts["verdict"], facts["entry_id"]) == ("Yes \ud83d", "pass", None)


def test_half_an_emoji_in_a_frameworks_call_reaches_the_tool(memory):
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel

    @pure
    def size(text: str) -> int:
        """Its length."""
        return len(text)

    class Model(GenericFakeChatModel):
        bind_tools = Chat.bind_tools

    replies = [AIMessage("", tool_calls=[{"name": "size", "args": {"text": "\ud83d"}, "id": "a"}]), "One."]
    agent = create_agent(
        Model(messages=iter(replies)), [size], middleware=[KVMemoryMiddleware(memory, verifier=accept)]
    )
    state = agent.invoke({"messages": [("user", "How long?")]})
    assert state["messages"][2].text == "1" and state["kvmemory"]["entry_id"]
