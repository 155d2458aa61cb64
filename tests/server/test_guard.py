"""Keys, rights, namespaces, other sites, and the limits."""

import re
import socket
import threading
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress

import httpx
import pytest
from provider import PATHS, Say
from served import OPERATORS, bearer, secret, served

from kvmemory.server.upstream import Upstream

CHAT = PATHS["openai"]
OPEN = "/kvmemory/health", "/kvmemory/docs", "/kvmemory/openapi.json"


def body(task="Where is the office?", **choices):
    return {"messages": [{"role": "user", "content": task}], "kvmemory": choices}


def routes(http):
    paths = http.get("/kvmemory/openapi.json").json()["paths"]
    return [(method, path, route["tags"][0]) for path, methods in paths.items() for method, route in methods.items()]


def test_every_route_needs_a_key_with_its_own_right(proxy, upstream):
    keyed = [route for route in routes(proxy) if route[1] not in OPEN]
    assert len(keyed) >= 15
    for method, path, right in keyed:
        path = path.format(id="0123", name="far-away")
        for wrong in "", "Bearer", f"Basic {OPERATORS}", f"Bearer {OPERATORS}x":
            assert proxy.request(method, path, headers={"authorization": wrong}).status_code == 401, path
        for name, own in ("asker", "ask"), ("reviewer", "review"), ("keeper", "admin"):
            headers = {"authorization": "", "x-api-key": secret(name)}
            response = proxy.request(method, path, json={} if method == "post" else None, headers=headers)
            assert (response.status_code == 403) == (own != right), (path, name)
    assert len(upstream.requests) == 5
    for path in OPEN:
        assert proxy.get(path, headers={"authorization": ""}).status_code == 200


def test_the_api_page_lists_every_route_and_loads_nothing(proxy):
    page = proxy.get("/kvmemory/docs").text
    assert all(f"{method.upper()} {path}" in page for method, path, _ in routes(proxy))
    assert "<code>correction</code>" in page and "<script" not in page and "http" not in page.replace("HTTP", "")


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"host": "localhost.example"},
        {"host": "[::"},
        {"origin": "https://elsewhere.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ],
)
def test_another_site_is_refused_even_with_a_key(proxy, headers):
    assert proxy.get("/kvmemory/stats", headers=headers).status_code == 403
    assert proxy.get("/kvmemory/stats", headers={"host": "localhost:9", "origin": "http://localhost:9"}).is_success


def test_no_key_reaches_anothers_namespace(proxy, upstream):
    upstream.replies += ["It is 7.", "Paris.", "Lyon.", "Nice."]
    asker, rival = bearer("asker"), bearer("rival")
    pending = proxy.post(CHAT, json=body(), headers=asker).headers["x-kvmemory-answer-id"]
    live = proxy.post(CHAT, json={**body("Which town?"), "stream": True}, headers=asker).headers["x-kvmemory-answer-id"]
    entry = proxy.post(f"/kvmemory/answers/{pending}/approve", headers=bearer("reviewer")).json()["entry_id"]

    for given in pending, live, entry:
        for decision in "approve", "reject":
            assert proxy.post(f"/kvmemory/answers/{given}/{decision}", headers=rival).status_code in (400, 404)
        assert proxy.delete(f"/kvmemory/answers/{given}", headers=rival).status_code == 404
    assert proxy.get("/kvmemory/pending", headers=rival).json() == []
    stats = proxy.get("/kvmemory/stats", headers=rival).json()
    assert stats["entries"] == 0 and "state_bytes" not in stats
    assert "kvmemory_requests_total{" not in proxy.get("/kvmemory/metrics", headers=rival).text
    assert proxy.delete("/kvmemory/namespace", headers=rival).json()["entries"] == 0
    assert "Lyon." in proxy.post(CHAT, json=body(), headers=rival).text
    climbing = {**rival, "x-kvmemory-namespace": f"../team/{proxy.headers['x-kvmemory-namespace']}"}
    assert "Nice." in proxy.post(CHAT, json=body(), headers=climbing).text

    assert proxy.post(CHAT, json=body(), headers=asker).headers["x-kvmemory-route"] == "replay"
    counted = proxy.get("/kvmemory/metrics", headers=bearer("keeper")).text
    assert 'kvmemory_requests_total{protocol="openai",route="replay",status="200"} 1.0' in counted
    assert 'kvmemory_model_tokens_total{kind="output"} 10.0' in counted


def test_a_namespace_is_the_same_in_the_header_the_body_and_the_query(proxy, upstream):
    del proxy.headers["x-kvmemory-namespace"]
    upstream.replies += ["7"]
    proxy.post(CHAT, json=body(namespace="Zoë/1", expected=7))
    header = {"x-kvmemory-namespace": "Zoë/1".encode()}
    assert proxy.post(CHAT, json=body(), headers=header).headers["x-kvmemory-route"] == "replay"
    assert proxy.get("/kvmemory/stats", params={"namespace": "Zoë/1"}).json()["entries"] == 1
    assert "default/Zoë/1" in proxy.memory.namespaces()
    assert proxy.post(CHAT, json=body(), params={"namespace": "Zoë/1"}).headers["x-kvmemory-route"] == "replay"
    assert "two namespaces" in proxy.post(CHAT, json=body(namespace="other"), headers=header).text
    twice = [("x-kvmemory-namespace", "the-clients"), ("x-kvmemory-namespace", "a-gateways")]
    assert "two namespaces" in proxy.post(CHAT, json=body(), headers=twice).text


def test_a_slip_in_naming_a_namespace_erases_no_other(proxy, upstream):
    upstream.replies += ["7"]
    proxy.post(CHAT, json=body(expected=7))
    for slip in {"params": {"name": "ann"}}, {"json": {"namespace": "ann"}}:
        assert proxy.request("DELETE", "/kvmemory/namespace", **slip).status_code == 400
    assert proxy.delete("/kvmemory/namespace").json()["entries"] == 1


def test_a_first_users_slips_are_explained(proxy):
    for kind, sent in ("application/x-www-form-urlencoded", '{"by": "ann"}'), ("application/json", "{by: ann}"):
        refused = proxy.post("/kvmemory/answers/0123/approve", content=sent, headers={"content-type": kind})
        assert "Content-Type: application/json" in refused.json()["error"]["message"]
    for path in "/chat/completions", "/v1/v1/messages":
        assert "A base URL ends in /v1" in proxy.post(path, json=body()).text


def test_the_approver_is_the_key_unless_it_may_speak_for_others(proxy, upstream):
    upstream.replies += ["Paris.", "Paris."]
    for asker, reviewer, by in (bearer("asker"), bearer("reviewer"), "reviewer"), ({}, {}, "support"):
        answer = proxy.post(CHAT, json=body(), headers=asker).headers["x-kvmemory-answer-id"]
        assert (
            proxy.post(f"/kvmemory/answers/{answer}/approve", json={"by": "support"}, headers=reviewer).json()["by"]
            == by
        )
    team = proxy.memory.using(f"team/{proxy.headers['x-kvmemory-namespace']}")
    assert (team.revoke("support").approvals, team.revoke("reviewer").approvals) == (0, 1)


def test_versions_a_ttl_corrections_and_forgetting(proxy, upstream):
    def asked(**choices):
        return proxy.post(CHAT, json=body(**choices)).json()["kvmemory"]

    upstream.replies += ["7"] * 5
    asked(expected=7, depends_on={"offices": "v1"})
    assert asked()["route"] == "replay"
    proxy.post("/kvmemory/versions", json={"key": "offices", "version": "v2"}).raise_for_status()
    assert asked(expected=7, ttl=1e-6)["route"] != "replay"
    expired = asked()
    assert expired["route"] != "replay"
    proxy.post(f"/kvmemory/answers/{expired['answer_id']}/reject", json={"correction": "8"}).raise_for_status()
    assert proxy.post(f"/kvmemory/answers/{expired['answer_id']}/approve").status_code == 409
    corrected = asked()
    assert corrected["entry_id"] in proxy.delete(f"/kvmemory/answers/{corrected['answer_id']}").json()["erased"]
    assert asked()["route"] != "replay"


def test_only_a_key_that_may_certify_supplies_a_key_or_tests(proxy, upstream, tmp_path):
    for supplied in {"expected": 7}, {"tests": "assert f() == 7"}:
        assert proxy.post(CHAT, json=body(**supplied), headers=bearer("asker")).status_code == 403
    (tests := tmp_path / "test_f.py").write_text("assert f() == 7")
    assert proxy.post(CHAT, json=body(tests=str(tests))).status_code == 400
    assert not upstream.requests
    upstream.replies += ["def f():\n    return 7"]
    assert proxy.post(CHAT, json=body(tests="assert f() == 7")).headers["x-kvmemory-verdict"] == "pass"


@pytest.mark.parametrize(
    ("sent", "said"),
    [
        (b"", "not JSON"),
        (b"\xff{}", "not JSON in UTF-8"),
        (b'{"messages": [], "top_p": NaN}', "NaN"),
        (b"[]", "JSON object"),
        (b"{}", "messages is missing"),
        (b'{"messages": [], "stream": "yes"}', "stream is 'yes'"),
        (b'{"messages": ' + b"[" * 64 + b"]" * 64 + b"}", "64 levels"),
        (b"[" * 1_000_000, "64 levels"),
        (b'{"messages": [], "kvmemory": {"verifier": "command"}}', "verifier is not a known name"),
        (b'{"messages": [], "kvmemory": {"depends_on": {"file-sha256/secrets": "1"}}}', "the server's own"),
        (b'{"messages": [], "kvmemory": {"depends_on": {"table-schema/shop.db#a": "1"}}}', "the server's own"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused_with_its_cause(proxy, upstream, sent, said):
    response = proxy.post(CHAT, content=sent)
    assert response.status_code == 400 and said in response.json()["error"]["message"]
    assert not upstream.requests


@pytest.fixture(scope="module")
def narrow(shared_proxy, shared_upstream):
    limits = {"body_bytes": 1000, "body_seconds": 0.2, "concurrency": 1, "queue": 1}
    config = {"limits": limits, "requests": {"hosts": ["Memory.example:443"]}}
    with served(shared_proxy.memory, config, upstream=Upstream(shared_upstream.url, 30), model="far-away") as http:
        yield http


def test_another_server_knows_the_id_at_a_streams_end_and_explains_that_in_its_head(proxy, narrow, upstream):
    upstream.replies += ["Paris."]
    live = proxy.post(CHAT, json={**body(), "stream": True})
    (lasting,) = re.findall('"answer_id":"(.*?)"', live.text)
    namespace = {"namespace": proxy.headers["x-kvmemory-namespace"]}
    refused = narrow.post(f"/kvmemory/answers/{live.headers['x-kvmemory-answer-id']}/approve", params=namespace)
    assert refused.status_code == 404 and "the field kvmemory" in refused.text
    assert narrow.post(f"/kvmemory/answers/{lasting}/approve", params=namespace).json()["status"] == "approved"


def test_a_configured_host_is_let_in(narrow):
    assert narrow.get(
        "/kvmemory/stats", headers={"host": "memory.example", "origin": "https://memory.example"}
    ).is_success


def test_a_long_or_slow_body_is_refused(narrow):
    assert narrow.post(CHAT, content=iter([b" " * 600] * 2)).status_code == 413
    for length, status in (10**12, b"413"), (10, b"408"):
        with socket.create_connection((narrow.base_url.host, narrow.base_url.port), 10) as connection:
            head = (
                f"POST {CHAT} HTTP/1.1\r\nhost: localhost\r\nx-api-key: {OPERATORS}\r\ncontent-length: {length}\r\n\r\n"
            )
            connection.sendall(head.encode())
            assert connection.recv(100).split()[1] == status


def test_a_slow_head_is_cut_off_and_a_slow_reply_is_not(memory, upstream):
    head = b"POST /v1/messages HTTP/1.1\r\nhost: localhost\r\n"
    upstream.replies += [say := Say("Late.", held=threading.Event())]
    parts = {"upstream": Upstream(upstream.url, 30), "model": "far-away"}
    with served(memory, {"limits": {"head_seconds": 1}}, **parts) as http, ExitStack() as stack:
        stack.callback(say.held.set)
        live = stack.enter_context(http.stream("POST", CHAT, json={**body(), "stream": True}))
        address = http.base_url.host, http.base_url.port
        silent, slow, refused = (stack.enter_context(socket.create_connection(address, 30)) for _ in range(3))
        slow.sendall(head)
        refused.sendall(head + b"content-length: 9\r\n\r\n")
        assert refused.recv(12).endswith(b"401")
        refused.sendall(b"{")
        for connection in silent, slow, refused:
            with suppress(ConnectionResetError):
                while connection.recv(1000):  # This raises TimeoutError if the server holds on.
                    pass
        say.held.set()
        assert b"[DONE]" in live.read()


def test_a_caller_without_a_key_has_little_read(proxy):
    assert proxy.post("/kvmemory/health", content=b" " * (2**22 + 1)).status_code == 413
    with socket.create_connection((proxy.base_url.host, proxy.base_url.port), 10) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nhost: localhost\r\nlong: " + b"a" * 2**16)
        assert connection.recv(100).split()[1] == b"400"


def test_a_full_queue_refuses_at_once_and_keeps_nobody_from_reviewing(narrow, upstream):
    upstream.replies += [say := Say("First.", held=threading.Event()), "Second."]
    with ThreadPoolExecutor(3) as threads:
        first = threads.submit(narrow.post, CHAT, json=body())
        assert say.arrived.wait(10)
        others = [threads.submit(narrow.post, CHAT, json=body()) for _ in range(2)]
        (refused,), (waiting,) = wait(others, return_when=FIRST_COMPLETED)
        assert (refused.result().status_code, refused.result().headers["retry-after"]) == (429, "1")
        assert narrow.get("/kvmemory/pending").is_success and len(upstream.requests) == 1
        say.held.set()
        assert "First." in first.result().text and "Second." in waiting.result().text


def test_a_client_that_hangs_up_in_the_queue_costs_nothing(narrow, upstream):
    upstream.replies += [say := Say("First.", held=threading.Event()), "Third."]
    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(narrow.post, CHAT, json=body())
        assert say.arrived.wait(10)
        with pytest.raises(httpx.ReadTimeout):
            narrow.post(CHAT, json=body(), timeout=0.2)
        narrow.get("/kvmemory/health")
        say.held.set()
        first.result()
    assert "Third." in narrow.post(CHAT, json=body()).text
