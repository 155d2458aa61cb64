"""A hosted model's text arrives as it is written."""

import threading

import pytest
from kvmemory.adapters.agent import Agent
from provider import Say, provider

from kvmemory import Memory, ModelError, pure


@pure
def double(n: int) -> int:
    """Doubles."""
    return 2 * n


@pytest.fixture
def upstream():
    with provider() as server:
        yield server


@pytest.fixture
def hosted(store, upstream):
    with Memory(store, "far-away", base_url=upstream.url, review=True) as memory:
        yield memory


def test_the_first_word_comes_before_the_rest_is_written(hosted, upstream):
    upstream.replies += [say := Say("Early late", held=threading.Event())]
    stream = Agent(hosted).stream("Hello?")
    assert next(stream) == "Early"
    say.held.set()
    rest, result = stream
    assert (rest, result.text, result.usage.generated_tokens) == (" late", "Early late", 5)


def test_closing_the_stream_hangs_up(hosted, upstream):
    upstream.replies += [say := Say("Early late", held=threading.Event())]
    stream = Agent(hosted).stream("Hello?")
    next(stream)
    stream.close()
    assert say.hung_up.wait(10)


@pytest.mark.parametrize("first", [Say(calls=[("double", {"n": 21})]), '{"name": "double", "arguments": {"n": 21}}'])
def test_a_call_is_made_and_not_shown(hosted, upstream, first):
    upstream.replies += [first, "It is 42."]
    *events, result = Agent(hosted, tools=[double]).stream("Twice 21?")
    assert "".join(event for event in events if isinstance(event, str)) == result.text == "It is 42."
    assert upstream.requests[1]["messages"][-1]["content"] == "42"


def test_what_is_to_be_verified_is_not_streamed(hosted, upstream):
    upstream.replies += ["It is 41.", "It is 42."]
    events = Agent(hosted, verifier=lambda task, text: "42" in text).stream("Twice 21?")
    assert [event for event in events if isinstance(event, str)] == ["It is 42."]
    assert not any("stream" in request for request in upstream.requests)


def test_a_stream_that_breaks_off_is_not_kept(hosted, upstream):
    upstream.replies += [
        Say("Early late", breaks_with=""),
        Say("Early late", breaks_with='data: {"error": "Down."}\n\n'),
    ]
    *_, result = Agent(hosted).stream("Hello?")
    assert "stream_ended" in result.reason and not hosted.pending()
    with pytest.raises(ModelError):
        list(Agent(hosted).stream("Hello?"))


def test_an_endpoint_that_refuses_or_ignores_streaming_still_answers(hosted, upstream):
    refusals = [(400, {"error": {"message": f"{name} is not supported."}}) for name in ("stream_options", "stream")]
    upstream.replies += [(200, Say("Whole.").openai()[0]), *refusals, "Whole."]
    assert [next(Agent(hosted).stream("Hello?")) for _ in range(2)] == ["Whole."] * 2
    assert [len(request.keys() & {"stream", "stream_options"}) for request in upstream.requests] == [2, 2, 1, 0]
