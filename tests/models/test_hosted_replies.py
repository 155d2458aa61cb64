"""What an endpoint leaves in a reply's text: its model's thinking, and calls that it could not parse."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kvmemory.adapters.agent import Agent
from provider import Say, provider

from kvmemory import Memory
from kvmemory.text.thinking import answer_start, unopened_thought

UNOPENED = "Is it 5?\n</think>\n\nIt is 4."
THOUGHTS = ["<think>\nIs it 5?\n</think>\n\nIt is 4.", "\n[THINK]Is it 5?[/THINK]It is 4."]
MENTIONS = [
    "<think> is the tag.",
    "<think>",
    "<think> and </think> are the tags.",
    "Qwen writes <think>\nHm.\n</think>\n\nfirst.",
    "It ends with </think>\n\nThat is all.",
    "It ends so:\n```\nHm.\n</think>\n\n4\n```",
]


@pytest.fixture(scope="module")
def upstream():
    with provider() as server:
        yield server


@pytest.fixture
def hosted(store, upstream):
    with Memory(store, "far-away", base_url=upstream.url, review=True) as memory:
        yield memory


def streamed(hosted):
    *pieces, result = Agent(hosted).stream("Add 2 and 2.")
    return "".join(pieces), result.text


@pytest.mark.parametrize("reply", [*THOUGHTS, UNOPENED])
def test_a_thought_is_neither_verified_nor_shown_nor_stored(hosted, upstream, reply):
    upstream.replies += [reply]
    seen = []
    result = hosted.solve("Add 2 and 2.", verifier=lambda task, text: not seen.append(text))
    assert (result.text, seen, hosted.recall("Add 2 and 2.").answer) == ("It is 4.", ["It is 4."], "It is 4.")


def test_a_stream_leaves_out_a_thought_and_keeps_a_mention(hosted, upstream):
    upstream.replies += THOUGHTS + MENTIONS
    for answer in ["It is 4."] * len(THOUGHTS) + MENTIONS:
        assert streamed(hosted) == (answer, answer)


@pytest.mark.parametrize("is_cut_off", [True, False])
def test_a_thought_that_never_ends_is_no_answer(hosted, upstream, is_cut_off):
    upstream.replies += [Say("<think>\nIt is 4, or", is_cut_off=is_cut_off)]
    result = hosted.solve("Add 2 and 2.", verifier=lambda task, text: True, attempts=1)
    assert (result.text, result.entry_id) == ("", None)


def test_streams_wait_for_the_end_of_a_thought_while_the_endpoints_template_opens_one(hosted, upstream):
    upstream.replies += [UNOPENED, UNOPENED, Say("Is it", is_cut_off=True), "No thought.", "Early late"]
    assert streamed(hosted) == (UNOPENED, "It is 4.")
    assert streamed(hosted) == ("It is 4.", "It is 4.")
    assert streamed(hosted) == ("", "")
    assert streamed(hosted) == ("No thought.", "No thought.")
    assert list(Agent(hosted).stream("Hello?"))[:2] == ["Early", " late"]


def test_a_call_in_xml_gets_the_types_of_its_schema_and_one_in_a_thought_is_not_made(hosted, upstream):
    call = "<tool_call><function=look><parameter=title>{}</parameter></function></tool_call>"
    upstream.replies += [f"<think>\n{call.format('Emma')}?\n</think>\n\n{call.format(1984)}"]
    tool = {"name": "look", "parameters": {"type": "object", "properties": {"title": {"type": "string"}}}}
    result = hosted.solve("Find it.", tools=[{"type": "function", "function": tool}])
    assert (result.text, [call["function"]["arguments"] for call in result.tool_calls]) == ("", [{"title": "1984"}])


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["<think>", "</think>", "\n</think>\n\n", "[THINK]", "<", "```", "\n", " ", "a"])))
def test_the_start_that_a_stream_settles_on_is_that_of_the_whole_reply(parts):
    reply = "".join(parts[:8])
    begun = [reply[:end] for end in range(len(reply) + 1)]
    assert {answer_start(text, is_whole=False) for text in begun} <= {None, answer_start(reply, is_whole=True)}
    assert {unopened_thought(text) for text in begun} <= {0, unopened_thought(reply)}
