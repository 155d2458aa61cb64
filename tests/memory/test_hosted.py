"""A model behind an OpenAI-compatible endpoint."""

import json
import logging
import sys
import traceback

import openai
import pytest
from endpoint import completion
from kvmemory.adapters.agent import Agent
from support import SMOLLM, accept, python, turns

from kvmemory import InputError, Memory, ModelError, Verdict, pure

KEY = "sk-test-0123456789abcdef"


@pytest.fixture
def hosted(store, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")
    with Memory(store, "far-away", base_url=endpoint.url) as memory:
        yield memory


def test_the_example_is_sent_as_text_and_a_replay_sends_nothing(hosted, endpoint):
    hosted.deposit("What is 17 * 23?", "391", verifier=accept, system="Be brief.")
    endpoint.replies = [completion("144")]
    first, again = (hosted.solve("What is 12 * 12?", verifier=accept, system="Be brief.") for _ in range(2))
    (request,) = endpoint.requests
    assert request["messages"] == [
        {"role": "system", "content": "Be brief."},
        *turns("What is 17 * 23?", "391", "What is 12 * 12?"),
    ]
    assert (first.route, first.logits_sha256, again.route, endpoint.keys) == ("text", None, "replay", [f"Bearer {KEY}"])
    assert (first.usage.grafted_tokens, first.usage.prefilled_tokens, first.usage.generated_tokens) == (0, 20, 5)
    assert hosted.stats().routes["text"].calls == 1


def test_a_retry_samples_with_the_feedback(hosted, endpoint):
    endpoint.replies = [completion("400"), completion("391")]
    hosted.solve("17 * 23?", verifier=lambda task, text: text == "391" or Verdict("fail", "secret", "Too high."))
    assert endpoint.requests[1]["messages"] == turns("17 * 23?", "400", "Too high.")
    assert [each["temperature"] for each in endpoint.requests] == [0, 0.7]


def test_tool_calls_make_the_round_trip(hosted, endpoint):
    @pure
    def add(a: int, b: int) -> int:
        return a + b

    def calling(arguments):
        call = {"id": "x", "type": "function", "function": {"name": "add", "arguments": arguments}}
        return completion(None, "tool_calls", tool_calls=[call])

    endpoint.replies = [calling('{"a": 1,'), calling('{"a": 1, "b": 2}'), completion("3")]
    result = Agent(hosted, tools=[add], verifier=accept).run("1 + 2?")
    *_, asked, answered = endpoint.requests[-1]["messages"]
    assert json.loads(asked["tool_calls"][0]["function"]["arguments"]) == {"a": 1, "b": 2}
    assert answered == {"role": "tool", "content": "3", "tool_call_id": asked["tool_calls"][0]["id"]}
    assert result.steps[0].failed and result.entry_id


def test_rate_limits_and_server_errors_are_retried_by_the_client(hosted, endpoint):
    endpoint.replies = [(429, {}), (503, {}), completion("391")]
    assert hosted.solve("17 * 23?").text == "391"


def test_a_model_that_refuses_a_setting_is_asked_without_it(hosted, endpoint):
    endpoint.replies = [
        (400, {"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens' instead."}}),
        (400, {"error": {"message": "'temperature' does not support 0 with this model."}}),
        completion("391"),
    ]
    assert hosted.solve("17 * 23?").text == "391"
    assert endpoint.requests[-1].keys() == {"model", "messages", "max_completion_tokens"}


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([(429, {})] * 3, "429.*Wait"),
        ([(401, {"error": {"message": f"Incorrect key: {KEY}"}})], "401.*OPENAI_API_KEY"),
        ([(404, {})], "404.*name"),
        ([(200, '{"choices": [')], "cannot be read"),
        ([(200, {"choices": []})], "no chat completion"),
        ([(200, {"error": "x" * 5 + KEY + "y" * 90})], "no chat completion"),
        ([completion(7)], "no chat completion"),
    ],
)
def test_a_failure_is_reported_without_the_key_and_nothing_is_deposited(
    hosted, endpoint, store, caplog, replies, message
):
    endpoint.replies = list(replies)
    with caplog.at_level(logging.DEBUG, "kvmemory"), pytest.raises(ModelError, match=message) as raised:
        hosted.solve("17 * 23?", verifier=accept)
    assert list(hosted.entries()) == [] and endpoint.replies == []
    assert KEY[:12] not in "".join(traceback.format_exception(raised.value)) + caplog.text


@pytest.mark.parametrize(
    "reply", [completion(None), completion(" "), completion("39", "length"), completion("39", "content_filter")]
)
def test_an_empty_or_unfinished_reply_decides_nothing(hosted, endpoint, reply):
    endpoint.replies = [reply] * 3
    result = hosted.solve("17 * 23?", verifier=accept)
    assert (result.verdict.status, result.entry_id, len(endpoint.requests)) == ("undecided", None, 3)


def test_a_client_of_ones_own_sets_the_time_out(store, endpoint):
    endpoint.replies = [None]
    client = openai.OpenAI(base_url=endpoint.url, api_key=KEY, timeout=0.2, max_retries=0)
    with pytest.raises(ModelError, match="timed out"):
        Memory(store, "far-away", client=client).solve("17 * 23?")


def test_no_key_reaches_the_store_or_a_receipt_and_no_engine_is_loaded(store, endpoint):
    endpoint.replies = [completion("391")]
    code = """
import sys, kvmemory
with kvmemory.Memory(sys.argv[1], "far-away", base_url=sys.argv[2]) as memory:
    result = memory.solve("17 * 23?", verifier=lambda task, text: True)
print(result.receipt, bool(result.entry_id), {"torch", "numba", "tokenizers"} & sys.modules.keys())
"""
    printed = python(code, store, endpoint.url, env={"OPENAI_API_KEY": KEY})
    assert printed.endswith("True set()") and KEY not in printed
    assert not any(KEY.encode() in each.read_bytes() for each in store.rglob("*") if each.is_file())


def test_a_missing_client_names_the_install_command(hosted, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(ModelError, match=r'pip install -e ".\[openai\]"'):
        hosted.solve("17 * 23?")


@pytest.mark.parametrize(
    ("model", "url", "message"), [(None, "http://localhost/v1", "name"), ("a", "localhost:1", "URL")]
)
def test_a_hosted_model_needs_a_name_and_a_url(store, model, url, message):
    with pytest.raises(InputError, match=message):
        Memory(store, model, base_url=url)


@pytest.mark.real_model
def test_against_a_real_server(store, served):
    task = "How many divisors does {} have?"
    with Memory(store, SMOLLM, base_url=served) as memory:
        memory.deposit(task.format(360), "n = 360\nprint(sum(n % d == 0 for d in range(1, n + 1)))", verifier=accept)
        first, again = (memory.solve(task.format(5040), verifier=lambda _, text: "n = 5040" in text) for _ in range(2))
        assert (first.route, again.route) == ("text", "replay") and first.usage.generated_tokens > 10
        assert (
            memory.solve("Tell a story.", verifier=accept, max_new_tokens=3, attempts=1).verdict.status == "undecided"
        )
