"""A `system_key` stands for a system prompt that changes. What may rest on the change is not served across it."""

import pytest
from desk import accept, call

from kvmemory import read_only

MONDAY = "You help Ann Lee, id 4711. Today is Monday, 2026-12-28. The time is 09:30."
LATER = MONDAY.replace("09:30", "10:45")
TUESDAY = MONDAY.replace("Monday, 2026-12-28", "Tuesday, 2026-12-29")
BOB = MONDAY.replace("Ann Lee, id 4711", "Bob Ray, id 815")
KEYED = {"system_key": "support-v3"}


@read_only
def orders(customer: int, product: str) -> int:
    """How many a customer has ordered."""
    return 5


@pytest.mark.conformance
def test_the_key_stands_for_the_prompt_and_without_it_the_prompt_is_strict(memory, tmp_path):
    memory.deposit("Refunds?", "Within 28 days.", verifier=accept, system=MONDAY, **KEYED)
    memory.deposit("Tea?", "Yes.", verifier=accept, system=MONDAY)
    memory.export_archive(tmp_path / "export.zip")
    memory.using("moved").import_archive(tmp_path / "export.zip")
    for one in memory, memory.using("moved"):
        assert one.solve("Refunds?", system=TUESDAY, **KEYED).route == "replay"
    assert memory.recall("Refunds?", system=MONDAY, system_key="support-v4").answer is None
    assert memory.recall("Refunds?", system=MONDAY).answer is memory.recall("Tea?", system=TUESDAY).answer is None


@pytest.mark.parametrize(
    ("task", "answer", "before", "after", "is_served"),
    [
        ("Greet me.", "Hello, ann!", MONDAY, BOB, False),
        ("Greet me.", "Hello, Ann!", MONDAY, TUESDAY, True),
        ("Greet me.", "Hello, Ann!", "User Ann. Boss Bob.", "User Bob. Boss Ann.", False),
        ("问好", "你好张三", "用户是张三", "用户是李四", False),
        ("My query?", "SELECT * FROM t WHERE c=4711", MONDAY, BOB, False),
        ("What is the date?", "December 28, 2026", MONDAY, TUESDAY, False),
        ("What is the date?", "December 28, 2026", MONDAY, LATER, True),
        ("Which day of the month is it?", "28", MONDAY, TUESDAY, False),
        ("When would it ship?", "On 30 December.", MONDAY, TUESDAY, False),
        ("When would it ship?", "On Wednesday.", MONDAY, TUESDAY, False),
        ("When do you call?", "At 9:45 am.", MONDAY, LATER, False),
        ("How many days until New Year?", "Four.", MONDAY, TUESDAY, False),
        ("Are you open now?", "Yes.", MONDAY, LATER, False),
        ("Is 2027-01-01 a holiday?", "Yes, 2027-01-01 is one.", MONDAY, TUESDAY, True),
        ("What is 15 * 2?", "30", MONDAY, LATER, True),
        ("Which month is it?", "December", MONDAY, "You help Ann Lee, id 4711. Today is 2027-01-04.", False),
        *(
            ("My credit?", f"It is {said}.", f"Credit: {old} in all.", f"Credit: {new} in all.", False)
            for said, old, new in [
                ("500", "500", "1,500"),
                ("50", "50", "-50"),
                ("100", "100.25", "100.75"),
                ("20 dollars", "$20", "€20"),
                ("20 dollars", "20 USD", "20 EUR"),
                ("1500", "1,500", "2,700"),
            ]
        ),
        ("The date?", "2026-12-28", "Now: 2026-12-28T09:30:00Z", "Now: 2026-12-29T09:30:00Z", False),
    ],
)
def test_an_answer_that_may_rest_on_the_difference_holds_only_under_its_prompt(
    memory, task, answer, before, after, is_served
):
    memory.deposit(task, answer, verifier=accept, system=before, **KEYED)
    assert memory.recall(task, system=before, **KEYED).answer == answer
    assert (memory.recall(task, system=after, **KEYED).answer == answer) == is_served


def test_an_argument_from_the_prompt_is_neither_repeated_nor_planned_nor_shown_under_another(open_desk):
    desks = {system: open_desk(orders, system=system, families="always") for system in (MONDAY, TUESDAY, BOB)}
    for product in "K-1", "K-2", "K-3":
        desks[MONDAY].teach(f"Count my {product}.", call("orders", customer=4711, product=product), "Five.", **KEYED)
    for task in "Count my K-1.", "Count my K-4.":
        assert desks[TUESDAY].ask(task, **KEYED).planned
        other = desks[BOB].ask(task, **KEYED)
        assert not other.planned and other.asks[0].example is None and "varying_text" in other.codes
