"""Tells llguidance the bytes of each token. Given the tokenizer's JSON, it would load a second copy of it."""

import re
from collections.abc import Sequence

from llguidance import LLTokenizer, TokenizerWrapper
from tokenizers import Tokenizer, pre_tokenizers

from ..domain.errors import ModelError

# In a byte-level vocabulary a printable byte stands for itself, and the others take the letters from 256 on, in order.
_LETTERS = sorted(map(ord, pre_tokenizers.ByteLevel.alphabet()))
_UNPRINTABLE = [byte for byte in range(256) if byte not in _LETTERS]
_BYTES = dict(zip(_LETTERS[-len(_UNPRINTABLE) :], _UNPRINTABLE, strict=True))
_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")
# A text is encoded after this, so that it gets no leading space. It merges with nothing.
_LEAD = "\x02"


class _Tokens:
    """With the members that `TokenizerWrapper` reads."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, eos_token_id: int) -> None:
        self._tokenizer, self.eos_token_id = tokenizer, eos_token_id
        self._lead = len(tokenizer.encode(_LEAD, add_special_tokens=False))
        decoder = repr(tokenizer.decoder)
        if "ByteLevel" not in decoder and "ByteFallback" not in decoder:
            raise ValueError("its tokens do not stand for bytes")
        spell = _byte_level if "ByteLevel" in decoder else _sentencepiece
        added = tokenizer.get_added_tokens_decoder()
        self.special_token_ids = [index for index, token in added.items() if token.special]
        self.tokens = []
        for index in range(max([tokenizer.get_vocab_size(with_added_tokens=False) - 1, *added]) + 1):
            token = tokenizer.id_to_token(index) or ""
            self.tokens.append(token.encode() if index in added and spell is _byte_level else spell(token))

    def __call__(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(_LEAD + text, add_special_tokens=False).ids[self._lead :])


def vocabulary(tokenizer: Tokenizer, stop_tokens: Sequence[int]) -> LLTokenizer:
    """`tokenizer` must read a spelled control token as text."""
    try:
        tokens = _Tokens(tokenizer, stop_tokens[0] if stop_tokens else 0)
        return LLTokenizer(TokenizerWrapper(tokens), eos_token=list(stop_tokens) or None)
    except ValueError as error:
        raise ModelError(f"This model's tokenizer cannot be held to a schema ({error}). Use another model.") from None


def _byte_level(token: str) -> bytes:
    try:
        return token.translate(_BYTES).encode("latin-1")
    except UnicodeEncodeError:
        return token.encode()


def _sentencepiece(token: str) -> bytes:
    byte = _FALLBACK.fullmatch(token)
    return bytes.fromhex(byte[1]) if byte else token.replace("\u2581", " ").encode()
