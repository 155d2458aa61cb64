"""Finds the answer that a reply commits to. If that is unclear, it finds none: a false accept lasts for good."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from . import cues
from .cleaning import cleaned
from .errors import Malformed, Unclear, Unreadable
from .mentions import SENTENCE_END, Mention, mentions
from .sentences import MAX_SENTENCE, SIGNS, VALUE, offers_another, readings, sentences, with_unit
from .tidying import tidy

# Says whether a text is the right answer. It raises Unreadable if the text is no answer of the right sort.
Judge = Callable[[str], bool]

MAX_RIVALS = 50
MAX_TAIL = 20_000

_NEAR = 300
_LEADS_TO_BOX = r"q?quad|displaystyle|approx|\w*[Rr]ightarrow|implies|iff|therefore|(?i:large|huge)|(?:in|equiv)\b"
_BEFORE_BOX = re.compile(
    rf"(?:(?![≈∈≡])[-+*/^<>_\d{SIGNS}]|\{{ ?|(?<!\\)\( ?|\\not ?\\\w+|\\(?!{_LEADS_TO_BOX})[A-Za-z]+) ?\Z"
)
_MARKUP = re.compile(r"\*\*|\\(?:text\w*|math[br]\w|bm|boldsymbol|[Ll]arge)\{|^- ")
# What may follow a box without changing what it holds.
_GLOSS = re.compile(r"^(?:\\[,;\\ ]|[ &])*+(?:\\pmod ?(?:\{[^{}]*+\}|\d++)|(?:\\approx|≈) ?-?\d++(?:\.\d++)?)")
_BETWEEN_BOXES = re.compile(
    r"[\s$*]*+(?:\\[)\]])?(?:[,; ]|\\q?quad|\\text\{|\}|(and|or)\b)++[\s$*]*+(?:\\[(\[])?(\s*+\w ?= ?)?\s*+"
)
_ASIDE = re.compile(r",? \(?(?:(?P<same>or(?:,? equivalently,?)?)|(?:and )?not) (?P<value>[-$\\]*+\d\S*?)\)?\.?\Z")
_STEP = re.compile(r"(?<=[Ss]tep) \d+")
_FINAL = re.compile(r"\b(?:final|correct|overall) answer", re.IGNORECASE)


class Reply:
    def __init__(self, text: str, task: str, judge: Judge, is_text: bool = False) -> None:
        self._text, self._task, self._judge, self._is_text = cleaned(text), task, judge, is_text
        # The text that was judged last.
        self.answer = ""

    def is_right(self) -> bool:
        found = self._joined(mentions(self._text)) or self._opening()
        if not found:
            return self._last_sentence()
        *earlier, last = found
        try:
            right, end = self._mention(last)
        except Unreadable:
            # As in "This answer is consistent with the check": the answer came before.
            if last.is_box or not earlier or re.search(r"\d", last.text) or not last.text:
                raise
            *earlier, last = earlier
            right, end = self._mention(last)
        if right:
            answer = self.answer
            self._require_commitment(last)
            self._require_agreement(earlier, last)
            self._require_harmless(self._text[end:])
            self.answer = answer
        return right

    def _opening(self) -> list[Mention]:
        """A reply that begins with a bare yes or no, or with a line in bold, has put its answer first."""
        opening = re.match(r"(?i:yes|no)\.(?=\s)|\*\*(?:[^*A-Za-z\n]|\\[a-z]+){1,200}\*\*\.?(?=\n)", self._text)
        if not opening or opening[0][0].isalpha() != self._is_text:
            return []
        return [Mention(0, opening.end(), opening[0], is_box=False)]

    def _joined(self, found: list[Mention]) -> list[Mention]:
        """Boxes with only "and" or a comma between them are one list."""
        joined: list[Mention] = []
        for each in found:
            before = joined[-1] if joined and joined[-1].is_box and each.is_box else None
            gap = self._text[before.end : each.start] if before and before.text != each.text else ""
            if before and len(gap) < 60 and re.search(r",|;|and|or", gap) and (link := _BETWEEN_BOXES.fullmatch(gap)):
                name = re.search(r"\w ?= ?\Z", self._text[max(before.start - 5, 0) : before.start]) if link[2] else None
                first = name[0] if name and "=" not in before.text else ""
                text = f"{first}{before.text} {link[1] or ','} {link[2] or ''}{each.text}"
                joined[-1] = Mention(before.start, each.end, text, is_box=True)
            else:
                joined.append(each)
        return joined

    def _mention(self, mention: Mention) -> tuple[bool, int]:
        """Whether it is right, and where its sentence ends."""
        if mention.is_box:
            return self._box(mention)
        _refuse_factorial(mention.text)
        return self._first(readings(self._without_aside(mention.text), self._task, True, self._is_text)), mention.end

    def _box(self, mention: Mention) -> tuple[bool, int]:
        stop = SENTENCE_END.search(self._text, mention.end)
        end = stop.end() if stop else len(self._text)
        after = self._without_aside(_GLOSS.sub("", self._text[mention.end : end]))
        if _BEFORE_BOX.search(_MARKUP.sub("", self._lead(mention).rpartition("\n")[2])):
            raise Unclear("the answer is only a part of an expression")
        listed = re.sub(r"(?<=[a-z]): [-\d, $]++and [-\d$]++\.$", ".", after[: MAX_SENTENCE + 1])
        listed = re.sub(r"(?<=\d\$) and (?=\$[a-z] ?=)", ", ", listed)  # As in "at $x = 2$ and $x = 3$".
        if len(after) > MAX_SENTENCE or "?" in after or any(each.search(listed) for each in _AFTER_BOX):
            raise Unclear("the reply casts doubt on its answer")
        if not re.match(r"[^A-Za-z]*+(?:because|since)", after) and offers_another(after, mention.text):
            raise Unclear("the reply goes on to another value after its answer")
        if not stop and len(re.findall(r"\b[a-z]{2,}", re.sub(r"\\end\{[\w*]+\}|\\[a-z]+", "", after))) > 2:
            raise Unclear("the reply was cut off")
        if self._is_text:
            return self._first([mention.text]), end
        text = with_unit(mention.text, after)
        # A sign outside the box is no part of a key such as 25. For 0.25 it could be either.
        if re.fullmatch(r"[1-9][\d.]* (?:\\?%|percent)", text) and self._first([mention.text]):
            return True, end
        if re.match(r"\\text\{[A-Z][a-z]* [a-z]", mention.text):
            return self._first(readings(f"{tidy(mention.text)}.", self._task, True, False)), end
        return self._first([text, mention.text][: 1 + bool(re.search(r"[A-Za-z]{2}|[,=]", mention.text))]), end

    def _without_aside(self, text: str) -> str:
        """Drops a closing ", or 3.5" that has the right value too, or "(and not 4)" that has another."""
        if self._is_text or len(text) > MAX_SENTENCE or not (aside := _ASIDE.search(text)):
            return text
        with suppress(Unclear, Unreadable):
            if self._judge(aside["value"]) == bool(aside["same"]):
                return f"{text[: aside.start()]}."
        return text

    def _first(self, texts: Iterable[str]) -> bool:
        """The judgement on the first text that can be read. Any text can be read as words, so then on each."""
        problem: Unreadable | None = None
        for text in texts:
            try:
                if (right := self._judge(text)) or not self._is_text:
                    self.answer = text
                    return right
                self.answer = text
            except Unreadable as error:
                if isinstance(error, Malformed) and not re.search(r"[A-Za-z]{3} |=", text):
                    raise
                problem = problem or error
        if problem:
            raise problem
        return False

    def _lead(self, mention: Mention) -> str:
        return self._text[max(mention.start - _NEAR, 0) : mention.start]

    def _require_commitment(self, mention: Mention) -> None:
        *before, own = re.split(r"(?<=[.!?])\s+|\n\n(?![\\$])", self._lead(mention))
        own = re.sub(r"\\[(\[]|\\(?:text\w*|displaystyle)", " ", own)
        clause = re.split(r"[,;]|\b(?:so|therefore|thus|hence)\b|\n(?=\w)", own)[-1]
        if own.endswith("\n") and not mention.is_box and not own.rstrip().endswith(":"):
            clause = ""
        if (
            clause.strip(" $") == "or"
            and (values := VALUE.findall(own.rpartition(",")[0]))
            and self._restates(values[-1])
        ):
            clause = ""  # As in "30/4, or 7.5".
        if not mention.is_box:
            clause += self._text[mention.start : mention.end].removesuffix(mention.text)[:100]
        if cues.DENIAL.search(clause) or (mention.is_box and cues.BOUND.search(clause)):
            raise Unclear("the reply denies or only bounds its answer")
        if (
            cues.HEDGE.search(own.rpartition("\n")[2])
            or cues.HEDGE.search(clause)
            or (before and cues.GUESSING.search(before[-1]))
        ):
            raise Unclear("the reply hedges its answer")

    def _require_agreement(self, earlier: list[Mention], last: Mention) -> None:
        """Other answers may stand only before a correction, or before the one that is called final."""
        if len({each.text for each in earlier}) > MAX_RIVALS:
            raise Unclear(f"the reply marks more than {MAX_RIVALS} different answers")
        later, agreeing = last, {last.text, ""}
        is_final = bool(earlier) and _FINAL.search(self._text[max(earlier[-1].end, last.start - _NEAR) : last.end])
        for each in reversed(earlier):
            if cues.CORRECTION.search(self._text[each.end : later.start]):
                return
            later = each
            if each.text in agreeing or (
                is_final and not _FINAL.search(self._lead(each)[-60:] + self._text[each.start : each.end])
            ):
                continue
            if self._differs(each):
                raise Unclear("the reply gives several different answers")
            agreeing.add(each.text)

    def _differs(self, mention: Mention) -> bool:
        if not mention.is_box and len(mention.text.split()) > 3 and self._is_text:
            return False
        try:
            return not self._first([mention.text])
        except Unreadable:
            return mention.is_box

    def _require_harmless(self, tail: str) -> None:
        """What follows the answer must restate, check or explain it."""
        if len(tail) > MAX_TAIL:
            raise Unclear(f"the reply goes on for more than {MAX_TAIL:,} characters after its answer")
        if not (parts := _without_farewells([each for each in sentences(tail) if each.strip("-*_")])):
            return
        if self._is_text:  # Saying what is wrong with the other options casts no doubt on this one.
            letter = "".join(re.findall(r"\b[A-J]\b", self.answer)[:1])
            parts = [each for each in parts if not letter or not _dismisses_another(each, letter)]
        if len(parts) > 1 and cues.CONFIRMATION.fullmatch(parts[-1].rstrip(".!")):
            parts = [cues.DOUBLE_CHECK.sub("Check", each) for each in parts]
        if not (tail := "\n".join(parts)):
            return
        if "?" in tail or cues.DOUBT.search(tail) or cues.CHECK_FAILS.search(tail):
            raise Unclear("the reply casts doubt on its answer")
        if re.search(r"[A-Za-z,:=+(-]$", tail) and not re.search(r"\d \w+$", tail):
            raise Unclear("the reply was cut off")
        numbered = [each for each in parts if re.search(r"\d", each)]
        said = self.answer.lower()
        if self._restates((numbered or parts)[-1]):
            return
        if said in ("yes.", "no.") and not re.search(
            r"\byes\b" if said == "no." else r"\bno\b(?! \w)", tail, re.IGNORECASE
        ):
            return
        concludes = (
            numbered and (cue := cues.CONCLUSION.search(numbered[-1])) and re.search(r"\d", numbered[-1][cue.end() :])
        )
        explains = cues.EXPLANATION.search(parts[0]) and not (numbered and _ENDS_ON_VALUE.search(numbered[-1]))
        uses_answer = (
            not numbered
            or self._is_text
            or "=" in numbered[-1]
            or set(re.findall(r"\d+", said)) & set(re.findall(r"\d+", tail))
        )
        checks = cues.CHECK.search(tail) and (uses_answer or cues.CHECK_HOLDS.search(tail.lower()))
        if concludes or not (checks or explains) or (self._is_text and _NAMES_ANOTHER.search(tail)):
            raise Unclear("the reply goes on to something else after its answer")

    def _restates(self, sentence: str) -> bool:
        with suppress(Unclear, Unreadable):
            if self._first(readings(sentence, self._task, False, self._is_text)):
                return True
        with suppress(Unclear, Unreadable):
            values = list(VALUE.finditer(sentence[-MAX_SENTENCE:]))
            return bool(values) and self._first([values[-1][0].rpartition("=")[2].strip("$ ")])
        return False

    def _last_sentence(self) -> bool:
        parts = sentences(self._text[-MAX_TAIL - 5_000 :])
        *earlier, last = _without_farewells(parts) or parts
        if (
            earlier
            and (len(self._text) > MAX_TAIL or not earlier[-1].endswith(":"))
            and self._is_listing(earlier[-1], last)
        ):
            raise Unclear("the reply lists several values and marks none as its answer")
        if earlier and (
            cues.GUESSING.search(earlier[-1]) or (earlier[-1].endswith(":") and cues.DOUBT.search(earlier[-1]))
        ):
            raise Unclear("the reply hedges its answer")
        _refuse_factorial(last)
        if cues.UNDER_WAY.match(last) and not cues.CONCLUSION.search(last):
            raise Unclear("the reply stops before it concludes")
        return self._first(readings(last, self._task, False, self._is_text))

    def _is_listing(self, before: str, last: str) -> bool:
        """Whether the last line is one of several like it, as in a program's output."""
        if before == last:
            return False
        if re.match(r"(?:[-*] |\(?[A-E]\) )", last) and re.match(r"(?:[-*] |\(?[A-E]\) )", before):
            return True
        if self._is_text and len(before.split()) <= 3 and not before.endswith("."):
            return True
        with suppress(Unreadable, Unclear):
            if "=" not in before and not self._is_text:
                return not self._judge(before)
        before, last = (re.sub(r"(?<=[a-z])(?:_\{?\d\}?|[₀-₉])", "", each) for each in (before, last))
        subject = re.match(r".*?(?:=|:|\bis\b)", last)
        return bool(subject and before.startswith(subject[0]) and not re.search(r"[\d)] ?[-+*/] ?[\d(]", before))


_AFTER_BOX = cues.DOUBT, cues.CONDITION, cues.GOES_ON
_ENDS_ON_VALUE = re.compile(
    r"(?:=|\b(?:is|gives?|get|makes?|equals?|be|to|of|leaves?)\b)[\s$*\\(]*+-?\d[^A-Za-z=]*+(?:[A-Za-z]++\W*+)?$"
)
_NAMES_ANOTHER = re.compile(r"\b(?:is|be|choose|pick|select|with|it's) (?:option )?\(?[A-J]\b[).]")


def _refuse_factorial(sentence: str) -> None:
    if re.search(r"\d!$", sentence):
        raise Unclear("an exclamation mark after a number could be a factorial")


def _dismisses_another(sentence: str, letter: str) -> bool:
    is_about_others = cues.OTHER_OPTION.match(sentence) and not re.search(rf"\b{letter}\b", sentence)
    dismisses = re.search(r"\b(?:wrong|incorrect|not|fails?|ignores?|confuses?|too)\b|n't", sentence)
    praises = re.search(r"\b(?:correct|right|best|better|also|actually|may|might|could)\b", sentence)
    return bool(is_about_others and dismisses and not praises)


def _without_farewells(parts: list[str]) -> list[str]:
    while parts and len(parts[-1]) < _NEAR and cues.FAREWELL.fullmatch(_STEP.sub("", parts[-1]).rstrip(".")):
        if cues.CORRECTION.search(parts[-1].partition(" if ")[0]) or cues.GUESSING.search(parts[-1]):
            break
        parts = parts[:-1]
    return parts
