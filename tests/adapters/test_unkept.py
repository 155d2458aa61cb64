"""A result that was reported with keep=False reaches no entry and no receipt, in its own turn or a later one."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from kvmemory.adapters.agent import Agent
from kvmemory.adapters.langchain import ChatKVMemory, KVMemoryMiddleware
from kvmemory.adapters.llamaindex import KVMemoryLLM
from langchain.agents import create_agent
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
    messages_from_dict,
    messages_to_dict,
)
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.tools import FunctionTool
from stores import sql
from support import accept, snapshot, turns
from ways import AGENTS, ask, call, langchain_model, llamaindex_model

from kvmemory import Memory, read_only, report


def secret() -> str:
    """Reads the password."""
    report(keep=False)
    return "hunter2"


def harmless() -> str:
    """Reads the time."""
    return "noon"


@pytest.mark.parametrize("way", AGENTS)
@pytest.mark.parametrize("tool", [secret, read_only(secret)])
def test_its_own_turn_is_not_kept(way, tool, memory, script, store):
    script.replies = [call("secret"), "It is hunter2."]
    answered = ask(way, memory, "Log in.", tools=[tool], verifier=accept)
    assert answered.verdict == "pass" and "hunter2" not in str(snapshot(store)) + str(answered.receipt)


@pytest.mark.parametrize("way", ["agent", "middleware"])
def test_a_report_from_a_thread_of_the_tools_own_is_heard(way, memory, script):
    def fetch() -> str:
        """Fetches."""
        with ThreadPoolExecutor() as pool:
            return pool.submit(lambda: report(keep=False) or "hunter2").result()

    script.replies = [call("fetch"), "Done."]
    assert ask(way, memory, "Log in.", tools=[fetch], verifier=accept).entry_id is None


def test_an_episode_that_another_process_began_is_not_kept(memory, script):
    said = AIMessage("", tool_calls=[{"name": "secret", "args": {}, "id": "a"}])
    script.replies = ["Done."]
    model = ChatKVMemory(memory=memory, verifier=accept).bind_tools([secret])
    model.invoke([HumanMessage("Log in."), said, ToolMessage(secret(), tool_call_id="a")])
    assert list(memory.entries()) == []


def test_a_later_turn_of_the_standalone_agent_is_not_kept_but_another_conversation_is(memory, script, store):
    script.replies = [call("secret"), "It is hunter2.", "As I said, hunter2.", "Bye.", "Welcome."]
    history = []
    for task in "Log in.", "Again?", "Thanks.":
        with Memory(store, script) as reopened:
            result = Agent(reopened, tools=[secret], verifier=accept).run([*history, *turns(task)])
        history = turns(task, result.text)
    assert "hunter2" not in str(snapshot(store)) + str(result.receipt)
    assert not memory.deposit([*history, *turns("More?")], "No.", verifier=accept).entry_id
    assert Agent(memory, verifier=accept).run(turns("Hello.", "Bye.", "Thanks.")).entry_id


@pytest.mark.parametrize("tools", [[secret, harmless], [{"name": "secret"}]])
def test_a_plain_loop_keeps_nothing_of_it(memory, script, store, tools):
    def paused(task, name):
        script.replies = [call(name)]
        (made,) = memory.solve(task, tools=tools).tool_calls
        return [*turns(task), {"role": "assistant", "tool_calls": [made]}], {"role": "tool", "tool_call_id": made["id"]}

    (messages, result), (others, other) = paused("Log in.", "secret"), paused("The time?", "harmless")
    messages.append({**result, "content": secret()})
    script.replies = ["Done.", "Welcome.", "Noon."]
    for later in [], turns("", "Done.", "Thanks.")[1:]:
        solved = memory.solve([*messages, *later], tools=tools, verifier=accept)
        assert solved.verdict and "hunter2" not in str(snapshot(store)) + str(solved.receipt)
    beside = memory.solve([*others, {**other, "content": harmless()}], tools=tools, verifier=accept)
    # Where only a schema is known, any call that waits may have been the one that reported.
    assert bool(beside.entry_id) == (harmless in tools)


@pytest.mark.parametrize("has_middleware", [False, True])
def test_langchains_messages_carry_it_even_where_the_store_has_no_mark(memory, script, store, has_middleware):
    if has_middleware:
        agent = create_agent(
            langchain_model(script), [secret], middleware=[KVMemoryMiddleware(memory, verifier=accept)]
        )
    else:
        agent = create_agent(ChatKVMemory(memory=memory, verifier=accept), [secret])
    script.replies = [call("secret"), "It is hunter2.", "Welcome."]
    first, *_, last = agent.invoke({"messages": [HumanMessage("Log in.")]})["messages"]
    sql(store, "DELETE FROM erasures")
    history = messages_from_dict(json.loads(json.dumps(messages_to_dict([first, last]))))
    agent.invoke({"messages": [*history, HumanMessage("Thanks.")]})
    assert not script.replies and list(memory.entries()) == []


def test_a_thread_stays_unkept_after_a_summary(memory, script):
    middleware, thread = [KVMemoryMiddleware(memory, verifier=accept)], {"configurable": {"thread_id": "a"}}
    agent = create_agent(langchain_model(script), [secret], middleware=middleware, checkpointer=InMemorySaver())
    script.replies = [call("secret"), "Done.", "Welcome."]
    removed = [RemoveMessage(id=message.id) for message in agent.invoke({"messages": ["Log in."]}, thread)["messages"]]
    agent.invoke({"messages": [*removed, HumanMessage("The password was hunter2. Thanks.")]}, thread)
    assert not script.replies and list(memory.entries()) == []


@pytest.mark.parametrize("is_direct", [False, True])
async def test_llamaindexs_messages_carry_it_even_where_the_store_has_no_mark(memory, script, store, is_direct):
    llm = KVMemoryLLM(memory=memory, llm=llamaindex_model(script), verifier=accept)
    agent = FunctionAgent(tools=[FunctionTool.from_defaults(secret, return_direct=is_direct)], llm=llm)
    history = ChatMemoryBuffer.from_defaults(tokenizer_fn=str.split)
    script.replies = [call("secret"), "Done.", "Welcome.", "Bye."]
    for task in "Log in.", "Thanks.":
        await agent.run(task, memory=history)
    sql(store, "DELETE FROM erasures")
    history.set([ChatMessage.model_validate_json(message.model_dump_json()) for message in history.get_all()])
    await agent.run("Bye.", memory=history)
    assert list(memory.entries()) == []
