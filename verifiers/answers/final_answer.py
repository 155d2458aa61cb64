"""Finds a reply's final answer. One that is declared stands unless the reply undoes it, and any other must be plain.

A check, a remark, a diagram or a farewell may follow a declared answer. In English, a denial or a retraction is known
by its phrases, and any curt or personal remark after the answer counts as one unless it confirms the answer. Several
answers do not pass unless there is a correction between them, or one is called final. In another language, a box passes
as a sentence of its own, or after the usual words for a result in some widely used languages.

A reply that declares nothing passes only if its last sentence is a bare value, a calculation, or a plain English
statement. Apart from the name of the quantity, its words must be common ones or the task's own. Any other reply is
undecided, and the feedback asks the model to declare its answer.

A chain of equalities that ends on the answer, in its sentence or the one before, may have no false link. A link that
cannot be worked out, such as `x = 5`, is not false, and neither is a rounded decimal, such as `1/3 = 0.33`.
"""

import re
from collections.abc import Callable
from itertools import pairwise

from . import chains, retractions, unfinished_work
from .declarations import Declaration, cleaned, declarations, rest_of_sentence, sentences
from .errors import Malformed, Unclear, Undecided, Unreadable, WrongForm
from .forms import asks_to_round
from .markup import tidy
from .solver import Solver
from .statements import MAX_SENTENCE, NUMBER, Statement, readings, unit_in
from .words import FOREIGN_DENIAL, HEDGE, NEGATION, WRONG, Vocabulary, phrases, prose

# Says whether a text is the right answer. It raises Unreadable if the text is no answer of the right sort.
Judge = Callable[[str], bool]

MAX_RIVALS = 50
MAX_TAIL = 20_000

_NEAR = 600
_SPACE = r"(?:[\s$*,;}]|\\[][() ,]|\\q?quad|\\text\{)*+"
_BETWEEN_BOXES = re.compile(rf"(?=.*?(?:(?<!\\)[,;]|and|or)){_SPACE}(and|or)?{_SPACE}(\w ?= ?)?", re.DOTALL)
_NO_LABEL = re.compile(r"\b(?:or|and|if|that|because|since|which|whe\w+)\b|, (?![^()]*\))|[<>≠≤≥!]|\\[lgn]e")
_FINAL = phrases(r"(?:final|correct|overall) answer")
# A bare yes or no, or a line of maths in bold, that opens the reply.
_OPENING = re.compile(r"(?i:yes|no)\.(?=\s)|\*\*(?:[^*A-Za-z\n]|\\[a-z]+){1,200}\*\*\.?(?=\n)")


class Reply:
    def __init__(self, text: str, task: str, judge: Judge, solver: Solver, is_text: bool) -> None:
        self._text = cleaned(text)
        self._task = task
        self._judge = judge
        self._solver = solver
        self._is_text = is_text
        self._vocabulary = Vocabulary(task)
        # The text that was taken as the answer.
        self.answer = ""

    def is_right(self) -> bool:
        declared = self._declared()
        last = declared[-1] if declared else self._undeclared()
        if re.search(r"\d!$", last.text) and (last.marker or not declared):
            raise Unclear("an exclamation mark after a number could be a factorial")
        before, after = self._around(last) if declared else ("", "")
        is_right, statement = self._read(Statement(before, last.text, after), bool(declared))
        self.answer = statement.value
        if not is_right:
            return False
        if len(self._text) - last.end > MAX_TAIL or len(after) > MAX_SENTENCE:
            raise Unclear("the reply goes on for too long after its answer")
        self._require_upheld(statement, last.end + len(after), bool(declared))
        self._require_true(statement, last)
        self._require_agreement(declared)
        unfinished_work.require_new(
            self._text if declared else last.text, self._task, not declared and not self._is_text
        )
        return True

    def _require_upheld(self, statement: Statement, end: int, is_declared: bool) -> None:
        retractions.require_asserted(statement, self._vocabulary, self._agrees)
        retractions.require_upheld(self._text[end:], statement.value, self._vocabulary, self._agrees)
        if not self._is_text:
            retractions.require_whole(statement, self._vocabulary, self._agrees)
        if not _FINAL.search(statement.before):
            unfinished_work.require_every_step(self._text[max(end - MAX_TAIL, 0) : end], self._task, is_declared)

    def _require_true(self, statement: Statement, declaration: Declaration) -> None:
        chains.require_true(statement, self._solver, asks_to_round(self._task))
        # The sentence before may have given the answer already, and may have rounded it without saying so.
        previous, _ = self._lead(declaration)
        chains.require_true(Statement(f"{previous};", statement.value, ""), self._solver, may_round=True)

    def _declared(self) -> list[Declaration]:
        found: list[Declaration] = []
        for declaration in declarations(self._text):
            if not declaration.text or (declaration.marker and self._is_prose(declaration.text[:_NEAR])):
                continue
            if found:
                previous = found.pop()
                found += self._joined(previous, declaration)
            else:
                found.append(declaration)
        opening = _OPENING.match(self._text)
        if not found and opening and opening[0][0].isalpha() == self._is_text:
            return [Declaration(0, opening.end(), opening[0], marker=" ")]
        return found

    def _is_prose(self, text: str) -> bool:
        """To say that the answer is "the sum of both", or "correct", declares none."""
        if not self._is_text and not NUMBER.search(text) and prose(text):
            try:
                self._read(Statement("", text, ""), is_declared=True)
            except Undecided:
                return True
        return False

    def _joined(self, first: Declaration, second: Declaration) -> list[Declaration]:
        """Boxes with only "and", "or" or a comma between them are one list, unless each is the answer."""
        link = _BETWEEN_BOXES.fullmatch(self._text[first.end : min(second.start, first.end + 60)])
        if first.marker or second.marker or not link or first.text == second.text:
            return [first, second]
        if link[1] == "or" and len(first.text) < 60 and self._agrees(first.text) and self._agrees(second.text):
            return [first, second]
        name = re.search(r"\w ?= ?\Z", self._text[max(first.start - 5, 0) : first.start]) if link[2] else None
        named = name[0] if name and "=" not in first.text else ""
        text = f"{named}{first.text} {link[1] or ','} {link[2] or ''}{second.text}"
        return [Declaration(first.start - len(named), second.end, text)]

    def _undeclared(self) -> Declaration:
        """The last sentence that is no farewell, if the one before does not leave it in doubt."""
        parts = sentences(self._text[-2 * MAX_TAIL :])
        while len(parts) > 1 and retractions.is_farewell(parts[-1]):
            parts.pop()
        if not parts or re.fullmatch(r"[\[{(][^A-Za-z]*+", self._text):  # A printed matrix takes several lines.
            return Declaration(0, len(self._text), self._text)
        if len(parts) > 1 and self._casts_doubt(parts[-2][-MAX_SENTENCE:], parts[-1]):
            raise Unclear("the reply declares no answer, and what comes before its last sentence leaves that in doubt")
        start = self._text.rfind(parts[-1])
        return Declaration(start, start + len(parts[-1]), parts[-1])

    def _casts_doubt(self, previous: str, last: str) -> bool:
        leads_in = not previous.endswith(".") and not NUMBER.search(previous)
        is_foreign = FOREIGN_DENIAL.search(previous) or self._vocabulary.is_foreign(previous, spare=not leads_in)
        if is_foreign or self._vocabulary.finds(previous, HEDGE, WRONG) or (leads_in and NEGATION.search(previous)):
            return True
        # Lines of one shape are a listing, as in a program's output.
        shapes = [re.sub(r"-?[\d.,/]++(?![a-z])|_", "", tidy(line)) for line in (previous, last)]
        are_items = all(re.match(r"[-*] |\(?[A-E]\) ", line) for line in (previous, last))
        is_bare = self._is_text and len(previous.split()) <= 3 and previous[-1] not in ".:!"
        return (shapes[0] in (shapes[1], "") or are_items or is_bare) and not self._agrees(previous)

    def _lead(self, declaration: Declaration) -> tuple[str, str]:
        """The sentence before its own, and the start of its own."""
        line_break = "\n" if declaration.marker.startswith("####") else ""
        near = self._text[max(declaration.start - _NEAR, 0) : declaration.start]
        *earlier, own = sentences(f"{near}{line_break}\0")
        return "".join(earlier[-1:]), own.removesuffix("\0")

    def _around(self, declaration: Declaration) -> tuple[str, str]:
        """The rest of its sentence on either side."""
        previous, before = self._lead(declaration)
        # An answer on a line of its own belongs to the words that lead to it, and any answer to a guess before it.
        is_open = previous.endswith(":") or previous[-1:].isalpha()
        leads_in = is_open and not prose(before) and not NUMBER.search(previous)
        is_guess = self._vocabulary.finds(previous, HEDGE) and not re.search("[=$]", previous)
        before = f"{previous} {before}" if leads_in or is_guess else before
        if declaration.marker:
            return f"{before}{declaration.marker} ", ""
        return before, rest_of_sentence(self._text, declaration.end)

    def _read(self, whole: Statement, is_declared: bool) -> tuple[bool, Statement]:
        """The judgement on the first reading that is an answer. Any text can be one in words, so then on each."""
        problem: Undecided = Unclear("the reply declares no answer, and its last sentence does not plainly state one")
        for before, value, after in readings(whole.value, self._vocabulary, self._is_text, is_declared):
            statement = Statement(whole.before + before, value, after + whole.after)
            try:
                is_right = self._is_value(value, "" if self._is_text else unit_in(statement.after))
            except Unreadable as error:
                if isinstance(error, Malformed) and not prose(whole.value):
                    raise
                problem = error if is_declared else problem
                continue
            if is_right or not self._is_text:
                return is_right, statement
        if self._is_text:
            return False, whole
        raise problem

    def _is_value(self, value: str, unit: str) -> bool:
        if self._is_text:
            return self._judge(value) or self._judge(value.removesuffix("."))
        if FOREIGN_DENIAL.search(value):
            raise Unclear("the reply denies its answer")
        # A percent sign, or the scale that the task asks in, is no part of a key such as 25.
        is_percent = unit in ("%", "percent") and not value.startswith(("0", "."))
        is_asked = re.match(r"dozen|thousand|\w+illion", unit) and unit.split()[0] in self._vocabulary.task
        try:
            is_bare = is_percent or is_asked or not unit
            if is_bare and self._judge(value):
                return True
            return bool(unit and self._judge(f"{tidy(value)} {unit}"))
        except Unreadable:
            label, _, last = tidy(value).rpartition("=")
            # A label names one thing, as in "Total cost = $2 + $3 = $5".
            is_label = label and not _NO_LABEL.search(label) and not NEGATION.search(label)
            if is_label and not self._vocabulary.is_foreign(label.rpartition(" ")[0]):
                return self._is_value(last.strip(), unit)
            if unit:
                return self._judge(value)
            raise

    def _agrees(self, text: str) -> bool:
        try:
            return self._judge(text)
        except Undecided as error:
            return isinstance(error, WrongForm)

    def _require_agreement(self, declared: list[Declaration]) -> None:
        """Another answer may stand only before a correction, or before the one that is called final."""
        if len({declaration.text for declaration in declared}) > MAX_RIVALS + 1:
            raise Unclear(f"the reply declares more than {MAX_RIVALS} different answers")
        agreeing = set()
        has_final = False
        for later, earlier in pairwise(reversed(declared)):
            between = self._text[earlier.end : later.start]
            if WRONG.search(between) or "actually" in between.lower():
                return
            has_final = has_final or self._is_final(later)
            is_draft = has_final and not self._is_final(earlier)
            if earlier.text not in agreeing and not is_draft and self._differs(earlier):
                raise Unclear("the reply gives several different answers")
            agreeing.add(earlier.text)

    def _is_final(self, declaration: Declaration) -> bool:
        return bool(_FINAL.search(self._text, max(declaration.start - 60, 0), declaration.start + 20))

    def _differs(self, declaration: Declaration) -> bool:
        # "The answer is a + b" and "the answer is one of these" only lead up to it.
        leads_up = r"(?:\S+ ){3}" if self._is_text else r"(?<![\w\\])[a-z]\b[^=]*$|\d times"
        if declaration.marker and re.search(leads_up, declaration.text[:_NEAR]):
            return False
        before, after = self._around(declaration)
        try:
            is_right, statement = self._read(Statement(before, declaration.text, after[:MAX_SENTENCE]), True)
        except (Unreadable, WrongForm) as error:
            return isinstance(error, Unreadable) and not declaration.marker
        self._require_true(statement, declaration)
        return not is_right
