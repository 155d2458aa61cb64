"""Who may see and send what on the review page, and its lists and charts."""

import re
import time
from contextlib import ExitStack
from html import unescape

import httpx
import pytest
from desk import accept
from reviewed import HOURS, KEYS, REFUND, desk_at, serving
from served import bearer, running, secret

from kvmemory import InputError, StoreError
from kvmemory.knowledge import search
from kvmemory.server.app import create_app
from kvmemory.server.config import Config
from kvmemory.server.keys import Keys
from kvmemory.server.pages import lists, sessions
from kvmemory.server.pages.charts import chart
from kvmemory.server.service import Service
from kvmemory.store.answers import Answers

PAGES = "/review", "/review/served", "/review/families", "/review/savings", "/review/namespaces"


class Reviewer(httpx.Client):
    def sign_in(self, name, back="/review", **fields):
        response = self.post("/review/sign-in", params={"back": back}, data={"key": secret(name), **fields})
        self.token = "".join(re.findall(r'name="token" value="(.*?)"', self.get("/review").text)[:1])
        return response

    def decide(self, given, decision="approve", params=None, **fields):
        fields = {"token": self.token, "id": given, "decision": decision} | fields
        return self.post("/review/decide", params=params, data=fields)

    def read(self, path, **query):
        return unescape(self.get(path, params=query).text)


@pytest.fixture
def site(store):
    with serving(store) as site:
        yield site


@pytest.fixture
def desk(site):
    return site[0]


@pytest.fixture
def reviewer(site):
    with ExitStack() as stack:

        def reviewer(name=None, **fields):
            client = stack.enter_context(Reviewer(base_url=site[1], timeout=60, verify=False))
            if name:
                assert client.sign_in(name, **fields).status_code == 303
            return client

        yield reviewer


def test_only_a_key_with_the_right_to_review_signs_in(desk, reviewer):
    desk.ask(REFUND, "Five days.")
    client = reviewer()
    for name, cause in ("nobody", "not one of this server"), ("agent", "lacks the right"):
        refused = client.sign_in(name)
        assert refused.status_code == 401 and cause in refused.text and secret(name) not in refused.text
    assert {client.get(path, headers=bearer("ann")).status_code for path in PAGES} == {401}
    cookie = client.sign_in("ann").headers["set-cookie"]
    assert secret("ann") not in cookie and all(part in cookie for part in ("HttpOnly", "SameSite=strict", "=/review"))
    assert REFUND in client.read("/review") and {client.get(path).status_code for path in PAGES} == {200}
    assert client.get("/kvmemory/pending", headers={"cookie": cookie.partition(";")[0]}).status_code == 401


def test_a_session_ends_on_signing_out_and_with_time(reviewer, monkeypatch):
    leaving, staying = reviewer("ann"), reviewer("ann")
    cookies = dict(leaving.cookies)
    leaving.post("/review/sign-out", data={"token": leaving.token})
    leaving.cookies = cookies
    assert [client.get("/review").status_code for client in (leaving, staying)] == [401, 200]
    cookie, later = staying.get("/review").request.headers["cookie"], time.time() + sessions.LIFETIME_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    assert staying.get("/review", headers={"cookie": cookie}).status_code == 401


def test_servers_with_one_secret_share_a_session_and_its_notices(desk):
    def server(session_secret, **changed):
        config = Config.model_validate({"keys": {"ann": KEYS["ann"] | changed}})
        service = Service(memory=desk.memory, keys=Keys(config.keys, "operator", None, session_secret))
        return stack.enter_context(running(create_app(service), config.limits))

    answer_id, shared = desk.ask(REFUND, "Five days.").result.answer_id, "a-secret-of-all-servers"
    # As behind a load balancer, whose name all servers go by.
    with ExitStack() as stack, Reviewer(headers={"host": "localhost"}, timeout=60, verify=False) as ann:
        first, second = server(shared), server(shared)
        ann.base_url = first
        ann.sign_in("ann")
        ann.base_url = second
        assert ann.decide(answer_id).status_code == 303
        ann.base_url = first
        assert ["Approved" in ann.read("/review") for _ in range(2)] == [True, False]
        for other in server(None), server(shared, key=secret("her-successor")), server(shared, rights=["ask"]):
            assert ann.get(f"{other}/review").status_code == 401
        ((name, token),) = ann.cookies.items()
        assert ann.get("/review", headers={"cookie": f"{name}={token.replace('.', 'IA==.')}"}).status_code == 401
    with pytest.raises(InputError, match="also a key"):
        server(secret("ann"))


def test_a_form_counts_only_from_its_own_session_and_site(desk, reviewer):
    answer_id, ann, boss = desk.ask(REFUND, "Five days.").result.answer_id, reviewer("ann"), reviewer("boss")
    assert [ann.decide(answer_id, token=token).status_code for token in ("", "é", boss.token)] == [403] * 3
    fields = {"token": ann.token, "id": answer_id, "decision": "approve"}
    assert ann.post("/review/decide", data=fields, headers={"origin": "http://shop.example"}).status_code == 403
    assert ann.get("/review/decide", params=fields).status_code == 405
    assert reviewer().post("/review/decide", data=fields).status_code == 401
    assert ann.post("/review/take-back", data={"person": "ann"}).status_code == 403
    assert desk.memory.recall(REFUND).answer is None
    assert ann.decide(answer_id).status_code == 303 and desk.memory.recall(REFUND).answer
    assert "frame-ancestors 'none'" in ann.get("/review").headers["content-security-policy"]


def test_a_form_leads_back_only_to_the_pages(reviewer):
    client = reviewer()
    for back in "//shop.example", "https://shop.example/review/", "/review/\r\nx: y", "/reviews":
        assert client.sign_in("ann", back).headers["location"] == "/review"
    assert client.sign_in("ann", "/review/served?q=a").headers["location"] == "/review/served?q=a"


def test_no_key_reaches_the_namespace_of_another(desk, store, reviewer):
    answer_id = desk.ask(REFUND, "Five days.").result.answer_id
    entry_id = desk.memory.deposit(HOURS, "At nine.", verifier=accept).entry_id
    with desk_at(store, namespace="shop/north") as north:
        beneath = north.ask("Is there parking?", "Yes.").result.answer_id
    desk.memory.using("shop-2/south").deposit("Is there a lift?", "No.", verifier=accept)
    ann, bob = reviewer("ann"), reviewer("bob")
    for namespace in "", "shop", "../shop", "/shop", "north":
        seen = "".join(bob.read(path, namespace=namespace) for path in PAGES)
        seen += bob.read("/review/served", namespace=namespace, q=entry_id)
        assert not re.search("refund|nine|parking|shop/north", seen) and "<strong>0</strong> answers" in seen
        for given in answer_id, entry_id, beneath:
            bob.decide(given, "reject", {"namespace": namespace})
            assert "That did not work" in bob.read("/review")
    assert len(desk.memory.pending()) == 1 and desk.memory.recall(HOURS).answer
    assert "shop/north" in (listed := ann.read("/review/namespaces")) and "south" not in listed
    ann.decide(beneath, params={"namespace": "north"})
    assert desk.memory.using("shop/north").recall("Is there parking?").answer == "Yes."


def test_a_key_is_one_approver_unless_it_may_speak_for_others(store, desk, reviewer):
    with desk_at(store, approvers=2) as strict:
        answer_id = strict.ask(REFUND, "Five days.").result.answer_id
    for name in "Cleo", "Dan":
        (ann := reviewer("ann", by=name)).decide(answer_id)
    assert "It needs 2 approvers, and has ann." in ann.read("/review")
    (boss := reviewer("boss", by="Cleo")).decide(answer_id)
    assert [approval.by for approval in next(desk.memory.entries()).approvals] == ["ann", "Cleo"]
    assert ann.post("/review/take-back", data={"token": ann.token, "person": "Cleo"}).status_code == 403
    assert desk.memory.recall(REFUND).answer
    boss.post("/review/take-back", data={"token": boss.token, "person": "Ann"})
    assert desk.memory.recall(REFUND).answer is None and "entries withheld: 1" in boss.read("/review")


def test_a_family_that_has_changed_since_it_was_shown_is_not_approved(desk, reviewer):
    def teach(wording, number):
        desk.teach(wording.format(number), f"SELECT total FROM orders WHERE id = {number}")

    for number in 11, 12, 13:
        teach("Total of order {}?", number)
    ann = reviewer("ann")
    (shown,) = set(re.findall(r'name="id" value="(.*?)"', ann.read("/review/families", q="TOTAL orders")))
    assert shown in ann.read("/review") and shown not in ann.read("/review/families", q="refund")
    teach("What did order {} cost?", 15)
    ann.decide(shown)
    assert "has changed since it was shown" in ann.read("/review") and not desk.memory.families()[0].approvals
    ann.decide(desk.memory.families()[0].sealed_id)
    answer_id = desk.ask("Total of order 40?").result.answer_id
    assert f"/review/families?q={desk.memory.families()[0].id}" in ann.read("/review/served", q=answer_id)


def test_long_lists_come_in_pages_and_a_long_item_unfolds(desk, reviewer, monkeypatch):
    monkeypatch.setattr(lists, "ON_A_PAGE", 2)
    for task in HOURS, REFUND:
        desk.ask(task, "It depends.")
    for number in range(11, 16):
        for _ in range(2):
            desk.ask(f"Total of order {number}?", f"SELECT total FROM orders WHERE id = {number}")
    ann = reviewer("ann")
    first = ann.read("/review")
    unfolded, second = (ann.get(re.search(f'href="(.*?{name}=.*?)"', first)[1]).text for name in ("unfold", "start"))
    assert [text.count("<article") for text in (first, unfolded, second)] == [4, 6, 1] and 'rel="next"' not in second


def test_bad_input_and_a_store_that_is_down_get_a_page_that_says_so(desk, reviewer, monkeypatch):
    ann, answer_id = reviewer("ann"), desk.ask(REFUND, "Five days.").result.answer_id
    for response, cause in [
        (ann.get("/review/savings?days=0"), "days"),
        (ann.get("/review?namespace=%20"), "The namespace is empty"),
        (ann.decide(answer_id, "like"), "names no decision"),
        (ann.post("/review/decide", content=b"token=%ff"), "cannot be read"),
    ]:
        assert response.status_code == 400 and cause in response.text and "<html" in response.text
    ann.decide(answer_id, "correct", correction=" ")
    assert "The correction is empty" in ann.read("/review") and len(desk.memory.pending()) == 1

    def fail(*_):
        raise StoreError("Cannot reach the store at a private address.")

    monkeypatch.setattr(Answers, "rows", fail)
    assert (response := ann.get("/review")).status_code == 503 and "private" not in response.text


@pytest.mark.conformance
def test_a_search_goes_on_where_it_stopped_and_takes_ids(memory, store, monkeypatch):
    def found(query, start=0):
        page = search.search_entries(memory.resources.store, "default", query, start, 2)
        return [entry.solution for entry in page.entries], page.more

    monkeypatch.setattr(search, "MOST_READ", 4)
    monkeypatch.setattr(search, "_READ_AT_ONCE", 3)
    words = "Straße", "ash", "100%", "elm", "fir", "oak"
    entry_ids = [memory.deposit(f"Name {word}.", word, verifier=accept).entry_id for word in words]
    memory.using("other").deposit("Name ash.", "other ash", verifier=accept)
    assert [found("", start) for start in (0, 4)] == [(["oak", "fir"], 2), (["ash", "Straße"], None)]
    assert [found("name STRASSE", start) for start in (0, 4)] == [([], 4), (["Straße"], None)]
    assert found("%") == (["100%"], 4)
    assert found(f" {entry_ids[0]}\n") == found(memory.solve("Name Straße.").answer_id) == (["Straße"], None)


def test_a_chart_stacks_gains_above_zero_and_losses_below():
    drawn = chart({"2031-03-01": {"one": 10, "two": 20}, "2031-03-02": {}, "2031-03-03": {"one": -10}}, str, 1)
    assert drawn.zero == 75 and [place for place, _ in drawn.lines] == [100, 75, 50, 25, 0]
    assert [(bar.y, bar.height, bar.is_negative) for bar in drawn.bars] == [(50, 25, 0), (0, 50, 0), (75, 25, 1)]
    assert [chart({"2031-03-01": {"one": value}}, str, 1).zero for value in (0, -5)] == [100, 0]
