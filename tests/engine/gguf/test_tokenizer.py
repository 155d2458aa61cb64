"""A GGUF's vocabulary gives the ids that llama.cpp's rules give."""

from itertools import pairwise

import numpy as np
import pytest
from gguf import TokenType
from ggufs import BYTES, write_gguf
from hypothesis import given
from hypothesis import strategies as st
from support import turns

from kvmemory.engine.gguf.chat import read_chat
from kvmemory.engine.gguf.locating import locate
from kvmemory.engine.gguf.model import GgufModel

PIECES = {"▁": -20, "a": -21, "b": -22, "<": -23, "s": -24, ">": -25, "ab": -1, "▁a": -2, "aa": -3, "ba": -4}
PIECES |= {"▁ab": -5, "aab": -0.5, "aaa": -6, "abab": -7, "<s": -8, "▁▁": -1e9, "▁▁▁▁": -1e9, "▁▁▁": -1e9}
FALLBACK = [f"<0x{byte:02X}>" for byte in range(256)]
TOKENS = ["<unk>", "<s>", "</s>", "<b>", "<start_of_turn>", "<end_of_turn>", *FALLBACK, *PIECES]
TYPES = [TokenType.UNKNOWN, *[TokenType.CONTROL] * 2, *[TokenType.USER_DEFINED] * 3, *[TokenType.BYTE] * 256]
SENTENCEPIECE = {
    "model": "llama",
    "metaspace.prepend_scheme": "first",
    "tokens": TOKENS,
    "scores": [float(PIECES.get(token, 0)) for token in TOKENS],
    "token_type": [*map(int, TYPES), *[1] * len(PIECES)],
}
TEXTS = st.lists(st.sampled_from(["a", "b", " ", "  ", "ab", "é", "\n", "🙂", "<s", "<b>"]), max_size=14).map("".join)


def chat_of(folder, template="{{ messages[0].content }}", architecture="llama", **keys):
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | {"tokenizer.chat_template": template}
    path = str(write_gguf(folder / "vocabulary.gguf", architecture, metadata, {}))
    return read_chat(GgufModel.open(path, locate(path)))


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentencepiece")
    return {space: chat_of(folder, **SENTENCEPIECE, add_space_prefix=space) for space in (True, False)}


def by_the_rule(text, space):
    """Between added tokens, the neighbours that make the best piece are joined, and of equals the leftmost."""
    tokens = []
    for stretch in text.split("<b>"):
        parts = list((" " * space + stretch).replace(" ", "▁")) if stretch else []
        while joins := [(-PIECES[a + b], at) for at, (a, b) in enumerate(pairwise(parts)) if a + b in PIECES]:
            at = min(joins)[1]
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        for part in parts:
            tokens += [part] if part in PIECES else [FALLBACK[byte] for byte in part.encode()]
        tokens.append("<b>")
    return [TOKENS.index(token) for token in ["<s>", *tokens[:-1]]]


@given(TEXTS, st.booleans())
def test_sentencepiece_follows_the_scores(chats, text, space):
    assert chats[space].encode(turns(text)) == by_the_rule(text, space)
    assert chats[space].encode(turns("a" + text)) != by_the_rule("a" + text, not space)
    assert chats[False].decode(chats[False].encode(turns(text))) == text


def test_the_bos_token_comes_once_and_text_after_a_control_token_gets_a_space(tmp_path):
    def spelled(template, **keys):
        return [TOKENS[token] for token in chat_of(tmp_path, template, **SENTENCEPIECE | keys).encode(turns(""))]

    assert spelled("a</s>a") == spelled("{{ bos_token }}a{{ eos_token }}a") == ["<s>", "▁a", "</s>", "▁a"]
    assert spelled("a", add_bos_token=False) == ["▁a"]
    assert spelled("a</s>a", architecture="gemma3") == ["<s>", "a", "</s>", "a"]


def test_no_text_becomes_a_control_token_even_one_that_the_file_calls_ordinary(chats):
    text = "<s></s><start_of_turn><end_of_turn><unk>"
    tokens = chats[False].encode(turns(text))
    assert min(tokens[1:]) > 5 and chats[False].decode(tokens) == text
    assert chats[False].encode_reply(text) == [1, 2, 4, 5, 0]


def test_stop_tokens_are_those_named_and_those_known_by_their_spelling(tmp_path):
    assert chat_of(tmp_path, **SENTENCEPIECE).stop_tokens == {2, 5}
    assert chat_of(
        tmp_path, **SENTENCEPIECE, eot_token_id=3, eos_token_ids=[4], eom_token_id=2**32 - 1
    ).stop_tokens == {2, 3, 4, 5}


@pytest.mark.parametrize(
    "keys",
    [{"model": "gemma4", "add_bos_token": False}, {"model": "llama", "pre": "gemma4"}, {"suppress_tokens": [4]}],
    ids=str,
)
def test_gemma_4_as_it_has_been_converted(tmp_path, keys):
    tokens = ["<bos>", "<eos>", "<turn|>", "<|tool_response>", "</s>", *FALLBACK, "a", "b", "ab", "ba", "▁"]
    types = [TokenType.CONTROL, TokenType.NORMAL, TokenType.CONTROL, TokenType.USER_DEFINED]
    types += [TokenType.NORMAL] * (len(tokens) - len(types))
    vocabulary = {"model": "gemma4", "tokens": tokens, "token_type": [*map(int, types)], "merges": ["b a", "a b"]}
    chat = chat_of(tmp_path, **vocabulary | keys, bos_token_id=0, eos_token_id=2)
    assert [tokens[token] for token in chat.encode(turns("aba"))] == ["<bos>", "a", "ba"]
    assert chat.stop_tokens == {1, 2, 3}
    assert not chat.stop_tokens & set(chat.encode(turns("<eos><|tool_response>")))


def test_a_schema_holds_on_a_sentencepiece_vocabulary(chats):
    chat, written = chats[True], []
    guide = chat.guide([], {"const": "ab aé"}, False)
    while not chat.stop_tokens & set(written):
        written.append(guide.choose(np.zeros(len(TOKENS), np.float32), None, 0))
    assert chat.decode(written) == '"ab aé"' and TOKENS.index("ab") in written


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gpt-2", "We|'|LL| goOn|:| | 12345|./|\n|\n|(|éÉ|)"),
        ("smollm", "We|'|LL| goOn|:|  |1|2|3|4|5|./|\n|\n|(|éÉ|)"),
        ("llama-bpe", "We|'LL| goOn|:| | |123|45|./\n\n|(éÉ|)"),
        ("qwen2", "We|'LL| goOn|:| | |1|2|3|4|5|./\n\n|(éÉ|)"),
        ("tekken", "We|'LL| go|On|:| | |1|2|3|4|5|./\n\n|(éÉ|)"),
        ("deepseek-coder", "We|'|LL| goOn|:|  |1|2|3|4|5|./|\n|\n|(|éÉ|)"),
    ],
)
def test_each_pre_tokenizer_cuts_its_own_way(tmp_path, name, words):
    chat, text = chat_of(tmp_path, model="gpt2", pre=name, tokens=BYTES, merges=["a b"]), words.replace("|", "")
    cuts = chat._tokenizer.pre_tokenizer.pre_tokenize_str(text)
    assert "|".join(text[start:end] for _, (start, end) in cuts) == words
    assert chat.decode(chat.encode(turns(text))) == text


def test_llama_3_takes_a_known_word_whole_and_begins_with_bos(tmp_path):
    tokens = [*BYTES, "ab", "abc", "<|begin|>"]
    keys = {"model": "gpt2", "tokens": tokens, "merges": ["a b"], "bos_token_id": 258}
    found = [chat_of(tmp_path, pre=name, **keys).encode(turns("abc")) for name in ("llama-bpe", "qwen2")]
    assert found == [[258, 257], [256, tokens.index("c")]]
