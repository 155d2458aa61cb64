"""The server on a local model."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from provider import PATHS, Client
from served import OPERATORS, served
from support import Scripted, accept

from kvmemory import Memory

CHAT = PATHS["openai"]


def double(n: int):
    return 2 * n


@pytest.fixture(scope="module")
def local(roomy, tmp_path_factory):
    engine = Scripted(roomy)
    with (
        Memory(tmp_path_factory.mktemp("local"), engine, review=True) as memory,
        served(memory, {"tools": {"pure": ["double"]}}, model="small") as http,
    ):
        http.engine, http.memory = engine, memory
        yield http


@pytest.fixture(params=["openai", "openai-stream", "anthropic", "anthropic-stream"])
def client(request, local):
    protocol, _, streams = request.param.partition("-")
    return Client(protocol, bool(streams), str(local.base_url).rstrip("/"), OPERATORS, secrets.token_hex(4))


def test_it_grafts_and_counts_the_grafted_tokens_as_cached(client, local):
    local.engine.replies[:] = ["It is 400.", "It is 391.", "It is 408."]
    assert client.ask("What is 17 * 23?", choices={"expected": 391}).text == "It is 391."
    got = client.ask("What is 17 * 24?")
    assert (got.text, client.headers["x-kvmemory-route"], client.facts["route"]) == ("It is 408.", "graft", "graft")
    assert got.tokens == (len(local.engine.prompts[-1]), len("It is 408.") + 1)
    assert local.memory.using(f"default/{client.namespace}").stats().routes["graft"].grafted_tokens > 0
    answer = f"/kvmemory/answers/{client.headers['x-kvmemory-answer-id']}/approve"
    local.post(answer, params={"namespace": client.namespace}).raise_for_status()
    assert (client.ask("What is 17 * 24?").text, client.headers["x-kvmemory-route"]) == ("It is 408.", "replay")


def test_a_tool_loop(client, local):
    local.engine.replies[:] = ['Wait.<tool_call>{"name": "double", "arguments": {"n": 21}}</tool_call>', "It is done."]
    assert client.run("Twice 21?", [double]).text == "It is done."
    assert "42" in local.engine.prompt_text(-1) and "Wait." in local.engine.prompt_text(-1)


def test_the_token_limit_and_stop_words_hold(client, local):
    local.engine.replies[:] = ["One two three."] * 2
    cut = client.ask("Count.", max_tokens=3)
    assert cut.text == "One" and cut.reason in ("length", "max_tokens")
    assert (
        client.ask("Count.", **{"stop" if client.protocol == "openai" else "stop_sequences": [" three"]}).text
        == "One two"
    )


def test_it_lists_its_model(client):
    assert [model.id for model in client.sdk.models.list()] == [client.sdk.models.retrieve("any").id] == ["small"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "image_url"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content is 5"),
        ({"messages": [{"role": "user", "content": "long " * 3000}]}, "context"),
        ({"n": 2}, "n asks"),
        ({"max_tokens": 0}, "max_tokens is 0"),
        ({"tool_choice": {"type": "function", "function": {"name": "absent"}}}, "no such tool"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(local, fields, said):
    response = local.post(CHAT, json={"messages": [{"role": "user", "content": "Hi."}], **fields})
    assert response.status_code == 400 and said in response.json()["error"]["message"]
    assert "/v1/embeddings" in local.post("/v1/embeddings").json()["error"]["message"]


def test_a_client_that_hangs_up_stops_the_model(local, monkeypatch):
    stopped, (token,) = threading.Event(), local.engine.chat.encode_reply("a")[:1]

    def endless(*_, **__):
        try:
            while True:
                yield [token]
        finally:
            stopped.set()

    monkeypatch.setattr(local.engine, "generate", endless)
    with local.stream("POST", CHAT, json={"messages": [{"role": "user", "content": "Go on."}], "stream": True}):
        assert not stopped.is_set()
    assert stopped.wait(10)


def test_threads_on_a_real_engine_get_what_solve_gives_and_a_schema_holds(tiny, store):
    tasks = [f"What is {number} * 23?" for number in range(4)]
    with Memory(store, tiny, examples=1) as memory, served(memory) as http, ThreadPoolExecutor(4) as threads:

        def answer(task, **fields):
            response = http.post(CHAT, json={"messages": [{"role": "user", "content": task}], **fields})
            return response.json()["choices"][0]["message"]["content"]

        memory.deposit("What is 17 * 23?", "391", verifier=accept)
        expected = [memory.solve(task, max_new_tokens=8).text for task in tasks]
        assert list(threads.map(lambda task: answer(task, max_tokens=8), tasks)) == expected
        form = {"type": "json_schema", "json_schema": {"name": "word", "schema": {"enum": ["yes", "no"]}}}
        assert answer("Is it?", response_format=form).strip() in ('"yes"', '"no"')
