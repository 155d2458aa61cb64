"""A plan through each way into the loop."""

import json

import pytest
from click.testing import CliRunner
from desk import accept
from endpoint import completion, refusal
from kvmemory.adapters.agent import Agent
from kvmemory.adapters.langchain import KVMemoryMiddleware
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from ways import AGENTS, MODES, Script, ask, call, langchain_model

from kvmemory import Memory, read_only
from kvmemory.cli.inspecting import list_families

IDS = {"Ann Lee": 71, "Bob Ray": 72, "Cy Young": 73, "Di Fox": 74}


@read_only
def find(name: str) -> str:
    """Finds users."""
    return json.dumps([{"id": IDS[name], "name": name}] if name in IDS else [])


@read_only
def debt(user: int) -> int:
    """What a user owes."""
    return 3 * user


def turn(name, result, /, **arguments):
    made = {"id": name, "type": "function", "function": {"name": name, "arguments": arguments}}
    return [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": name, "content": result}]


def deposit_three(memory):
    for name, user in list(IDS.items())[:3]:
        work = *turn("find", find(name), name=name), *turn("debt", str(debt(user)), user=user)
        task = [{"role": "user", "content": f"What does {name} owe?"}, *work]
        assert memory.deposit(task, f"{name} owes {debt(user)}.", tools=[find, debt], verifier=accept).entry_id


@pytest.mark.parametrize(("way", "mode"), list(zip(AGENTS * 2, [*MODES, *MODES[1:], *MODES, "sync"], strict=True)))
def test_a_plan_answers_and_hands_over(tmp_path, roomy, way, mode):
    script = Script(roomy)
    memory, tools = Memory(tmp_path, script, families="always"), [find, debt]
    for name, user in list(IDS.items())[:3]:
        script.replies = [call("find", name=name), call("debt", user=user), f"{name} owes {3 * user}."]
        assert ask(way, memory, f"What does {name} owe?", tools=tools, verifier=accept).entry_id
    script.replies = ["Who?"]
    answered = ask(way, memory, "What does Di Fox owe?", tools=tools, mode=mode)
    assert (answered.text, answered.route, script.replies) == ("Di Fox owes 222.", "family", ["Who?"])
    assert "stream" not in mode or answered.streamed == answered.text
    assert ask(way, memory, "What does Eve Stone owe?", tools=tools, mode=mode).text == "Who?"
    assert "[]" in script.asked[-1].rpartition("Eve Stone")[2]


@pytest.mark.conformance
def test_solve_follows_a_plan_and_repeats_a_task_from_worked_deposits(store):
    memory = Memory(store, families="always")
    deposit_three(memory)
    for name, route in ("Di Fox", "family"), ("Ann Lee", "replay"):
        messages = [{"role": "user", "content": f"What does {name} owe?"}]
        while calls := (result := memory.solve(messages, tools=[find, debt])).tool_calls:
            (made,) = calls
            returned = {"find": find, "debt": debt}[made["function"]["name"]](**made["function"]["arguments"])
            messages.append({"role": "assistant", "tool_calls": calls})
            messages.append({"role": "tool", "tool_call_id": made["id"], "content": str(returned)})
        assert (result.text, result.route, len(messages)) == (f"{name} owes {3 * IDS[name]}.", route, 5)


def test_an_endpoint_that_wants_its_signature_is_told_of_the_calls_in_text(tmp_path, endpoint):
    memory = Memory(tmp_path, "model", base_url=endpoint.url, families="always")
    deposit_three(memory)
    endpoint.replies = [refusal("a call lacks its signature")] * 2 + [completion("There is no such user.")]
    result = Agent(memory, [find, debt]).run("What does Eve Stone owe?")
    assert result.text == "There is no such user." and [step.tool for step in result.steps[:-1]] == ["find"]
    last = endpoint.requests[-1]["messages"]
    assert not any("tool_calls" in message or message["role"] == "tool" for message in last)
    assert json.loads(last[-1]["content"].splitlines()[-1]) == {
        "tool": "find",
        "arguments": {"name": "Eve Stone"},
        "result": "[]",
    }


def test_the_command_prints_a_plan(tmp_path):
    deposit_three(Memory(tmp_path))
    printed = CliRunner().invoke(list_families, ["--store", str(tmp_path)]).output
    for part in "What does {1} owe?", "a name that step 1 finds", '2. debt {"user": {only: id of step 1}}', "Cy Young":
        assert part in printed


def test_no_call_is_proposed_past_middleware_that_may_hide_its_tool(tmp_path, roomy):
    hide = wrap_model_call(lambda request, handler: handler(request.override(tools=[])))
    script, memory = Script(roomy, call("debt", user=1), "3", "I cannot say."), Memory(tmp_path)
    for inner, text in ([], "3"), ([], "3"), ([hide], "I cannot say."):
        middleware = [KVMemoryMiddleware(memory, verifier=accept), *inner]
        state = create_agent(langchain_model(script), [debt], middleware=middleware).invoke({"messages": "Debt?"})
        assert state["messages"][-1].text == text
    assert len(state["messages"]) == 2 and "list KVMemoryMiddleware last" in state["kvmemory"]["reason"]
