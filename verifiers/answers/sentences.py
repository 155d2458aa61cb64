"""The value that a sentence of prose states."""

import re
from collections.abc import Iterator

from . import cues
from .errors import Unclear
from .mentions import SENTENCE_END
from .tidying import tidy
from .units import CHANGES_VALUE, SCALES, known

MAX_SENTENCE = 2_000
# For a character class: operators, relations, dashes, powers, fractions and Greek letters. Not "therefore" or "QED".
SIGNS = "±¹²³·¼-¾\u00d7\u00f7\u0391-\u03c9\u2010-\u2013\u2044\u2070-\u208e\u2150-\u215e\uff0a\uff0b\uff0d\uff0f"
SIGNS += "\u2200-\u220d\u220f-\u2233\u2235-\u22ff"

_VERB = re.compile(
    r"(?<![<>!=])=(?!=)|\b(?:is|are|was|equals?|is equal to|comes? to|will be|would be|must be)\b:?|:(?:\*\*)?(?= )"
)
_ASIDE = re.compile(r",? (?:because|since|as|which|where|when|i\.e\.|that is)\b| \((?=[A-Za-z]{2,}[ .,])| ?[;\u2014]")
_BOLD = re.compile(r"\*\*([^*]++)\*\*")
VALUE = re.compile(
    r"\\\(.{1,500}?\\\)|\\\[.{1,500}?\\\]|\$\$?[^$]{1,500}+\$\$?(?!\.?\d)"
    r"|(?<![\w.])[-\u2212]?[$€£]?\d(?:[\d/]|[.,:]\d| \d)*+"
)
_NUMBER_WORD = re.compile(
    r"\b(?:two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|twenty|half|twice)\b"
)
_ATTACHED = re.compile(r"[$*)\s]*+(?:\\[)\]][\s*]*+)?")
_SUFFIX = re.compile(r"(?:\\[,; ]| |\\text\{ ?)*+(\\?%|°|\^ ?\{?\\circ\}?|[A-Za-z]++)")
_OPERATOR = re.compile(
    rf"(?:[-+/^<>=!_\d{SIGNS}]|\*(?!\*)|\.\.|[.,]\d|\\(?!text|quad|end|blacksquare|square|qed|[,; %]))"
)
_BEFORE_VALUE = re.compile(rf"(?:(?!≈)[-+*/^<>({{\\{SIGNS}]|at least|at most) ?$")
_CONCLUDING = re.compile(r"(?:So|Therefore|Thus|Hence),? (?=[$\\(]*+[a-z] ?=)")


def sentences(text: str) -> list[str]:
    found, start = [], 0
    for stop in SENTENCE_END.finditer(text):
        found.append(text[start : stop.end()].strip())
        start = stop.end()
    return list(filter(None, [*found, text[start:].strip()]))


def with_unit(value: str, after: str) -> str:
    """A value with the scale or unit that follows it in a sentence."""
    after = after[skipped.end() :] if (skipped := _ATTACHED.match(after)) else after
    if not (suffix := _SUFFIX.match(after)):
        if _OPERATOR.match(after):
            raise Unclear("the answer is only a part of an expression")
        return value
    words = re.findall(
        r"[A-Za-z]+|\\?%|°|\^ ?\{?\\circ\}?|\^\{?[23]\}?|[²³/]|[^\s{}]", re.sub(r"\\text|\\[,;) ]|\$", " ", after[:200])
    )
    kept: list[str] = []
    for word, following in zip(words, [*words[1:], ""], strict=True):
        joins = word in ("per", "/", "square", "sq", "cubic") and (known(following) or following in ("units", "cent"))
        is_sign = (
            word[0] in "%°²³"
            or (word[0] == "^" and len(word) > 1)
            or word == "\\%"
            or (kept and word in ("squared", "cubed", "C", "F"))
        )
        if not (joins or is_sign or word.lower() in SCALES or word == "mph" or (known(word) and word != "in")):
            break
        kept.append(word)
    rest = " ".join(words[len(kept) : len(kept) + 2])
    if CHANGES_VALUE.match(rest) and not re.match(
        r"(?:is|was|and|to|over|under|above|about|most|least|one) [a-z]", rest
    ):
        raise Unclear("the words after the answer change it")
    if not kept and len(suffix[1]) == 1 and suffix[1] != "a":
        raise Unclear("the answer is only a part of an expression")
    return " ".join([tidy(value), *kept])


def readings(sentence: str, task: str, is_marked: bool, is_text: bool) -> Iterator[str]:
    """Ever smaller parts of a sentence that could be its value."""
    yield sentence
    if len(sentence) > MAX_SENTENCE:
        return
    if sentence.endswith("!"):
        yield (sentence := sentence[:-1] + ".")
    if "?" in sentence or cues.HEDGE.search(sentence):
        raise Unclear("the reply hedges its answer")
    if opening := _CONCLUDING.match(sentence):
        yield sentence[opening.end() :]
    contrast = re.search(r", (?:and )?not (?=[-$\\]*\d)[^ ]+\.?$", sentence) if is_marked else None
    if contrast and re.findall(r"\d+", contrast[0]) != re.findall(r"\d+", sentence[: contrast.start()]):
        yield sentence[: contrast.start()]
    if aside := _ASIDE.search(sentence):
        if cues.DOUBT.search(rest := sentence[aside.start() :]) or cues.GOES_ON.search(rest):
            raise Unclear("the reply casts doubt on its answer")
        if is_marked or re.search(r"\d", sentence[: aside.start()]):
            if not re.search("because|since", aside[0]) and offers_another(rest, sentence[: aside.start()]):
                raise Unclear("the reply goes on to another value after its answer")
            yield (sentence := sentence[: aside.start()] + ".")
    if (
        re.search(r"\b(?:or|not|no|never|cannot|but|unless|wrong|incorrect|false)\b|n't\b", sentence[-60:])
        and not is_text
    ):
        yield from _last_value(sentence, strictly=True)
        return
    yield from _last_value(sentence, strictly=False)
    if len(bold := _BOLD.findall(sentence)) == 1 and not _is_denied(sentence.partition("**")[0]):
        after = sentence.rpartition("**")[2]
        if not cues.DOUBT.search(after) and not cues.CONDITION.search(after):
            yield bold[0] if is_text else with_unit(bold[0], after)
    if not is_text:
        yield from _only_value(sentence, task)


def offers_another(rest: str, answer: str) -> bool:
    """Whether the rest of an answer's sentence arrives at a value of its own."""
    return bool(cues.OTHER_VALUE.search(rest)) and re.findall(r"\d+", rest)[-1:] != re.findall(r"\d+", answer)[-1:]


def _is_denied(before: str) -> bool:
    return bool(cues.DENIAL.search(before) or cues.BOUND.search(before))


def _last_value(sentence: str, strictly: bool) -> Iterator[str]:
    """What follows "is" or "=" at the end of the sentence."""
    verbs = list(_VERB.finditer(sentence))
    for verb in ([each for each in verbs if each[0] != "="][-1:] + verbs[-1:])[: 1 if strictly else 2]:
        before = sentence[: verb.start()]
        if _is_denied(before) or re.search(r"[<>≠≤≥]|\\[lgn]eq?\b", before):
            raise Unclear("the reply casts doubt on its answer")
        if re.search(
            r"(?:=|\bis\b|\bare\b) ?[-$\\(]*+\d[^=]*(?:\band\b|\bor\b|,|;)(?! ?(?:\d|so\b|we have\b))", before
        ):
            raise Unclear("the reply states several values and marks none as its answer")
        if re.search(r"\d", before) and cues.SUBORDINATE.search(before.partition(" ")[2]):
            raise Unclear("the reply states several values and marks none as its answer")
        rest = sentence[verb.end() :].strip()
        if before.count("$") % 2 and rest.count("$") % 2:
            rest = f"${rest}"
        yield re.sub(r"^(?:exactly|therefore|thus|just|simply|equal to) ", "", rest)
        if verb[0] == "=" and (value := VALUE.match(rest)) and not re.search(r"\d", rest[value.end() :]):
            yield from _finished(value[0], rest[value.end() :])


def _only_value(sentence: str, task: str) -> Iterator[str]:
    """The one number in a sentence, not counting those that it repeats from the task."""
    values = list(VALUE.finditer(sentence))
    if len(values) > 1:
        given = set(re.findall(r"\d+(?:[.,]\d+)*", task))
        values = [each for each in values if not set(re.findall(r"\d+(?:[.,]\d+)*", each[0])) <= given]
    if len(values) != 1 or set(_NUMBER_WORD.findall(sentence)) - set(_NUMBER_WORD.findall(task)):
        return
    before, after = sentence[: values[0].start()], sentence[values[0].end() :]
    if not _is_denied(before) and not _BEFORE_VALUE.search(before.replace("**", "")):
        roughly = "about " if cues.ROUGHLY.search(before[-16:]) or "≈" in before[-2:] else ""
        yield from _finished(roughly + values[0][0], after)


def _finished(value: str, after: str) -> Iterator[str]:
    if after.rstrip("*").endswith(".") and not cues.DOUBT.search(after) and not cues.CONDITION.search(after):
        yield with_unit(value, after)
