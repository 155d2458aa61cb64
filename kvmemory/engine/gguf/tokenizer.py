"""Writes a GGUF's vocabulary as a tokenizer.json that gives the ids that llama.cpp gives."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gguf.constants import TokenType

from .header import Strings
from .metadata import Metadata
from .splitting import SPLITTINGS

_SPACE = "\u2581"
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
# Conversions have often marked these as ordinary tokens, which a user could then spell.
_TURN_MARKER = re.compile(r"<\|\w+\|>|<(start|end)_of_turn>|<\uff5c\S+\uff5c>")


@dataclass(frozen=True)
class Vocabulary:
    tokenizer_json: str
    tokens: list[str]
    controls: frozenset[int]
    is_sentencepiece: bool
    # Whether a prompt starts with the BOS token.
    begins: bool


def read_vocabulary(keys: Metadata) -> Vocabulary:
    """`keys` are those under `tokenizer.ggml`."""
    is_sentencepiece = keys.choice("model", ["gpt2", "llama"], None) == "llama"
    tokens = [token or f"[EMPTY_{index}]" for index, token in enumerate(_strings(keys, "tokens"))]
    ids = {token: index for index, token in enumerate(tokens)}
    if not tokens or len(ids) < len(tokens):
        raise keys.invalid("tokens")
    types = _for_each_token(keys, "token_type", len(tokens), TokenType.NORMAL)
    controls = frozenset(index for index, token in enumerate(tokens) if _is_control(token, types[index]))
    added = [
        {"id": index, "content": token, "special": index in controls}
        | dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        for index, token in enumerate(tokens)
        if index in controls or types[index] == TokenType.USER_DEFINED
    ]
    # No merge may lead to a control token, or plain text could.
    merged = ids.keys() - {tokens[index] for index in controls}
    if is_sentencepiece:
        keys.pass_over("pre", "merges")
        parts, begins = _sentencepiece(keys, ids, merged), True
    else:
        keys.pass_over("scores")
        parts, begins = _byte_pairs(keys, ids, merged)
    keys.default({"add_bos_token": begins})
    text = json.dumps({"version": "1.0", "added_tokens": added, **parts}, ensure_ascii=False, separators=(",", ":"))
    return Vocabulary(text, tokens, controls, is_sentencepiece, keys.flag("add_bos_token"))


def _is_control(token: str, kind: int) -> bool:
    if kind in (TokenType.CONTROL, TokenType.UNKNOWN):
        return True
    return kind != TokenType.UNUSED and token[0] == "<" and _TURN_MARKER.fullmatch(token) is not None


def _byte_pairs(keys: Metadata, ids: dict[str, int], merged: set[str]) -> tuple[dict[str, Any], bool]:
    splitting = SPLITTINGS[keys.choice("pre", SPLITTINGS, "default")]
    keys.pass_over("add_space_prefix")  # llama.cpp adds none to this kind of vocabulary.
    merges = []
    for merge in _strings(keys, "merges"):
        left, _, right = merge.partition(" ")
        if left in ids and right in ids and left + right in merged:
            merges.append((left, right))
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in splitting.patterns
    ]
    parts = {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, _BYTE_LEVEL]},
        "decoder": _BYTE_LEVEL,
        "model": {"type": "BPE", "ignore_merges": splitting.whole_words, "vocab": ids, "merges": merges},
    }
    return parts, splitting.begins


def _sentencepiece(keys: Metadata, ids: dict[str, int], merged: set[str]) -> dict[str, Any]:
    keys.default({"add_space_prefix": True})
    normalizers: list[dict[str, Any]] = [{"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}]
    decoders: list[dict[str, Any]] = [
        {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if keys.flag("add_space_prefix"):
        # Added tokens are cut out first, so the text after each one gets its own space.
        normalizers.insert(0, {"type": "Prepend", "prepend": _SPACE})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    scores = _for_each_token(keys, "scores", len(ids), 0)
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {"type": "BPE", "byte_fallback": True, "vocab": ids, "merges": [*_merges(ids, merged, scores)]},
    }


def _merges(ids: dict[str, int], merged: set[str], scores: list[float]) -> Iterator[tuple[str, str]]:
    """SentencePiece joins the neighbours that make the piece with the best score, and of equals the leftmost.

    Equals are in practice runs of spaces. Putting longer pieces and longer left halves first has a run grow from the
    left in the same way.
    """
    for piece in sorted(merged, key=lambda piece: (-scores[ids[piece]], -len(piece), ids[piece])):
        for cut in range(len(piece) - 1, 0, -1):
            if piece[:cut] in ids and piece[cut:] in ids:
                yield piece[:cut], piece[cut:]


def _strings(keys: Metadata, name: str) -> Iterator[str]:
    strings = keys.get(name)
    if not isinstance(strings, Strings):
        raise keys.invalid(name)
    try:
        yield from strings
    except UnicodeDecodeError as error:
        raise keys.invalid(name) from error


def _for_each_token(keys: Metadata, name: str, count: int, if_absent: int) -> list[Any]:
    values = keys.get(name, [if_absent] * count)
    if not isinstance(values, list) or len(values) < count:
        raise keys.invalid(name)
    return values
