"""Finds the answer that a reply commits to. If that is unclear, it finds none: a false accept lasts for good."""

import re

_BOX = re.compile(r"\\boxed\s*\{")
_BRACE = re.compile(r"[{}]")
# A box must be a value on its own, and not part of one, as in -\boxed{5} or \boxed{5} million.
_BEFORE_BOX = re.compile(r"(?:^|[^\W\d_]|[=:.,\n])(?:[\s$*]|\\[(\[])*\Z")
_AFTER_BOX = re.compile(r"(?:[ $*]|\\[)\]])*(?:[\r\n]|\.(?![.\d])|\Z)")
_MARKER = re.compile(r"\banswer(?: is\b:?|\*{0,2}:)|^####|^A:", re.IGNORECASE | re.MULTILINE)
_DOUBT = re.compile(
    r"\b(?:wait|wrong|incorrect|mistake|actually|however|but|or|not|no|never|cannot|if|unless|maybe|perhaps|possibly"
    r"|probably|might|could|guess|unsure|instead|second thought|correction|sorry|oops)\b|n['\u2019]t\b|\?",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_RELATION = r"(?:=|\bis\b|\bequals\b)"
# One clause that ends by stating a value, such as "17 * 23 = 391" or "The product is 391."
_STATEMENT = re.compile(rf"(?:(?:So|Thus|Therefore|Hence),? )?(?:[^,;:<>!]|(?<=\d),(?=\d))*{_RELATION}(.+)")
_SUBORDINATE = re.compile(r"\b(?:because|since|who|which|that|when|where|while|first|next|then)\b", re.IGNORECASE)
_LEAD_IN = 200
_LINE_LENGTH = 10_000


class Unclear(Exception):
    """Says why the reply has no single final answer."""


def final_answers(reply: str) -> list[str]:
    """Every statement of the final answer. They must all be right for the reply to be."""
    reply = reply.rpartition("</think>")[2].strip()
    if not reply or "<think>" in reply:
        raise Unclear("the reply ends before any answer")
    return _boxes(reply) + _marked(reply) or [_last_line(reply)]


def _lead_in(reply: str, position: int) -> str:
    return reply[max(position - _LEAD_IN, 0) : position]


def _require_no_doubt(text: str) -> None:
    if _DOUBT.search(text):
        raise Unclear("the reply casts doubt on its answer")


def _boxes(reply: str) -> list[str]:
    boxes, end = [], 0
    while opening := _BOX.search(reply, end):
        depth = 1
        for brace in _BRACE.finditer(reply, opening.end()):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                end = brace.end()
                break
        else:
            raise Unclear("a \\boxed answer is never closed")
        before = _lead_in(reply, opening.start())
        if not _BEFORE_BOX.search(before) or not _AFTER_BOX.match(reply, end):
            raise Unclear("a \\boxed value does not stand on its own at the end of a sentence")
        _require_no_doubt(_SENTENCE_END.split(before)[-1])
        boxes.append(reply[opening.end() : end - 1])
    if boxes:
        _require_no_doubt(reply[end:])
        if re.search(r"\d", reply[end:]) and not _MARKER.search(reply, end):
            raise Unclear("the reply goes on to other numbers after its answer")
    return boxes


def _marked(reply: str) -> list[str]:
    """What follows the last marker, which must end the reply: anything later could be a list, or a change of mind."""
    *_, marker = None, *_MARKER.finditer(reply)
    if marker is None:
        return []
    _require_no_doubt(re.split(r"[,;]|[.!?]\s|\n", _lead_in(reply, marker.start()))[-1])
    claim = re.sub(r"\*\*(?=\.?\Z)", "", reply[marker.end() :].lstrip(" *\r\n"))
    if claim.startswith(("\\[", "$$")):  # Displayed maths spans lines.
        claim = " ".join(claim.split())
    if len(_SENTENCE_END.split(claim, maxsplit=1)) > 1:
        raise Unclear("the reply goes on after its answer")
    return [claim]


def _last_line(reply: str) -> str:
    *earlier, line = (each.strip() for each in reply.splitlines() if each.strip())
    if len(line) > _LINE_LENGTH:
        raise Unclear(f"the reply's last line is longer than {_LINE_LENGTH:,} characters")
    *sentences, sentence = _SENTENCE_END.split(line)
    if (statement := _STATEMENT.fullmatch(sentence)) and not _SUBORDINATE.search(sentence):
        _require_no_doubt(sentence[: statement.start(1)])
        subject, relation, rest = re.split(f"({_RELATION})", sentence, maxsplit=1)
        if " and " in rest or any(each.startswith(subject + relation) for each in earlier + sentences):
            raise Unclear("the reply states several values and marks none as its answer")
        return statement[1]
    if earlier and not earlier[-1].endswith((".", ":")):
        raise Unclear("the reply has several lines and marks none as its answer")
    return line
