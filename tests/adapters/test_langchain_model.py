"""The chat model and the retriever, with LangChain's standard suites."""

import json
from typing import Literal

import pytest
from kvmemory.adapters.langchain import ChatKVMemory, KVMemoryRetriever
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from langchain_tests import integration_tests, unit_tests
from pydantic import BaseModel
from support import LARGER_SMOLLM, accept, on_hub
from ways import call

from kvmemory import InputError, Memory


class Choice(BaseModel):
    sure: bool
    colour: Literal["red", "blue"]


def test_usage_is_what_the_engine_did(memory, script):
    memory.deposit("What is 17 * 23?", "391", verifier=accept)
    script.replies = ["144"]
    message = ChatKVMemory(memory=memory).invoke("What is 12 * 12?")
    grafted = message.response_metadata["kvmemory"]["usage"]["grafted_tokens"]
    assert grafted > 0 and message.usage_metadata["input_token_details"] == {"cache_read": grafted}
    assert (message.usage_metadata["input_tokens"], message.usage_metadata["output_tokens"]) == (
        len(script.prompts[0]),
        4,
    )
    assert ChatKVMemory(memory=memory).invoke("What is 17 * 23?").usage_metadata["total_tokens"] == 0


def test_a_stop_word_ends_the_reply_and_the_stream_and_is_part_of_the_key(memory, script):
    memory.deposit("Count.", "one two STOP three", verifier=accept)
    script.replies = ["one ST two STOP three and a great deal more"] * 2
    model = ChatKVMemory(memory=memory, stop=["STOP"])
    chunks = [each.text for each in model.stream("Count.")]
    message = model.invoke("Count.")
    assert "".join(chunks) == message.text == "one ST two " and len(chunks) > 5
    assert message.usage_metadata["output_tokens"] < 25


def test_each_call_of_a_batch_has_its_own_choices(memory):
    for name in "ann", "bob":
        memory.using(name).deposit("Who am I?", name, verifier=accept)
    configs = [{"configurable": {"kvmemory": {"namespace": name}}} for name in ("ann", "bob")]
    model = ChatKVMemory(memory=memory)
    assert [each.text for each in model.batch(["Who am I?"] * 2, configs)] == ["ann", "bob"]
    assert model.invoke("Who am I?", namespace="bob").text == "bob"


def test_even_a_random_model_is_held_to_a_schema_and_to_a_tool(store, roomy):
    model = ChatKVMemory(memory=Memory(store, roomy), verifier=accept)
    first, again = (model.with_structured_output(Choice, include_raw=True).invoke("Choose.") for _ in range(2))
    assert isinstance(first["parsed"], Choice) and again["parsed"] == first["parsed"]
    assert list(json.loads(first["raw"].text)) == ["sure", "colour"]
    assert again["raw"].response_metadata["kvmemory"]["route"] == "replay"
    (made,) = model.bind_tools([Choice], tool_choice="any").invoke("Choose.").tool_calls
    assert made["name"] == "Choice" and Choice(**made["args"])
    with pytest.raises(OutputParserException, match="cut off"):
        model.with_structured_output(Choice, max_tokens=14).invoke("Choose again.")


def test_a_prompt_without_a_task_is_answered_without_memory_and_an_image_is_refused(memory, script):
    script.replies = ["Hello."]
    message = ChatKVMemory(memory=memory).invoke([SystemMessage("Greet.")])
    assert message.text == "Hello." and "cannot be keyed" in message.response_metadata["kvmemory"]["reason"]
    with pytest.raises(InputError, match="image_url"):
        ChatKVMemory(memory=memory).invoke([HumanMessage([{"type": "image_url", "image_url": {"url": "data:,"}}])])


def test_the_retriever_gives_the_same_task_first_and_nothing_stale(memory):
    ids = [
        memory.deposit(f"What is {n} * 2?", str(n * 2), verifier=accept, depends_on={str(n): "v1"}).entry_id
        for n in range(6)
    ]
    memory.set_version("5", "v2")
    found = KVMemoryRetriever(memory=memory, k=9).invoke("What is 0 * 2?")
    assert [each.id for each in found] == [ids[0], *ids[4:0:-1]]
    assert [each.metadata["route"] for each in found[:2]] == ["replay", "text"]
    assert KVMemoryRetriever(memory=memory).invoke("What is 0 * 2?", namespace="bob") == []


def test_a_call_of_a_tool_that_is_no_longer_bound_is_not_replayed(memory, script):
    def send() -> str:
        """Sends."""

    model = ChatKVMemory(memory=memory, verifier=accept)
    script.replies = [call("send"), "Sent."]
    asked = model.bind_tools([send]).invoke("Send.")
    model.invoke([HumanMessage("Send."), asked, ToolMessage("sent", tool_call_id=asked.tool_calls[0]["id"])])
    assert memory.recall("Send.").answer is None and script.replies == []


def test_a_misspelt_choice_is_refused(memory):
    with pytest.raises(ValueError, match="Write verifier"):
        ChatKVMemory(memory=memory, verifer=accept)
    with pytest.raises(InputError, match="Write namespace"):
        ChatKVMemory(memory=memory).invoke("Hi", namepsace="ann")


class WithMemory:
    chat_model_class = property(lambda self: ChatKVMemory)
    # The model is the memory's, so a call cannot name another. The cases for that are skipped, as are those for
    # images, audio, PDFs and Anthropic's blocks (it reads only text), and for recorded HTTP (it makes no request).
    supports_model_override = property(lambda self: False)

    @property
    def chat_model_params(self):
        return {"memory": self.memory}


class TestUnits(WithMemory, unit_tests.ChatModelUnitTests):
    @pytest.fixture(autouse=True)
    def opened(self, memory):
        self.memory = memory


@pytest.mark.real_model
class TestOnARealModel(WithMemory, integration_tests.ChatModelIntegrationTests):
    @pytest.fixture(autouse=True)
    def opened(self, store, smollm, request):
        # The smaller model never calls a tool of its own accord.
        self.memory = Memory(store, on_hub(LARGER_SMOLLM) if "agent_loop" in request.node.name else smollm)
        # Its first joke about cats repeats itself up to the limit, whatever that is, and is then asked for again.
        self.limit = 64 if "structured_output" in request.node.name else 128

    supports_json_mode = property(lambda self: True)
    chat_model_params = property(lambda self: {"memory": self.memory, "max_new_tokens": self.limit})


class TestRetriever(integration_tests.RetrieversIntegrationTests):
    retriever_constructor = property(lambda self: KVMemoryRetriever)
    retriever_constructor_params = property(lambda self: {"memory": self.memory})
    retriever_query_example = property(lambda self: "What is 9 * 2?")

    @pytest.fixture(autouse=True)
    def opened(self, memory):
        self.memory = memory
        for number in range(4):
            memory.deposit(f"What is {number} * 2?", str(number * 2), verifier=accept)
