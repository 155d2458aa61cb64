"""The official clients against the server as a proxy."""

import json
import shutil
import subprocess
from pathlib import Path

import anthropic
import openai
import pydantic
import pytest
from provider import UNKNOWN, Say
from served import OPERATORS
from support import ROOT

NODE_MODULES = ROOT / ".venv" / "node" / "node_modules"
PRICES = {"SKU-101": 5, "SKU-202": 7, "SKU-303": 11, "SKU-404": 13}


def double(n: int):
    return 2 * n


def price_of(sku: str):
    return PRICES[sku]


def delete(sku: str):
    return "done"


class Sum(pydantic.BaseModel):
    total: int


def test_a_certified_answer_is_replayed_and_is_an_example_for_the_next(client, upstream):
    upstream.replies += ["It is 391.", "It is 408."]
    first = client.ask("What is 17 * 23?", system="Be brief.", choices={"expected": 391})
    assert (first.text, first.tokens) == ("It is 391.", (30, 5))
    assert (client.headers["x-kvmemory-route"], client.headers["x-kvmemory-verdict"]) == ("cold", "pass")
    assert client.headers["x-kvmemory-answer-id"] == client.facts["answer_id"]

    again = client.ask("What is 17 * 23?", system="Be brief.")
    assert (again.text, again.reason, again.tokens) == (first.text, first.reason, (0, 0))
    assert (client.headers["x-kvmemory-route"], len(upstream.requests)) == ("replay", 1)

    assert client.ask("What is 17 * 24?", system="Be brief.").text == "It is 408."
    assert client.headers["x-kvmemory-route"] == client.facts["route"] == "text"
    sent = upstream.requests[1]
    assert [message["role"] for message in sent["messages"][-3:]] == ["user", "assistant", "user"]
    assert "It is 391." in str(sent["messages"][-2]) and "Be brief." in str(sent)


def test_a_rejected_attempt_never_reaches_the_client(client, upstream):
    upstream.replies += ["It is 400.", "It is 391."]
    got = client.ask("What is 17 * 23?", choices={"expected": "391"})
    assert (got.text, got.tokens) == ("It is 391.", (30, 5))
    assert (client.facts["model_calls"], client.facts["generated_tokens"]) == (2, 10)
    assert "It is 400." in str(upstream.requests[1]["messages"][1])


def test_a_cut_off_reply_is_passed_on_and_not_kept(client, upstream, proxy):
    upstream.replies += [Say("It is 391", is_cut_off=True)]
    assert client.ask("What is 17 * 23?").reason in ("length", "max_tokens")
    assert proxy.get("/kvmemory/pending").json() == []


def test_a_tool_loop_replays_only_if_its_tools_change_nothing(client, upstream):
    calls = ("double", {"n": 2}), ("double", {"n": 3})
    upstream.replies += [Say(calls=calls), "The answer is 10."]
    assert client.run("Twice 2 plus twice 3?", [double], choices={"expected": 10}).text == "The answer is 10."
    assert client.run("Twice 2 plus twice 3?", [double]).text == "The answer is 10."
    assert (client.facts["route"], len(upstream.requests)) == ("replay", 2)

    upstream.replies += [Say(calls=[("delete", {"sku": "SKU-101"})]), "The answer is 1."] * 2
    for _ in range(2):
        client.run("Delete SKU-101. How many went?", [delete], choices={"expected": 1})
        assert client.facts["entry_id"] and client.facts["route"] != "replay"
    assert not upstream.replies


def test_an_example_with_tool_calls_is_sent_in_the_protocols_form(client, upstream):
    upstream.replies += [Say(calls=[("double", {"n": 2}), ("double", {"n": 3})]), "The answer is 10."]
    client.run("Twice 2 plus twice 3?", [double], choices={"expected": 10})
    upstream.replies += [Say(calls=[("double", {"n": 4}), ("double", {"n": 5})]), "The answer is 18."]
    client.run("Twice 4 plus twice 5?", [double])
    sent = upstream.requests[-1]["messages"]
    if client.protocol == "openai":
        assert [message["role"][0] for message in sent] == list("uattauatt")
        assert json.loads(sent[1]["tool_calls"][0]["function"]["arguments"]) == {"n": 2}
    else:
        assert [message["role"][0] for message in sent] == list("uauauau")
        for asked, answered in (sent[1], sent[2]), (sent[5], sent[6]):
            assert [block["id"] for block in asked["content"]] == [part["tool_use_id"] for part in answered["content"]]


def test_a_plan_has_the_client_make_its_calls_with_no_model(client, upstream):
    for sku in list(PRICES)[:3]:
        upstream.replies[:] = [Say(calls=[("price_of", {"sku": sku})]), f"The answer is {PRICES[sku]}."]
        client.run(f"What does {sku} cost?", [price_of], choices={"expected": PRICES[sku]})
    upstream.requests.clear()
    assert client.run("What does SKU-404 cost?", [price_of], choices={"expected": 13}).text == "The answer is 13."
    assert (client.headers["x-kvmemory-route"], upstream.requests) == ("family", [])


def test_an_approved_answer_is_replayed_until_it_is_rejected(client, upstream, proxy):
    upstream.replies += ["It is Paris.", "It is Lyon."]
    client.ask("Where is the office?")
    answer = f"/kvmemory/answers/{client.headers['x-kvmemory-answer-id']}"
    assert proxy.post(f"{answer}/approve", json={"by": "support"}).json()["status"] == "approved"
    assert (client.ask("Where is the office?").text, client.facts["route"]) == ("It is Paris.", "replay")
    assert proxy.post(f"/kvmemory/answers/{client.facts['answer_id']}/reject").json()["withheld"]
    assert client.ask("Where is the office?").text == "It is Lyon."


def test_structured_output_is_parsed_by_the_sdk_also_from_a_replay(client, upstream, proxy):
    def parsed():
        request = {"model": "far-away", "messages": [{"role": "user", "content": "Add 2 and 3."}]}
        if client.protocol == "anthropic":
            reply = client.sdk.messages.parse(**request, max_tokens=100, output_format=Sum)
            return reply.parsed_output, reply.kvmemory
        reply = client.sdk.chat.completions.parse(**request, response_format=Sum)
        return reply.choices[0].message.parsed, reply.kvmemory

    upstream.replies += ['{"total": 5}', "Five."]
    proxy.post(f"/kvmemory/answers/{parsed()[1]['answer_id']}/approve").raise_for_status()
    value, facts = parsed()
    assert (value, facts["route"]) == (Sum(total=5), "replay")
    assert client.ask("Add 2 and 3.").text == "Five."


def test_errors_are_the_sdks_own(client, upstream):
    sdk = openai if client.protocol == "openai" else anthropic
    upstream.replies += [(429, {"error": {"type": "rate_limit_error", "message": "Slow down."}, **UNKNOWN})]
    with pytest.raises(sdk.RateLimitError) as raised:
        client.ask("Hello?")
    assert raised.value.response.json()["novelty"] == UNKNOWN["novelty"]
    with pytest.raises(sdk.BadRequestError, match="ttl") as raised:
        client.ask("Hello?", choices={"ttl": -1})
    assert raised.value.type == "invalid_request_error"
    client.key = "not-a-key-of-this-server"
    with pytest.raises(sdk.AuthenticationError) as raised:
        client.ask("Hello?")
    assert raised.value.response.json().get("type") == ("error" if sdk is anthropic else None)


def test_langchain_runs_an_agent_and_streams_its_replay(proxy, upstream):
    from langchain.agents import create_agent
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        model="far-away",
        base_url=f"{proxy.base_url}/v1",
        api_key=OPERATORS,
        include_response_headers=True,
        extra_body={"kvmemory": {"namespace": "langchain", "expected": 42}},
    )
    agent = create_agent(model, [tool(double, description="Doubles.")])
    upstream.replies += [Say(calls=[("double", {"n": 21})]), "The answer is 42."]
    *_, result, answer = agent.invoke({"messages": [("user", "Twice 21?")]})["messages"]
    assert (result.content, answer.content) == ("42", "The answer is 42.")
    chunks = [chunk for chunk, _ in agent.stream({"messages": [("user", "Twice 21?")]}, stream_mode="messages")]
    assert "".join(chunk.content for chunk in chunks) == "The answer is 42."
    assert chunks[0].response_metadata["headers"]["x-kvmemory-route"] == "replay"


@pytest.mark.skipif(not (shutil.which("node") and NODE_MODULES.exists()), reason="`.ci/run` installs the SDK for Node")
def test_the_sdk_for_node_runs_its_tool_loop_and_streams_its_replay(proxy, upstream):
    upstream.replies += [Say(calls=[("double", {"n": 21})]), "The answer is 42.", "Hello there."]
    script = Path(__file__).with_name("tool_loop.cjs")
    command = ["node", script, NODE_MODULES / "openai", f"{proxy.base_url}/v1", OPERATORS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "doubled": [21],
        "answers": ["The answer is 42.", "The answer is 42."],
        "live": ["cold", "Hello there."],
        "refused": 404,
    }
