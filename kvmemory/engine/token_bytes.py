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
    """With the members that `TokenizerWrapper` reads. It is also the list of tokens, each spelled when it is read."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, eos_token_id: int) -> None:
        decoder = repr(tokenizer.decoder)
        if "ByteLevel" not in decoder and "ByteFallback" not in decoder:
            raise ValueError("its tokens do not stand for bytes")
        self._tokenizer, self._is_byte_level = tokenizer, "ByteLevel" in decoder
        self._added = tokenizer.get_added_tokens_decoder()
        self._count = max([tokenizer.get_vocab_size(with_added_tokens=False) - 1, *self._added]) + 1
        self._lead = len(tokenizer.encode(_LEAD, add_special_tokens=False))
        self.eos_token_id = eos_token_id
        self.special_token_ids = [index for index, token in self._added.items() if token.special]

    @property
    def tokens(self) -> "_Tokens":
        return self

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> bytes:
        if index >= self._count:
            raise IndexError(index)
        token = self._tokenizer.id_to_token(index) or ""
        if not self._is_byte_level:
            return _sentencepiece(token)
        return token.encode() if index in self._added else _byte_level(token)

    def __call__(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(_LEAD + text, add_special_tokens=False).ids[self._lead :])


def vocabulary(tokenizer: Tokenizer, stop_tokens: Sequence[int]) -> LLTokenizer:
    """`tokenizer` must read a spelled control token as text."""
    try:
        tokens = _Tokens(tokenizer, stop_tokens[0] if stop_tokens else 0)
        # Slices would save 2 ms a token with a vocabulary of 150,000, and take 35 MB.
        return LLTokenizer(TokenizerWrapper(tokens), eos_token=list(stop_tokens) or None, slices=[])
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
