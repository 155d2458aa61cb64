"""What goes upstream, what comes back, and what makes a task's key."""

import json
import logging
import threading
from contextlib import closing
from http.client import HTTPConnection
from select import select

import pytest
from provider import PATHS, UNKNOWN, Say
from served import OPERATORS, served
from support import accept, snapshot

from kvmemory import Memory
from kvmemory.loop import Settings
from kvmemory.server.running import listen, url_of
from kvmemory.server.upstream import Upstream

both = pytest.mark.parametrize("path", PATHS.values(), ids=PATHS)
CHAT, MESSAGES = PATHS.values()
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def body(task="What is 17 * 23?", **fields):
    return {"model": "far-away", "max_tokens": 100, "messages": [{"role": "user", "content": task}], **fields}


def route(response):
    return response.raise_for_status().headers["x-kvmemory-route"]


def values(response):
    return [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data: {")]


@both
@pytest.mark.parametrize("stream", [False, True])
def test_unknown_fields_pass_both_ways_and_the_clients_key_does_not(proxy, upstream, path, stream):
    sent = body(**UNKNOWN, stream=stream, stream_options={"include_usage": False})
    sent["messages"][0] |= {"content": [{"type": "text", "text": "Hi \ud83d", "cache_control": {}}], "mood": 1}
    upstream.replies += ["Hello there."]
    headers = {"x-api-key": OPERATORS, "cookie": "a=b", "anthropic-version": "2023-06-01", "openai-project": "other"}
    response = proxy.post(f"{path}?beta=true&base_url=x", content=json.dumps({**sent, "kvmemory": {}}), headers=headers)
    ((address, seen),) = upstream.heads
    assert (upstream.requests, address) == ([sent], f"{path}?beta=true")
    assert seen["authorization"] == "Bearer the-upstreams-own-key"
    assert OPERATORS not in str(seen) and not seen.keys() & {"cookie", "openai-project", "x-kvmemory-namespace"}
    assert ("anthropic-version" in seen) == (path == MESSAGES)
    assert json.dumps(UNKNOWN["novelty"]["kept"]).replace(" ", "") in response.text.replace(" ", "")
    assert response.headers["x-request-id"] == "upstreams" and "set-cookie" not in response.headers


@pytest.mark.parametrize(
    ("path", "change"),
    [
        (CHAT, {"model": "another"}),
        (CHAT, {"max_tokens": 1}),
        (CHAT, {"temperature": 1.5}),
        (CHAT, {"stop": ["9"]}),
        (CHAT, {"tool_choice": "none"}),
        (CHAT, {"response_format": {"type": "json_object"}}),
        (CHAT, {"tools": [{"type": "function", "function": {"name": "double"}}]}),
        (CHAT, {"messages": [{"role": "user", "content": "What is 17 * 23?", "language": "fr"}]}),
        (CHAT, {"messages": [{"role": "developer", "content": "In French."}, *body()["messages"]]}),
        (CHAT, UNKNOWN),
        (CHAT, {"kvmemory": {"depends_on": {"tables": "v2"}}}),
        (MESSAGES, {"system": [{"type": "text", "text": "In French."}]}),
        (MESSAGES, {"stop_sequences": ["9"]}),
        (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
        (MESSAGES, {"output_config": {"effort": "max"}}),
        (MESSAGES, {"headers": {"anthropic-beta": "something-new"}}),
    ],
)
def test_what_can_change_the_answer_is_part_of_the_key(proxy, upstream, path, change):
    upstream.replies += ["391", "391"]
    proxy.post(path, json=body(kvmemory={"expected": 391, "depends_on": {"tables": "v1"}}))
    neutral = {"metadata": {"user_id": "7"}, "stream": True, "temperature": None, "service_tier": "auto"}
    assert [route(proxy.post(each, json=body(**neutral))) for each in PATHS.values()] == ["replay"] * 2
    fields = {name: value for name, value in change.items() if name != "headers"}
    assert route(proxy.post(path, json=body(**fields), headers=change.get("headers"))) != "replay"


def test_a_long_body_passes(proxy, upstream):
    upstream.replies += ["391"]
    image = {"type": "image_url", "image_url": {"url": "A" * 10_000_000}}
    assert route(proxy.post(CHAT, json=body([image]))) == "cold"


def test_a_models_reasoning_does_not_move_the_key_between_two_steps(proxy, upstream):
    tools = [{"name": "double", "input_schema": {"type": "object"}}]
    upstream.replies += [Say(calls=[("double", {"n": 2})]), "4"]
    first = proxy.post(MESSAGES, json=body(tools=tools)).json()
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    result = {
        "type": "tool_result",
        "tool_use_id": first["content"][0]["id"],
        "content": [{"type": "text", "text": "4"}],
    }
    second = body(tools=tools)
    second["messages"] += [
        {"role": "assistant", "content": [thought, *first["content"]]},
        {"role": "user", "content": [result]},
    ]
    proxy.post(MESSAGES, json={**second, "kvmemory": {"expected": 4}})
    assert upstream.requests[1] == second
    assert route(proxy.post(MESSAGES, json=body(tools=tools))) == "replay"


def bomb(levels):
    doubled = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": doubled}


@pytest.mark.parametrize(
    ("path", "fields", "reason"),
    [
        (CHAT, body([{"type": "text", "text": "What is it?"}, IMAGE]), "messages[0].content[1]"),
        (CHAT, body(n=2, stream=True), "n asks"),
        (CHAT, body(web_search_options={}), "web_search_options"),
        (CHAT, body(tools=[{"function": {"name": "f", "parameters": bomb(40)}}]), "200,000 parts"),
        (CHAT, body(tools=[{"function": {"name": "f", "parameters": {"properties": 1}}}]), "schema"),
        (CHAT, body(messages=[{"role": "line\r\nbreak: é"}]), "messages[0].role"),
        (MESSAGES, body(tools=[{"type": "web_search_20250305", "name": "web_search"}]), "tools[0]"),
        (MESSAGES, body(messages=[*body()["messages"], {"role": "assistant", "content": "It is"}]), "last message"),
    ],
)
def test_what_the_memory_cannot_key_goes_upstream_without_it(proxy, upstream, path, fields, reason):
    upstream.replies += ["391"]
    response = proxy.post(path, json={**fields, "kvmemory": {"expected": 391}})
    assert (route(response), upstream.requests) == ("cold", [fields]) and "391" in response.text
    assert reason in response.headers["x-kvmemory-bypassed"]
    assert proxy.get("/kvmemory/stats").json()["entries"] == 0


@both
def test_tokens_stream_as_they_arrive_unless_they_are_to_be_verified(proxy, upstream, path):
    upstream.replies += [say := Say("Early 391", held=threading.Event())]
    with proxy.stream("POST", path, json=body(stream=True)) as response:
        lines = response.iter_lines()
        assert any("Early" in line for line in lines)
        say.held.set()
        rest = "".join(lines)
    assert "391" in rest and "total_tokens" not in rest  # The count was for the statistics alone.
    assert proxy.get("/kvmemory/stats").json()["routes"]["cold"]["generated_tokens"] == 5

    upstream.replies += [say := Say("Early 391", held=threading.Event())]
    request = proxy.build_request("POST", path, json=body(stream=True, kvmemory={"expected": 391}))
    with closing(HTTPConnection(request.url.host, request.url.port)) as connection:
        connection.request("POST", request.url.path, request.content, request.headers)
        assert say.arrived.wait(10) and not select([connection.sock], [], [], 0.3)[0]
    assert say.hung_up.wait(10)


@both
@pytest.mark.parametrize("fields", [{}, {"n": 2}], ids=["keyed", "bypassed"])
def test_a_client_that_hangs_up_stops_the_upstream(proxy, upstream, path, fields):
    upstream.replies += [say := Say("Early late", held=threading.Event())]
    with proxy.stream("POST", path, json=body(stream=True, **fields)):
        assert not say.hung_up.is_set()
    assert say.hung_up.wait(10)
    assert proxy.get("/kvmemory/pending").json() == []


@both
@pytest.mark.parametrize("ending", ["", 'data: {"type": "error", "error": {"message": "the-upstreams-own-key"}}\n\n'])
def test_a_stream_that_breaks_off_ends_in_an_error_and_is_not_kept(proxy, upstream, path, ending):
    upstream.replies += [Say("391 and", breaks_with=ending)] * 2
    live = proxy.post(path, json=body(stream=True))
    assert "391" in live.text and "error" in values(live)[-1] and "own-key" not in live.text
    assert ("event: error" in live.text) == (path == MESSAGES)
    assert proxy.post(path, json=body(stream=True, kvmemory={"expected": 391})).status_code == 502
    assert proxy.get("/kvmemory/pending").json() == [] and proxy.get("/kvmemory/stats").json()["entries"] == 0


@pytest.mark.parametrize(
    ("reply", "status", "said"),
    [
        ((401, {"error": {"message": "Bad key the-ups***key"}}), 502, "KVMEMORY_API_KEY"),
        ((403, {"error": {"message": "Not for the-upstreams-own-key."}}), 403, "Not for [hidden]."),
        ((503, "<html>Down</html>"), 503, "Down"),
        ((307, {}), 502, "no redirect"),
        ((200, "<html>"), 502, "not in this protocol"),
        ((200, {"choices": []}), 502, "not in this protocol"),
        ((200, {"error": {"message": "No credit."}}), 502, "No credit."),
    ],
)
def test_an_upstreams_failure_is_named_without_its_key(proxy, upstream, reply, status, said):
    upstream.replies += [reply]
    response = proxy.post(CHAT, json=body())
    assert (response.status_code, len(upstream.requests)) == (status, 1)
    assert said in response.json()["error"]["message"] and "the-ups" not in response.text


def test_a_prompt_that_is_refused_with_its_example_is_sent_without(proxy, upstream):
    upstream.replies += ["391", (400, {"error": {"message": "The context is too long."}}), "408"]
    proxy.post(CHAT, json=body(kvmemory={"expected": 391}))
    assert route(proxy.post(CHAT, json=body("What is 17 * 24?"))) == "cold"
    assert [len(request["messages"]) for request in upstream.requests] == [1, 3, 1]


def test_only_listed_routes_go_upstream(proxy, upstream):
    listed = "POST /v1/embeddings", "POST /v1/moderations", "POST /v1/messages/count_tokens", "GET /v1/models/a/b:1"
    for method, path in map(str.split, [*listed, "GET /v1/models"]):
        upstream.replies += [(200, UNKNOWN)]
        assert proxy.request(method, path, json=UNKNOWN).json() == UNKNOWN
        assert upstream.heads.pop()[0] == path
    others = "GET /v1/files", "POST /v1/responses", "GET /v1/chat/completions", "POST /v1/messages/batches"
    for method, path in map(str.split, [*others, "DELETE /v1/models/tuned"]):
        response = proxy.request(method, path)
        assert response.status_code in (404, 405) and f"{method} {path}" in response.json()["error"]["message"]
    assert proxy.get("/v1/models/%2E%2E/files").status_code == 404
    assert not upstream.heads


FILE = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        (CHAT, body([{"type": "file", "file": {"file_id": "file-1"}}]), "messages[0].content[0].file.file_id"),
        (CHAT, body(messages=[{"role": "assistant", "audio": {"id": "a"}}, *body()["messages"]]), "[0].audio.id"),
        (CHAT, body(audio={"voice": {"id": "voice_1"}}), "audio.voice.id"),
        (CHAT, body(extra_body={"google": {"cached_content": "c/1"}}), "google.cached_content"),
        (MESSAGES, body([{"type": "tool_result", "tool_use_id": "1", "content": [FILE]}]), "source.file_id"),
        (MESSAGES, body([{"type": "container_upload", "file_id": "file_1"}]), "content[0].file_id"),
        (MESSAGES, body(container="container_1", stream=True), "container"),
        (MESSAGES, body(container={"skills": [{"type": "custom", "skill_id": "skill_1"}]}), "container"),
        (MESSAGES, body(thread={"type": "continue", "previous_message_id": "msg_1"}), "thread"),
        (MESSAGES, body(diagnostics={"previous_message_id": "msg_1"}), "diagnostics.previous_message_id"),
        (MESSAGES, body(resumption={"type": "enabled", "token": "t"}), "resumption.token"),
        (f"{MESSAGES}/count_tokens", body([FILE]), "source.file_id"),
        ("/v1/embeddings", {"input": [{"file_id": "file-1"}]}, "input[0].file_id"),
    ],
)
def test_state_in_the_operators_account_is_refused_by_name(proxy, upstream, path, fields, named):
    response = proxy.post(path, json=fields)
    assert (response.status_code, upstream.requests) == (403, [])
    assert f"{named} names what is kept" in response.json()["error"]["message"]


def test_a_clients_own_names_are_not_taken_for_upstream_state(proxy, upstream):
    own = {"file_id": "7", "container": "web"}
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in own}}
    sent = body(tools=[{"name": "read", "input_schema": schema, "input_examples": [own]}], metadata=own, container=None)
    sent["messages"] += [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "read", "input": own}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": json.dumps(own)}]},
    ]
    upstream.replies += ["391", (200, {"input_tokens": 9})]
    assert "x-kvmemory-bypassed" not in proxy.post(MESSAGES, json=sent).raise_for_status().headers
    proxy.post(f"{MESSAGES}/count_tokens", json={**sent, "kvmemory": {"expected": 391}})
    assert upstream.requests == [sent, sent]


def test_upstream_state_that_is_allowed_goes_there_without_the_memory(memory, upstream):
    config = {"requests": {"upstream_state": ["thread", "diagnostics.previous_message_id"]}}
    sent = [body(thread={"type": "create"}), body(diagnostics={"previous_message_id": "msg_1"})]
    upstream.replies += ["391", "391"]
    with served(memory, config, upstream=Upstream(upstream.url, 30)) as http:
        replies = [http.post(MESSAGES, json=fields) for fields in [*sent, body([FILE])]]
    assert ([reply.status_code for reply in replies], upstream.requests) == ([200, 200, 403], sent)
    assert ["x-kvmemory-bypassed" in reply.headers for reply in replies[:2]] == [True, False]


def test_the_configured_verifier_certifies_and_unkeyed_fields_share_a_deposit(store, upstream, caplog):
    caplog.set_level(logging.DEBUG)
    settings = Settings(verifier=lambda task, answer: answer == "Yes.")
    config = {"requests": {"unkeyed_fields": ["max_tokens", "model"]}}
    with Memory(store) as memory, served(memory, config, upstream=Upstream(upstream.url, 1), settings=settings) as http:
        upstream.replies += ["No.", "Yes."]
        assert http.post(CHAT, json=body("Is it?")).headers["x-kvmemory-verdict"] == "pass"
        assert memory.solve("Is it?").route == "replay"
        assert "model is missing" in http.post(CHAT, json=body(model=None)).text
        upstream.replies += [Say(held=threading.Event())]
        assert http.post(CHAT, json=body("Anyone there?")).status_code == 504
    assert "authorization" not in upstream.heads[0][1]
    assert OPERATORS not in str(snapshot(store)) + caplog.text


def test_shadow_changes_nothing_and_compares(store, upstream):
    far_away = Upstream(upstream.url, 30)
    with Memory(store, shadow=True) as memory, served(memory, upstream=far_away, model="far-away") as http:
        memory.deposit("What is 17 * 23?", "391", verifier=accept)
        sent = [body(max_tokens=None, stream=True), body("What is 17 * 24?", max_tokens=None, stream=True)]
        upstream.replies += [(400, {"error": {"message": "Unknown field stream_options."}}), "391", "408"]
        assert [route(http.post(CHAT, json=each)) for each in sent] == ["cold", "cold"]
        assert upstream.requests[1:] == sent
        assert http.get("/kvmemory/stats").json()["shadow"]["routes"]["replay"]["agreed"] == 1


def test_requests_reach_the_model_while_the_store_is_down(store, upstream):
    with Memory(store) as memory:
        memory.deposit("What is 17 * 23?", "391", verifier=accept)
    for file in store.glob("*.*"):
        file.write_bytes(b"Not a database. " * 1000)
    upstream.replies += ["391"]
    with Memory(store) as memory, served(memory, upstream=Upstream(upstream.url, 30)) as http:
        facts = http.post(CHAT, json=body(kvmemory={"expected": 391})).json()["kvmemory"]
        assert (facts["verdict"], facts["entry_id"]) == ("pass", None) and "bypassed" in facts["causes"]
        managed = http.get("/kvmemory/stats")
        assert managed.status_code == 503 and str(store) not in managed.text


def test_an_upstream_that_is_down_is_a_502(memory):
    with listen("127.0.0.1", 0) as closed:
        url = url_of(closed)
    with served(memory, upstream=Upstream(url, 30)) as http:
        response = http.post(MESSAGES, json=body())
    assert (response.status_code, response.json()["error"]["type"]) == (502, "api_error")
