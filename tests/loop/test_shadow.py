"""In shadow the model has every episode, and the memory only finds out whether it would have done the same."""

import pytest
from desk import accept, call

from kvmemory import read_only, report
from kvmemory.loop import Settings, shadow

pytestmark = pytest.mark.conformance
TASK = "What is the refund policy?"
SHELF = {"K-1": 11}


@read_only
def stock(item: str) -> int:
    """How many there are of an item."""
    if not item.startswith("K-"):
        raise KeyError("no such item")
    return int(item[2:]) + 10


@read_only
def shelf(item: str) -> int:
    """How many are on the shelf."""
    report({"shelf": "v1"})
    return SHELF[item]


def agreement(memory):
    found = memory.stats().shadow
    return {name: (one.checked, one.agreed) for name, one in (found.routes | found.families).items()}


def count(number, item=None):
    return f"Count K-{number}.", call("stock", item=item or f"K-{number}"), f"There are {number + 10}."


def test_it_changes_no_prompt_and_no_answer(open_desk):
    live, desk = open_desk(stock, families="always"), open_desk(stock, families="always", shadow=True)
    live.teach(TASK, "Thirty days.")
    live.teach("Find 1.", call("stock", item="1"), call("stock", item="K-1"), "Found.")
    for number in 1, 2, 3:
        live.teach(*count(number))
    scripts = [(TASK, "Never."), ("Which is the refund policy?", "Never."), count(4, "4"), count(1)]
    for task, *script in scripts:
        done = desk.ask(task, *script, verifier=lambda task, solution: False)
        assert (len(done.asks), done.planned, done.result.text) == (len(script), [], script[-1])
        assert not any(ask.has_additions or "worked" in str(ask.messages) for ask in done.asks)
    assert desk.memory.recall("Count K-2.", tools=[stock]).examples == []
    assert desk.memory.runtime.retrieve("Count K-2.", Settings(), 3) == []
    assert live.memory.runtime.retrieve("Count K-2.", Settings(), 3)
    assert "worked" in str(live.ask("Find 5.", call("stock", item="5")).asks[-1].messages)


def test_it_learns_and_reports_agreement_and_what_it_would_have_saved(open_desk):
    desk = open_desk(shadow=True, prices={"input": 1, "output": 10})
    entry_id = desk.ask(TASK, "SELECT 1 FROM t", verifier=accept).result.entry_id
    for said in ["Here it is:\n```sql\nselect 1 from t;\n```"] * 9:
        assert "shadow_agrees" in desk.ask(TASK, said, verifier=accept).codes
    assert desk.memory.pending() == []
    differing = desk.ask(TASK, "SELECT 2 FROM t", verifier=accept).result
    stats = desk.memory.stats()
    assert agreement(desk.memory) == {"replay": (10, 9)} and stats.shadow.routes["replay"].at_least == pytest.approx(
        0.596, abs=1e-3
    )
    assert (stats.shadow.saved_calls, stats.shadow.saved_money, stats.saved_calls) == (9, pytest.approx(0.018), 0)
    assert stats.routes["replay"].calls == desk.memory.entry(entry_id).served == 0

    (item,) = desk.memory.pending()
    assert (item.kind, item.answer, item.answers[0].instead.text) == (
        "disagreement",
        "SELECT 2 FROM t",
        "SELECT 1 FROM t",
    )
    assert open_desk().ask(TASK).result.text == "SELECT 1 FROM t"
    desk.memory.approve(differing.answer_id, by="Ann")
    assert open_desk().ask(TASK).result.text == "SELECT 2 FROM t"


def test_rejecting_the_models_side_withholds_the_memorys_only_if_they_agreed(open_desk):
    desk = open_desk(shadow=True)
    entry_id = desk.teach(TASK, "Thirty days.").entry_id
    assert desk.memory.reject(desk.ask(TASK, "Never.").result.answer_id, by="Ann").withheld == []
    desk.ask(TASK, "Never.")
    assert desk.memory.pending() == []
    assert desk.memory.reject(desk.ask(TASK, "Thirty days.").result.answer_id, by="Ann").withheld == [entry_id]


def test_the_same_calls_agree_in_other_words_unless_their_results_changed(open_desk, monkeypatch):
    desk = open_desk(shelf, shadow=True)
    desk.teach("On the shelf?", call("shelf", item="K-1"), "Eleven.")
    assert "shadow_agrees" in desk.ask("On the shelf?", call("shelf", item="K-1"), "There are 11.").codes
    monkeypatch.setitem(SHELF, "K-1", 5)
    assert "shadow_differs" in desk.ask("On the shelf?", call("shelf", item="K-1"), "There are 5.").codes


def test_a_plan_is_compared_call_by_call_and_before_its_approval_counts_only_for_its_family(open_desk):
    desk = open_desk(stock, shadow=True, review=True)
    for number in 1, 2, 3:
        desk.teach(*count(number))
    (family,) = desk.memory.families()
    desk.ask(*count(4))
    assert agreement(desk.memory) == {family.id: (1, 1)} and desk.memory.pending()[0].answers[0].task == "Count K-4."
    desk.memory.approve(family.id, by="Ann")
    desk.ask("Count K-5.", call("stock", item="K-5"), "Fifteen, I believe.")
    desk.ask(*count(6, "K-7"))
    assert agreement(desk.memory) == {"family": (2, 1), family.id: (3, 2)}
    assert desk.memory.stats().shadow.saved_calls == 2
    instead = desk.memory.pending()[0].answers[0].instead
    assert list(instead.calls) == [("stock", {"item": "K-6"})]
    assert desk.memory.reject(instead.id, by="Ann").withheld == [family.id]


def test_a_share_of_hits_is_spot_checked_but_no_correction_and_no_miss(open_desk, monkeypatch):
    monkeypatch.setattr(shadow, "_random", shadow.random.Random(0))
    desk = open_desk(shadow=0.25)
    desk.teach(TASK, "Thirty days.")
    desk.memory.reject(desk.teach("Tea?", "No.").entry_id, by="Ann", correction="Yes.")
    asked = [desk.ask(TASK, "Thirty days.").asks for _ in range(80)]
    checked = sum(map(len, asked))
    assert 10 <= checked <= 30 and not any(ask.example for asks in asked for ask in asks)
    assert agreement(desk.memory) == {"replay": (checked, checked)}
    assert desk.memory.stats().routes["replay"].calls == 80 - checked
    assert not any(desk.ask("Tea?").asks for _ in range(20))
    assert all(desk.ask("Which is the refund policy?").asks[0].example for _ in range(20))
