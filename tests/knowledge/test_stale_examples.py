"""An entry that is stale only in what its tools reported shows its calls, and nothing that they read."""

import json
import time
from dataclasses import replace

import pytest
from kvmemory.adapters.agent import Agent
from stores import set_clock
from support import accept, cold_hash
from ways import Script, ask, call

from kvmemory import Memory, read_only, report
from kvmemory.domain.trace import Trace, TracedCall
from kvmemory.knowledge.stale_examples import calls_only
from kvmemory.loop import Settings
from kvmemory.util import records

TASK, ALIKE = "Who sells tea, and for how much?", "Who sells milk, and for how much?"
STALE = "Zorblax", "4711"
COPIED = "<from an earlier result>"


@read_only
def seller(item: str) -> str:
    """Who sells an item."""
    report({"shops": "v1"})
    return "Zorblax" if item == "tea" else "Quill"


@read_only
def price(item: str, shop: str) -> int:
    """An item's price in a shop."""
    report({"shops": "v1"})
    return 4711


def order(item: str) -> str:
    """Orders an item."""
    return "Ordered."


TOOLS = [seller, price, order]


def traced(*calls):
    """Each call is a tool, its arguments and its result, in a turn of its own."""
    made = [
        TracedCall(tool=tool, arguments=arguments, turn=turn, effect="read_only", result=result, result_sha256="")
        for turn, (tool, arguments, result) in enumerate(calls)
    ]
    return records.dump(Trace(made_at=0, calls=tuple(made)))


def leaked(value):
    return [word for word in STALE if word in repr(value)]


@pytest.fixture
def script(roomy):
    return Script(roomy, call("seller", item="tea"), call("price", item="tea", shop="Zorblax"), "Zorblax, for 4711.")


@pytest.fixture
def memory(store, script):
    with Memory(store, script) as memory:
        Agent(memory, tools=TOOLS, verifier=accept, depends_on={"rules": "1"}).run(TASK)
        yield memory


@pytest.mark.conformance
def test_recall_and_retrievers_show_the_calls_alone(memory):
    def shown():
        (example,) = memory.recall(ALIKE, tools=TOOLS).examples
        return example, example.turns, memory.runtime.retrieve(TASK, Settings(), 3)

    assert leaked(shown()) == list(STALE)
    memory.set_version("shops", "v2")
    example, turns, (hit,) = shown()
    assert not leaked([example, turns, hit]) and example.calls_only and example.solution in hit.text
    assert example.solution == f'seller({{"item": "tea"}})\nprice({{"item": "tea", "shop": "{COPIED}"}})'
    assert [turn["role"] for turn in turns] == ["user", "assistant", "tool", "assistant", "tool", "assistant"]
    assert [turn["tool_calls"][0]["id"] for turn in turns[1:5:2]] == [turn["tool_call_id"] for turn in turns[2:6:2]]


def test_a_call_that_names_another_version_of_the_data_gets_the_calls_alone(memory):
    assert memory.recall(ALIKE, tools=TOOLS, depends_on={"shops": "v9"}).examples[0].calls_only


def test_a_lifetime_that_a_tool_reported_ends_the_results_and_not_the_calls(store, roomy, monkeypatch):
    @read_only
    def rate() -> int:
        """Today's rate."""
        report({"rates": "v1"}, ttl=60)
        return 4711

    with Memory(store, Script(roomy, call("rate"), "4711")) as memory:
        Agent(memory, tools=[rate], verifier=accept, ttl=600).run("Give the rate.")
        shown, began = [], time.time()
        for seconds in 0, 100, 1000:
            set_clock(store, monkeypatch, began + seconds)
            shown.append([example.solution for example in memory.recall("Give the rate now.", tools=[rate]).examples])
    assert shown == [["4711"], ["rate({})"], []]


def test_an_entry_that_is_stale_in_another_way_too_is_no_example(memory):
    memory.set_version("shops", "v2")
    memory.set_version("rules", "2")
    assert memory.recall(ALIKE, tools=TOOLS).examples == []


@pytest.mark.parametrize("way", ["agent", "middleware", "llamaindex"])
def test_no_prompt_has_what_is_stale_even_after_a_write(store, roomy, way):
    script = Script(roomy, call("seller", item="tea"), "Zorblax.", call("order", item="milk"), "Done.")
    with Memory(store, script) as memory:
        ask(way, memory, TASK, tools=TOOLS, verifier=accept)
        memory.set_version("shops", "v2")
        ask(way, memory, ALIKE, tools=TOOLS)
    assert [(TASK in prompt, leaked(prompt)) for prompt in script.asked[2:]] == [(True, [])] * 2


def test_the_state_of_the_whole_entry_is_not_grafted(memory, script, roomy):
    memory.set_version("shops", "v2")
    script.replies += ["No idea."] * 2
    for _ in range(2):
        result = memory.solve(ALIKE, tools=TOOLS)
        assert result.route == "graft" and result.logits_sha256 == cold_hash(roomy, script.prompts[-1])
        assert TASK in script.asked[-1] and not leaked(script.asked[-1])


@pytest.mark.parametrize(
    ("result", "given", "shown"),
    [
        ('{"id": 17}', {"id": 17, "doubled": [34], "all": True}, {"id": COPIED, "doubled": [COPIED], "all": True}),
        ('["Ren\\u00e9 Roy"]', {"body": "Dear René Roy, tea is in."}, {"body": f"Dear {COPIED}, tea is in."}),
        (
            "stock(shop, item, left): Acme, tea, 12",
            {"sql": "SELECT left FROM stock WHERE shop = 'Acme' AND item = 'tea' AND left < 12 LIMIT 1"},
            {"sql": f"SELECT left FROM stock WHERE shop = '{COPIED}' AND item = 'tea' AND left < {COPIED} LIMIT 1"},
        ),
        ("Acme", {"item": "tea", "order": "rising"}, {"item": "tea", "order": "rising"}),
        (None, {"item": "tea", "order": "rising"}, {"item": "tea", "order": COPIED}),
    ],
)
def test_what_a_later_call_may_have_copied_is_left_out(store, result, given, shown):
    with Memory(store) as memory:
        entry = memory.entry(memory.deposit(TASK, "Acme", verifier=accept).entry_id)
    example = calls_only(replace(entry, trace=traced(("first", {"top": 5}, result), ("next", given, ""))), 1.0)
    assert example.solution == f'first({{"top": 5}})\nnext({json.dumps(shown)})'
