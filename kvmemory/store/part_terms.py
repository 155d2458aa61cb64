"""The terms under which the index lists a part of a document."""

from collections import Counter

from ..domain.document import SUFFIXES, Part
from ..text.terms import terms_of

# A term is listed once more with a mark if the part has it often, or in a heading or its document's name.
OFTEN, TITLED = "*", "^"
_OFTEN_TIMES = 3
_NAME_DEPTH = 3


def indexed(name: str, part: Part) -> str:
    """A part's terms, then those of its place, then the marked ones."""
    if not part.text.strip():
        return ""
    bare = name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name
    place = " ".join([*bare.split("/")[-_NAME_DEPTH:], part.heading])[-1000:]
    own, titled = terms_of(f"{part.columns}\n{part.text}"), terms_of(place, with_common=True)
    often = [term for term, count in Counter(own).items() if count >= _OFTEN_TIMES]
    return " ".join([*own, *titled, *(term + OFTEN for term in often), *(term + TITLED for term in titled)])
