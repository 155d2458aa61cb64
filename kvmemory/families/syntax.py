"""The values that can be told by how they are written. Words for dates and numbers are English."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..text.similarity import UNSPACED

Span = tuple[int, int]

NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)"
)
_DAY = r"[0-3]?[0-9](?:st|nd|rd|th)?"
_YEAR = r"(?:,? [12][0-9]{3})?"
_DIGITS = r"(?:[1-9][0-9]{0,2}(?:,[0-9]{3})++|0|[1-9][0-9]*+)(?:\.[0-9]++)?"
_AMOUNT = rf"(?:{_DIGITS}|{'|'.join(NUMBER_WORDS)})"
_START = rf"(?<![^\W{UNSPACED}])"
_END = rf"(?![^\W{UNSPACED}]|[.:][0-9])"
_KINDS = {
    "address": r"(?<![.+-])[\w.+-]{1,64}+@[\w-]++(?:\.[\w-]++)++|https?://[^\s<>\"']*[\w/]",
    "uuid": r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "date": (
        r"[12][0-9]{3}[-/][01]?[0-9][-/][0-3]?[0-9](?:(?=T[0-9])|\b)|[0-3]?[0-9][/.][0-3]?[0-9][/.][12][0-9]{3}\b"
        rf"|{MONTH}\.? {_DAY}{_YEAR}{_END}|{_DAY} (?:of )?{MONTH}{_YEAR}{_END}"
    ),
    "time": rf"(?:[0-2]?[0-9]:[0-5][0-9](?::[0-5][0-9])?(?: ?[ap]m)?|[01]?[0-9] ?[ap]m|noon)(?:{_END}|(?=Z|\.[0-9]))",
    "duration": rf"{_AMOUNT}[ -](?:second|minute|min|hour|day|week)s?{_END}",
    "number": rf"(?:(?<![\w)\]%-])-)?(?<![0-9]\.){_AMOUNT}{_END}",
}
_VALUE = re.compile(
    rf"(?:{_START}|(?<=[0-9]T))(?:{'|'.join(f'(?P<{kind}>{pattern})' for kind, pattern in _KINDS.items())})", re.I
)
_TOKEN = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]++|\S")
_ID = re.compile(r"(?=.*[0-9])[A-Za-z0-9#][A-Za-z0-9_./#-]{0,99}")
_QUOTES = {"'": "'", '"': '"', "`": "`", "\u2018": "\u2019", "\u201c": "\u201d", "«": "»", "「": "」"}

# No name is made of these, so a slot that takes one has swallowed a part of the sentence.
FUNCTION_WORDS = frozenset(
    """a about after all also an and another any anybody anyone anything are as at be because been before besides
    between both but by can could did do does each either else ever every everybody everyone everything except
    excluding first for from had has have he her here him his how i if in including instead into is it its last latest
    like me minus more most my myself neither never newest next no nobody non none nor not nothing now of oldest on
    only or other others our per please plus same she should since so some somebody someone something than that the
    their them then there these they this those to today tomorrow tonight too unless until us versus vs was we were
    what when where whether which while who whoever whom whose why with within without would yesterday you
    your yourself himself herself themselves ourselves""".split()  # noqa: SIM905
)


class Value(NamedTuple):
    start: int
    end: int
    kind: str


def values_in(text: str) -> Iterator[Value]:
    return (Value(*match.span(), str(match.lastgroup)) for match in _VALUE.finditer(text))


def kind_of(text: str) -> str:
    """One of "address", "uuid", "date", "time", "duration", "number", "id" or "text"."""
    if len(text) <= 2000 and (match := _VALUE.fullmatch(text)):
        return str(match.lastgroup)
    return "id" if _ID.fullmatch(text) else "text"


def id_shape(text: str) -> str:
    """The same for ORD-17 and ORD-2048, and for any two hashes of one length."""
    if re.fullmatch("[0-9a-f]{7,}", text):
        return f"{len(text)} hexadecimal digits"
    return re.sub("[0-9]+", "9", re.sub("[a-z]+", "a", re.sub("[A-Z]+", "A", text)))


def token_spans(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in _TOKEN.finditer(text)]


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(text)


def words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def occurrences(part: str, text: str, *, any_case: bool = True) -> Iterator[tuple[int, int]]:
    """Those that neither start nor end inside a word."""
    if any_case and len(text.lower()) == len(text):
        part, text = part.lower(), text.lower()
    start = text.find(part) if part.strip() else -1
    while start >= 0:
        if is_edge(text, start) and is_edge(text, start + len(part)):
            yield start, start + len(part)
            start += len(part) - 1
        start = text.find(part, start + 1)


def around(text: str, spans: Sequence[Span]) -> list[str]:
    """The text before, between and after them."""
    return [text[before[1] : after[0]] for before, after in pairwise([(0, 0), *spans, (len(text), 0)])]


def holds(text: str, part: str) -> bool:
    return any(occurrences(part, text))


def is_edge(text: str, at: int) -> bool:
    return at in (0, len(text)) or not _TOKEN.fullmatch(text, at - 1, at + 1)


def closing_quote(before: str, after: str) -> str:
    """Of what stands between these two texts, or "" if that is not in quotes."""
    closing = _QUOTES.get(before[-1:], "")
    return closing if closing and after.startswith(closing) and not before[-2:-1].isalnum() else ""
