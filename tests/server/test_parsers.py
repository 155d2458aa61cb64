"""Properties of what reads requests and streams."""

import json
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvmemory import InputError
from kvmemory.models.chunks import Chunks
from kvmemory.server.anthropic_api import Anthropic
from kvmemory.server.bodies import read_json
from kvmemory.server.config import Config
from kvmemory.server.events import Event, EventReader
from kvmemory.server.openai_api import OpenAI
from kvmemory.server.question import read_question

leaves = st.none() | st.booleans() | st.integers() | st.text('a{["\n\r\u2028é', max_size=4)
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("k"), inner))

CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
SCHEMA = {"type": "object", "properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"description": "A number."}}}
TEXT = [{"type": "text", "text": "Hi."}]
REQUESTS = {
    OpenAI: {
        "messages": [
            {"role": "user", "content": TEXT, "name": "a"},
            {"role": "assistant", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "1", "content": "2"},
        ],
        "tools": [{"type": "function", "function": {"name": "f", "description": "F.", "parameters": SCHEMA}}],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        "stop": ["."],
        "max_tokens": 5,
    },
    Anthropic: {
        "system": TEXT,
        "messages": [
            {"role": "user", "content": "Hi."},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": TEXT}, *TEXT]},
        ],
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "f"},
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
        "stop_sequences": ["."],
    },
}


def cut(whole, places):
    ends = sorted({0, len(whole), *(place % (len(whole) + 1) for place in places)})
    return [whole[start:end] for start, end in pairwise(ends)]


def depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, inner), default=0) if isinstance(value, dict | list) else 0


def places_in(value):
    for name in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, name
        yield from places_in(value[name])


@given(st.lists(values, max_size=3), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.lists(st.integers(0, 200)))
def test_events_are_the_same_wherever_the_stream_is_cut(sent, line_end, places):
    events = [Event((b": a comment", *Event.of(value, "name").lines)) for value in sent]
    stream, reader = b"".join(map(bytes, events)).replace(b"\n", line_end), EventReader()
    read = [event for piece in [*cut(stream, places), b""] for event in reader.read(piece)]
    assert read == events and [event.value for event in read] == sent


@given(st.text("a é"), st.lists(st.text("{a}", min_size=1), max_size=3), st.lists(st.integers(0, 20)), st.booleans())
def test_chunks_join_to_the_whole_message(text, arguments, places, has_indexes):
    chunks = Chunks()
    deltas = [{"role": "assistant", "content": piece} for piece in cut(text, places)]
    for index, written in enumerate(arguments):
        place = {"index": index} if has_indexes else {}
        deltas.append({"content": None, "tool_calls": [{**place, "id": f"c{index}", "function": {"name": "f"}}]})
        deltas += [{"tool_calls": [{**place, "id": None, "function": {"arguments": p}}]} for p in cut(written, places)]
    for delta in deltas:
        chunks.add({"choices": [{"delta": delta, "finish_reason": None}]})
    calls = chunks.whole()["choices"][0]["message"]["tool_calls"]
    assert [call["function"] for call in calls] == [{"name": "f", "arguments": written} for written in arguments]
    assert chunks.text == text and not chunks.is_finished


@given(values, st.integers(1, 4))
def test_a_body_is_refused_exactly_if_it_nests_too_deep(value, nesting):
    body = {"field": value}
    if depth(body) <= nesting:
        assert read_json(json.dumps(body).encode(), nesting) == body
    else:
        with pytest.raises(InputError, match="levels deep"):
            read_json(json.dumps(body).encode(), nesting)


@pytest.mark.parametrize("protocol", REQUESTS)
@settings(max_examples=5)
@given(value=values)
def test_any_value_in_any_place_is_read_or_refused_by_name(protocol, value):
    body, config = json.loads(json.dumps(REQUESTS[protocol])), Config()
    assert read_question(protocol(), body, {}, config, keys_model=True).conversation.schema
    for holder, name in list(places_in(body)):
        for wrong in value, [value], {"k": value}:
            right, holder[name] = holder[name], wrong
            with suppress(InputError):
                read_question(protocol(), body, {}, config, keys_model=True)
            holder[name] = right
