"""What `stats` reports is what a bare agent would have spent, less what was spent."""

from types import SimpleNamespace

import pytest
from kvmemory.adapters.agent import Agent
from kvmemory.verifiers import AnswerKey
from openai.types.chat import ChatCompletion
from support import accept
from ways import Script, call

from kvmemory import Memory, read_only, report

TASKS = ["Add 1 and 2.", "Add 3 and 4.", "Add 3 and 4.", "Add 5 and 6."]


def test_savings_on_a_local_model_are_net_of_examples_retries_and_state(store, tmp_path, tiny):
    system = "Be brief. " * 20
    bare = 0
    for task, first_reply in zip(TASKS, ["3", "8", "8", "11"], strict=True):
        with Memory(tmp_path / "bare", Script(tiny, first_reply)) as memory:
            usage = memory.solve(task, system=system).usage
        bare += usage.prefilled_tokens + usage.generated_tokens
    with Memory(store, Script(tiny, "3", "8", "7", "11")) as memory:
        spent = 0
        for task, key in zip(TASKS, ["3", "7", "7", "11"], strict=True):
            memory._model.drop_state()
            usage = memory.solve(task, system=system, verifier=AnswerKey(key)).usage
            spent += usage.prefilled_tokens + usage.generated_tokens
        stats = memory.stats()
    assert stats.saved_tokens == bare - spent - stats.state_tokens and stats.state_tokens > 0


def test_examples_that_never_pay_on_a_hosted_model_are_a_loss(store):
    used = []

    def create(messages, **_):
        used.append(sum(len(message["content"]) for message in messages))
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Sum. " * 40}}
        usage = {"prompt_tokens": used[-1], "completion_tokens": 0, "total_tokens": used[-1]}
        return ChatCompletion(id="1", created=0, model="m", object="chat.completion", choices=[choice], usage=usage)

    client = SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=create)))
    with Memory(store, "m", client=client) as memory:
        routes = [memory.solve(task, verifier=accept).route for task in TASKS]
        assert routes == ["cold", "text", "replay", "text"]
        assert memory.stats().saved_tokens == sum(map(len, TASKS)) - sum(used) < 0


@pytest.mark.parametrize("is_write", [True, False])
def test_an_episode_keeps_the_example_that_its_own_write_outdates_and_reports_its_route(store, roomy, is_write):
    def stock() -> str:
        """Restocks, or counts."""
        report({"stock": "v2"})
        return "Fine."

    tools = [stock if is_write else read_only(stock)]
    with Memory(store, script := Script(roomy, call("stock"), "Done.")) as memory:
        memory.deposit("See to shelf 1.", "The old way.", verifier=accept, tools=tools, depends_on={"stock": "v1"})
        assert Agent(memory, tools, verifier=accept).run("See to shelf 2.").route == "graft"
    assert ["The old way." in prompt for prompt in script.asked] == [True, is_write]
