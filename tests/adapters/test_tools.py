"""What tools declare and report, in every kind of agent."""

import enum
import time
from collections import Counter
from typing import Literal

import pytest
from kvmemory.adapters.agent import Agent
from pydantic import BaseModel
from stores import set_clock
from support import accept, cold_hash, save_model, snapshot
from ways import AGENTS, GRAFTING, MODES, Script, ask, call

from kvmemory import Memory, load_engine, pure, read_only, report

every_agent = pytest.mark.parametrize("way", AGENTS)


@pure
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


class Shop:
    def __init__(self, **hint):
        self.prices, self.version, self.sent = {"tea": 3}, 1, []

        @read_only
        def price(item: str) -> int:
            """The price of an item."""
            report({f"prices/{item}": "v1"}, **hint)
            if item not in self.prices:
                raise ValueError("no such item, and names are in lower case")
            return self.prices[item]

        @read_only(current=lambda key: self.version if key == "prices" else None)
        def total() -> int:
            """The sum of all prices."""
            report({"prices": self.version})
            return sum(self.prices.values())

        def send(to: str) -> str:
            """Sends the invoice."""
            report({"invoices": "v1"})
            self.sent.append(to)
            return "sent"

        self.price, self.total, self.send = price, total, send


@every_agent
@pytest.mark.parametrize(
    ("mode", "store"), [*((mode, "folder") for mode in MODES), ("astream", "fleet")], indirect=["store"]
)
def test_an_episode_of_pure_and_stamped_calls_replays_until_a_row_changes(way, mode, memory, script):
    tools = [add, Shop().price]
    script.replies = [call("price", item="tea") + call("add", a=1, b=1), call("add", a=3, b=2), "It is 5."]
    made = ask(way, memory, "Tea and 2?", tools=tools, mode=mode, verifier=accept)
    assert (made.text, made.verdict) == ("It is 5.", "pass")
    of_tools = {f"tool-schema/{name}{part}" for name in ("price", "add") for part in ("", "/code")}
    assert set(memory.entry(made.entry_id).stamps) == {"prices/tea", *of_tools}
    memory.set_version("prices/coffee", "v9")
    assert ask(way, memory, "Tea and 2?", tools=tools, mode=mode).route == "replay"
    memory.set_version("prices/tea", "v2")
    script.replies = ["It is 6."]
    again = ask(way, memory, "Tea and 2?", tools=tools, mode=mode)
    assert (again.text, again.route) == ("It is 5.", "replay") and "gave the same results" in again.reason


class Colour(enum.Enum):
    RED = "red"


class Place(BaseModel):
    title: str
    floor: int | None = None


@pure
async def paint(place: Place, colour: Colour, coats: list[int], finish: Literal["matt", "gloss"] = "matt") -> str:
    """Paints a place.

    Args:
        place: Where to paint.
        coats: How thick.
    """
    return "painted"


@every_agent
def test_a_tool_episode_replays_through_the_other_agents(way, memory, script):
    tools = [add, paint, Shop().total]
    script.replies = [call("add", a=1, b=2), "3"]
    made = ask(way, memory, "1 + 2?", tools=tools, system="Use tools.", verifier=accept)
    assert {ask(each, memory, "1 + 2?", tools=tools, system="Use tools.").entry_id for each in AGENTS} == {
        made.entry_id
    }
    assert memory.recall("1 + 2?", tools=tools, system="Use tools.").answer == "3"


@every_agent
def test_an_invoice_is_never_answered_from_memory_and_never_sent_twice(way, memory, script):
    shop = Shop()
    script.replies = [call("send", to="Ann"), "Done?"]
    failed = ask(way, memory, "Send the invoice.", tools=[shop.send], verifier=lambda task, text: False)
    assert (failed.verdict, shop.sent) == ("fail", ["Ann"]) and "not retried" in failed.reason

    script.replies = [call("send", to="Bob"), "Sent to Bob.", call("send", to="Bob"), "Sent again."]
    made = ask(way, memory, "Send the invoice.", tools=[shop.send], verifier=accept)
    again = ask(way, memory, "Send the invoice.", tools=[shop.send], verifier=accept)
    assert (again.text, shop.sent) == ("Sent again.", ["Ann", "Bob", "Bob"])
    assert f"entry {made.entry_id} is the example" in again.reason
    # The example shows the call, and not only the claim that it was made.
    assert script.asked[-2].count("Bob") == 2


@every_agent
def test_a_retry_keeps_the_results_of_safe_calls(way, memory, script):
    script.replies = [call("add", a=20, b=22), "41", call("add", a=40, b=2), "42"]
    answered = ask(way, memory, "20 + 22?", tools=[add], verifier=lambda task, text: text == "42")
    assert (answered.text, answered.verdict) == ("42", "pass") and "attempt 2 of 3" in answered.reason


@every_agent
def test_an_inserted_row_stops_a_total_being_replayed(way, memory, script):
    shop = Shop()
    script.replies = [call("total"), "3", call("total"), "8"]
    asking = {"tools": [shop.total], "verifier": accept}
    assert [ask(way, memory, "The total?", **asking).route for _ in range(2)] == ["cold", "replay"]
    shop.prices["jam"], shop.version = 5, 2
    answers = [ask(way, memory, "The total?", **asking) for _ in range(2)]
    assert [(each.text, each.route) for each in answers] == [("8", "cold"), ("8", "replay")]


@every_agent
def test_without_stamps_an_answer_stands_only_while_its_calls_give_the_same(way, memory, script):
    @read_only
    def weather() -> str:
        """The weather."""
        return readings.pop(0)

    readings = ["fine", "fine", "wet"]
    script.replies = [call("weather"), "Fine.", "Wet."]
    assert "reported no stamps" in ask(way, memory, "Weather?", tools=[weather], verifier=accept).reason
    assert [ask(way, memory, "Weather?", tools=[weather]).text for _ in range(2)] == ["Fine.", "Wet."]
    assert not readings and "wet" in script.asked[-1]


@every_agent
@pytest.mark.conformance
def test_cache_hints_hold(way, memory, script, store, monkeypatch):
    script.replies = [call("price", item="tea"), "three pounds"] * 2
    refused = ask(way, memory, "Tea?", tools=[Shop(keep=False).price], verifier=accept)
    assert (refused.verdict, refused.entry_id) == ("pass", None) and "three pounds" not in str(snapshot(store))
    assert memory.certify(refused.receipt, verifier=accept).entry_id is None

    tools = [Shop(ttl=60).price]
    ask(way, memory, "Tea?", tools=tools, verifier=accept)
    assert memory.recall("Tea?", tools=tools).answer == "three pounds"
    later = time.time() + 61
    set_clock(store, monkeypatch, later)
    assert memory.recall("Tea?", tools=tools).answer is None


@every_agent
@pytest.mark.parametrize("change", ["schema", "declaration"])
def test_a_changed_tool_withholds_the_entries_that_used_it(way, change, memory, script):
    def changed(a: int, b: int) -> int:
        return a + b

    changed.__name__, changed.__doc__ = "add", add.__doc__ if change == "declaration" else "Adds two others."
    script.replies = [call("add", a=1, b=2), "3", "Hello.", "4"]
    used = ask(way, memory, "1 + 2?", tools=[add], verifier=accept).entry_id
    unused = ask(way, memory, "Greet me.", tools=[add], verifier=accept).entry_id
    assert ask(way, memory, "1 + 2?", tools=[changed if change == "declaration" else pure(changed)]).text == "4"
    assert "tool-schema/add" in memory.entry(used).withheld and not memory.entry(unused).withheld
    assert ask(way, memory, "1 + 2?", tools=[add]).entry_id == used


@every_agent
@pytest.mark.conformance
def test_a_repair_is_offered_when_its_error_comes_again_until_it_is_stale(way, memory, script):
    tools = [Shop().price]

    def offered(task, namespace="default"):
        script.replies = [call("price", item="TEA"), "I cannot tell."]
        ask(way, memory, task, tools=tools, namespace=namespace)
        assert "no such item" in script.asked[-1]
        return 'It then worked with {"item": "tea"}' in script.asked[-1]

    episode = [call("price", item="Tea"), call("price", item="tea"), "3"]
    script.replies = list(episode)
    ask(way, memory, "How much is tea?", tools=tools, verifier=lambda task, text: False, attempts=1)
    assert not offered("Something else.")
    script.replies = list(episode)
    ask(way, memory, "How much is tea?", tools=tools, verifier=accept)
    assert offered("Something else.") and not offered("Something else.", "bob")
    memory.set_version("verifier/support.accept", "2")
    assert not offered("Something else.")
    memory.recertify(next(memory.entries()).id, verifier=accept)
    assert offered("Something else.")
    memory.set_version("prices/tea", "v2")
    assert not offered("Something else.")


@every_agent
@pytest.mark.parametrize(
    ("broken", "told"),
    [
        ('<tool_call>{"name": "add", "arguments": {a: 1}}</tool_call>', "JSON"),
        (call("subtract", a=1), "subtract"),
        (call("add", a=1), "b"),
    ],
)
def test_a_malformed_call_is_an_observation(way, broken, told, memory, script):
    script.replies = [broken, call("add", a=1, b=2), "3"]
    made = ask(way, memory, "1 + 2?", tools=[add], verifier=accept)
    assert (made.text, made.verdict) == ("3", "pass") and script.asked[1].count(told) > script.asked[0].count(told)
    assert ask(way, memory, "1 + 2?", tools=[add]).route == "replay"


@every_agent
def test_extracted_work_is_verified_and_kept_as_an_example_only(way, memory, script):
    tools, checked = [Shop().price], []
    script.replies = [call("price", item="tea"), "It costs three.", "Four."]
    extract = {"extract": lambda transcript: transcript.steps[-1].arguments["item"]}
    made = ask(way, memory, "Tea?", tools=tools, verifier=lambda task, text: checked.append(text) is None, **extract)
    assert (made.text, checked, memory.entry(made.entry_id).solution) == ("It costs three.", ["tea"], "tea")
    again = ask(way, memory, "Tea?", tools=tools)
    assert again.text == "Four." and f"the calls of entry {made.entry_id} are done" in again.reason
    assert "It costs three." not in script.asked[-1]


@pytest.mark.parametrize("way", [each for each in GRAFTING if each in AGENTS])
@pytest.mark.parametrize(
    "spelling", [call, lambda name, a, b: f'{{"name":"{name}",\n"arguments":{{"b":{b},"a":{a}}}}}']
)
def test_in_a_five_step_episode_no_token_is_computed_twice(way, spelling, memory, script):
    script.replies = [*(spelling("add", a=each, b=1) for each in range(4)), "4"]
    answered = ask(way, memory, "Count to 4.", tools=[add])
    assert len(script.prompts) == 5 and max(Counter(position for position, _ in script.fed).values()) == 1
    assert [token for _, token in script.fed] == script.prompts[-1]
    assert answered.usage["prefilled_tokens"] < len(script.prompts[-1])


@every_agent
def test_an_answer_that_only_echoes_its_example_is_not_kept(way, memory, script):
    shop = Shop()
    script.replies = [call("send", to="Ann"), "Sent.", "Sent."]
    made, echoed = (ask(way, memory, "Send the invoice.", tools=[shop.send], verifier=accept) for _ in range(2))
    assert made.entry_id and not echoed.entry_id and "called no tool" in echoed.reason


@every_agent
def test_a_task_inside_a_tool_stays_in_the_namespace_and_passes_its_stamps_on(way, memory, script):
    @read_only
    def consult(question: str) -> str:
        """Asks another agent."""
        return Agent(memory).run(question).text

    for name in "ann", "bob", "default":
        memory.using(name).deposit("Whose?", f"{name}'s", verifier=accept, depends_on={"books": "v1"})
    script.replies = [call("consult", question="Whose?"), call("consult", question="New?"), "Unchecked.", "Done."]
    made = ask(way, memory, "Go.", tools=[consult], verifier=accept, namespace="ann")
    assert "ann's" in script.asked[1]
    assert {each.solution for each in memory.using("ann").entries()} == {"ann's", "Done."}
    assert memory.using("ann").entry(made.entry_id).stamps["books"] == "v1"


def test_a_tool_episode_is_grafted_exactly_on_the_grid_engine(store, tmp_path):
    folder = save_model(tmp_path / "model", max_position_embeddings=4096)
    script = Script(load_engine(folder, numerics="grid"), call("add", a=1, b=2), "3", call("add", a=2, b=2), "4")
    script.grain, script.rewind = script.engine.grain, script.engine.rewind
    with Memory(store, script) as memory:
        _, second = (ask("middleware-own", memory, task, tools=[add], verifier=accept) for task in ("1 + 2?", "2 + 2?"))
    assert second.route == "graft" and second.usage["grafted_tokens"] >= 256
    assert second.logits_sha256 == cold_hash(script.engine, script.prompts[-1])
