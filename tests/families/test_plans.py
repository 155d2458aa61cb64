"""Plans of tool calls: what they propose, and where they hand over."""

from datetime import timedelta
from typing import Literal

import pytest
from desk import BY_MODEL, Desk, accept, call

from kvmemory import Memory, read_only

NAMES = "Ann Lee", "Bob Ray", "Cy Young"


@pytest.fixture
def users():
    names = [*NAMES, "Di Fox", "Pat O'Brien"]
    return [
        {"id": 100 + at, "name": name, "status": "inactive", "balance": 17 + 11 * at} for at, name in enumerate(names)
    ]


@pytest.fixture
def orders():
    made = {100: [11, 12], 101: [13, 14, 15], 102: [16], 103: [17, 18], 104: []}
    return {user: [{"order": f"A-{n}", "day": f"2020-01-{n}"} for n in found] for user, found in made.items()}


@pytest.fixture
def tools(users, orders):
    @read_only
    def find(name: str):
        return [user for user in users if set(name.lower().split()) & set(user["name"].lower().split())]

    @read_only
    def orders_of(user: int):
        return orders[user]

    @read_only
    def status(name: str):
        return next((f"{name} is {user['status']}" for user in users if user["name"] == name), "not found")

    @read_only
    def sales(day: str):
        return 5

    def delete(user: int):
        return "ok"

    def cancel(order: str):
        return "ok"

    def ban(name: str):
        return "ok"

    def book(title: str, start: str, minutes: int):
        return "ok"

    def plot(metric: Literal["total_visits", "user_engaged", "page_views", "bounce_rate"]):
        return "ok"

    def shell(command: str):
        return "ok"

    return find, orders_of, status, sales, delete, cancel, ban, book, plot, shell


@pytest.fixture
def desk(tmp_path, tools):
    return Desk(tmp_path, *tools)


def teach_deleting(desk, wording="Delete {}", names=NAMES):
    for name in names:
        user = 100 + [*NAMES, "Di Fox"].index(name)
        desk.teach(wording.format(name), call("find", name=name), call("delete", user=user), f"{name} is deleted.")


def teach_balances(desk, users):
    for user in users[:3]:
        desk.teach(f"What does {user['name']} owe?", call("find", name=user["name"]), f"They owe {user['balance']}.")


def writes(done):
    return [made for made in done.planned if made[0] not in ("find", "orders_of", "status", "sales")]


def test_three_instances_give_chained_calls_and_the_last_message(desk):
    teach_deleting(desk, names=NAMES[:2])
    young = desk.ask("Delete Di Fox")
    assert not young.planned and "family_too_young" in young.codes
    teach_deleting(desk, names=NAMES[2:])
    done = desk.ask("Delete Pat O'Brien")
    assert done.turns == [[call("find", name="Pat O'Brien")], [call("delete", user=104)]]
    assert (done.result.text, done.result.route, done.asks) == ("Pat O'Brien is deleted.", "family", [])
    assert len(done.result.evidence) == 3 and done.result.entry_id is None


@pytest.mark.parametrize(
    "asked",
    ["all but Di Fox", "Di Fox's orders", "Di Fox and Pat O'Brien", "Di Fox, Ann Lee", "not Di Fox", "Di Fox tomorrow"],
)
def test_a_slot_swallows_no_part_of_a_sentence(desk, asked):
    teach_deleting(desk)
    done = desk.ask(f"Delete {asked}")
    assert not done.planned and "guard_shape" in done.codes


@pytest.mark.parametrize("name", ["Eve Stone", "Di Smith", "Di Lee", "Di"])
def test_a_lookup_must_find_one_row_with_the_whole_name(desk, name):
    teach_deleting(desk)
    done = desk.ask(f"Delete {name}")
    assert done.planned == [call("find", name=name)] and "guard_lookup" in done.codes
    assert done.result.text == BY_MODEL and done.asks[0].messages[-1]["role"] == "tool"


@pytest.mark.parametrize("families", ["always", "verified"])
def test_by_default_a_plan_hands_over_at_the_first_side_effect(tmp_path, tools, families):
    desk = Desk(tmp_path, *tools, families=families, plan_writes=False)
    teach_deleting(desk)
    done = desk.ask("Delete Di Fox", call("delete", user=103), "Done.", verifier=accept)
    assert done.planned == [call("find", name="Di Fox")] and "side_effect" in done.codes
    assert [step["tool"] for step in desk.memory.entry(done.result.entry_id).trace["calls"]] == ["find", "delete"]


def test_by_default_a_plan_needs_a_verifier(tmp_path, tools, users):
    desk = Desk(tmp_path, *tools, families="verified")
    teach_balances(desk, users)
    assert "family_needs_verifier" in desk.ask("What does Di Fox owe?").codes
    result = desk.ask("What does Di Fox owe?", verifier=accept).result
    assert (result.text, result.route, result.verdict.status) == ("They owe 50.", "family", "pass")


def test_a_field_on_which_all_agreed_is_a_condition(desk, users):
    teach_deleting(desk, "Delete {} if they are inactive")
    users[3]["balance"] = 20
    assert writes(desk.ask("Delete Di Fox if they are inactive")) == [call("delete", user=103)]
    users[3]["status"] = "active"
    done = desk.ask("Delete Di Fox if they are inactive")
    assert not writes(done) and "guard_condition" in done.codes


def test_other_wordings_do_not_loosen_a_condition(desk, users):
    teach_deleting(desk, "Delete {} if they are inactive", NAMES[:1])
    for user in users[1:]:
        user |= {"status": "active", "balance": users[0]["balance"]}
    teach_deleting(desk, names=NAMES[1:])
    assert writes(desk.ask("Delete Di Fox"))
    assert not writes(desk.ask("Delete Di Fox if they are inactive"))


def test_a_read_that_feeds_nothing_must_give_what_it_gave(desk, users):
    for name in NAMES:
        desk.teach(f"Deal with {name}", call("status", name=name), call("ban", name=name), "Done.")
    assert writes(desk.ask("Deal with Di Fox")) == [call("ban", name="Di Fox")]
    users[3]["status"] = "active"
    assert not writes(desk.ask("Deal with Di Fox")) and not writes(desk.ask("Deal with Eve Stone"))


@pytest.mark.parametrize(
    ("script", "is_first"),
    [((call("find", name="Di Fox"), "I left them."), first) for first in (True, False)] + [(("I may not.",), True)],
)
def test_a_wording_that_was_certified_with_other_steps_has_no_plan(desk, script, is_first):
    for teach in [lambda: desk.teach("Delete Di Fox", *script), lambda: teach_deleting(desk)][:: 1 if is_first else -1]:
        teach()
    done = desk.ask("Delete Pat O'Brien")
    assert not done.planned and "guard_other_steps" in done.codes


def test_a_pass_without_calls_speaks_against_a_plan_though_it_is_not_stored(desk):
    teach_deleting(desk, names=NAMES[:2])
    assert "echo" in desk.ask("Delete Di Fox", "I may not.", verifier=accept).codes
    teach_deleting(desk, names=NAMES[2:])
    done = desk.ask("Delete Pat O'Brien")
    assert not done.planned and "family_retired" in done.codes


def teach_cancelling(desk, orders, wording, pick, users=(0, 1, 2)):
    for at in users:
        cancels = [call("cancel", order=row["order"]) for row in pick(orders[100 + at])]
        steps = call("find", name=NAMES[at]), call("orders_of", user=100 + at), cancels
        desk.teach(wording.format(NAMES[at]), *steps, "Done.")


def test_a_call_for_each_item_of_a_list(desk, orders):
    teach_cancelling(desk, orders, "Cancel the orders of {}", list)
    desk.teach(
        "Cancel the orders of Pat O'Brien", call("find", name="Pat O'Brien"), call("orders_of", user=104), "None."
    )
    done = desk.ask("Cancel the orders of Di Fox")
    assert done.turns[2] == [call("cancel", order="A-17"), call("cancel", order="A-18")] and not done.asks
    orders[103].clear()
    assert desk.ask("Cancel the orders of Di Fox").result.text == BY_MODEL


def test_another_wording_does_not_say_which_row_is_meant(desk, orders):
    teach_cancelling(desk, orders, "Cancel the latest order of {}", lambda rows: rows[-1:], (0, 1))
    teach_cancelling(desk, orders, "Cancel the earliest order of {}", lambda rows: rows[:1], (2,))
    assert writes(desk.ask("Cancel the latest order of Di Fox")) == [call("cancel", order="A-18")]
    assert "guard_agreement" in desk.ask("Cancel the earliest order of Di Fox").codes
    orders[103].reverse()  # The last row is no longer the one with the latest day.
    assert not writes(desk.ask("Cancel the latest order of Di Fox"))


def test_parallel_calls_stay_parallel(desk):
    for one, other in zip(NAMES, (*NAMES[1:], NAMES[0]), strict=True):
        desk.teach(f"Compare {one} with {other}", [call("find", name=one), call("find", name=other)], f"{one[0]} wins.")
    done = desk.ask("Compare Di Fox with Ann Lee", "D wins.", verifier=accept)
    assert done.turns == [[call("find", name="Di Fox"), call("find", name="Ann Lee")]]
    assert len(done.asks) == 1 and done.asks[0].example is None and done.result.entry_id


def test_a_certified_rewording_joins_the_family(desk):
    teach_deleting(desk)
    assert not desk.ask("Get rid of Pat O'Brien").planned
    teach_deleting(desk, "Get rid of {}", ["Di Fox"])
    assert writes(desk.ask("Get rid of Pat O'Brien")) == [call("delete", user=104)]
    (family,) = desk.memory.families()
    assert {wording.task for wording in family.wordings} == {"Delete {1}", "Get rid of {1}"}
    assert family.wordings[0].steps == [
        '1. find {"name": "{1}"} (read_only)',
        '2. delete {"user": {only: id of step 1}} (side effect)',
        "Then: {...} is deleted.",
    ]
    assert "status of step 1 must be 'inactive'" in family.guards and len(family.evidence) == 4


def test_dates_times_durations_and_quoted_text(tmp_path, tools):
    desk = Desk(tmp_path, *tools, system="Today is 2031-03-11.")
    for title, said, start, minutes in [
        ("a", "30 minute event on April 2 at 9:00", "2031-04-02 09:00:00", 30),
        ("b c", "1.5 hour event on March 20th at 3:30", "2031-03-20 15:30:00", 90),
        ("d", "2 hour event on 3 May at 11am", "2031-05-03 11:00:00", 120),
    ]:
        desk.teach(f'Book "{title}", a {said}', call("book", title=title, start=start, minutes=minutes), "Booked.")
    done = desk.ask('Book "\'; DROP TABLE x", a 1 hour event on Dec 24 at 2:15')
    assert done.planned == [call("book", title="'; DROP TABLE x", start="2031-12-24 14:15:00", minutes=60)]
    for task, code in [
        ('Book "e", a 1 hour event on January 5 at 2:15', "guard_agreement"),
        ('Book "e", a 1 hour event on April 31 at 2:15', "guard_syntax"),
        ('Book "e" and "f", a 1 hour event on May 5 at 2:15', "guard_syntax"),
    ]:
        assert code in (done := desk.ask(task)).codes and not done.planned


def test_an_enum_and_a_certified_pairing(desk):
    for said, metric in (
        ("total visits", "total_visits"),
        ("engaged users", "user_engaged"),
        ("bounce rate", "bounce_rate"),
    ):
        desk.teach(f"Plot {said} for me" if "u" in said else f"Chart {said}", call("plot", metric=metric), "Done.")
    assert desk.ask("Chart engaged users").planned == [call("plot", metric="user_engaged")]
    assert desk.ask("Chart page views").planned == [call("plot", metric="page_views")]
    assert "guard_list" in desk.ask("Chart revenue").codes


def test_a_new_name_goes_by_its_shape_and_lower_case_text_never(desk):
    for name in NAMES:
        desk.teach(f"Ban {name}", call("ban", name=name), "Done.")
    assert desk.ask("Ban Eve Stone").planned == [call("ban", name="Eve Stone")]
    assert not desk.ask("Ban Eve Stone Tomorrow").planned and not desk.ask("Ban eve stone").planned
    for name in NAMES:
        desk.teach(f"block {name.lower()}!", call("ban", name=name.lower()), "Done.")
    assert not desk.ask("block eve stone!").planned


def test_a_part_of_a_command_takes_no_new_punctuation(desk):
    for name in "alpha", "beta", "gamma":
        desk.teach(f'Count the lines of "{name}"', call("shell", command=f"wc -l {name}"), "Done.")
    assert desk.ask('Count the lines of "delta"').planned == [call("shell", command="wc -l delta")]
    assert "guard_quoting" in desk.ask('Count the lines of "x; rm y"').codes


def test_a_date_from_the_clock_holds_on_its_day_until_days_show_an_offset(desk, later):
    def teach(name):
        day = str(later(0) - timedelta(1))
        desk.teach(
            f"Sales of {name} yesterday", [call("find", name=name), call("sales", day=day)], f"{name} sold some."
        )

    for name in NAMES:
        teach(name)
    assert call("sales", day="2031-03-10") in desk.ask("Sales of Di Fox yesterday").planned
    later(1)
    for name in "Di Fox", "Ann Lee":
        assert "guard_clock" in (done := desk.ask(f"Sales of {name} yesterday")).codes and not done.planned
    teach("Di Fox")
    later(5)
    assert call("sales", day="2031-03-16") in desk.ask("Sales of Pat O'Brien yesterday").planned


def test_a_judgement_in_the_last_message_is_not_carried_to_other_results(desk, users):
    for user in users[:3]:
        desk.teach(f"Is {user['name']} in credit?", call("find", name=user["name"]), f"Yes, with {user['balance']}.")
    users[3]["balance"] = -4
    done = desk.ask("Is Di Fox in credit?")
    assert done.planned and done.result.text == BY_MODEL


def test_a_failed_check_retires_a_plan_and_stops_its_writes(desk):
    teach_deleting(desk)
    done = desk.ask("Delete Di Fox", verifier=lambda task, solution: False)
    assert writes(done) == [call("delete", user=103)] and len(done.asks) == 1
    assert desk.memory.families()[0].status == "retired"
    assert not desk.ask("Delete Pat O'Brien").planned
    assert not writes(desk.ask("Delete Pat O'Brien", verifier=accept))


def test_a_later_fail_of_its_receipt_retires_it_and_a_pass_brings_it_back(desk, users):
    teach_balances(desk, users)
    receipt = desk.ask("What does Di Fox owe?").result.receipt
    desk.memory.certify(receipt, verifier=lambda task, solution: False)
    assert "family_retired" in desk.ask("What does Pat O'Brien owe?").codes
    assert desk.memory.certify(receipt, verifier=accept).entry_id
    assert desk.ask("What does Pat O'Brien owe?").result.text == "They owe 61."


def test_a_plan_carries_the_calls_stamps_and_goes_with_its_entries(desk, users):
    for user in users[:3]:
        script = call("find", name=user["name"]), "Found."
        last = desk.teach(f"Find {user['name']}", *script, depends_on={"policy": "1"})
    assert desk.ask("Find Di Fox").planned and not desk.ask("Find Di Fox", namespace="other").planned
    desk.memory.set_version("policy", "2")
    assert not desk.ask("Find Di Fox").planned
    desk.memory.set_version("policy", "1")
    Memory(desk.memory.resources.store.folder).forget(last.entry_id)
    assert not desk.ask("Find Di Fox").planned and not desk.memory.families()


def test_plans_and_their_retirement_travel_in_an_archive(desk, tools, users, tmp_path):
    teach_balances(desk, users)
    for name, text in ("fresh", "They owe 50."), ("retired", BY_MODEL):
        desk.memory.export_archive(tmp_path.parent / f"{name}.zip")
        other = Desk(tmp_path.parent / f"{tmp_path.name}-{name}", *tools)
        other.memory.import_archive(tmp_path.parent / f"{name}.zip")
        assert other.ask("What does Di Fox owe?").result.text == text
        desk.ask("What does Pat O'Brien owe?", verifier=lambda task, solution: False)


def test_the_winner_of_a_comparison_is_no_constant(tmp_path):
    counts = {"mail": 9, "web": 4}

    @read_only
    def visits(source: str, day: str):
        return [{"day": day, "count": counts[source] + int(day[-1])}]

    def plot(source: str, day: str):
        return "ok"

    desk = Desk(tmp_path, visits, plot)
    for day in "2020-01-01", "2020-01-02", "2020-01-03":
        reads = [call("visits", source=source, day=day) for source in counts]
        desk.teach(f"Plot the winner of {day}", reads, call("plot", source="mail", day=day), "Done.")
    counts["web"] = 30
    assert [tool for tool, _ in desk.ask("Plot the winner of 2020-01-04").planned] == ["visits", "visits"]


def test_a_filter_that_happened_to_keep_every_row_is_not_taken_for_none(desk, orders):
    for rows in orders.values():
        for row, stage in zip(rows, ["placed", "packed", "placed"], strict=False):
            row["stage"] = stage
    teach_cancelling(desk, orders, "Cancel the live orders of {}", list)
    assert len(writes(desk.ask("Cancel the live orders of Di Fox"))) == 2
    orders[103][1]["stage"] = "delivered"
    assert not writes(desk.ask("Cancel the live orders of Di Fox"))


def test_an_extreme_is_not_taken_for_the_first_row(desk, orders, users):
    teach_cancelling(desk, orders, "Cancel the heaviest order of {}", lambda rows: rows[:1])
    orders[103], users[3]["balance"] = orders[100], 20
    done = desk.ask("Cancel the heaviest order of Di Fox")
    assert not writes(done) and "guard_agreement" in done.codes
