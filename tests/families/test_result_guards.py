"""Results that are like the certified ones, except in what the task or the last message rests on."""

import pytest
from desk import BY_MODEL, Desk, accept, call
from hypothesis import given, settings
from hypothesis import strategies as st

from kvmemory import read_only

KEYS = "K-1", "K-2", "K-3"


@pytest.fixture
def data():
    return {}


@pytest.fixture
def desk(tmp_path, data):
    @read_only
    def get(key: str):
        return data[key]

    @read_only
    def search(text: str):
        return data.get(text, data.get("anything"))

    def act(on: str, amount: int = 0):
        return data.get(f"after {on}", "ok")

    return Desk(tmp_path, get, search, act)


def acts(done):
    return [arguments for tool, arguments in done.planned if tool == "act"]


def account(number, **fields):
    return {"account": f"A-{number}", **fields}


@pytest.mark.parametrize(
    ("certified", "like", "unlike"),
    [
        (lambda n: account(n, total=10 * n), account(4, total=25), account(4, total=9000)),
        (lambda n: account(n), account(4), account(4, hold=True)),
        (lambda n: f"Account A-{n}, status IDLE", "Account A-4, status IDLE", "Account A-4, status BUSY"),
        (lambda n: [account(n, owners=["x"])], [account(4, owners=["x"])], [account(4, owners=["x", "y"])]),
    ],
)
@pytest.mark.parametrize("is_in_system_prompt", [False, True])
def test_a_condition_is_kept(desk, data, certified, like, unlike, is_in_system_prompt):
    wording = "Close {}" if is_in_system_prompt else "Close {} if it may be"
    desk.system = "Act only if it may be." if is_in_system_prompt else None
    for number, key in enumerate(KEYS, 1):
        data[key] = certified(number)
        desk.teach(wording.format(key), call("get", key=key), call("act", on=f"A-{number}"), "Done.")
    for data["K-4"], expected in (like, [{"on": "A-4"}]), (unlike, []):
        assert acts(desk.ask(wording.format("K-4"))) == expected


def test_a_condition_between_a_slot_and_a_result_is_kept(desk, data):
    wording = "Take {} from {} if it has that"
    for number, (amount, balance) in enumerate([(50, 100), (2000, 5000), (300, 900)], 1):
        data[f"K-{number}"] = account(number, balance=balance)
        steps = call("get", key=f"K-{number}"), call("act", on=f"A-{number}", amount=amount)
        desk.teach(wording.format(amount, f"K-{number}"), *steps, "Done.")
    data["K-4"] = account(4, balance=150)
    assert acts(desk.ask(wording.format(120, "K-4"))) and not acts(desk.ask(wording.format(1000, "K-4")))


def test_a_list_with_a_repeat_or_with_more_pages_is_not_acted_on(desk, data):
    for number, key in enumerate(KEYS, 2):
        items = [f"I-{number}{at}" for at in range(number)]
        data[key] = {"total": number, "items": items}
        desk.teach(f"Clear {key}", call("get", key=key), [call("act", on=item) for item in items], "Done.")
    for total, items, count in (2, ["I-7", "I-8"], 2), (9, ["I-7", "I-8"], 0), (2, ["I-7", "I-7"], 0):
        data["K-4"] = {"total": total, "items": items}
        assert len(acts(desk.ask("Clear K-4"))) == count


@pytest.mark.parametrize("found", ["U-{1}", '{{"query": "{0}", "id": "U-{1}"}}', "Best match for '{0}': U-{1}"])
def test_a_search_that_never_held_the_name_is_no_lookup(desk, data, found):
    for number, name in enumerate(["ann lee", "bob ray", "cy young"]):
        data[name] = found.format(name, number)
        desk.teach(f"lock {name}", call("search", text=name), call("act", on=f"U-{number}"), "Done.")
    data["anything"] = found.format("dormant accounts", 7)
    assert "guard_shape" in (done := desk.ask("lock dormant accounts")).codes and not done.planned


@pytest.mark.parametrize("unlike", [{"left": 0}, {"left": -3}, {"left": None}, {"status": "recalled"}])
def test_a_template_is_not_filled_from_a_result_of_another_kind(desk, data, unlike):
    for key, left, status in zip(KEYS, (40, 12, 77), ("new", "used", "new"), strict=True):
        data[key] = {"left": left, "status": status}
        desk.teach(f"Check {key}", call("get", key=key), f"{key} is in stock: {left}.")
    data["K-4"] = {"left": 500, "status": "used"}
    assert desk.ask("Check K-4").result.text == "K-4 is in stock: 500."
    data["K-4"] |= unlike
    assert desk.ask("Check K-4").result.text == BY_MODEL


def test_a_write_that_went_otherwise_is_not_reported_as_done(desk, data):
    for number, key in enumerate([*KEYS, "K-4"]):
        data[f"after {key}"] = {"message": f"Sent (TX{number})"}
    for key in KEYS:
        desk.teach(f"Pay {key}", call("act", on=key), "Paid.")
    assert desk.ask("Pay K-4").result.text == "Paid."
    data["after K-4"] = {"message": "Held for review (TX9)"}
    assert desk.ask("Pay K-4").result.text == BY_MODEL


def test_the_order_of_parallel_calls_makes_no_other_plan(desk, data):
    data |= {key: {"name": key} for key in [*KEYS, "K-4"]}
    for key, step in zip(KEYS, (1, -1, -1), strict=True):
        desk.teach(f"Describe {key}", [call("get", key=key), call("search", text=key)][::step], "Fine.")
    assert desk.ask("Describe K-4").turns == [[call("search", text="K-4"), call("get", key="K-4")]]


def test_a_later_fail_stops_a_plan_that_wrote_though_the_model_had_the_last_word(desk):
    for key, message in zip(KEYS, ("Done.", "Locked.", "Sure."), strict=True):
        desk.teach(f"Lock {key}", call("act", on=key), message)
    done = desk.ask("Lock K-4")
    assert acts(done) and done.result.text == BY_MODEL
    desk.memory.certify(done.result.receipt, verifier=lambda task, solution: False)
    assert not acts(desk.ask("Lock K-5", verifier=accept))


def test_a_message_that_reckons_from_today_holds_for_its_day(desk, data, later):
    data["K-1"] = {"due": "2031-03-13"}
    desk.teach("Is K-1 overdue?", call("get", key="K-1"), "No.")
    desk.teach("When is K-1 due?", call("get", key="K-1"), "On 2031-03-13.")
    assert desk.ask("Is K-1 overdue?").result.text == "No."
    later(10)
    assert desk.ask("Is K-1 overdue?").result.text == BY_MODEL
    assert desk.ask("When is K-1 due?").result.text == "On 2031-03-13."


SCALARS = st.sampled_from([None, True, 0, -1.5, 7, "", "K-1", "A-1", "A-2", "not found", "2031-03-11 09:00", "a, b\nc"])
RESULTS = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "status", "n"]), inner)
)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(RESULTS, min_size=4, max_size=4), st.sampled_from(["Close {}", "Close {} if overdue"]))
def test_whatever_a_tool_returns_a_plan_writes_only_to_what_it_found(tmp_path_factory, extras, wording):
    @read_only
    def get(key: str):
        return {"account": f"A-{key[-1]}", "extra": extras[int(key[-1]) - 1]}

    def act(on: str):
        return extras[0]

    desk = Desk(tmp_path_factory.mktemp("store"), get, act)
    for key, asked in zip(KEYS, (wording, wording, "Shut {}"), strict=True):
        desk.teach(asked.format(key), call("get", key=key), call("act", on=f"A-{key[-1]}"), "Done.")
    done = desk.ask(wording.format("K-4"))
    assert "family_error" not in done.codes and acts(done) in ([], [{"on": "A-4"}])
    assert all(family.wordings for family in desk.memory.families())
