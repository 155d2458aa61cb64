"""Cuts a text into parts, so that an edit moves only the cuts that are near it.

The text is first cut at its headings, and what is too long then at paragraphs, rows, sentences, lines and so on, down
to characters. Cuts are then undone while their two sides fit in one part: the worst places first, and among equals in
the order of a hash of the text after them. So no cut depends on its distance from the start.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from xxhash import xxh3_64_intdigest

# In UTF-8, which bounds the tokens in any script. It is about 280 tokens of English.
PART_BYTES = 1_200

_HEADING_CHARACTERS = 100
_FRONT_MATTER = re.compile(r"---\n(?:.*\n){0,200}?---\n")
_MARK = re.compile(
    r"^(?: {0,3}(?P<level>#{1,6})[ \t]++(?P<title>\S.*)"
    r"|(?P<underlined>\w.{0,200}+)\n(?P<line>={3,}+|-{3,}+|~{4,}+)[ \t]*+$"
    r"|[ \t]*+(?:(?:[-*+]|\d++[.)]) ++)?(?P<fence>`{3,}+(?!.*`)|~{3,}+)(?P<info>.*))",
    re.MULTILINE,
)
# A table's header and its rule, and then its rows.
_TABLE = re.compile(r"^(?=.*\|)(.{1,400}+)\n(?=.*\|)(?=.*--)[-:| \t]++\n(?:[^|\n]*+\|.*+\n?)++", re.MULTILINE)
# Each match ends at a place to cut, the best kind first.
_PLACES = [
    re.compile(r"\n(?:[ \t]*+\n)++"),
    # Before a row of a table, an item of a list or a line of a log.
    re.compile(r"\n(?=[|\[{]|[-*+\u2022] |\d++[-.:)/,;\t]|[A-Z]{4}|[A-Z][a-z]{2} ++\d)"),
    re.compile(
        r"(?<!\b[A-Z])(?<!\b[DMS][rst])(?<!Mrs)[.!?][\"')\]\u201d\u2019]?\s++(?![a-z|])|[\u3002\uff01\uff1f]\s*+"
    ),
    re.compile(r"\n"),
    re.compile(r"\s++"),
    re.compile(r"[^\w\s]"),
    re.compile(rf".{{{PART_BYTES // 4}}}", re.DOTALL),
]
# A heading is parted from its body only from this kind of place on.
_AT_SPACES = 4


def cut(text: str) -> Iterator[tuple[str, str, str]]:
    """Each part's text, the headings of its section, and the header of a table that it begins inside."""
    for section, body, headings in _sections(text):
        tables, at = _TABLE.finditer(section), 0
        table = next(tables, None)
        for part in _joined(list(_pieces(section, body, 0, 0))):
            while table and table.end() <= at:
                table = next(tables, None)
            yield part, headings, table[1] if table and table.start() < at else ""
            at += len(part)


def _sections(text: str) -> Iterator[tuple[str, int, str]]:
    """Each with where its body begins. A heading with nothing under it stays with the next section."""
    start = body = 0
    titles: dict[int, str] = {}
    for match, level, title in _headings(text):
        if text[body : match.start()].strip():
            yield text[start : match.start()], body - start, " > ".join(titles.values())
            start = match.start()
        titles = {depth: each for depth, each in titles.items() if depth < level}
        body, titles[level] = match.end(), re.sub(r" #+ *$", "", title[:_HEADING_CHARACTERS]).strip()
    yield text[start:], body - start, " > ".join(titles.values())


def _headings(text: str) -> Iterator[tuple[re.Match[str], int, str]]:
    fence, front = "", _FRONT_MATTER.match(text)
    for match in _MARK.finditer(text, front.end() if front else 0):
        if match["fence"]:
            closes = match["fence"].startswith(fence) and not match["info"].strip()
            fence = match["fence"] if not fence else "" if closes else fence
        elif fence and match["line"] and match["line"].startswith(fence):
            fence = ""
        elif not fence and match["level"]:
            yield match, len(match["level"]), match["title"]
        elif not fence and text[max(match.start() - 2, 0) : match.start()] in ("", "\n", "\n\n"):
            yield match, 1 if match["line"][0] == "=" else 2, match["underlined"]


def _pieces(text: str, body: int, kind: int, before: int) -> Iterator[tuple[int, str, int]]:
    """Stretches that fit in a part, each with the kind of cut before it and its size. Headings stay with their body."""
    if (size := len(text.encode())) <= PART_BYTES:
        yield before, text, size
        return
    opening = len(text) - len(text[body:].lstrip()) if kind < _AT_SPACES else 0
    places = [
        0,
        *(match.end() for match in _PLACES[kind].finditer(text, opening) if match.end() < len(text)),
        len(text),
    ]
    for start, end in pairwise(places):
        yield from _pieces(text[start:end], 0 if start else body, kind + 1, kind if start else before)


def _joined(pieces: list[tuple[int, str, int]]) -> Iterator[str]:
    # A run of joined pieces is known at both its ends: by its size, and by the index of its other end.
    sizes, ends = [size for *_, size in pieces], list(range(len(pieces)))
    for at in sorted(range(1, len(pieces)), key=lambda at: (-pieces[at][0], xxh3_64_intdigest(pieces[at][1].encode()))):
        if (size := sizes[at - 1] + sizes[at]) <= PART_BYTES:
            first, last = ends[at - 1], ends[at]
            ends[first], ends[last], sizes[first], sizes[last] = last, first, size, size
    first = 0
    while first < len(pieces):
        yield "".join(text for _, text, _ in pieces[first : ends[first] + 1])
        first = ends[first] + 1
