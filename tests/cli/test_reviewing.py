import pytest
from desk import call

from kvmemory import read_only


@read_only
def stock(item: str) -> str:
    """How many there are of an item."""
    return f"{int(item[2:]) + 10}"


@pytest.fixture
def desk(open_desk):
    return open_desk(stock, review=True)


def test_a_person_goes_from_answers_to_their_family_with_the_steps_in_view(run, desk):
    for number in range(1, 6):
        desk.ask(f"Count K-{number}.", call("stock", item=f"K-{number}"), f"There are {number + 10}.")
    desk.ask("Greet me.", "\x1b[31mGo away.")
    shown = run("review", "--by", "Ann", stdin=b"x\na\nA\na\na\nc\nHello,\nfriend.\n\n")
    assert 'call 1: stock {"item": "K-1"}' in shown and "gave: 11" in shown and "Count {1}." in shown
    assert "\x1b" not in shown and "Go away." in shown
    assert desk.ask("Count K-9.").result.text == "There are 19."
    result = desk.ask("Greet me.").result
    assert result.text == "Hello,\nfriend."
    assert "'Ann' at" in run("families") and "1 times, last at" in run("show", result.entry_id)


def test_skipping_and_the_end_of_input_decide_nothing(run, desk):
    for task in "Tea?", "Milk?":
        desk.ask(task, "Yes.")
    assert "Nothing more" in run("review", stdin=b"s\ns\n") and run("review", stdin=b"c\n")
    assert len(run("pending", "--json")) == 2 and "Tea?" in run("pending")


def test_a_person_can_side_with_the_model_against_the_memory(run, desk, open_desk):
    entry_id = desk.teach("Tea?", "No.").entry_id
    open_desk(stock, shadow=True).ask("Tea?", "Yes.")
    assert "at least" in run("stats") and "memory's answer" in run("review", stdin=b"m\n")
    assert desk.memory.entry(entry_id).withheld


def test_scripts_approve_reject_and_revoke(run, desk):
    answer_id = desk.ask("Tea?", "No.").result.answer_id
    assert run("approve", answer_id, "--by", "Ann", "--approvers", "2", "--json")["status"] == "waiting"
    assert run("reject", answer_id, "--by", "Bob", "--correction", "-", "--json", stdin=b"Yes.")["status"] == "rejected"
    assert "overrules" in run("approve", answer_id, status=1)
    assert run("revoke", "Bob", "--json")["approvals"] == 1
    assert "no answer, entry or family" in run("approve", "nothing", status=2)
    assert answer_id in run("forget", answer_id)


def test_stats_and_why(run, desk):
    desk.teach("Tea?", "Yes.")
    desk.ask("Tea?")
    assert run("stats", "--since", "7d", "--price", "gpt-4o=1,10", "--json")["saved_money"] == pytest.approx(0.002)
    assert "0.0035 saved" in (shown := run("stats")) and "no_entry" in shown
    assert "Give a span" in run("stats", "--since", "lately", status=2)
    assert "Write it as" in run("stats", "--price", "cheap", status=2)
    assert "'Milk?'" in run("why", desk.ask("Tea? Milk?").result.answer_id)
    assert [one["part"] for one in run("why", "Tea?", "--json")["differences"]] == ["tools"]
