"""Finds the answer that a reply commits to. If that is unclear, it finds none: a false accept lasts for good."""

import re

_BOX = re.compile(r"\\boxed\s*\{")
_MARKER = re.compile(r"\banswer(?: is\b:?|\*{0,2}:)|^####|^A:", re.IGNORECASE | re.MULTILINE)
_DOUBT = re.compile(
    r"\b(?:wait|wrong|incorrect|mistake|actually|however|but|or|not|no|never|cannot|if|unless|maybe|perhaps|possibly"
    r"|probably|might|could|guess|unsure|instead|second thought|correction|sorry|oops)\b|n['\u2019]t\b|\?",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
# One clause that ends by stating a value, such as "17 * 23 = 391" or "The product is 391."
_STATEMENT = re.compile(r"(?:(?:So|Thus|Therefore|Hence),? )?(?:[^,;:<>!]|(?<=\d),(?=\d))*(?:=|\bis\b|\bequals\b)(.+)")
_SUBORDINATE = re.compile(r"\b(?:because|since|who|which|that|when|where|while|first|next|then)\b", re.IGNORECASE)
_ANSWER_LENGTH = 10_000


class Unclear(Exception):
    """Says why the reply has no single final answer."""


def final_answers(reply: str) -> list[str]:
    """Every statement of the final answer. They must all be right for the reply to be."""
    reply = reply.rpartition("</think>")[2].strip()
    if not reply or "<think>" in reply:
        raise Unclear("the reply ends before any answer")
    claims = _boxes(reply) + _marked(reply)
    if not claims:
        return [_last_line(reply)]
    if _DOUBT.search(reply, max(end for _, end in claims)):
        raise Unclear("the reply casts doubt on its answer")
    return [claim for claim, _ in claims]


def _boxes(reply: str) -> list[tuple[str, int]]:
    boxes, end = [], 0
    while opening := _BOX.search(reply, end):
        depth = 1
        for brace in re.compile(r"[{}]").finditer(reply, opening.end()):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                end = brace.end()
                break
        else:
            raise Unclear("a \\boxed answer is never closed")
        boxes.append((reply[opening.end() : end - 1], end))
    return boxes


def _marked(reply: str) -> list[tuple[str, int]]:
    """What follows the last marker, to the end of its sentence."""
    *_, marker = None, *_MARKER.finditer(reply)
    if marker is None:
        return []
    if _DOUBT.search(re.split(r"[,;]|[.!?]\s|\n", reply[max(marker.start() - 200, 0) : marker.start()])[-1]):
        raise Unclear("the reply casts doubt on its answer")
    rest = reply[marker.end() :].lstrip(" *\r\n")
    claim = _SENTENCE_END.split(rest, maxsplit=1)[0]
    return [(re.sub(r"\*\*(?=\.?$)", "", claim), len(reply) - len(rest) + len(claim))]


def _last_line(reply: str) -> str:
    *earlier, line = (each.strip() for each in reply.splitlines() if each.strip())
    if len(line) > _ANSWER_LENGTH:
        raise Unclear(f"the reply's last line is longer than {_ANSWER_LENGTH:,} characters")
    sentence = _SENTENCE_END.split(line)[-1]
    if (statement := _STATEMENT.fullmatch(sentence)) and not _SUBORDINATE.search(sentence):
        if _DOUBT.search(sentence, 0, statement.start(1)):
            raise Unclear("the reply casts doubt on its answer")
        return statement[1]
    if earlier and not earlier[-1].endswith((".", ":")):
        raise Unclear("the reply has several lines and marks none as its answer")
    return line
