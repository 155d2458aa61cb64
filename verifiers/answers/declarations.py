"""The places where a reply declares an answer, and the sentences around them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from kvmemory.thinking import after_thinking

from .errors import Unclear

MAX_DECLARATIONS = 1_000

_LONGEST = 25_000
_NOISE = re.compile(r"<<[^<>\n]{1,200}>>|<\|\w{1,30}\|>|</s>")
_DIAGRAM = re.compile(r"(?::\s{0,9})?\[asy\](?:(?!\[/?asy\]).)*+\[/asy\]", re.DOTALL)
_DISPLAYED = re.compile(
    r"\\\[(?:(?!\\\[).)*?\\\]|\$\$[^$]*+\$\$|\\begin\{(\w+\*?)\}(?:(?!\\begin\{\1).)*?\\end\{\1\}|\n(?= {0,40}&?=[^=])",
    re.DOTALL,
)
_BOX = re.compile(r"\\(?:boxed|fbox|framebox) ?(?:\{|(?<= )(?P<bare>-?\d++(?:\.\d++)?))|<answer>")
_BRACE = re.compile(r"\\.|[{}]")
_MARKER = re.compile(
    r"\b(?:answer|(?<=[Tt]he )answers|(?:correct|right) (?:option|choice))\b(?:[*_ \"]{0,3}[:=]"
    r"|(?<!this answer)(?:(?!answer)[^\n.:=$\\]){0,80}?\b(?:is|are|(?:would|will|must|should) be)\b[*_]{0,2}:?)"
    r"|^[#*_ ]{0,8}(?:final )?(?:answer[*_ ]{0,3}$|result[*_]{0,2}:)|^A:"
    r"|(?<!#)####(?= ?[-$]?[\d.,/]{1,9999} ?$|[^\n#]{1,9999}\Z)",
    re.IGNORECASE | re.MULTILINE,
)
_MAY_MARK = ("answer", "correct ", "right ", "result", "a:", "####")
_ABBREVIATIONS = "".join(rf"(?<!\b{word})" for word in ["St", "Mr", "Mrs", "Dr", "sq", "vs", r"\w\.\w", "approx"])
SENTENCE_END = re.compile(
    rf"(?<!\.)(?<!\\right)(?!(?:(?<=\n\d)|(?<=\n\d\d))\. +\S){_ABBREVIATIONS}\.(?:\*\*|[\"')]|\$\$?| ?\\[)\]]| ?\\end\{{\w+\*?\}})?(?=\s|\Z|[A-Z][a-z])"
    r"|(?<=[!?])(?=\s++[A-Z#]|\Z)|[\n\u3002]|(?<=\\\])(?= ?[A-Z][a-z])|(?= ####)"
)
_FENCED = re.compile(r"```\w*+\n([^`]*+)```")
_MEMBER = re.compile(r'"?((?<=")[^"\\]*+|[-\d.]++)"?(?=\s*+\})')  # The last of a JSON object.
_GAP = re.compile(r"(?:[\s:]|\*\*(?=\s)|__(?=\s))*+")


@dataclass(frozen=True)
class Declaration:
    # From the marker or the box's opening, to the end of what it holds.
    start: int
    end: int
    text: str
    # The words that declare it, or "" for a box.
    marker: str = ""


def cleaned(reply: str) -> str:
    """Without thinking, control tokens and diagrams. Each displayed formula comes back on one line."""
    text = _NOISE.sub("", (after_thinking(reply) or "").replace("\r\n", "\n").replace("\u2019", "'"))
    text = _DIAGRAM.sub(lambda found: " the one shown.\n" if found[0][0] == ":" else "\n", text).strip()
    if not text:
        raise Unclear("the reply ends before any answer")
    return _DISPLAYED.sub(lambda found: found[0].replace("\n", " "), text)


def sentences(text: str) -> list[str]:
    ends = [stop.end() for stop in SENTENCE_END.finditer(text)]
    parts = (text[start:end].strip() for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [part for part in parts if part.strip("-*_.`$ ")]


def sentence_end(text: str, start: int) -> int:
    stop = SENTENCE_END.search(text, start)
    return stop.end() if stop else len(text)


def declarations(reply: str) -> list[Declaration]:
    """In the order of the reply. A marker that only introduces a box is left out."""
    boxes = list(islice(_boxes(reply), MAX_DECLARATIONS + 1))
    markers = list(islice(_markers(reply), MAX_DECLARATIONS + 1))
    if max(len(boxes), len(markers)) > MAX_DECLARATIONS:
        raise Unclear(f"the reply declares more than {MAX_DECLARATIONS:,} answers")
    found, stop = boxes.copy(), 0
    for marker in markers:
        start = gap.end() if (gap := _GAP.match(reply, marker.end())) else marker.end()
        if stop <= start:  # Markers in one sentence share its end, or a reply that repeats itself would be slow.
            stop = sentence_end(reply, start)
        marked = _marked(reply, marker, start, min(stop, start + _LONGEST))
        if not any(box.end > marked.start and box.start < marked.end for box in boxes):
            found.append(marked)
    return sorted(found, key=lambda declaration: declaration.start)


def _markers(reply: str) -> Iterator[re.Match[str]]:
    # A search that ignores case is slow, so it starts at the line of the first word that could begin a marker.
    lowered = reply.encode("ascii", "replace").decode().lower()
    places = [place for word in _MAY_MARK if (place := lowered.find(word)) >= 0]
    return _MARKER.finditer(reply, reply.rfind("\n", 0, min(places)) + 1 if places else len(reply))


def _boxes(reply: str) -> Iterator[Declaration]:
    end = 0
    while opening := _BOX.search(reply, end):
        if opening["bare"]:
            text, end = opening["bare"], opening.end()
        elif opening[0] == "<answer>":
            if (closing := reply.find("</answer>", opening.end())) < 0:
                raise Unclear("the reply was cut off inside its answer")
            text, end = reply[opening.end() : closing], closing + len("</answer>")
            if inner := _BOX.search(text):
                end = opening.end() + inner.start()
                if inner[0] == "<answer>":
                    raise Unclear("the reply opens its answer twice")
                continue
        else:
            end = _closing_brace(reply, opening.end())
            text = reply[opening.end() : end - 1]
        yield Declaration(opening.start(), end, text.strip())


def _closing_brace(reply: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(reply, start):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if not depth:
            return brace.end()
    raise Unclear("the reply was cut off inside its answer")


def _marked(reply: str, marker: re.Match[str], start: int, end: int) -> Declaration:
    if fenced := (_MEMBER if '"' in marker[0] else _FENCED).match(reply, start):
        return Declaration(marker.start(), fenced.end(), fenced[1].strip(), marker[0])
    text = reply[start:end].strip()
    if text.count("**") % 2:  # The marker and the answer are in bold together.
        text = re.sub(r"\*\*(?=\.?$)", "", text)
    return Declaration(marker.start(), end, text, marker[0])
