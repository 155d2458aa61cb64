"""The places where a reply marks something as its answer."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .errors import Unclear

MAX_MENTIONS = 1_000

_LONGEST = 25_000
_BOX = re.compile(r"\\(?:boxed|fbox|framebox) ?(?:\{|(?<= )(?P<bare>-?\d++(?:\.\d++)?))|<answer>")
_BRACE = re.compile(r"\\.|[{}]")
_MARKER = re.compile(
    r"\b(?:answers?|(?:correct|right) (?:option|choice))\b"
    r"(?:[*_ \"]{0,3}[:=]|(?:[^\n.:=$\\]{0,80}?\b(?:is|are|(?:would|will|must|should) be)\b[*_]{0,2}:?))"
    r"|^[#*_ ]{0,8}(?:final )?(?:answer[*_ ]{0,3}$|result[*_]{0,2}:)|^A:"
    r"|^####(?= ?[-$]?[\d.,/]{1,9999} ?$|[^\n#]{1,9999}\Z)",
    re.IGNORECASE | re.MULTILINE,
)
_MAY_MARK = ("answer", "correct ", "right ", "result", "a:", "####")
_ABBREVIATIONS = "".join(rf"(?<!\b{each})" for each in ["St", "Mr", "Mrs", "Dr", "sq", "vs", r"\w\.\w", "approx"])
SENTENCE_END = re.compile(
    rf"(?<!\.){_ABBREVIATIONS}\.(?:\*\*|[\"']|\$\$?| ?\\[)\]])?(?=\s|\Z)|(?<=[!?])(?= |\Z)|\n"
    r"|(?<=\\\])(?= ?[A-Z][a-z])"
)
_FENCED = re.compile(r"```\w*+\n([^`]*+)```")
_MEMBER = re.compile(r'"?((?<=")[^"\\]*+|[-\d.]++)"?(?=\s*+\})')  # The last of a JSON object.
_LEAD = re.compile(r"(?:[\s:]|\*\*(?=\s)|__(?=\s))*+")


@dataclass(frozen=True)
class Mention:
    # From the marker or the box's opening, to the end of what it holds.
    start: int
    end: int
    text: str
    is_box: bool


def mentions(reply: str) -> list[Mention]:
    """In the order of the reply. A marker that only introduces a box is left out."""
    boxes = list(_boxes(reply)) if "box" in reply or "<answer>" in reply else []
    found, starts = boxes.copy(), iter(boxes)
    box, stop = next(starts, None), 0
    for number, marker in enumerate(_markers(reply)):
        if number >= MAX_MENTIONS:
            raise Unclear(f"the reply marks more than {MAX_MENTIONS:,} answers")
        start = lead.end() if (lead := _LEAD.match(reply, marker.end())) else marker.end()
        if stop <= start:  # Markers in one sentence share its end, or a reply that repeats itself would be slow.
            stop = ending.end() if (ending := SENTENCE_END.search(reply, start)) else len(reply)
        marked = _marked(reply, marker, start, min(stop, start + _LONGEST))
        while box and box.end <= marker.start():
            box = next(starts, None)
        if not box or box.start >= marked.end:
            found.append(marked)
    return sorted(found, key=lambda each: each.start)


def _markers(reply: str) -> Iterator[re.Match[str]]:
    # A search that ignores case is slow, so it starts at the line of the first word that could begin a marker.
    lowered = reply.lower() if reply.isascii() else reply.encode("ascii", "replace").decode().lower()
    places = [place for word in _MAY_MARK if (place := lowered.find(word)) >= 0]
    return _MARKER.finditer(reply, reply.rfind("\n", 0, min(places)) + 1 if places else len(reply))


def _boxes(reply: str) -> Iterator[Mention]:
    end = 0
    for _ in range(MAX_MENTIONS):
        if not (opening := _BOX.search(reply, end)):
            return
        if opening["bare"]:
            text, end = opening["bare"], opening.end()
        elif opening[0] == "<answer>":
            if (closing := reply.find("</answer>", opening.end())) < 0:
                raise Unclear("the reply was cut off inside its answer")
            text, end = reply[opening.end() : closing], closing + len("</answer>")
            if _BOX.search(text):
                end = opening.end()
                continue
        else:
            end = _closing_brace(reply, opening.end())
            text = reply[opening.end() : end - 1]
        yield Mention(opening.start(), end, text.strip(), is_box=True)
    raise Unclear(f"the reply marks more than {MAX_MENTIONS:,} answers")


def _closing_brace(reply: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(reply, start):
        if not (depth := depth + (brace[0] == "{") - (brace[0] == "}")):
            return brace.end()
    raise Unclear("the reply was cut off inside its answer")


def _marked(reply: str, marker: re.Match[str], start: int, end: int) -> Mention:
    if fenced := (_MEMBER if '"' in marker[0] else _FENCED).match(reply, start):
        return Mention(marker.start(), fenced.end(), fenced[1].strip(), is_box=False)
    text = reply[start:end].strip()
    if text.count("**") % 2:  # The marker and the answer are in bold together.
        text = re.sub(r"\*\*(?=\.?$)", "", text)
    return Mention(marker.start(), end, text, is_box=False)
