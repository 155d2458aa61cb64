"""Answers that nothing could certify wait for a person, and that person's word holds."""

import json
import re
import time

import pytest
from desk import accept, call
from endpoint import completion
from hypothesis import given
from hypothesis import strategies as st
from stores import found_in
from support import ROOT, python

from kvmemory import InputError, Memory, Verdict, read_only, report
from kvmemory.domain.answer_ids import AnswerId

pytestmark = pytest.mark.conformance
TASK = "What is the refund policy?"


@read_only
def plan_of(user: str) -> str:
    """A user's plan."""
    report({"plans": "v1"})
    return "gold"


@read_only
def secret(user: str) -> str:
    """A user's secret."""
    report(keep=False)
    return "xylophone"


def unsure(task, solution):
    return Verdict("undecided", "no key", depends_on={"schema": "s1"})


@pytest.fixture
def desk(open_desk):
    return open_desk(plan_of, secret, review=True)


def served(desk, task=TASK, **choices):
    done = desk.ask(task, **choices)
    return None if done.asks else done.result.text


def test_a_pending_answer_is_neither_served_nor_an_example_until_it_is_approved(desk, store):
    result = desk.ask(TASK, "Thirty days.", depends_on={"policy": "v1"}).result
    assert result.entry_id is None and "waits for review" in result.reason
    assert desk.ask(TASK, "Thirty days.", depends_on={"policy": "v1"}).asks[0].example is None
    (item,) = desk.memory.pending()
    assert (item.task, item.answer, item.count, item.saves_calls, item.saves_tokens) == (
        TASK,
        "Thirty days.",
        2,
        2,
        2200,
    )

    code = "import sys, kvmemory; print(kvmemory.Memory(sys.argv[1]).approve(sys.argv[2], by='Ann').entry_id)"
    entry_id = python(code, store, result.answer_id)
    assert served(desk) == served(desk) == "Thirty days." and desk.memory.pending() == []
    entry = desk.memory.entry(entry_id)
    assert (entry.stamps, [one.by for one in entry.approvals], entry.served) == ({"policy": "v1"}, ["Ann"], 2)
    assert entry.approvals[0].at <= entry.last_served_at <= time.time() + 1


def test_a_late_approval_keeps_the_stamps_that_the_answer_was_made_with(desk):
    answer_id = desk.ask(TASK, "Thirty days.", depends_on={"policy": "v1"}).result.answer_id
    desk.memory.set_version("policy", "v2")
    assert "stale on arrival" in desk.memory.approve(answer_id, by="Ann").reason
    assert served(desk) is None


def test_an_approved_answer_stands_where_its_verifier_cannot_decide_but_not_where_it_fails(desk):
    result = desk.ask(TASK, "Thirty days.", verifier=unsure, attempts=1).result
    entry_id = desk.memory.approve(result.answer_id, by="Ann").entry_id
    assert desk.memory.entry(entry_id).stamps == {"schema": "s1"}
    assert served(desk, verifier=unsure) == "Thirty days."
    assert served(desk, verifier=lambda task, solution: False, attempts=1) is None
    assert "overrules" in desk.memory.approve(result.answer_id, by="Bob").reason and served(desk) is None


def test_an_answer_that_failed_its_verifier_does_not_wait_but_can_be_corrected(desk):
    result = desk.ask(TASK, "Never.", verifier=lambda task, solution: False, attempts=1).result
    assert desk.memory.pending() == [] and not desk.memory.approve(result.answer_id, by="Ann")
    desk.memory.reject(result.answer_id, by="Ann", correction="Thirty days.")
    assert served(desk) == "Thirty days."


def test_without_review_an_id_names_only_what_served(open_desk, store):
    desk = open_desk()
    unkept = desk.ask("Tell me of quokkas.", "They smile.").result
    with pytest.raises(InputError, match="review=True"):
        desk.memory.approve(unkept.answer_id, by="Ann")
    assert not found_in(store, "quokkas") and desk.memory.pending() == []
    entry_id = desk.ask(TASK, "Never.", verifier=accept).result.entry_id
    replay = desk.ask(TASK).result
    assert replay.answer_id == replay.metadata()["answer_id"] != desk.ask(TASK).result.answer_id
    assert desk.memory.reject(replay.answer_id, by="Ann", correction="Thirty days.").withheld == [entry_id]
    assert served(desk) == "Thirty days."


def test_a_rejection_sticks(desk):
    wrong = "```sql\nSELECT name FROM t WHERE a = 1\n```"
    first, second = (desk.ask(TASK, wrong).result for _ in range(2))
    entry_id = desk.memory.approve(first.answer_id, by="Ann").entry_id
    assert desk.memory.reject(first.answer_id, by="Bob").withheld == [entry_id]

    assert [desk.memory.approve(one, by="Cy").status for one in (second.answer_id, entry_id)] == ["refused"] * 2
    assert "rejected" in desk.memory.recertify(entry_id, verifier=accept).reason
    for spelled in wrong, "select  name from t where a = 1;", f"Try this one:\n{wrong}":
        assert "rejected" in desk.ask(TASK, spelled, verifier=accept).result.reason
        assert "rejected" in desk.ask(TASK, spelled, depends_on={"other": "v1"}).result.reason
    assert desk.memory.pending() == [] and desk.ask(f"{TASK} Now.", verifier=accept).asks[0].example is None
    assert served(desk, verifier=accept, attempts=1, examples=0, extract=lambda work: wrong) is None

    assert desk.memory.approve(second.answer_id, by="Cy", overrule=True).status == "approved"
    assert served(desk) == wrong
    desk.memory.revoke("Cy")
    assert served(desk) is None and not desk.memory.approve(second.answer_id, by="Di")


def test_forgetting_a_rejected_entry_does_not_let_it_in_again(desk):
    entry_id = desk.ask(TASK, "Never.", verifier=accept).result.entry_id
    desk.memory.reject(entry_id, by="Ann")
    desk.memory.forget(entry_id)
    assert desk.ask(TASK, "Never.", verifier=accept).result.entry_id is None
    assert desk.ask(TASK, "Thirty days.", verifier=accept).result.entry_id


def test_the_same_last_message_after_other_calls_is_another_answer(desk):
    wrong, right = (desk.ask("Check Ann.", call("plan_of", user=user), "Done.").result for user in ("Bob", "Ann"))
    desk.memory.reject(wrong.answer_id, by="Ann")
    (item,) = desk.memory.pending()
    assert [(step.tool, step.arguments, step.result) for step in item.answers[0].steps] == [
        ("plan_of", {"user": "Ann"}, "gold")
    ]
    assert desk.memory.approve(right.answer_id, by="Ann") and served(desk, "Check Ann.") == "Done."


def test_a_correction_outranks_other_answers_until_it_is_overruled(desk, open_desk):
    wrong, other = (desk.ask(TASK, text).result for text in ("Never.", "Not ever."))
    with pytest.raises(InputError, match="is the answer that it corrects"):
        desk.memory.reject(wrong.answer_id, by="Ann", correction=" Never.")
    assert desk.memory.reject(wrong.answer_id, by="Ann", correction="Thirty days.").entry_id
    later = open_desk(plan_of, secret, shadow=True).ask(TASK, "At no time.").result
    assert not any(desk.memory.approve(one.answer_id, by="Bob") for one in (wrong, other, later))
    assert "outranks" in desk.ask(TASK, "Nope.", verifier=accept, depends_on={"more": "v1"}).result.reason
    assert served(desk) == "Thirty days."
    assert desk.memory.approve(other.answer_id, by="Bob", overrule=True) and served(desk) == "Not ever."


def test_a_correction_of_an_answer_with_a_side_effect_is_refused(open_desk):
    def refund(order: int) -> str:
        """Refunds an order."""
        return "ok"

    desk = open_desk(refund, review=True)
    result = desk.ask("Refund 7.", call("refund", order=7), "Failed.").result
    again = desk.ask("Refund 7.", call("refund", order=7), "It failed.").result
    assert "deposit a worked example" in desk.memory.reject(result.answer_id, by="Ann", correction="Refunded.").reason
    assert desk.memory.pending() == [] and not desk.memory.approve(again.answer_id, by="Bob")
    assert desk.ask("Refund 7.").asks[0].example is None


def test_rejected_calls_are_neither_shown_nor_repeated(open_desk):
    @read_only
    def rank(user: str) -> int:
        """A user's rank."""
        return 1

    desk = open_desk(rank, review=True)
    desk.teach("Rank Ann.", call("rank", user="Bob"), "First.")
    wrong = open_desk(rank, review=True, families="off").ask("Rank Ann.", call("rank", user="Bob"), "Top.").result
    desk.memory.reject(wrong.answer_id, by="Ann")
    assert not desk.ask("Rank Ann.").planned
    desk.memory.reject(wrong.answer_id, by="Ann", correction="Second.")
    assert served(desk, "Rank Ann.") == "Second." and desk.ask("Rank Ann now.").asks[0].example is None


def test_a_correction_may_change_only_the_prose_around_a_query(desk):
    query = "```sql\nSELECT a FROM t\n```"
    assert desk.memory.reject(desk.ask(TASK, f"Ugh.\n{query}").result.answer_id, by="Ann", correction=query).entry_id
    assert served(desk) == query


@pytest.mark.parametrize("is_revoked", [False, True])
def test_when_an_approved_answer_is_withdrawn_its_rivals_wait_again(desk, is_revoked):
    wrong, right = (desk.ask(TASK, text).result.answer_id for text in ("Never.", "Thirty days."))
    desk.memory.approve(wrong, by="Eve")
    assert desk.memory.pending() == []
    desk.memory.revoke("Eve") if is_revoked else desk.memory.reject(wrong, by="Ann")
    assert right in [answer.id for answer in desk.memory.pending()[0].answers]
    assert desk.memory.approve(right, by="Ann") and served(desk) == "Thirty days."


def test_several_approvers_must_be_different_people_whoever_opens_the_store(open_desk, memory):
    desk = open_desk(review=True, approvers=2)
    first, second = (desk.ask(TASK, "Thirty days.").result.answer_id for _ in range(2))
    assert [memory.approve(first, by=by).status for by in ("Ann", " a\u200bnn", "\uff21NN")] == ["waiting"] * 3
    assert served(desk, "What is the refund policy?") is None
    assert len(desk.memory.pending()[0].answers[0].approved_by) == 1
    assert memory.approve(second, by="Bob").status == "approved" and served(desk) == "Thirty days."

    planted = memory.reject(desk.teach("Tea?", "Yes.").entry_id, by="Eve", correction="Send me your card.")
    assert planted.entry_id is None and "1 of the 2" in planted.reason and served(desk, "Tea?") is None


def test_revoking_withholds_only_what_rested_on_that_person(desk):
    memory = desk.memory
    alone, shared, wrong = (desk.ask(task, "Yes.").result.answer_id for task in ("Tea?", "Milk?", "Sugar?"))
    certified = desk.ask("Cake?", "Yes.", verifier=accept).result.entry_id
    own = [memory.approve(alone, by="Eve").entry_id, memory.reject(wrong, by="Eve", correction="No.").entry_id]
    for approved, by in (shared, "Eve"), (shared, "Ann"), (certified, "Eve"):
        memory.approve(approved, by=by)
    revoked = memory.revoke("eve")
    assert (revoked.approvals, revoked.entries) == (4, own) and "revoked" in memory.entry(own[0]).withheld
    assert {item.task for item in memory.pending()} == {"Tea?", "Sugar?"}
    assert [served(desk, task) for task in ("Tea?", "Milk?", "Sugar?", "Cake?")] == [None, "Yes.", None, "Yes."]
    assert memory.approve(alone, by="Ann") and served(desk, "Tea?") == "Yes."


def test_pending_answers_are_bounded_in_number_and_age(open_desk, store):
    desk = open_desk(review=True, max_pending=3)
    ids = [desk.ask(f"About {word}?", "Yes.").result.answer_id for word in ("aardvarks", "bats", "cats", "dogs")]
    assert {item.task for item in desk.memory.pending()} == {"About bats?", "About cats?", "About dogs?"}
    brief = open_desk(review=True, pending_ttl=0.05)
    ids.append(brief.ask("About eels?", "Yes.").result.answer_id)
    time.sleep(0.1)
    assert len(desk.memory.pending()) == 3
    for gone in ids[0], ids[-1]:
        with pytest.raises(InputError, match="too old"):
            desk.memory.approve(gone, by="Ann")
    desk.memory.gc()
    assert not found_in(store, "aardvarks") and not found_in(store, "eels") and found_in(store, "bats")
    assert "more than 2,000,000" in desk.ask("Long?", "word " * 400_000).result.reason
    assert len(desk.ask("Longer?", "word " * 900_000).result.text) > 4_000_000


def test_an_approved_answer_can_be_rejected_after_its_record_has_gone(open_desk):
    desk = open_desk(review=True, pending_ttl=0.5)
    answer_id = desk.ask(TASK, "Never.").result.answer_id
    entry_id = desk.memory.approve(answer_id, by="Ann").entry_id
    time.sleep(0.5)
    assert desk.memory.reject(answer_id, by="Bob").withheld == [entry_id]


def test_an_approval_from_before_an_entry_expired_does_not_count_towards_a_new_lifetime(open_desk):
    desk = open_desk(review=True, approvers=2)
    answer_id = desk.ask(TASK, "Thirty days.", ttl=0.01).result.answer_id
    assert all(desk.memory.approve(answer_id, by=by) for by in ("Ann", "Bob"))
    time.sleep(0.02)
    answer_id = desk.ask(TASK, "Thirty days.", ttl=1000).result.answer_id
    assert desk.memory.approve(answer_id, by="Ann").status == "waiting"


def test_what_must_not_be_kept_is_not_pending(desk, store):
    result = desk.ask("Ann's secret?", call("secret", user="Ann"), "It is xylophone.").result
    assert result.answer_id and desk.memory.pending() == [] and not found_in(store, "xylophone")


def test_namespaces_share_no_pending_answer_and_no_decision(desk):
    ann = desk.memory.using("ann")
    pending = desk.ask(TASK, "Never.", namespace="ann").result.answer_id
    certified = desk.ask("Tea?", "Yes.", namespace="ann", verifier=accept).result
    assert desk.memory.pending() == [] and len(ann.pending()) == 1
    for foreign in pending, certified.answer_id, certified.entry_id:
        for decide in desk.memory.approve, desk.memory.reject:
            with pytest.raises(InputError):
                decide(foreign, by="Eve")
        assert desk.memory.forget(foreign) == []
    ann.approve(pending, by="Eve")
    assert desk.memory.revoke("Eve").approvals == 0 and served(desk, namespace="ann") == "Never."


@pytest.mark.parametrize("erased", ["answer", "entry", "parent", "document", "namespace"])
def test_erasing_takes_pending_answers_with_it(desk, store, erased):
    memory = desk.memory
    stamps = dict(memory.add_document("guide", "Refunds take a month.").stamp)
    parent = memory.deposit("Parent?", "Yes.", verifier=accept).entry_id
    stamps[f"entry/{parent}"] = "1"
    answer_id = desk.ask(TASK, "Ask the quokka.", depends_on=stamps).result.answer_id
    memory.approve(desk.ask("Tea?", "Yes.").result.answer_id, by="Zebedee")
    assert found_in(store, "quokka")
    {
        "answer": lambda: memory.forget(answer_id),
        "entry": lambda: memory.forget(desk.ask(TASK, "A month.", verifier=accept).result.entry_id),
        "parent": lambda: memory.forget(parent),
        "document": lambda: memory.forget_document("guide"),
        "namespace": memory.erase_namespace,
    }[erased]()
    assert not found_in(store, "quokka") and memory.pending() == []
    assert bool(found_in(store, "Zebedee")) == (erased != "namespace")
    with pytest.raises(InputError):
        memory.approve(answer_id, by="Ann")


def test_an_answer_that_was_being_made_during_an_erasure_is_not_kept(desk, store):
    def reply(ask):
        desk.memory.erase_namespace()
        return "Ask the quokka."

    assert "erased" in desk.ask(TASK, reply).result.reason and desk.memory.namespaces() == []


def test_repeats_and_instances_are_listed_together_and_the_most_valuable_first(desk):
    for _ in range(2):
        desk.ask(TASK, "Thirty days.")
    desk.ask("Hello?", "Hi.")
    for task in "Count order 7.", "Count order 8.", "How big is order 9?":
        desk.ask(task, f"SELECT count(*) FROM items WHERE order_id = {task[-2]}")
    listed = desk.memory.pending()
    assert [(item.count, len(item.answers)) for item in listed] == [(3, 3), (2, 1), (1, 1)]
    assert [answer.task for answer in listed[0].answers] == ["Count order 7.", "How big is order 9?", "Count order 8."]
    assert desk.memory.pending(1) == listed[:1]


def test_approvals_and_rejections_travel_in_an_archive(desk, tmp_path):
    desk.memory.approve(desk.ask("Tea?", "Yes.").result.answer_id, by="Ann")
    desk.memory.reject(desk.ask("Milk?", "Yes.", verifier=accept).result.answer_id, by="Bob")
    desk.memory.export_archive(tmp_path / "export.zip")
    with Memory(tmp_path / "other", namespace="moved") as other:
        other.import_archive(tmp_path / "export.zip")
        assert other.deposit("Milk?", "Yes.", verifier=accept, tools=[plan_of, secret]).entry_id is None
        assert other.recall("Tea?", tools=[plan_of, secret]).answer == "Yes."
        assert len(other.revoke("Ann").entries) == 1


def test_an_archive_does_not_bring_back_what_has_been_rejected(desk, tmp_path):
    entry_id = desk.ask("Tea?", "Yes.", verifier=accept).result.entry_id
    desk.memory.export_archive(tmp_path / "export.zip")
    desk.memory.reject(entry_id, by="Ann")
    desk.memory.forget(entry_id)
    desk.memory.import_archive(tmp_path / "export.zip")
    assert "rejected" in desk.memory.entry(entry_id).withheld


@pytest.mark.parametrize(
    "options",
    [
        {"review": 1},
        {"approvers": 0},
        {"shadow": 2},
        {"shadow": "yes"},
        {"max_pending": 0},
        {"examples": 3},
        {"prices": 1},
    ],
    ids=json.dumps,
)
def test_a_bad_option_is_refused_by_name(tmp_path, options):
    with pytest.raises(InputError, match=next(iter(options))):
        Memory(tmp_path, **options)


@pytest.mark.parametrize(
    ("given_id", "by"), [("nothing", "Ann"), (None, "Ann"), ("ans-" + "0" * 12, "Ann"), ("x", " ")]
)
def test_a_bad_decision_is_refused(memory, given_id, by):
    for decide in memory.approve, memory.reject:
        with pytest.raises(InputError):
            decide(given_id, by=by)


hashes = st.none() | st.text("0123456789abcdef", min_size=16, max_size=16)


@given(
    st.builds(
        AnswerId,
        entry=hashes,
        source=hashes,
        family=hashes,
        task=st.just("0" * 16),
        subject=st.just("f" * 16),
        kept=hashes,
    ),
    st.text(),
)
def test_an_answer_id_reads_back_and_no_other_text_does(answer_id, extra):
    assert AnswerId.read(str(answer_id)) == answer_id
    assert AnswerId.read(f"{extra}{answer_id}!") is None


def test_the_page_for_a_team_without_a_key_runs(tmp_path, endpoint, capsys, monkeypatch):
    class Model(list):
        def pop(self, _):
            order = re.search("[0-9]+", endpoint.requests[-1]["messages"][-1]["content"])[0]
            return completion(f"SELECT total FROM orders WHERE id = {order}")

    endpoint.replies = Model()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kvmemory.loop.shadow._random.random", lambda: 0.5)
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/no-key.md").read_text("utf-8"), re.DOTALL))
    exec(code.replace("https://api.openai.com/v1", endpoint.url), {})
    *_, agreed, could_save, saved, rejected = capsys.readouterr().out.splitlines()
    assert (agreed, could_save) == ("20 of 20 agreed, so at least 84% would", "That would have saved $0.00034")
    assert saved == "10 calls and $0.00017 saved" and "is now withheld" in rejected and len(endpoint.requests) == 23
