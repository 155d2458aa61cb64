"""What may be stored of an answer that other middleware has edited.

The hooks will run on its replay too, perhaps for another user. So the text to store is the model's own, less what they
took out.
"""

import re
from difflib import SequenceMatcher

# Comparing takes time by the square of this.
MAX_PIECES = 5_000

_MASK = r"\[[^\[\]\n]{1,60}\]|<[^<>\n]{1,60}>|[*#\u2588\u2022]{2,}|\b(?:[Xx]{2,}|REDACTED\w*)\b"
_PIECE = re.compile(rf"(?:{_MASK}|\w+|[^\w\s])\s*|\s+")
_MASKED = re.compile(rf"(?:{_MASK}|[^\w\[<])*+")


def storable(said: str, shown: str) -> str | None:
    """None if they put other words in the place of the model's."""
    if said in shown:
        return said
    before, after = _PIECE.findall(said), _PIECE.findall(shown)
    if max(len(before), len(after)) > MAX_PIECES:
        return None
    matcher = SequenceMatcher(None, list(map(_bare, before)), list(map(_bare, after)), autojunk=False)
    kept = ""
    for _, start, end, new_start, new_end in matcher.get_opcodes():
        old, new = "".join(before[start:end]), "".join(after[new_start:new_end])
        if _letters(old) in _letters(new):
            kept += old
        elif _MASKED.fullmatch(new):
            kept += new
        else:
            return None
    return kept


def _bare(piece: str) -> str:
    return piece.strip().casefold()


def _letters(text: str) -> str:
    return "".join(re.findall(r"\w", text)).casefold()
