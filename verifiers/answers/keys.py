"""A key, read once, and how each sort of key judges a piece of text."""

import re
from dataclasses import dataclass

from .comparison import Context
from .errors import Malformed, Unclear, Undecided, Unreadable
from .expressions import FUNCTIONS, NAMED
from .forms import asks_to_round, require_form
from .grammar import parse
from .markup import squeezed, tidy
from .nodes import Node, is_expression, variables, walk
from .rational import require_defined
from .solver import Solver
from .words import HEDGE, NEGATION, WRONG

_CHOICE_KEY = re.compile(r"\(?([A-J])\)?|\(([a-j])\)")
_CHOICE = re.compile(
    r"(?i:option |choice |letter )?"
    r"(?:[(\[] ?([A-Ja-j]) ?[)\]][.:]?(?: (.+))?|([A-Ja-j])(?:[).:]|(?: ?[).:-]| (?=\()) ?(.+))?)"
)
_OTHER_CHOICE = re.compile(r"\([A-Ja-j]\)|\b[A-Ja-j]\)|(?:\b(?:or|and|also)|[,/&]) ?[A-J]\b|^[A-J]$")
_LOOKS_LIKE_MATHS = re.compile(rf"\d|\\| [-+*/^=](?: |$)|\b(?:{'|'.join(FUNCTIONS)})\(")
_WORDS = re.compile(r"(?=.*?[^\W\d_]{2})(?:[^\W\d_]|[ ,.'&?!:-])++")
_TRUTHS = {"yes", "no", "true", "false"}
_APPROXIMATELY = re.compile(r"\\approx|≈|^~")
_ASKS_FOR_CASE = re.compile(r"case\b|capitali[sz]|capital letter|\bcaps\b", re.IGNORECASE)
_ROUGHLY = re.compile(r"(?:approximately|approx\.?|about|around|roughly|nearly|almost|close to) ", re.IGNORECASE)


@dataclass(frozen=True)
class Question:
    """One check's surroundings."""

    task: str
    context: Context
    solver: Solver


class TextKey:
    is_text = True

    def __init__(self, text: str, literal: bool = False) -> None:
        self.text, self._literal = text, literal

    def judge(self, answer: str, question: Question) -> bool:
        if self._literal:
            return answer.strip() == self.text
        given, wanted = _spelling(tidy(answer)), _spelling(self.text)
        if "\\" in wanted and squeezed(given) != squeezed(wanted):
            raise Undecided("the key is in a notation that can only be compared letter for letter")
        if wanted.lower() in _TRUTHS:
            first, *rest = re.split(r"[,;:!]| - ", given.lower(), maxsplit=1)
            others = set(re.findall(r"\w+", "".join(rest))) & (_TRUTHS - {"no", first} | {"or", "but"})
            wavers = others or HEDGE.search(given) or WRONG.search(given)
            return first == wanted.lower() and not wavers
        # Case counts where the key or the task makes a point of it.
        is_usual = len(wanted) > 2 and all(
            each.islower() or each.istitle() or not each.isalpha() for each in wanted.split()
        )
        if is_usual and not _ASKS_FOR_CASE.search(question.task):
            given, wanted = given.lower(), wanted.lower()
        return wanted in (given, re.sub(r"^(?:[Tt]he|an?) ", "", given)) or "\\" in wanted


class ChoiceKey:
    is_text = True

    def __init__(self, letter: str) -> None:
        self.text = letter.upper()

    def judge(self, answer: str, question: Question) -> bool:
        if not (choice := _CHOICE.fullmatch(tidy(answer))):
            return False
        label = choice[2] or choice[4] or ""
        if _OTHER_CHOICE.search(label) or HEDGE.search(label) or WRONG.search(label) or NEGATION.match(label, 3):
            raise Unclear("the reply does not settle on one choice")
        return (choice[1] or choice[3]).upper() == self.text


class MathKey:
    is_text = False

    def __init__(self, text: str, node: Node) -> None:
        self.text, self._node, self.is_list = text, node, node[0] == "list"
        kinds = {"num"} if node[0] == "num" else {each[0] for each in walk(node)}
        self._letters = "always" if "unit" in kinds else "never" if "sym" in kinds and variables(node) else "spaced"

    def judge(self, answer: str, question: Question) -> bool:
        text = tidy(answer)
        exact, *rounded = _APPROXIMATELY.split(text)
        if roughly := _ROUGHLY.match(text):
            exact, rounded = "", [text[roughly.end() :]]
        if not rounded:
            return self._same(text, question)
        context = question.context
        may_round = "." in self.text or context.tolerance != "0" or context.relative_tolerance != "0"
        if (may_round or asks_to_round(question.task)) and self._same(rounded[-1].strip(), question):
            return True
        if not re.search(r"\d|pi", exact):
            raise Unclear("the answer is only approximate, and the key is exact")
        return self._same(exact.strip(), question)

    def _same(self, text: str, question: Question) -> bool:
        node = self._node if text == self.text else parse(text, self._letters)
        if node[:2] == ("rel", "=") and node[2][0] != "sym" and self._node[0] != "rel" and is_expression(node[2]):
            asked, _, value = text.partition("=")
            if squeezed(asked) in squeezed(question.task) and squeezed(text) not in squeezed(question.task):
                return self._same(value.strip(), question)
        if len(text) < 4 and text.isalpha() and len(text) > 1 and not variables(self._node) and text not in NAMED:
            raise Unreadable("it is a word")
        same = node == self._node or question.solver.same(self.text, text, self._letters, question.context)
        if same and "\\log" in self.text and "ln" in text and "\\log_" not in self.text:
            raise Undecided("the key's \\log has no base: write \\ln or \\log_{10}")
        if same:
            require_form(text, node, question.task, self.text, self._node)
        return same


Key = TextKey | ChoiceKey | MathKey


def read_key(spelled: str) -> Key:
    """Raises Undecided if the key is meant as maths and is none."""
    if not (text := tidy(spelled)):
        raise Malformed("it holds no answer")
    if choice := _CHOICE_KEY.fullmatch(text):
        return ChoiceKey(choice[1] or choice[2])
    try:
        node = parse(text)
    except Unreadable as error:
        if (
            isinstance(error, Malformed)
            and _LOOKS_LIKE_MATHS.search(text)
            and not re.search(r"(?<!\\)\b[A-Za-z]{5}", text)
        ):
            raise
        return TextKey(text)
    if node[0] == "num":
        return MathKey(text, node)
    if _WORDS.fullmatch(text) and variables(node) and not set(text.split()) & {*FUNCTIONS, *NAMED}:
        return TextKey(text)
    require_defined(node)
    return MathKey(text, node)


def _spelling(text: str) -> str:
    text = re.sub(r"(?i)(?<=\d) ?([ap])\.? ?m\b\.?", lambda found: f" {found[1].lower()}m", text)
    return re.sub(r" ?([,:]) ?", r"\1", text)
