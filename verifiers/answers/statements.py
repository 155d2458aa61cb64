"""The plain forms in which a sentence states a value. A sentence in any other form states none."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from .expressions import FUNCTIONS, NAMED
from .markup import tidy
from .units import SCALES, known
from .words import NEGATION, Vocabulary, is_noun, phrases

MAX_SENTENCE = 2_000
NUMBER = re.compile(r"\d+(?:[.,]\d+)*")

_ASIDE = re.compile(
    r",? (?:because|since|which|where|when|i\.e\.|that is)\b|, (?:as|or|not|and)\b| \((?=[A-Za-z]{2,}[ .,])| ?[;\u2014]"
)
_IS = r"(?:is equal to|is|are|was|were|equals?|comes? (?:out )?to|(?:will|would|must) be)"
# "It is", "There are", "The sum of 3 and 4 is".
_DESCRIPTION = re.compile(
    r"(?:(?:so|thus|hence|therefore|finally|in total),? )*+(?:(?:it|that|there)'s|(?:it|that|this|there"
    rf"|(?:the|its|their|his|her|your)(?: (?!(?:{_IS}|if|but)\b)[^ ;]+){{1,50}}) {_IS}):? (?:exactly |just |indeed )?",
    re.IGNORECASE,
)
_NAMES = "|".join([*FUNCTIONS, *NAMED, "and", "or", "[a-z]?[xyz]+"])
_WORD = re.compile(rf"(?<![\w\\])(?!(?:{_NAMES})\b)(?:[^\W\d_]{{2,}}+(?:'s)?(?![(^_])|[aI](?= [a-z]{{2}}))[,:]?")
_STATES = re.compile(rf"(?:^|\b(?:{_IS}|ha\w+) |[=:] ?)$")
_ROUGHLY = re.compile(r"(?:approximately|about|roughly|around) $")
_OPERAND = phrases(r"(?:than|(?<!total )of|(?<!equal )(?<!comes )(?<!out )to|by|from|and|plus|times|least|most)(?= $)")
_NOT_FINAL = phrases(
    r"question|ask\w*|says?|claim\w*|suppos\w+|assum\w+|bound|example|opposite|partial|candidate|rejected|excluded"
    r"|plausible|first (?:step|part|stage)|(?:un|im|in|dis)\w+(?:ble|ed|ly|id)"
)
_NEGATED = re.compile(rf"{NEGATION.pattern}(?: \S+)?", re.IGNORECASE)
_UNIT_WORDS = {*SCALES, "per", "/", "square", "sq", "cubic", "squared", "cubed", "mph", "^2", "^3", "C", "F"}


class Statement(NamedTuple):
    """A sentence, cut around the value that it states."""

    before: str
    value: str
    after: str


def unit_in(after: str) -> str:
    """The scale and unit with which the words after a value begin."""
    words = re.findall(r"[A-Za-z-]+|\^[23]|\S", re.sub(r"[{}$*]", "", tidy(after[:200])))
    kept = takewhile(lambda word: word in _UNIT_WORDS or (known(word) and word != "in"), words)
    return re.sub(r" ?(?:per|/|square|sq|cubic)$", "", " ".join(kept))


def readings(text: str, vocabulary: Vocabulary, is_text: bool, is_declared: bool) -> Iterator[Statement]:
    """The whole text as a value, the text up to an aside, and then what either says as a plain sentence."""
    if len(text) > MAX_SENTENCE:
        yield Statement("", text, "")
        return
    aside = _ASIDE.search(text)
    cuts = [(text, ""), (text[: aside.start()], text[aside.start() :])] if aside else [(text, "")]
    for head, rest in cuts:
        others = [word for word in vocabulary.unknown(head) if word != "or"]
        if is_declared or is_text or is_noun(others) or re.match(r"\D*$|[\[({]", head):
            yield Statement("", head, rest)
    for head, rest in reversed(cuts):
        sentence = re.sub(r"(?<!\d)!$|^(?:Step \d:|\d+\.) ", "", tidy(head))
        found = _of_words(sentence, vocabulary) if is_text else _of_maths(sentence, vocabulary, is_declared)
        for before, value, after in found:
            # A "not" may only be the task's own, as in "The number that are not red is 5".
            is_qualified = vocabulary.finds(before, _NOT_FINAL) or vocabulary.finds(f"{before}# {after}", _NEGATED)
            if not is_qualified and ("=" in value or not _OPERAND.search(before)):
                yield Statement(before, value, after + rest)


def _of_words(sentence: str, vocabulary: Vocabulary) -> Iterator[Statement]:
    for verb in list(re.finditer(rf" {_IS} |: |'s ", sentence))[-5:]:
        before, after = sentence[: verb.end()], sentence[verb.start() :]
        if _DESCRIPTION.fullmatch(before) or not vocabulary.unknown(before):
            yield Statement(before, sentence[verb.end() :], "")
        if re.match(r" (?:is|are) the ", after) and not vocabulary.unknown(after):
            yield Statement("", sentence[: verb.start()], after)


def _of_maths(sentence: str, vocabulary: Vocabulary, is_declared: bool) -> Iterator[Statement]:
    description = _DESCRIPTION.match(sentence)
    if description and not NUMBER.search(sentence, description.end()):
        yield Statement(description[0], sentence[description.end() :], "")
    given = set(NUMBER.findall(vocabulary.task))
    pieces = [piece for piece in _pieces(sentence) if NUMBER.search(piece.value)]
    new = [piece for piece in pieces if set(NUMBER.findall(piece.value)) - given]
    # The value is the last piece of maths with a number that the task has not, or else the last that is stated.
    for before, value, after in new[-1:] or [piece for piece in pieces if _STATES.search(piece.before)][-1:]:
        roughly = _ROUGHLY.search(before)
        lead = before[: roughly.start()] if roughly else before
        is_only = len(new) <= 1 or not given or "=" in before[-2:] + value
        has_rival = re.search(r"\d (?:\w+ )?(?:and|or|but) \D", lead) or " or " in after[:20]
        is_plain = _DESCRIPTION.fullmatch(lead) or (is_only and not vocabulary.unknown(lead))
        if is_plain and not has_rival and (is_declared or is_noun(vocabulary.unknown(after))):
            yield Statement(lead, f"about {value}" if roughly else value, after)


def _pieces(sentence: str) -> Iterator[Statement]:
    """The sentence, cut around each stretch of maths between its words."""
    start = 0
    for end, following in [*(word.span() for word in _WORD.finditer(sentence)), (len(sentence), 0)]:
        value = re.sub(r"^[ ,:=)]+|(?:[ ,(]|and\b)+$", "", sentence[start:end])
        start = sentence.index(value, start)
        yield Statement(sentence[:start], value, sentence[start + len(value) :])
        start = following
