"""Tool calls and thinking, as each family of models spells them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import STOP, Scripted, turns
from templates import GEMMA, MARKERS, TEMPLATES, TOKENS, engine_with

from kvmemory import Memory
from kvmemory.domain.causes import Why
from kvmemory.domain.request import Request
from kvmemory.models.generation import generate
from kvmemory.models.protocol import Ask
from kvmemory.text.thinking import without_thought
from kvmemory.text.tool_calls import Call, split_calls, surely_content

PROPERTIES = {"title": {"type": "string"}, "year": {"type": "integer"}}
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object", "properties": PROPERTIES}}}]
ARGUMENTS = '{"title": "1984", "year": 1949}'
XML = "<function=look>\n<parameter=title>\n1984\n</parameter>\n<parameter=year>\n1949\n</parameter>\n</function>"
SPELLINGS = {
    "llama 3": f'<|python_tag|>{{"name": "look", "parameters": {ARGUMENTS}}}',
    "llama 3, in a tag": f"<function=look>{ARGUMENTS}</function>",
    "mistral nemo": f'[TOOL_CALLS][{{"name": "look", "arguments": {ARGUMENTS}, "id": "a1b2c3d4e"}}]',
    "mistral small": f"[TOOL_CALLS]look[CALL_ID]a1b2c3d4e[ARGS]{ARGUMENTS}",
    "ministral": f"[TOOL_CALLS]look[ARGS]{ARGUMENTS}",
    "qwen 3": f'<tool_call>\n{{"name": "look", "arguments": {ARGUMENTS}}}\n</tool_call>',
    "qwen 3.5": f"<tool_call>\n{XML}\n</tool_call>",
    "qwen 3 coder, without its tag": XML,
}
GEMMA_CALL = '<|tool_call>call:look{title:<|"|>1984<|"|>,year:1949}<tool_call|>'


class ByToken(Scripted):
    def generate(self, *arguments, **options):
        for token in next(super().generate(*arguments, **options)):
            yield [token]
            if token in self.chat.stop_tokens:
                return


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    return engine_with(TEMPLATES["results in the turn"], tmp_path_factory.mktemp("gemma"))


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    return engine_with(TEMPLATES["steady"], tmp_path_factory.mktemp("steady"))


@pytest.fixture(scope="module")
def opening(tmp_path_factory):
    return engine_with(TEMPLATES["opens the thought"], tmp_path_factory.mktemp("opening"))


@pytest.mark.parametrize("family", SPELLINGS)
def test_calls_after_a_sentence_are_calls(store, steady, family):
    reply = f"<think>Not {SPELLINGS[family]} yet.</think>\n\nI will look.\n" + "\n".join([SPELLINGS[family]] * 2)
    with Memory(store, Scripted(steady, reply)) as memory:
        result = memory.solve("Find it.", tools=TOOLS)
    assert result.text == "I will look."
    assert [call["function"] for call in result.tool_calls] == [
        {"name": "look", "arguments": json.loads(ARGUMENTS)}
    ] * 2
    assert steady.chat.decode(steady.chat.encode_reply("a<|python_tag|>[TOOL_CALLS]b")) == "ab"


@pytest.mark.parametrize(
    ("engine", "reply"),
    [
        ("steady", "<think>\nIs it 5?\n</think>\n\n4"),
        ("steady", "[THINK]5?[/THINK]4"),
        ("opening", "5?\n</think>\n\n4"),
        ("gemma", "<|channel>thought\n5?\n<channel|>4"),
        ("gemma", "4<|channel>thought\n<channel|><channel|>"),
    ],
)
def test_a_thought_is_neither_verified_nor_shown_nor_stored(request, store, engine, reply):
    seen = []
    with Memory(store, Scripted(request.getfixturevalue(engine), reply)) as memory:
        result = memory.solve("Add 2 and 2.", verifier=lambda task, text: not seen.append(text))
        assert (result.text, seen, memory.recall("Add 2 and 2.").answer) == ("4", ["4"], "4")


def test_a_thought_that_is_cut_off_is_no_answer(store, opening):
    with Memory(store, Scripted(opening, "The answer is 4, or is it?</think>4")) as memory:
        result = memory.solve("Add 2 and 2.", verifier=lambda task, text: True, attempts=1, max_new_tokens=20)
    assert (result.text, result.entry_id) == ("", None)
    assert str(Why.TOKEN_LIMIT(limit=20)) in result.reason + result.verdict.reason


@pytest.mark.parametrize("family", SPELLINGS)
def test_a_stream_shows_neither_thought_nor_call_and_a_thought_meets_no_stop_word(steady, family):
    request = replace(Request.of("default", "Find it.", None, TOOLS, None), form={"stop": ["Stop"]})
    ask = Ask(request=request, messages=request.messages, max_new_tokens=500, is_live=True)
    engine = ByToken(steady, f"[THINK]Stop.[/THINK]I will look. {SPELLINGS[family]}")
    assert "".join(generate(engine, None, steady.new_state(), ask)) == "I will look."


@pytest.mark.parametrize(
    ("before", "said"),
    [("<|channel>thought\nHm.<channel|>I will look.", "I will look."), ("<|channel>thought\nHm.", "")],
)
def test_gemmas_calls_end_where_it_awaits_their_results_and_its_next_step_goes_on_from_there(
    store, gemma, before, said
):
    written = f"{before}{GEMMA_CALL}<|tool_response>"
    engine = ByToken(gemma, f"{written}Made up.", "Shelf 3.")
    with Memory(store, engine) as memory:
        step = memory.solve("Find it.", tools=TOOLS)
        (call,) = step.tool_calls
        assert (step.text, call["function"]) == (said, {"name": "look", "arguments": json.loads(ARGUMENTS)})
        messages = [
            *turns("Find it."),
            {"role": "assistant", "content": step.text, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "3"},
        ]
        memory.solve(messages, tools=TOOLS)
    result = gemma.chat.encode_reply("3<tool_response|>")
    assert engine.prompts[1] == engine.prompts[0] + gemma.chat.encode_reply(written) + result
    assert gemma.chat.encode(messages, TOOLS)[-2:] == result  # Where another worker takes that step.


def test_a_stream_shows_neither_gemmas_thoughts_nor_its_calls(gemma):
    request = Request.of("default", "Find it.", None, TOOLS, None)
    ask = Ask(request=request, messages=request.messages, max_new_tokens=500, is_live=True)
    state = gemma.new_state()
    gemma.forward(gemma.chat.encode_reply("<|channel>thought\n"), state)
    engine = ByToken(gemma, f"Hm.<channel|>I will<|channel>thought\nWill I?<channel|> look. {GEMMA_CALL}")
    assert "".join(generate(engine, None, state, ask)) == "I will look."


def test_a_user_cannot_spell_gemmas_markers(gemma):
    markers = set(gemma.chat.encode_reply("".join(GEMMA)))
    assert len(markers) == len(GEMMA)
    assert not markers & set(gemma.chat.encode(turns("".join(GEMMA)), reply=False))


def test_a_user_cannot_open_a_thought(steady, opening):
    assert steady.chat.open_thought(steady.chat.encode(turns("<think>"))) == ""
    assert opening.chat.open_thought(opening.chat.encode(turns("Hi"))) == "<think>"


def guided(chat, wanted, tools=(), opened=""):
    """What a model writes that would like to write `wanted`, and whose answer must be "yes"."""
    guide = chat.guide([tool["function"] for tool in tools], {"const": "yes"}, False, opened)
    wishes, written = iter(chat.encode_reply(wanted)), []
    while STOP not in written:
        logits = np.zeros(len(TOKENS + GEMMA), np.float32)
        logits[next(wishes, STOP)] = 1
        written.append(guide.choose(logits, None, 0))
    return chat.decode(written, GEMMA + MARKERS)


@pytest.mark.parametrize(
    ("engine", "opened", "wanted"),
    [
        ("steady", "", "<think>Hm.</think>\n\nNo"),
        ("steady", "<think>", "Hm.</think>\n\nNo"),
        ("gemma", "", "<|channel>thought\nHm.<channel|>No"),
    ],
)
def test_a_schema_binds_the_answer_and_not_the_thought(request, engine, opened, wanted):
    assert guided(request.getfixturevalue(engine).chat, wanted, opened=opened) == wanted.replace("No", '"yes"')


@pytest.mark.parametrize("call", [SPELLINGS["llama 3"], SPELLINGS["ministral"], GEMMA_CALL])
def test_a_schema_lets_a_model_call_in_its_own_spelling(gemma, call):
    assert guided(gemma.chat, call, TOOLS) == call
    assert guided(gemma.chat, call) == '"yes"'
    assert guided(gemma.chat, f'"yes"{call}', TOOLS) == '"yes"'


PARTS = ["<think>", "</think>", "[THINK]", "[/THINK]", "<thi", "nk>", "</", "think>", "\n", " ", "a"]


@given(st.lists(st.sampled_from(PARTS), max_size=9), st.sampled_from(["", "<think>"]))
def test_a_stream_loses_the_same_thought_as_the_whole_reply(pieces, opened):
    text = opened + "".join(pieces)
    expected = text
    for start, end in ("<think>", "</think>"), ("[THINK]", "[/THINK]"):
        if text.lstrip().startswith(start):
            expected = text.partition(end)[2].lstrip("\n")
    for cut in pieces, ["".join(pieces)], list("".join(pieces)):
        assert "".join(without_thought(cut, opened)) == expected


TEXTS = st.lists(st.sampled_from(["7", "True", "null", '"', "\n", " ", "[]", "</parameter>x", "<tool_call>", "é"])).map(
    "".join
)
VALUES = {
    "string": TEXTS,
    "integer": st.integers(),
    "number": st.floats(allow_nan=False, allow_infinity=False),
    "boolean": st.booleans(),
    "null": st.none(),
    "array": st.lists(TEXTS, max_size=2),
    "object": st.dictionaries(TEXTS, st.booleans(), max_size=2),
}


@given(st.fixed_dictionaries({}, optional=VALUES))
def test_xml_parameters_come_back_with_the_types_of_their_schema(arguments):
    shown = {name: json.dumps(value) if isinstance(value, list | dict) else value for name, value in arguments.items()}
    body = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in shown.items())
    text = f"So.\n<tool_call>\n<function=f>\n{body}</function>\n</tool_call>"
    schemas = {"f": {"properties": {name: {"anyOf": [{"type": name}]} for name in VALUES}}}
    content, (call,) = split_calls(text, schemas)
    assert (content, call.error, json.dumps(call.arguments)) == ("So.", "", json.dumps(arguments))
    assert all(content.startswith(surely_content(text[:end])) for end in range(40))


KEYS = st.sampled_from(["a", "first name", "x-y", "filter[name]", "1", "é"])
NESTED = st.recursive(
    st.one_of(
        *(VALUES[name] for name in ("integer", "number", "boolean", "null")),
        st.lists(st.sampled_from([*'{}[],:"\\\n ', "None", "<tool_call|>", '<|"|>x']), max_size=4).map("".join),
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


def as_gemma(value, space):
    if isinstance(value, dict):
        return "{" + f",{space}".join(f"{key}:{space}{as_gemma(item, space)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + f",{space}".join(as_gemma(item, space) for item in value) + "]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else "None" if value is None else json.dumps(value)


@given(st.dictionaries(KEYS, NESTED, max_size=3), st.sampled_from(["", " "]))
def test_gemmas_arguments_come_back_as_they_were_and_a_part_of_them_is_a_broken_call(arguments, space):
    call = f"<|tool_call>call:my.f{as_gemma(arguments, space)}"
    content, calls = split_calls(f"So.{call}<tool_call|>{call}<tool_call|>", {})
    assert content == "So."
    assert [(found.name, json.dumps(found.arguments)) for found in calls] == [("my.f", json.dumps(arguments))] * 2
    for end in range(len(call)):
        assert all(found.error for found in split_calls(call[:end], {})[1]) and not surely_content(call[:end])


@pytest.mark.parametrize(
    "text",
    [
        XML[:-5],
        XML[:30],
        "[TOOL_CALLS]look[ARGS]{",
        "[TOOL_CALLS]look[ARGS][1]",
        "<function=look>{'a'}</function>",
        *(f"<|tool_call>call:look{rest}" for rest in ("{a:b}", "{a:1 b:2}", "{a:NaN}", "[1]", "{a:" + "[" * 5000)),
    ],
    ids=lambda text: text[:40],
)
def test_a_broken_call_names_its_tool(text):
    content, (call,) = split_calls(text, {"look": None})
    assert (content, call.name) == ("", "look") and call.error


def test_an_answer_may_mention_the_xml_of_a_tool_that_it_does_not_have():
    assert split_calls(XML, {"other": None}) == (XML, [])
    assert split_calls(XML, {"look": None}) == ("", [Call("look", {"title": 1984, "year": 1949})])
