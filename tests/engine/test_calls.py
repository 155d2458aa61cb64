import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvmemory.text.tool_calls import Call, split_calls, surely_content

ADD = '{"name": "add", "arguments": {"a": 1}}'
SCHEMAS = {"add": None}
CALL = Call("add", {"a": 1})


@pytest.mark.parametrize(
    ("text", "content", "count"),
    [
        (f"<tool_call>{ADD}</tool_call>", "", 1),
        (f"Well.\n<tool_call>\n{ADD}\n</tool_call>\n<tool_call>\n{ADD}\n</tool_call>", "Well.", 2),
        (f"<tool_call>[{ADD}, {ADD}]</tool_call>", "", 2),
        (f"<tool_call>{ADD}", "", 1),
        (f"<tool_call>{ADD}</tool_call> It gave 5. <tool_call>{ADD}</tool_call>", "", 1),
        (f"[TOOL_CALLS] [{ADD}]", "", 1),
        ('{"name": "add", "parameters": {"a": 1}}', "", 1),
        ('{"name": "add", "arguments": "{\\"a\\": 1}"}', "", 1),
        (f"```json\n{ADD}\n```", "", 1),
    ],
)
def test_calls_are_found_as_models_write_them(text, content, count):
    assert split_calls(text, SCHEMAS) == (content, [CALL] * count)


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "Ann", "arguments": 3}',
        '{"name": "add"}',
        f"You could send {ADD}.",
        f"{ADD} is a call.",
        "[]",
        "[" * 10**5,
    ],
    ids=lambda text: text[:30],
)
def test_an_answer_is_not_taken_for_a_call(text):
    assert split_calls(text, SCHEMAS) == (text, [])


def test_a_closing_tag_or_a_line_break_inside_an_argument_is_text():
    (found,) = split_calls('<tool_call>{"name": "add", "arguments": {"a": "x\n</tool_call>"}}</tool_call>', {})[1]
    assert found == Call("add", {"a": "x\n</tool_call>"})


@pytest.mark.parametrize(
    "body",
    [
        "",
        "add(1)",
        "[1]",
        '{"arguments": {}}',
        '{"name": "add", "a": 1}',
        '{"name": "add", "arguments": [1]}',
        '{"name": "add", "arguments": {"a": NaN}}',
        '{"name": "add", "arguments": {"a": 1e999}}',
        '{"name": "add", "arguments": {"a": "\\ud800"}}',
    ],
)
def test_a_broken_call_says_what_is_wrong(body):
    (found,) = split_calls(f"<tool_call>{body}</tool_call>", SCHEMAS)[1]
    assert found.error


@given(
    st.lists(
        st.sampled_from([ADD, "<tool_call>", "</tool_call>", "```", " ", "\n", "a", "<", "[", "[TOOL_CALLS]"]),
        max_size=8,
    ).map("".join)
)
def test_what_is_streamed_early_begins_the_final_content(text):
    content, _ = split_calls(text, SCHEMAS)
    assert all(content.startswith(surely_content(text[:end])) for end in range(len(text) + 1))
