"""Review, shadow and the new choices, through every way into the loop."""

import pytest
from support import accept
from ways import AGENTS, WAYS, Script, ask, call

from kvmemory import Memory, read_only


@read_only
def stock(item: str) -> int:
    """How many there are of an item."""
    return int(item[2:]) + 10


@pytest.mark.parametrize("way", WAYS)
def test_an_answer_goes_from_shadow_through_review_to_a_replay_and_a_correction(store, roomy, way):
    script = Script(roomy, "Never.", "Never.")
    with Memory(store, script, shadow=True, review=True) as memory:
        first = ask(way, memory, "Refunds?", system="It is 09:00.", system_key="v1", mode="stream")
        assert memory.pending()[0].id == first.answer_id and memory.approve(first.answer_id, by="Ann")
        assert ask(way, memory, "Refunds?", system="It is 09:00.", system_key="v1").route == "cold"
        assert script.asked[0] == script.asked[1] and memory.stats().shadow.routes["replay"].agreed == 1
    with Memory(store, script) as memory:
        replay = ask(way, memory, "Refunds?", system="It is 10:00.", system_key="v1", mode="async")
        assert replay.route == "replay" and memory.stats().saved_calls == 1
        memory.reject(replay.answer_id, by="Bob", correction="Thirty days.")
        assert ask(way, memory, "Refunds?", system="It is 11:00.", system_key="v1").text == "Thirty days."
        script.replies.append("No.")
        assert ask(way, memory, "Any refunds?", system_key="v1", examples=0).route == "cold"


@pytest.mark.parametrize("way", AGENTS)
def test_a_plan_is_made_of_approved_answers_compared_in_shadow_and_then_serves(store, roomy, way):
    replies = [reply for n in range(1, 5) for reply in (call("stock", item=f"K-{n}"), f"There are {n + 10}.")]
    script = Script(roomy, *replies)
    with Memory(store, script, shadow=True, review=True) as memory:
        for number in 1, 2, 3:
            assert memory.approve(ask(way, memory, f"Count K-{number}.", tools=[stock]).answer_id, by="Ann")
        memory.approve(memory.pending()[0].id, by="Ann")
        ask(way, memory, "Count K-4.", tools=[stock])
        assert memory.stats().shadow.routes["family"].agreed == 1
    with Memory(store, script) as memory:
        answered = ask(way, memory, "Count K-5.", tools=[stock])
        assert (answered.route, answered.text) == ("family", "There are 15.")
        assert memory.reject(answered.answer_id, by="Bob").withheld


def test_solve_carries_a_spot_check_through_its_steps(store, roomy, monkeypatch):
    monkeypatch.setattr("kvmemory.loop.shadow._random.random", lambda: 0)
    script = Script(
        roomy, *(reply for n in range(1, 5) for reply in (call("stock", item=f"K-{n}"), f"There are {n + 10}."))
    )
    with Memory(store, script, shadow=0.5, families="always") as memory:
        for number in 1, 2, 3, 4:
            messages = [{"role": "user", "content": f"Count K-{number}."}]
            (made,) = memory.solve(messages, tools=[stock]).tool_calls
            messages.append({"role": "assistant", "tool_calls": [made]})
            messages.append({"role": "tool", "tool_call_id": made["id"], "content": str(number + 10)})
            memory.solve(messages, tools=[stock], verifier=accept)
        assert not script.replies and memory.stats().shadow.routes["family"].agreed == 1
