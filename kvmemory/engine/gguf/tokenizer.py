"""Makes a tokenizer of a GGUF's vocabulary that gives the ids that llama.cpp gives."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gguf.constants import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from .header import Strings
from .metadata import Metadata
from .splitting import SPLITTINGS

_SPACE = "\u2581"
# Conversions have often marked these as ordinary tokens, which a user could then spell.
_TURN_MARKER = re.compile(r"<\|\w+\|>|<(start|end)_of_turn>|<\uff5c\S+\uff5c>")
# A file names one or two of its stop tokens at most, so llama.cpp also knows them by their spelling.
ENDS = {
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<end_of_turn>",
    "<eos>",
    "<turn|>",
    "</s>",
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
}


@dataclass(frozen=True)
class _Vocabulary:
    tokens: list[str]
    ids: dict[str, int]
    # No merge may lead to one of these, or plain text could.
    controls: set[str]


def read_tokenizer(keys: Metadata) -> Tokenizer:
    """`keys` are those under `tokenizer.ggml`, and gain the defaults of their kind of vocabulary.

    It is built from objects, since parsing the same as JSON takes twice the time and several times the memory.
    """
    builders = {"gpt2": _byte_pairs, "llama": _sentencepiece}
    build = _character_pairs if is_gemma4(keys) else builders[keys.choice("model", builders, None)]
    tokens = [token or f"[EMPTY_{index}]" for index, token in enumerate(_strings(keys, "tokens"))]
    ids = {token: index for index, token in enumerate(tokens)}
    if not tokens or len(ids) < len(tokens):
        raise keys.invalid("tokens")
    types = _for_each_token(keys, "token_type", len(tokens), TokenType.NORMAL)
    controls = {token for token, kind in zip(tokens, types, strict=False) if _is_control(token, kind)}
    tokenizer = build(keys, _Vocabulary(tokens, ids, controls))
    tokenizer.add_tokens(
        [
            AddedToken(token, special=token in controls, normalized=False)
            for token, kind in zip(tokens, types, strict=False)
            if token in controls or kind == TokenType.USER_DEFINED
        ]
    )
    return tokenizer


def is_gemma4(keys: Metadata) -> bool:
    """Ollama's conversions call that vocabulary "llama"."""
    return "gemma4" in (keys.get("model"), keys.get("pre"))


def _is_control(token: str, kind: int) -> bool:
    if kind in (TokenType.CONTROL, TokenType.UNKNOWN):
        return True
    if token[0] != "<" or kind == TokenType.UNUSED or token == "</s>":  # To Qwen and Gemma, that is a tag of HTML.
        return False
    return token in ENDS or _TURN_MARKER.fullmatch(token) is not None


def _byte_pairs(keys: Metadata, vocabulary: _Vocabulary) -> Tokenizer:
    splitting = SPLITTINGS[keys.choice("pre", SPLITTINGS, "default")]
    keys.pass_over("scores", "add_space_prefix")  # llama.cpp uses neither for this kind of vocabulary.
    keys.default({"add_bos_token": splitting.begins})
    merges = list(_listed_merges(keys, vocabulary))
    tokenizer = Tokenizer(models.BPE(vocabulary.ids, merges, ignore_merges=splitting.whole_words))
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splitting.patterns]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _character_pairs(keys: Metadata, vocabulary: _Vocabulary) -> Tokenizer:
    """Gemma 4's: SentencePiece's pieces, with a list of merges."""
    keys.pass_over("scores", "add_space_prefix")
    tokenizer = Tokenizer(models.BPE(vocabulary.ids, list(_listed_merges(keys, vocabulary)), byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", _SPACE)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"\n+"), "isolated")
    tokenizer.decoder = decoders.Sequence([decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer


def _listed_merges(keys: Metadata, vocabulary: _Vocabulary) -> Iterator[tuple[str, str]]:
    tokens, ids = vocabulary.tokens, vocabulary.ids
    for merge in _strings(keys, "merges"):
        left, _, right = merge.partition(" ")
        if left in ids and right in ids and left + right in ids and left + right not in vocabulary.controls:
            yield tokens[ids[left]], tokens[ids[right]]  # These share their strings.


def _sentencepiece(keys: Metadata, vocabulary: _Vocabulary) -> Tokenizer:
    keys.pass_over("merges", "metaspace.prepend_scheme")  # llama.cpp uses neither for this kind of vocabulary.
    keys.default({"add_space_prefix": True, "add_bos_token": True})
    keys.default({"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2})
    scores = _for_each_token(keys, "scores", len(vocabulary.tokens), 0)
    tokenizer = Tokenizer(models.BPE(vocabulary.ids, list(_merges(vocabulary, scores)), byte_fallback=True))
    before = [normalizers.Replace(" ", _SPACE)]
    after = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if keys.flag("add_space_prefix"):
        # Added tokens are cut out first, so the text after each one gets its own space.
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(_SPACE), *before])
        tokenizer.decoder = decoders.Sequence([*after, decoders.Strip(" ", 1, 0)])
    else:
        tokenizer.normalizer = normalizers.Sequence(before)
        tokenizer.decoder = decoders.Sequence(after)
    return tokenizer


def _merges(vocabulary: _Vocabulary, scores: list[float]) -> Iterator[tuple[str, str]]:
    """SentencePiece joins the neighbours that make the piece with the best score, and of equals the leftmost.

    Equals are in practice runs of spaces. Putting longer runs and longer left halves first has a run grow from the
    left in the same way. A conversion that lost the scores still has the pieces in the order of their training.
    """
    tokens, ids = vocabulary.tokens, vocabulary.ids

    def rank(index: int) -> tuple[float, float]:
        return -scores[index], 0 if tokens[index].strip(_SPACE) else 1 / len(tokens[index])

    for index in sorted(range(len(tokens)), key=rank):
        piece = tokens[index]
        if piece not in vocabulary.controls:
            for cut in range(len(piece) - 1, 0, -1):
                if piece[:cut] in ids and piece[cut:] in ids:
                    yield tokens[ids[piece[:cut]]], tokens[ids[piece[cut:]]]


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
