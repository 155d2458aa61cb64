"""Finds the numbers in a certified program. It is only scanned here, never parsed or run."""

import builtins
import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from ..domain.template import Number, Slot, Template
from ..text import code_blocks
from .wording import MAX_DIGITS

MAX_PROGRAM = 100_000

_STRING = "|".join(
    [
        *(rf"{mark * 3}(?:[^\\{mark}]|\\.|{mark}(?!{mark * 2}))*+(?:{mark * 3})?" for mark in "\"'"),
        *(rf"{mark}(?:[^\\\n{mark}]|\\.)*+{mark}?" for mark in "\"'"),
    ]
)
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|(?P<comment>#[^\n]*+)", re.DOTALL)
_LITERAL = re.compile(r"(?:(?<![\w)\]}])-)?(?<![\w.])(?:0|[1-9][0-9]*+(?:_[0-9]++)*+)(?:\.[0-9]++)?(?!\w|\.[0-9])")
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*+")
_OPERATION = re.compile(r"[^\w\s=,.;)]|==|\b(?:if|for|while|and|or|in)\b")
_LINE_END = re.compile(r"[ \t]*+(?:\n|\Z)")
_GONE = "\0"


@dataclass(frozen=True)
class Source:
    """The program of one entry, cut at its numbers."""

    pieces: tuple[str, ...]
    literals: tuple[str, ...]
    # The same for programs that differ only in their numbers, names, remarks and spacing.
    outline: str
    # Whether it does more than name numbers and print them.
    computes: bool

    @classmethod
    def of(cls, solution: str) -> "Source | None":
        if (
            len(solution) > 10 * MAX_PROGRAM
            or (code := code_blocks.program(solution)) is None
            or len(code) > MAX_PROGRAM
        ):
            return None
        code = _without_remarks(code, r"\d")  # Such as "# prints 55", which would be wrong for other numbers.
        literals = tuple(_LITERAL.findall(code))
        if any(len(literal) > MAX_DIGITS for literal in literals):
            return None
        bare = _LITERAL.sub("0", _without_remarks(code, ""))
        return cls(tuple(_LITERAL.split(code)), literals, _outline(bare), _computes(bare))

    def value(self, site: int) -> Decimal:
        return Decimal(self.literals[site])

    def slot(self, site: int, position: int, number: Number) -> Slot:
        literal, after = self.literals[site], self.pieces[site + 1].lstrip(" ")
        return Slot(
            position,
            is_negated=self.value(site) != number.value,
            is_float="." in literal and "." not in number.text,
            needs_brackets=not literal.startswith("-") and re.match(r"\*\*|\.[a-z]", after) is not None,
        )

    def bound(self, slots: Sequence[Slot | None]) -> Template:
        """None leaves that number as it is."""
        parts: list[str | Slot] = []
        text = [self.pieces[0]]
        for slot, literal, piece in zip(slots, self.literals, self.pieces[1:], strict=True):
            if slot is None:
                text += literal, piece
            else:
                parts += "".join(text), slot
                text = [piece]
        return Template((*parts, "".join(text)))


def python_literals(code: str) -> tuple[str, list[tuple[int, int]]]:
    """The code without its remarks, and where its numbers and its plain strings are in that."""
    code = _without_remarks(code, "")
    spans, after = [], 0
    for string in [*_STRING_OR_COMMENT.finditer(code), None]:
        start = string.start() if string else len(code)
        spans += [number.span() for number in _LITERAL.finditer(code, after, start)]
        if string:
            is_prefixed = code[start - 1 : start].isalpha()
            spans += [] if is_prefixed or string["comment"] else [string.span()]
            after = string.end()
    return code, spans


def _without_remarks(code: str, holding: str) -> str:
    """Less the comments and docstrings in which the pattern is found."""
    after = 0

    def marked(match: re.Match[str]) -> str:
        nonlocal after
        before, is_first, after = code[after : match.start()], after == 0, match.end()
        opens = before.rstrip().endswith(":") or (is_first and not before.strip())
        is_docstring = match[0][:3] in ('"""', "'''") and opens and _LINE_END.match(code, after)
        return _GONE if (match["comment"] or is_docstring) and re.search(holding, match[0]) else match[0]

    lines = _STRING_OR_COMMENT.sub(marked, code).split("\n")
    kept = (line.replace(_GONE, "").rstrip() or None if _GONE in line else line for line in lines)
    return "\n".join(line for line in kept if line is not None).strip("\n")


def _outline(code: str) -> str:
    names: dict[str, str] = {}

    def renamed(match: re.Match[str]) -> str:
        is_own = not keyword.iskeyword(match[0]) and not hasattr(builtins, match[0])
        return names.setdefault(match[0], f"<{len(names)}>") if is_own else match[0]

    return "".join(_NAME.sub(renamed, code).split())


def _computes(code: str) -> bool:
    """Of a string, only what is in braces can."""
    code = _STRING_OR_COMMENT.sub(lambda match: " ".join(re.findall(r"\{([^{}:]*+)", match[0])), code)
    return _OPERATION.search(code.replace("print(", " ")) is not None
