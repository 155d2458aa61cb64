"""The places where a reply declares an answer, and the sentences around them."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from kvmemory.text.thinking import after_thinking

from .errors import Unclear

MAX_DECLARATIONS = 1_000

_LONGEST = 25_000
# What each pattern is replaced by, if the reply holds the text before it.
_REWRITES = [
    ("<", r"<<[^<>\n]{1,200}>>|<\|\w{1,30}\|>|</s>", ""),
    ("```", r"(?m)^```\w*+$", ""),
    ("[asy]", r":\s{0,9}(?=\[asy\])", " the one shown."),
    ("[asy]", r"(?s)\[asy\](?:(?!\[/?asy\]).)*+\[/asy\]", "\n"),
    ("<answer>", "<answer>", r"\\boxed{"),
    ("</answer>", "</answer>", "}"),
    ("\\boxed ", r"\\boxed (-?\d++(?:\.\d++)?)", r"\\boxed{\1}"),
    ('"', r'(?i)"(?:final[_ ])?answer": ?"?((?<=")[^"\\]*+|[-\d.]++)"?\s*+\}', r"\nAnswer: \1"),
]
_DISPLAYED = re.compile(
    r"\\\[(?:(?!\\\[).)*?\\\]|\$\$[^$]*+\$\$|\\begin\{(\w+\*?)\}(?:(?!\\begin).)*?\\end\{\1\}|\n(?= {0,40}&?=[^=])",
    re.DOTALL,
)
_BOX = re.compile(r"\\(?:boxed|fbox|framebox) ?\{")
_MARKER = re.compile(
    r"(?:\b(?:answer|(?<=the )answers|(?:correct|right) (?:option|choice))\b(?:[*_ ]{0,3}[:=]"
    r"|(?<!this answer)(?:(?!answer)[^\n.:=$\\]){0,80}?\b(?:is|are|(?:would|will|must|should) be)\b)"
    r"|^[#*_ ]{0,8}(?:final )?(?:answer[*_ ]{0,3}$|result[*_]{0,2}:)|^A:"
    r"|(?<!#)####(?= ?[-$]?[\d.,/]{1,9999} ?$|[^\n#]{1,9999}\Z))(?:[\s:]|(?:\*\*|__)(?=[\s:]))*+",
    re.IGNORECASE | re.MULTILINE,
)
_NOT_AFTER = "".join(rf"(?<!\b{word})" for word in ["St", "Mr", "Mrs", "Dr", "sq", "vs", r"\w\.\w", "approx"])
_SENTENCE_END = re.compile(
    rf"(?=\.)(?<!\.)(?<!\\right){_NOT_AFTER}(?!(?:(?<=\n\d)|(?<=\n\d\d))\. +\S)"
    r"\.(?:\*\*|[\"')]|\$\$?| ?\\[)\]]| ?\\end\{\w+\*?\})?(?=\s|\Z|[A-Z][a-z])"
    r"|(?<=[!?])(?= {1,9}[A-Z#]|\Z)|[\n\u3002]|(?<=\\\])(?= ?[A-Z][a-z])|(?= ####)"
)


class Declaration(NamedTuple):
    # From the marker or the box's opening, to the end of what it holds.
    start: int
    end: int
    text: str
    # The words that declare it, or "" for a box.
    marker: str = ""


def cleaned(reply: str) -> str:
    """Without thinking, control tokens and diagrams. Each displayed formula comes back on one line."""
    text = (after_thinking(reply) or "").replace("\r\n", "\n").replace("\u2019", "'").replace("\0", "\ufffd")
    for sign, pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text) if sign in text else text
    if not text.strip():
        raise Unclear("the reply ends before any answer")
    return _DISPLAYED.sub(lambda formula: formula[0].replace("\n", " "), text.strip())


def sentences(text: str) -> list[str]:
    ends = [stop.end() for stop in _SENTENCE_END.finditer(text)]
    parts = (text[start:end].strip() for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [part for part in parts if part.strip("-*_.$} ")]


def rest_of_sentence(text: str, start: int) -> str:
    rest = text[start : start + _LONGEST]
    stop = _SENTENCE_END.search(rest)
    return rest[: stop.end()] if stop else rest


def declarations(reply: str) -> list[Declaration]:
    """In the order of the reply. A marker that only introduces a box is left out."""
    boxes = list(islice(_boxes(reply), MAX_DECLARATIONS + 1))
    markers = list(islice(_MARKER.finditer(reply), MAX_DECLARATIONS + 1))
    if max(len(boxes), len(markers)) > MAX_DECLARATIONS:
        raise Unclear(f"the reply declares more than {MAX_DECLARATIONS:,} answers")
    found = boxes.copy()
    for marker in markers:
        text = rest_of_sentence(reply, marker.end())
        end = marker.end() + len(text)
        if text.count("**") % 2:  # The marker and the answer are in bold together.
            text = re.sub(r"\*\*(?=\.?$)", "", text)
        if not any(box.end > marker.start() and box.start < end for box in boxes):
            found.append(Declaration(marker.start(), end, text.strip(), marker[0]))
    return sorted(found)


def _boxes(reply: str) -> Iterator[Declaration]:
    """Of boxes within boxes, the innermost."""
    opening, depth = None, 0
    for sign in re.finditer(rf"(?P<box>{_BOX.pattern})|\\.|[{{}}]", reply) if "box" in reply else ():
        if sign["box"]:
            opening, depth = sign, 0
        depth += bool(sign["box"]) + (sign[0] == "{") - (sign[0] == "}")
        if opening and not depth:
            yield Declaration(opening.start(), sign.end(), reply[opening.end() : sign.start()].strip())
            opening = None
    if opening:
        raise Unclear("the reply was cut off inside its answer")
