"""Splits a task into its wording and its numbers. The hash of a wording is part of the stored format."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from ..domain.entry import Entry
from ..domain.request import Request
from ..domain.stamp_keys import VERIFIER_KEY
from ..domain.template import Number
from ..util.digest import digest

MAX_NUMBERS = 200
MAX_DIGITS = 1000

# Digits that go on from a name, as in "H2O", are wording, but "3x4" has two numbers.
_DIGITS = re.compile(r"(?:(?<![A-Za-z_0-9])(?<![0-9]\.)|(?<=[0-9]x))[0-9]++(?:[.,][0-9]++)*+")
_WHOLE = "(?:0|[1-9][0-9]*+)"
_PLAIN = re.compile(rf"{_WHOLE}(?:\.[0-9]++)?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{3})++(?:\.[0-9]++)?")
# After a word or a closing bracket, it is a hyphen or a subtraction.
_MINUS = re.compile(r"(?<![\w)\]}%-])[-\u2212]")


@dataclass(frozen=True)
class Instance:
    # A hash of all that is in the replay key, other than the numbers of the last message.
    wording: str
    # The text before, between and after the numbers.
    pieces: tuple[str, ...]
    numbers: tuple[Number, ...]


def instance_of(request: Request) -> Instance | None:
    """None for a task that no family can have."""
    if not request.messages or request.messages[-1]["role"] != "user" or "schema" in request.form:
        return None
    *earlier, last = request.normal_messages
    text = last["content"]
    if not 0 < len(spans := list(islice(_spans(text), MAX_NUMBERS + 1))) <= MAX_NUMBERS:
        return None
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    pieces = tuple(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    numbers = tuple(Number(text[start:end]) for start, end in spans)
    return Instance(digest(request.scope, earlier, {**last, "content": pieces}), pieces, numbers)


def certified_instance(entry: Entry) -> Instance | None:
    """None unless a program ran to certify it. One that followed tool calls may hold what they returned."""
    ran = entry.output is not None and f"{VERIFIER_KEY}program" in entry.verifier_stamps
    return instance_of(entry.request) if ran and not entry.no_replay and not entry.steps else None


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """What is not surely a quantity, such as 007 or 1.2.3, stays wording."""
    for match in _DIGITS.finditer(text):
        start, run = match.start(), match[0]
        is_grouped = _GROUPED.fullmatch(run) and not text.endswith(("[", "{"), 0, start)
        for part in [run] if is_grouped else run.split(","):
            if len(part) <= MAX_DIGITS and (_PLAIN.fullmatch(part) or _GROUPED.fullmatch(part)):
                is_negative = start > 0 and _MINUS.match(text, start - 1) is not None
                yield start - is_negative, start + len(part)
            start += len(part) + 1


def certified_wording(entry: Entry) -> str | None:
    instance = certified_instance(entry)
    return instance.wording if instance else None
