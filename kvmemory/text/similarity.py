"""How alike two tasks are once their numbers and values are masked. This only ever suggests an example."""

import re
import unicodedata
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

from Stemmer import Stemmer

# The terms that stand for any number, and for a value that `masking.py` has taken out.
_NUMBER = "0"
VALUE = "1"
_SYMBOL = "0x"
# So many common words weigh as much as one other.
_TELLING = 5
_MAX_KEYWORDS = 48
_SHORT = 24
_MAX_TERMS = 1000
_LONGEST_STEMMED = 40
# Chinese, Japanese and Thai have no spaces, so each character is a term there.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TERM = re.compile(rf"(?P<number>\d+(?:[.,]\d+)*)|(?P<word>[{UNSPACED}]|[^\W\d_{UNSPACED}]+)|\S")
_COMMON = frozenset(
    """a an and are as at be by can do does for from has have he her his how i if in is it its many much of on or
    she that the their there they this to was what when which will with you 0 1""".split()  # noqa: SIM905
)


def shape(task: str) -> str:
    """The task's terms, spelled so that the search index takes each as one word."""
    terms = []
    for match in _TERM.finditer(unicodedata.normalize("NFKC", task).casefold()):
        if match.lastgroup:
            terms.append(_NUMBER if match.lastgroup == "number" else match[0])
        elif match[0] in "*/-%" or unicodedata.category(match[0]).startswith("S"):
            terms.append(f"{_SYMBOL}{ord(match[0]):x}")
    if len(terms) > _MAX_TERMS:
        del terms[_MAX_TERMS // 2 : -_MAX_TERMS // 2]
    return " ".join(terms)


def is_telling(term: str) -> bool:
    """Whether it is a word, and not a common one."""
    return term not in _COMMON and not term.startswith(_SYMBOL)


def spelled(shape: str) -> str:
    """As text for a model to read."""
    terms = (chr(int(term, 16)) if term.startswith(_SYMBOL) else term for term in shape.split())
    return " ".join("x" if term == VALUE else term for term in terms)


def is_short(shape: str) -> bool:
    """So that it has little to tell it from others, and even its common words matter."""
    return shape.count(" ") < _SHORT


def keywords(shape: str) -> list[str]:
    """What to search for. Long words first, as they tend to be the rare ones."""
    terms = dict.fromkeys(shape.split())
    telling = [] if is_short(shape) else [term for term in terms if term not in _COMMON]
    return sorted(telling or terms, key=len, reverse=True)[:_MAX_KEYWORDS]


def score(one: str, other: str) -> float:
    """From 0 to 1: Dice's coefficient of two shapes' stems and pairs of stems.

    Common words count for little, and by themselves for nothing, unless the first shape has no others.
    """
    mine, theirs = _features(one), _features(other)
    stems = mine.stems & theirs.stems
    if not stems or (stems <= _COMMON and not mine.stems <= _COMMON):
        return float(one == other)
    return 2 * _weight(stems, mine.pairs & theirs.pairs) / (mine.weight + theirs.weight)


def difference_in_values(one: str, other: str) -> int:
    """How many numbers and values one shape has more or fewer than the other."""
    mine, theirs = one.split(), other.split()
    return sum(abs(mine.count(term) - theirs.count(term)) for term in (_NUMBER, VALUE))


class _Features(NamedTuple):
    stems: set[str]
    pairs: set[tuple[str, str]]
    weight: float


@lru_cache(maxsize=256)  # A search scores its candidates twice.
def _features(shape: str) -> _Features:
    terms = [term if term in _COMMON or len(term) > _LONGEST_STEMMED else stem(term) for term in shape.split()]
    stems, pairs = set(terms), set(pairwise(terms))
    return _Features(stems, pairs, _weight(stems, pairs))


def _weight(stems: set[str], pairs: set[tuple[str, str]]) -> float:
    """A pair weighs a quarter of its two stems."""
    count = len(stems) + len(pairs) / 2
    common = len(stems & _COMMON) + sum(map(_COMMON.__contains__, chain.from_iterable(pairs))) / 4
    return _TELLING * (count - common) + common


@lru_cache(maxsize=2**16)
def stem(word: str) -> str:
    if not (word.isascii() and word.isalpha()):
        return word
    return str(Stemmer("english", 0).stemWord(word))  # One has state, so threads cannot share it.
