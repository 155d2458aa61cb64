"""The same task on live data."""

from datetime import timedelta

import pytest
from desk import BY_MODEL, Desk, accept, call
from kvmemory.adapters.agent import Agent
from support import Scripted
from ways import call as written_call

from kvmemory import Memory, read_only, report


@pytest.fixture
def data():
    return {"stock": "5", "version": None, "owner": "u1"}


@pytest.fixture
def desk(tmp_path, data):
    @read_only
    def read(what: str):
        if data["version"]:
            report({"table": data["version"]})
        return data.get(what, "12")

    def write(what: str):
        return "ok"

    return Desk(tmp_path, read, write, families="verified", plan_writes=False)


@pytest.mark.parametrize("is_stamped", [False, True])
def test_the_answer_stands_while_the_whole_results_are_the_same(desk, data, is_stamped):
    data |= {"version": "1" if is_stamped else None, "stock": "x" * 5000 + "5"}
    entry_id = desk.teach("Stock?", call("read", what="stock"), "There are 5.").entry_id
    if is_stamped:
        data["version"] = "2"
        desk.memory.set_version("table", "2")
    done = desk.ask("Stock?")
    assert (done.planned, done.asks) == ([call("read", what="stock")], [])
    assert (done.result.text, done.result.route, done.result.entry_id) == ("There are 5.", "replay", entry_id)
    data["stock"] = "x" * 5000 + "6"
    done = desk.ask("Stock?", "There are 6.", verifier=accept)
    assert len(done.planned) == len(done.asks) == 1 and "other_results" in done.codes
    assert desk.ask("Stock?").result.text == "There are 6."


def test_it_stops_at_the_first_result_that_differs(desk, data):
    desk.teach("The owner's age?", call("read", what="owner"), call("read", what="u1"), "12.")
    data["owner"] = "u2"
    assert desk.ask("The owner's age?").planned == [call("read", what="owner")]


def test_an_episode_with_an_undeclared_tool_is_not_repeated(desk):
    desk.teach("Restock", call("read", what="stock"), call("write", what="stock"), "Done.")
    assert not desk.ask("Restock").planned


def test_its_own_stamps_and_lifetime_still_count(desk, later):
    desk.teach("Stock?", call("read", what="stock"), "5.", depends_on={"policy": "1"})
    desk.teach("Owner?", call("read", what="owner"), "u1.", ttl=60)
    assert desk.ask("Stock?").planned and desk.ask("Owner?").planned
    desk.memory.set_version("policy", "2")
    later(0.01)
    assert not desk.ask("Stock?").planned and not desk.ask("Owner?").planned


@pytest.mark.parametrize("version", [None, "1"])
@pytest.mark.parametrize(
    "spelled", ["%Y-%m-%d", "day >= '%Y-%m-%d 00:00:00'", "%B %d", "%Y%m%d", "%d-%m-%y", "day %d of month %m"]
)
def test_yesterday_is_neither_repeated_nor_replayed_a_day_later(desk, data, later, spelled, version):
    data["version"] = version
    desk.teach("Sales yesterday?", call("read", what=(later(0) - timedelta(1)).strftime(spelled)), "12.")
    desk.teach("Sales on 2031-03-10?", call("read", what="2031-03-10"), "12.")
    assert desk.ask("Sales yesterday?").result.route == "replay"
    later(1)
    done = desk.ask("Sales yesterday?")
    assert not done.planned and done.result.text == BY_MODEL and "guard_clock" in done.codes
    assert desk.ask("Sales on 2031-03-10?").result.route == "replay"


def test_an_answer_with_a_date_from_the_clock_is_written_anew(desk, later):
    desk.teach("Stock?", call("read", what="stock"), f"5, as of {later(0)}.")
    later(1)
    done = desk.ask("Stock?")
    assert done.planned and done.result.text == BY_MODEL


def test_an_answer_that_fails_the_calls_verifier_is_withheld(desk):
    entry_id = desk.teach("Stock?", call("read", what="stock"), "6.").entry_id
    done = desk.ask("Stock?", "5.", verifier=lambda task, solution: solution == "5.")
    assert done.result.text == "5." and len(done.planned) == 1 and desk.memory.entry(entry_id).withheld


def test_nothing_is_repeated_with_families_off(desk):
    desk.teach("Stock?", call("read", what="stock"), "5.")
    desk.memory = Memory(desk.memory.resources.store.folder, families="off")
    assert not desk.ask("Stock?").planned


@pytest.mark.parametrize("has_other", [True, False])
def test_a_local_model_goes_on_with_another_tasks_example_and_never_the_old_answer(tmp_path, roomy, has_other):
    stock = {"nails": "5", "screws": "7"}

    @read_only
    def count(what: str):
        return stock[what]

    engine = Scripted(roomy, written_call("count", what="nails"), "We have five.", "We have six.")
    with Memory(tmp_path, engine) as memory:
        if has_other:
            made = {"id": "1", "function": {"name": "count", "arguments": {"what": "screws"}}}
            worked = [
                {"role": "user", "content": "How many screws are in stock?"},
                {"role": "assistant", "tool_calls": [made]},
                {"role": "tool", "tool_call_id": "1", "content": "7"},
            ]
            memory.deposit(worked, "We have seven.", verifier=accept, tools=[count])
        agent = Agent(memory, tools=[count], verifier=accept)
        agent.run("How many nails are in stock?")
        stock["nails"] = "6"
        assert agent.run("How many nails are in stock?").text == "We have six."
    assert ("We have seven." in engine.prompt_text(2)) == has_other and "five" not in engine.prompt_text(2)
