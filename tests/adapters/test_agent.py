"""The standalone agent: its steps, its limit and its tools."""

import asyncio
import functools
from datetime import date

import pytest
from kvmemory.adapters import per_call
from kvmemory.adapters.agent import Agent
from support import accept, isolating, turns
from ways import call

from kvmemory import InputError, UnverifiedError, Verdict, pure
from kvmemory.domain.results import AnswerStep, ToolStep
from kvmemory.tools.python import python_tool

pytestmark = pytest.mark.conformance


@pure
def divide(a: float, b: float = 1) -> float:
    """Divides."""
    return a / b


def test_steps_are_typed_and_in_order(memory, script):
    script.replies = [call("divide", a=1, b=0), "None.", call("divide", a="1", b=2), "0.5"]
    result = Agent(memory, tools=[divide], verifier=lambda task, text: text == "0.5").run("Half?")
    assert result.steps == [
        ToolStep("divide", {"a": 1, "b": 0}, "Error: ZeroDivisionError: float division by zero", True, {}),
        AnswerStep("None.", Verdict("fail")),
        ToolStep("divide", {"a": "1", "b": 2}, "0.5", False, {}),
        AnswerStep("0.5", Verdict("pass")),
    ]


def test_the_step_limit_ends_a_run_and_its_last_call_is_not_made(memory, script):
    agent = Agent(memory, tools=[divide], verifier=accept, max_steps=3)
    script.replies = [call("divide", a=1)] * 6
    result = agent.run("For ever?")
    assert (result.verdict.status, len(result.steps), len(script.asked)) == ("undecided", 2, 3)
    assert "step limit of 3" in result.reason and list(memory.entries()) == []
    with pytest.raises(UnverifiedError) as raised:
        agent.run("For ever?", on_unverified="raise")
    assert len(raised.value.result.steps) == 2


def test_a_stream_shows_text_and_steps_but_never_a_call_as_text(memory, script):
    script.replies = ["Let me see.\n" + call("divide", a=4, b=2), "It is <b>2</b>."]
    *events, result = Agent(memory, tools=[divide]).stream("4 / 2?")
    assert (
        "".join(each if isinstance(each, str) else f"[{each.result}]" for each in events)
        == "Let me see.[2.0]It is <b>2</b>."
    )
    assert result.text == "It is <b>2</b>."


async def test_arguments_are_converted_and_an_async_tool_runs_on_the_callers_loop(memory, script):
    seen = []

    async def note(prefix: str, day: date, model_config: int = 0) -> dict:
        seen.append((prefix, day, asyncio.get_running_loop()))
        return {"day": day}

    script.replies = [call("note", day="2020-01-02"), "Noted."]
    result = await Agent(memory, tools=[functools.partial(note, prefix="x")]).arun("Note it.")
    assert seen == [("x", date(2020, 1, 2), asyncio.get_running_loop())]
    assert result.steps[0].result == '{"day": "2020-01-02"}'


async def test_a_cancelled_run_stops_generating(memory, script):
    script.replies = ["long " * 90]
    events = Agent(memory).astream("Talk.")
    await anext(events)
    await events.aclose()
    assert len(script.fed) < len(script.prompts[0]) + 20


@isolating
def test_the_python_tool_is_sandboxed_and_replays_only_what_repeats(memory, script, tmp_path):
    agent = Agent(memory, tools=[python_tool()], verifier=accept)
    script.replies = [call("python", code="print(6 * 7)"), "42"]
    assert agent.run("6 * 7?").steps[0].result == "42" and agent.run("6 * 7?").route == "replay"
    script.replies = [call("python", code="import time; print(time.time())"), "Noon.", "One."]
    assert [agent.run("The time?").text for _ in range(2)] == ["Noon.", "One."]
    script.replies = [call("python", code=f"open({str(tmp_path / 'x')!r}, 'w')"), "No."]
    assert "PermissionError" in agent.run("Write.").steps[0].result and not (tmp_path / "x").exists()


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([lambda: 1], "no name"),
        ([divide, divide], "same name"),
        ([{"name": "a"}], "list of functions"),
        ([print], "print"),
    ],
)
def test_a_tool_that_cannot_be_used_is_named(memory, tools, message):
    with pytest.raises(InputError, match=message):
        Agent(memory, tools=tools)


def test_a_call_in_the_task_excuses_none_that_follows_it(memory, script):
    sent = []

    def send() -> None:
        sent.append(1)

    earlier = {"id": "1", "function": {"name": "divide", "arguments": {"a": 1}}}
    task = [*turns("Send it."), {"role": "assistant", "tool_calls": [earlier]}, {"role": "tool", "content": "1"}]
    script.replies = [call("send"), "Sent."] * 2
    for _ in range(2):
        Agent(memory, tools=[divide, send], verifier=accept).run(task)
    assert sent == [1, 1]


def test_a_verifier_that_asks_an_agent_is_not_given_itself(memory, script):
    script.replies = ["391", "Yes."]
    with per_call(verifier=lambda task, text: Agent(memory).run(f"Is {text} right?").text == "Yes."):
        assert Agent(memory).run("17 * 23?").verdict
    assert [each.solution for each in memory.entries()] == ["391"]


def test_a_result_that_is_too_long_for_the_context_is_cut(memory, script):
    def read() -> str:
        return "x" * 20_000

    script.replies = [call("read"), "Long."]
    assert Agent(memory, tools=[read]).run("Read.").text == "Long." and "x [cut to fit]" in script.asked[1]
