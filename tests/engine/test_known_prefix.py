"""A prompt that goes on from a known prefix has the ids that it has when all of it is encoded."""

from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import CONTROLS, turns
from templates import TEMPLATES
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers

from kvmemory.engine.chat import Chat

TEXTS = st.lists(st.sampled_from([*CONTROLS, "z", "a", "b", " ", "\n"]), max_size=5).map("".join)


def chat_with(template, strips=False):
    """Its first word is spelled unlike the others, and one of its tokens begins with a control token."""
    vocabulary = {piece: number for number, piece in enumerate(["?", "▁", "a", "b", "\n", "▁a", "ab", "\n\n"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a"), ("a", "b"), ("\n", "\n")], unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.add_special_tokens([AddedToken(text, lstrip=strips, rstrip=strips, special=True) for text in CONTROLS])
    tokenizer.add_tokens([AddedToken("<|im_end|>z", normalized=False)])
    return Chat(tokenizer, "", template, {}, [tokenizer.token_to_id("<|im_end|>")], begin=0)


RUN_TOGETHER = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"
CHATS = [chat_with(template, strips) for template in [*TEMPLATES.values(), RUN_TOGETHER] for strips in (False, True)]


@example("", "z ", "z")
@given(TEXTS, TEXTS, TEXTS)
def test_a_known_prefix_changes_no_id(task, solution, question):
    for chat in CHATS:
        moment, messages = chat.now(), turns(task, solution, question)
        known = chat.prefix(messages[:2], (), moment.date())
        assert chat.encode(messages, moment=moment, known=known) == chat.encode(messages, moment=moment)


@pytest.mark.parametrize(("solution", "is_used"), [("b", True), ("a b", False)])
def test_its_ids_are_used_only_by_a_prompt_that_begins_with_it(solution, is_used):
    chat = chat_with(TEMPLATES["steady"])
    known = chat.prefix(turns("a", "b"), (), chat.now().date())
    marked = replace(known, tokens=[0, -1, *known.tokens[2:]])
    assert (-1 in chat.encode(turns("a", solution, "b"), known=marked)) == is_used
