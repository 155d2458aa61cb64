"""A model behind an OpenAI-compatible endpoint."""

import json
import logging
import sys
import traceback
from types import SimpleNamespace

import openai
import pytest
from endpoint import completion, refusal
from kvmemory.adapters.agent import Agent
from support import SMOLLM, accept, python, snapshot, turns
from ways import ask

from kvmemory import InputError, Memory, ModelError, Verdict, pure
from kvmemory.domain.errors import PromptRefused
from kvmemory.models.endpoint import Endpoint

KEY = "sk-test-0123456789abcdef"
TOKEN_LIMIT = refusal("Could not finish the message because max_tokens or model output limit was reached.")
TOO_LONG = refusal("This model's maximum context length is 4096 tokens.")
CALL = {"id": "own-id", "type": "function", "function": {"name": "double", "arguments": '{"n": 2}'}}


@pure
def double(n: int) -> int:
    """Doubles."""
    return 2 * n


@pytest.fixture
def hosted(store, endpoint, monkeypatch):
    monkeypatch.setenv("KVMEMORY_API_KEY", KEY + "\n")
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
        ([(401, {"error": {"message": f"Incorrect key: {KEY}"}})], "401.*KVMEMORY_API_KEY"),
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
    "reply",
    [completion(None), completion(" "), completion("39", refusal="No."), TOKEN_LIMIT]
    + [completion("39", reason) for reason in ("length", "content_filter", "abort", "model_length", "brand_new")],
)
def test_an_empty_or_unfinished_reply_decides_nothing(hosted, endpoint, reply):
    endpoint.replies = [reply] * 3
    result = hosted.solve("17 * 23?", verifier=accept)
    assert (result.verdict.status, result.entry_id, len(endpoint.requests)) == ("undecided", None, 3)


def test_without_a_verifier_a_token_limit_is_raised(hosted, endpoint):
    endpoint.replies = [TOKEN_LIMIT]
    with pytest.raises(ModelError, match="Raise max_new_tokens"):
        hosted.solve("17 * 23?")


def test_a_stop_word_that_vllm_names_is_no_reason(hosted, endpoint):
    endpoint.replies = [completion("391")]
    endpoint.replies[0][1]["choices"][0]["stop_reason"] = 128009
    assert hosted.solve("17 * 23?", verifier=accept).entry_id


def test_a_reply_for_which_the_endpoint_searched_is_not_stored(hosted, endpoint):
    endpoint.replies = [completion("100", annotations=[{"type": "url_citation", "url_citation": {"url": "a"}}])]
    result = hosted.solve("The price now?", verifier=accept)
    assert result.verdict and result.entry_id is None


@pytest.mark.parametrize(
    "refused", [TOO_LONG, refusal("A call has no signature."), completion("1", "model_context_window_exceeded")]
)
def test_a_prompt_that_is_refused_goes_again_without_its_example(hosted, endpoint, refused):
    hosted.deposit("What is 17 * 23?", "391", verifier=accept)
    endpoint.replies = [refused, completion("144")]
    result = hosted.solve("What is 12 * 12?")
    assert (result.text, result.route) == ("144", "cold") and "is left out" in result.reason
    assert [len(request["messages"]) for request in endpoint.requests] == [3, 1]


def test_feedback_that_does_not_fit_is_left_out_and_a_task_that_does_not_is_refused(hosted, endpoint):
    endpoint.replies = [completion("400"), TOO_LONG, completion("391"), TOO_LONG]
    assert hosted.solve("17 * 23?", verifier=lambda task, text: text == "391").verdict
    with pytest.raises(PromptRefused):
        hosted.solve("Something long.")


@pytest.mark.parametrize("way", ["solve", "agent", "middleware-own", "langchain-own", "llamaindex-own"])
def test_a_providers_fields_go_back_with_their_call_and_into_no_entry(way, hosted, endpoint, store):
    signed = {**CALL, "extra_content": {"google": {"thought_signature": "c2ln"}}}
    endpoint.replies = [completion(None, "tool_calls", tool_calls=[signed], reasoning_content="Hm."), completion("4")]
    if way == "solve":
        (call,) = json.loads(json.dumps(hosted.solve("Twice 2?", tools=[double]).tool_calls))
        work = {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call["id"], "content": "4"}
        with Memory(store, "far-away", base_url=endpoint.url) as other:
            result = other.solve([*turns("Twice 2?"), *work], tools=[double], verifier=accept)
    else:
        result = ask(way, hosted, "Twice 2?", tools=[double], verifier=accept, mode="stream")
    _, said, answered = endpoint.requests[1]["messages"]
    assert (said["tool_calls"], said["reasoning_content"], answered["tool_call_id"]) == ([signed], "Hm.", "own-id")
    assert result.entry_id and "c2ln" not in str(snapshot(store)) + str(result.receipt)


def test_a_field_that_the_endpoint_does_not_take_back_is_left_out(hosted, endpoint):
    endpoint.replies = [
        completion(None, "tool_calls", tool_calls=[CALL], reasoning="Hm."),
        refusal("property 'reasoning' is unsupported"),
        completion("4"),
    ]
    assert Agent(hosted, tools=[double]).run("Twice 2?").text == "4"
    assert "reasoning" not in endpoint.requests[-1]["messages"][1]


def test_json_mode_is_sent_as_such_and_stands_in_for_a_schema_that_is_refused(hosted, endpoint):
    from kvmemory.adapters.langchain import ChatKVMemory

    model, schema = ChatKVMemory(memory=hosted), {"title": "Sum", "type": "object", "properties": {"value": {}}}
    endpoint.replies = [completion("{}"), refusal("This response_format type is unavailable now"), completion("{}")]
    model.invoke("1 + 2?", response_format={"type": "json_object"})
    model.with_structured_output(schema).invoke("1 + 2?")
    kinds = [request["response_format"]["type"] for request in endpoint.requests]
    assert kinds == ["json_object", "json_schema", "json_object"]
    assert "JSON" in str(endpoint.requests[0]["messages"]) and "value" in str(endpoint.requests[2]["messages"])


def test_half_an_emoji_in_a_call_or_a_reply_is_no_error(hosted, endpoint):
    @pure
    def echo(text: str) -> str:
        return text

    call = {**CALL, "function": {"name": "echo", "arguments": json.dumps({"text": "\ud83d"})}}
    endpoint.replies = [completion("\ud83d", "tool_calls", tool_calls=[call]), completion("Half \ud83d")]
    result = Agent(hosted, tools=[echo], verifier=accept).run("Echo.")
    assert (result.text, result.steps[0].failed, result.entry_id) == ("Half \ud83d", False, None)


@pytest.mark.parametrize("is_named", [False, True])
def test_openais_account_goes_only_to_the_host_that_is_named_for_it(store, endpoint, monkeypatch, is_named):
    for name in "API_KEY", "ORG_ID", "PROJECT_ID":
        monkeypatch.setenv(f"OPENAI_{name}", "account")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "admin")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: account")
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url + "/other" if is_named else "http://127.0.0.1:1/v1")
    endpoint.replies = [refusal("No.", 401)]
    with pytest.raises(ModelError, match="Set OPENAI_API_KEY" if is_named else "Set KVMEMORY_API_KEY"):
        Memory(store, "far-away", base_url=endpoint.url).solve("17 * 23?")
    assert endpoint.headers[0].count("account") == 4 * is_named and "admin" not in endpoint.headers[0]


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", "openai"),
        ("https://EU.api.openai.com:443/v1", "openai"),
        ("http://api.openai.com/v1", "other"),
        ("https://api.openai.com:8443/v1", "other"),
        ("https://api.openai.com.example/v1", "other"),
        ("https://api.openai.com@host.example/v1", "other"),
    ],
)
def test_which_key_a_client_is_made_with(monkeypatch, url, key):
    monkeypatch.setenv("OPENAI_API_KEY", "openai")
    monkeypatch.setenv("KVMEMORY_API_KEY", "other")
    monkeypatch.setattr(openai, "OpenAI", lambda **given: SimpleNamespace(**given))
    assert Endpoint("m", url, None).connect().api_key == key
    assert Endpoint("m", url, None, "given").connect().api_key == "given"
    assert Endpoint("m", url, None, variable="KVMEMORY_TEACHER_API_KEY").connect().api_key != "other"


@pytest.mark.parametrize("key", ["x", "length"])
def test_a_short_key_does_not_change_an_errors_type(hosted, endpoint, monkeypatch, key):
    monkeypatch.setenv("KVMEMORY_API_KEY", key)
    endpoint.replies = [TOO_LONG]
    with pytest.raises(PromptRefused, match="maximum context"):
        hosted.solve("17 * 23?")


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
    printed = python(code, store, endpoint.url, env={"KVMEMORY_API_KEY": KEY})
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
