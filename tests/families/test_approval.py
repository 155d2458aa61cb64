"""A family that a person has approved answers with no verifier, as far as that person saw it."""

from dataclasses import replace

import pytest
import shop
from desk import accept, call

from kvmemory import InputError, Memory, Verdict, read_only
from kvmemory.domain.answer_ids import AnswerId

pytestmark = pytest.mark.conformance


@read_only
def stock(item: str) -> int:
    """How many there are of an item."""
    return int(item[2:]) + 10


def cancel(order: int) -> str:
    """Cancels an order."""
    return "ok"


def query(number, column="total"):
    return f"SELECT {column} FROM orders WHERE id = {number}"


def approved(desk, task, *script):
    result = desk.ask(task, *script).result
    return desk.memory.approve(result.answer_id, by="Ann").entry_id


@pytest.fixture
def desk(open_desk):
    desk = open_desk(review=True)
    for number in 11, 12, 13:
        approved(desk, f"Total of order {number}?", query(number))
    return desk


def route(desk, task="Total of order 40?", **choices):
    return desk.ask(task, **choices).result.route


def test_a_family_waits_for_its_own_approval_and_then_covers_new_wordings_that_only_read(desk):
    assert "until it is approved" in desk.ask("Total of order 14?", query(14)).result.reason
    (item,) = desk.memory.pending()
    assert (item.kind, item.count, [answer.task for answer in item.answers]) == ("family", 4, ["Total of order 14?"])
    assert desk.memory.approve(item.id, by="Bob").status == "approved"
    result = desk.ask("Total of order 40?").result
    assert (result.route, result.text) == ("family", query(40)) and "it is approved" in result.reason
    assert route(desk, verifier=lambda task, solution: Verdict("undecided")) == "family"
    approved(desk, "What did order 15 cost?", query(15))
    assert route(desk, "What did order 41 cost?") == "family"
    assert [one.by for one in desk.memory.families()[0].approvals] == ["Bob"]
    assert desk.memory.revoke("Bob").families and route(desk) != "family"


def test_an_approval_lapses_when_a_slot_takes_another_kind_of_value(desk):
    (family,) = desk.memory.families()
    desk.memory.approve(family.id, by="Bob")
    approved(desk, "Total of order 2.5?", query(2.5))
    assert "admits more" in desk.ask("Total of order 3.5?").result.reason
    assert desk.memory.pending()[0].family.id == family.id
    with pytest.raises(InputError, match="has changed"):
        desk.memory.approve(family, by="Bob")
    desk.memory.approve(family.id, by="Bob")
    assert route(desk, "Total of order 4.5?") == "family"


def test_an_approval_does_not_pass_to_other_steps(desk):
    desk.memory.approve(desk.memory.families()[0], by="Bob")
    for entry in desk.memory.entries():
        desk.memory.deposit(entry.task, entry.solution.replace("total", "net"), verifier=accept)
    assert "net" in desk.memory.families()[0].program and route(desk) != "family"


def test_a_family_needs_as_many_approvers_as_the_memory_that_serves_it(desk, open_desk):
    strict, family_id = open_desk(approvers=2), desk.memory.families()[0].id
    desk.memory.approve(family_id, by="Bob")
    assert (route(desk), route(strict)) == ("family", "text")
    assert strict.memory.approve(family_id, by="bob").status == "waiting"
    assert strict.memory.approve(family_id, by="Cy").status == "approved" and route(strict) == "family"


@pytest.mark.parametrize("review", [True, False])
def test_rejecting_a_familys_answer_withholds_it_from_every_verifier_until_that_is_overruled(desk, open_desk, review):
    family_id = desk.memory.families()[0].id
    desk.memory.approve(family_id, by="Bob")
    answer_id = open_desk(review=review).ask("Total of order 40?").result.answer_id
    assert desk.memory.reject(answer_id, by="Cy").withheld == [family_id]
    for number in range(20, 34):  # These push its first entries out.
        assert desk.ask(f"Total of order {number}?", query(number), verifier=accept).asks
    assert desk.memory.families()[0].status == "withheld" and not desk.memory.approve(family_id, by="Bob")
    assert route(desk, "Total of order 11?") == "replay"
    assert desk.memory.approve(family_id, by="Bob", overrule=True)
    assert route(desk, "Total of order 41?") == "family"
    assert (
        route(desk) != "family" and desk.ask("Total of order 40?", query(40), verifier=accept).result.entry_id is None
    )


def test_an_answers_id_finds_its_family_without_the_entry_that_it_names_but_not_in_another_namespace(desk):
    approved(desk, "Total of order 14?", query(14))
    (family,) = desk.memory.families()
    desk.memory.approve(family, by="Bob")
    answer_id = AnswerId.read(desk.ask("Total of order 40?").result.answer_id)
    other = desk.memory.using("eve")
    other.reject(str(replace(answer_id, source=other.deposit("Hi", "Ho", verifier=accept).entry_id)), by="Eve")
    assert route(desk) == "family"
    desk.memory.forget(answer_id.source)
    assert desk.memory.reject(str(answer_id), by="Cy").withheld == [family.id]


def test_a_familys_answer_is_corrected_only_where_it_was_kept(desk, open_desk):
    desk.memory.approve(desk.memory.families()[0], by="Bob")
    kept, unkept = (one.ask("Total of order 40?").result.answer_id for one in (desk, open_desk()))
    with pytest.raises(InputError, match="review=True"):
        desk.memory.approve(unkept, by="Cy")
    with pytest.raises(InputError, match="is rejected, but the correction is not stored"):
        desk.memory.reject(unkept, by="Cy", correction=query(40, "net"))
    desk.memory.reject(kept, by="Cy", correction=query(40, "net"))
    assert desk.ask("Total of order 40?").result.text == query(40, "net")


def test_rejecting_an_entry_withholds_the_family_that_rests_on_it_also_in_an_archive(desk, tmp_path):
    entry_id = approved(desk, "Total of order 14?", query(14))
    (family,) = desk.memory.families()
    assert desk.memory.reject(entry_id, by="Cy").withheld == [entry_id, family.id]
    assert route(desk, verifier=accept) != "family"
    desk.memory.approve(family.id, by="Eve", overrule=True)
    desk.memory.revoke("Eve")
    desk.memory.export_archive(tmp_path / "export.zip")
    with Memory(tmp_path / "other", namespace="moved") as other:
        other.import_archive(tmp_path / "export.zip")
        assert [one.status for one in other.families()] == ["withheld"]


def test_forgetting_evidence_erases_the_answers_that_its_family_gave(desk):
    (family,) = desk.memory.families()
    desk.memory.approve(family, by="Bob")
    answer_id = desk.ask("Total of order 40?").result.answer_id
    desk.memory.forget(family.entry_ids[-1])
    with pytest.raises(InputError):
        desk.memory.approve(answer_id, by="Cy")


def test_a_side_effect_is_proposed_only_in_the_wordings_that_were_seen(open_desk):
    desk = open_desk(cancel, review=True)
    for order in 11, 12, 13:
        approved(desk, f"Cancel order {order}.", call("cancel", order=order), "Cancelled.")
    assert not desk.ask("Cancel order 40.").planned
    seen = desk.memory.pending()[0]
    desk.memory.approve(seen, by="Bob")
    assert desk.ask("Cancel order 41.").planned == [("cancel", {"order": 41})]

    approved(desk, "Drop order 14 now.", call("cancel", order=14), "Cancelled.")
    for choices in {}, {"verifier": lambda task, solution: False, "attempts": 1}:
        waiting = desk.ask("Drop order 42 now.", **choices)
        assert not waiting.planned and "wording_unapproved" in waiting.codes
    assert desk.ask("Cancel order 43.").planned
    with pytest.raises(InputError, match="has changed"):
        desk.memory.approve(seen.id, by="Bob")
    desk.memory.approve(desk.memory.families()[0], by="Bob")
    assert desk.ask("Drop order 44 now.").planned == [("cancel", {"order": 44})]


def test_rejecting_a_models_last_message_withholds_the_plan_that_took_its_steps(open_desk):
    desk = open_desk(stock, families="always")
    for item, said in ("K-1", "Eleven."), ("K-2", "A dozen."), ("K-3", "Thirteen of them."):
        desk.teach(f"Count {item}.", call("stock", item=item), said)
    done = desk.ask("Count K-4.", "Fourteen.")
    assert done.planned and done.asks and desk.memory.stats().saved_calls == 1
    assert desk.memory.reject(done.result.answer_id, by="Ann").withheld
    assert not desk.ask("Count K-5.").planned


def test_a_family_of_programs_is_approved_and_rejected_like_any_other(memory):
    for row in shop.CERTIFIED:
        shop.certify(memory, *row)
    (item,) = memory.pending()
    memory.approve(item.id, by="Ann")
    result = shop.order(memory, verifier=None)
    assert (result.route, result.output) == ("family", "209\n")
    assert memory.reject(result.answer_id, by="Bob").withheld == [item.family.id]
    assert "a reviewer rejected it" in shop.order(memory)
