"""The query engine's nodes, the retriever, the block, and how they stack."""

import asyncio

import pytest
from kvmemory.adapters import langchain, per_call
from kvmemory.adapters.agent import Agent
from kvmemory.adapters.llamaindex import KVMemoryBlock, KVMemoryLLM, KVMemoryQueryEngine, KVMemoryRetriever
from llama_index.core import PromptTemplate
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.core.base.llms.types import ChatMessage, ImageBlock
from llama_index.core.indices.query.query_transform.base import IdentityQueryTransform
from llama_index.core.memory import Memory as History
from llama_index.core.retrievers import BaseRetriever, TransformRetriever
from llama_index.core.schema import MetadataMode, NodeWithScore, TextNode
from llama_index.core.tools import FunctionTool, QueryEngineTool
from pydantic import BaseModel
from support import accept
from ways import ask_async, call, llamaindex_model

from kvmemory import read_only, report


class StoredStates(BaseRetriever):
    def __init__(self, **texts):
        super().__init__()
        self.texts, self.retrievals = texts, 0

    def _retrieve(self, query_bundle):
        self.retrievals += 1
        return [NodeWithScore(node=TextNode(id_=name, text=text)) for name, text in self.texts.items()]


def facts(response):
    return response.metadata["kvmemory"]


@pytest.mark.parametrize("change", [{"tea": "Tea costs 4."}, {"jam": "Tea is half price today."}])
async def test_a_query_replays_only_if_it_gets_the_same_nodes(memory, script, change):
    shelf, tasks = StoredStates(tea="Tea costs 3 {query_str} {{ 7 * 7 }}."), []
    engine = KVMemoryQueryEngine(memory=memory, retriever=shelf, verifier=lambda task, text: tasks.append(task) is None)
    script.replies = ["Three.", "Other.", "Unknown."]
    first, again = engine.query("What does tea cost?"), await engine.aquery("What does tea cost?")
    assert (facts(again)["route"], again.response, shelf.retrievals) == ("replay", "Three.", 2)
    assert [each.node_id for each in again.source_nodes] == ["tea"] and set(tasks) == {"What does tea cost?"}
    assert "Tea costs 3 {query_str} {{ 7 * 7 }}." in script.asked[0]
    assert memory.recall("What does tea cost?").answer is None

    shelf.texts |= change
    changed = engine.query("What does tea cost?")
    assert (facts(changed)["route"], changed.response) == ("cold", "Other.") and "Three." not in script.asked[1]
    assert memory.entry(facts(first)["entry_id"]).withheld

    shelf.texts = {}
    assert engine.query("What does tea cost?").response == "Unknown."


def test_a_similar_query_is_grafted_with_its_own_context(memory, script):
    shelf = StoredStates(tea="Item 1 costs 3.")
    engine = KVMemoryQueryEngine(memory=memory, retriever=shelf, verifier=accept)
    script.replies = ["Three.", "Five."]
    engine.query("What does item 1 cost?")
    shelf.texts = {"jam": "Item 2 costs 5."}
    assert facts(engine.query("What does item 2 cost?"))["usage"]["grafted_tokens"] > 60
    assert "Item 1 costs 3." in script.asked[1]


async def test_the_retriever_keeps_its_metadata_out_of_prompts(memory):
    entry_id = memory.deposit("What is 17 * 23?", "391", verifier=accept).entry_id
    (found,) = await KVMemoryRetriever(memory=memory).aretrieve("What is 12 * 12 in all?")
    assert (found.node_id, found.metadata["route"]) == (entry_id, "text") and 0 < found.score < 1
    assert found.get_content(MetadataMode.LLM) == "What is 17 * 23?\n\n391"
    with per_call(namespace="bob"):
        assert KVMemoryRetriever(memory=memory).retrieve("What is 17 * 23?") == []


def test_of_stacked_adapters_only_the_outermost_recalls(memory, script):
    memory.deposit("What is 17 * 23?", "It is 391.", verifier=accept)
    inner = {"retriever": KVMemoryRetriever(memory=memory), "llm": KVMemoryLLM(memory=memory, verifier=accept)}
    script.replies = ["144"]
    response = KVMemoryQueryEngine(memory=memory, verifier=accept, **inner).query("What is 12 * 12?")
    assert (facts(response)["route"], script.asked[0].count("It is 391.")) == ("graft", 1)
    assert (len(list(memory.entries())), sum(each.calls for each in memory.stats().routes.values())) == (2, 1)


@pytest.mark.parametrize("own", [False, True])
async def test_the_block_shows_one_example_and_stores_nothing(memory, script, own):
    memory.deposit("What is 17 * 23?", "It is {{ 391 }}.", verifier=accept)
    block = KVMemoryBlock(memory=memory)
    agent = FunctionAgent(llm=KVMemoryLLM(memory=memory) if own else llamaindex_model(script), streaming=False)
    script.replies = ["144"]
    output = await agent.run("What is 12 * 12?", memory=History.from_defaults(memory_blocks=[block]))
    assert script.asked[0].count("It is {{ 391 }}.") == 1 and (not own or output.raw["kvmemory"]["route"] == "graft")
    await block.aput([ChatMessage("What is 1 + 1?"), ChatMessage("3", role="assistant")])
    assert len(list(memory.entries())) == 1


async def test_a_query_engine_inside_a_tool_does_not_get_the_outer_verifier(memory, script):
    inner = QueryEngineTool.from_defaults(KVMemoryQueryEngine(memory=memory), name="consult")
    script.replies = [call("consult", input="New?"), "Unchecked.", "Done."]
    await ask_async("llamaindex-own", memory, "Go.", tools=[inner], verifier=accept, namespace="ann")
    assert [each.solution for each in memory.using("ann").entries()] == ["Done."]


async def test_like_calls_that_report_different_things_are_not_confused(memory, script):
    versions, both = iter(["ann-1", "bob-1"]), asyncio.Barrier(2)

    @read_only
    async def balance() -> int:
        """The user's balance."""
        report({"balance": next(versions)})
        await both.wait()
        return 3

    script.replies = [call("balance"), call("balance"), "3", "3"]
    asked = [
        ask_async("llamaindex-own", memory, "Balance?", tools=[balance], verifier=accept, namespace=name)
        for name in ("ann", "bob")
    ]
    for name, answered in zip(("ann", "bob"), await asyncio.gather(*asked), strict=True):
        assert answered.verdict == "pass"
        assert len({each.stamps["balance"] for each in memory.using(name).entries()}) <= 1
    stamps = [each.stamps["balance"] for name in ("ann", "bob") for each in memory.using(name).entries()]
    assert len(stamps) == len(set(stamps)) < 2


async def test_completions_go_through_the_memory(memory):
    memory.deposit("17 * 23?", "391", verifier=accept)
    llm = KVMemoryLLM(memory=memory)
    streamed = [[*llm.stream_complete("17 * 23?")], [each async for each in await llm.astream_complete("17 * 23?")]]
    assert ["".join(each.delta for each in pieces) for pieces in streamed] == ["391", "391"]
    for response in llm.complete("17 * 23?"), await llm.acomplete("17 * 23?"), streamed[0][-1]:
        assert (response.text, response.additional_kwargs["kvmemory"]["route"]) == ("391", "replay")


def test_an_image_reaches_a_frameworks_model_without_memory(memory, script):
    llm = KVMemoryLLM(memory=memory, llm=llamaindex_model(script), verifier=accept)
    message = ChatMessage("What is this?")
    message.blocks.append(ImageBlock(image=b"AAAA"))
    script.replies = ["A cat."]
    assert "type image" in llm.chat([message]).raw["kvmemory"]["reason"]
    assert "image" in script.asked[0] and list(memory.entries()) == []


async def test_a_structured_prediction_is_verified_and_replayed(memory, script):
    class Sum(BaseModel):
        value: int

    llm, prompt = KVMemoryLLM(memory=memory, verifier=lambda task, text: "3" in text), PromptTemplate("{a} + 2?")
    script.replies = ['{"value": 4}', '{"value": 3}']
    assert llm.structured_predict(Sum, prompt, a=1) == await llm.astructured_predict(Sum, prompt, a=1) == Sum(value=3)
    assert memory.recall("1 + 2?").answer is None


async def test_both_retrievers_offer_passages_and_the_block_does_not(memory):
    memory.add_document("prices", "Green tea costs 3.")
    memory.deposit("What does jam cost?", "5", verifier=accept)
    nodes = KVMemoryRetriever(memory).retrieve("What does green tea cost?")
    assert (nodes[0].get_content(MetadataMode.LLM), nodes[0].metadata["name"]) == ("Green tea costs 3.", "prices")
    found = langchain.KVMemoryRetriever(memory=memory).invoke("What does jam cost?")
    assert [(each.metadata["route"], each.metadata["verdict"]) for each in found] == [
        ("replay", "pass"),
        ("passage", None),
    ]
    assert await KVMemoryBlock(memory=memory).aget([ChatMessage(content="Green tea?")]) == []


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_the_query_engine_reads_our_retrievers_passages_and_follows_their_document(memory, script, is_wrapped):
    retriever = KVMemoryRetriever(memory)
    retriever = TransformRetriever(retriever, IdentityQueryTransform()) if is_wrapped else retriever
    engine = KVMemoryQueryEngine(memory=memory, retriever=retriever, verifier=accept)
    script.replies = ["Three.", "Four."]
    memory.add_document("prices", "Tea costs 3.")
    first, again = (engine.query("What does tea cost?") for _ in range(2))
    assert "Tea costs 3." in script.asked[0] and (facts(again)["route"], len(again.source_nodes)) == ("replay", 1)
    memory.add_document("prices", "Tea costs 4.")
    assert memory.entry(facts(first)["entry_id"]).withheld and engine.query("What does tea cost?").response == "Four."


@pytest.mark.parametrize("is_wrapped", [False, True])
async def test_of_a_react_agents_steps_only_the_answer_is_verified_and_no_call_is_skipped(memory, script, is_wrapped):
    sent, checked = [], []

    def send() -> str:
        """Sends."""
        sent.append(1)
        return "sent"

    llm = KVMemoryLLM(
        memory=memory,
        llm=llamaindex_model(script) if is_wrapped else None,
        verifier=lambda *given: checked.append(given) is None,
    )
    agent, done = ReActAgent(tools=[send], llm=llm), "Thought: Done.\nAnswer: Sent."
    script.replies = ["Thought: Hm.\nAction: send\nAction Input: {}", done] * 2 + ["Thought: Easy.\nAnswer: Hello."]
    for _ in range(2):
        await agent.run("Send it.")
    assert (sent, checked, list(memory.entries())) == ([1, 1], [("Send it.", done)] * 2, [])
    assert [(await agent.run("Greet.")).raw["kvmemory"]["route"] for _ in range(2)] == ["cold", "replay"]


@pytest.mark.parametrize("way", ["workflow", "predict", "langchain"])
async def test_a_models_own_namespace_reaches_the_tools_that_its_framework_runs(memory, script, way):
    from langchain.agents import create_agent

    heard = {}

    def consult(user: str) -> str:
        """Asks another agent."""
        heard[user] = Agent(memory).run("Whose?").text
        return "Done."

    async def run(name):
        if way == "langchain":
            model = langchain.ChatKVMemory(memory=memory, namespace=name)
            return await create_agent(model, [consult]).ainvoke({"messages": [name]})
        llm = KVMemoryLLM(memory=memory, llm=llamaindex_model(script), namespace=name)
        if way == "predict":
            return await llm.apredict_and_call([FunctionTool.from_defaults(consult)], name)
        return await FunctionAgent(tools=[consult], llm=llm).run(name)

    for name in "ann", "bob", "default":
        memory.using(name).deposit("Whose?", f"{name}'s", verifier=accept)
    script.replies = [
        lambda prompt: "Fine." if "Done." in prompt else call("consult", user="bob" if "bob" in prompt else "ann")
    ] * 4
    await asyncio.gather(run("ann"), run("bob"))
    assert heard == {"ann": "ann's", "bob": "bob's"}
