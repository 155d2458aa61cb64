"""The terms by which a question finds a text."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

from .similarity import UNSPACED, stem

_LONGEST = 40
# Korean has spaces, but joins its particles to the word.
_BY_PAIRS = f"{UNSPACED}\uac00-\ud7a3"
_WORD = rf"[^\W_{_BY_PAIRS}]++"
_TERM = re.compile(rf"([{_BY_PAIRS}]++)|({_WORD}(?:[-.:/_]{_WORD})++)|({_WORD}(?:(?<=[A-Za-z])(?:\+\+|#)(?!\w))?)")
_COMMON = frozenset(
    """a about an and any are as at be been but by can could did do does for from had has have he her him his how i if
    in into is it its many me much my of on or our please s she should so t tell than that the their them there these
    they this to us was we were what when where which who whom whose why will with would you your""".split()  # noqa: SIM905
)


def terms_of(text: str, *, with_common: bool = False) -> list[str]:
    """In their order: English stems, other words as they are, and pairs of characters where a script has no spaces."""
    terms: list[str] = []
    for unspaced, compound, single in _TERM.findall(text if text.isascii() else _without_marks(text)):
        terms += _characters(unspaced) if unspaced else ()
        for word in re.split("[-.:/_]", compound) if compound else [single] * bool(single):
            # In capitals it is a name, as in "the US office", or "vitamin A".
            if with_common or (word.isupper() and word != "I") or word.casefold() not in _COMMON:
                terms.append(stem(word.casefold()[:_LONGEST]))
        if re.search(r"\d", compound):  # A version, a date or an address.
            terms.append(compound.casefold()[:_LONGEST])
    return terms


def _characters(run: str) -> Iterator[str]:
    """Each pair, and each character that can be a word by itself."""
    for at, character in enumerate(run):
        if len(run) == 1 or "\u3400" <= character <= "\u9fff":
            yield character
        if at + 1 < len(run):
            yield run[at : at + 2]


def _without_marks(text: str) -> str:
    """Accents and vowel signs, which people type or leave out."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFKD", text).translate(_marks()))


@cache
def _marks() -> dict[int, None]:
    return {code: None for code in range(0x300, 0x3000) if unicodedata.category(chr(code)).startswith("M")}
