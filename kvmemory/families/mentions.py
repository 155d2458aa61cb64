"""Where the values of a solution stand in its task, or in what its tools had returned."""

import re
from collections.abc import Iterable

from ..text.similarity import stem
from .clock import Moment
from .returned import Returned
from .spellings import LISTED, Spelling, is_code, is_number, spellings_between, stems
from .syntax import FUNCTION_WORDS, Span, kind_of, occurrences, token_spans, values_in, words

_CAPITALISED = re.compile(r"(?<=[\w,;:] )[^\W\d_a-z][\w'\u2019-]*(?: [^\W\d_a-z][\w'\u2019-]*)*")
_QUOTED = re.compile(r"(?<!\w)(?:'(.+?)'|\"(.+?)\"|\u201c(.+?)\u201d)(?!\w)")
_ID = re.compile(r"(?<![\w-])(?=[\w-]*[0-9])\w[\w-]*+")
_RESPELLED = ("_", " "), ("-", " "), (" ", "-"), ("\n", "\\n")
_MOST_SOUGHT = 2_000
_MOST_SPANS = 500


class Mentions:
    """Of one episode. It learns of each result in its turn."""

    def __init__(self, task: str, moment: Moment) -> None:
        self._task = task
        self._moment = moment
        self._values = list(values_in(task))
        self._found: dict[str, dict[Span, frozenset[Spelling]]] = {}
        self._returned: set[str] = set()
        names = (re.sub(r"['\u2019]s$", "", name) for name in _CAPITALISED.findall(task))
        # What is likely to be a value even where it is only a part of a text.
        self._entities = {
            *(task[start:end] for start, end, _ in self._values if not task[start:end].isalpha()),
            *("".join(quoted) for quoted in _QUOTED.findall(task)),
            *(name for name in names if name.casefold() not in FUNCTION_WORDS),
            *_ID.findall(task),
        }

    def add_result(self, result: Returned) -> None:
        self._returned.update(result.places)

    def of(self, value: str) -> dict[Span, frozenset[Spelling]]:
        if value not in self._found:
            self._found[value] = self._spelled(value) or self._paired(value)
        return self._found[value]

    def has(self, value: str) -> bool:
        if self.of(value) and not is_code(value):
            self._entities.add(value)
        return bool(self.of(value))

    def has_returned(self, value: str) -> bool:
        return value in self._returned

    def parts_of(self, text: str) -> list[Span]:
        """The values within a longer text. In one without spaces, such as a path, any of the task's words may be."""
        if re.fullmatch(r"[0-9]{4}-(?:01-01|12-31)", text) and text[:4] in self._entities:
            return [(0, 4)]
        if kind_of(text) in ("date", "time", "number", "uuid"):
            return []
        sought = {*self._entities, *(text[start:end] for start, end, kind in values_in(text) if kind == "date")}
        if len(self._returned) <= _MOST_SOUGHT:
            sought.update(value for value in self._returned if kind_of(value) != "text" or not value.islower())
        if not re.search(r"\s", text):
            sought.update(word for word in words(self._task) if word not in FUNCTION_WORDS and len(word) > 2)
        return [span for span in spans_of(sought, text) if span != (0, len(text))]

    def _spelled(self, value: str) -> dict[Span, frozenset[Spelling]]:
        task = self._task
        spans = [(start, end) for start, end, _ in self._values] if any(map(str.isdigit, value[:10])) else []
        if not is_number(value) and any(map(str.isalnum, value)):
            for spelled in {value, *(value.replace(*pair) for pair in _RESPELLED)}:
                spans += [span for span in occurrences(spelled, task) if not self._cuts_a_value(span)]
        found = {(start, end): spellings_between(task[start:end], value, self._moment) for start, end in spans}
        return {span: spellings for span, spellings in found.items() if spellings}

    def _paired(self, value: str) -> dict[Span, frozenset[Spelling]]:
        """The runs of words that have most of a code's stems, as "engaged users" has those of user_engaged."""
        if not is_code(value):
            return {}
        wanted, runs = stems(value), list[list[Span]]([[]])
        for start, end in token_spans(self._task):
            if stem(self._task[start:end].casefold()) in wanted:
                runs[-1].append((start, end))
            elif runs[-1]:
                runs.append([])
        fitting = [self._widened(run, len(wanted)) for run in runs if 2 * len(run) > len(wanted)]
        return dict.fromkeys(fitting, frozenset([LISTED]))

    def _widened(self, run: list[Span], length: int) -> Span:
        """The word before may stand for a part of the code that is missing, as in "average session duration"."""
        before = re.search(r"(?<=\w )(\w+) \Z", self._task[: run[0][0]])
        is_wider = before and len(run) < length and before[1].casefold() not in FUNCTION_WORDS
        return before.start(1) if before and is_wider else run[0][0], run[-1][1]

    def _cuts_a_value(self, span: Span) -> bool:
        return any(start < edge < end for start, end, _ in self._values for edge in span)


def spans_of(values: Iterable[str], text: str) -> list[Span]:
    """Where they stand in the text, whole and apart from each other. A URL or an address may hold one."""
    whole = [(start, end) for start, end, kind in values_in(text) if kind not in ("address", "duration")]
    inside = {at for start, end in whole for at in range(start + 1 + (text[start] == "-"), end)}
    spans = (span for value in values if value in text for span in occurrences(value, text, any_case=False))
    return apart(span for span in spans if inside.isdisjoint(span))


def apart(spans: Iterable[Span]) -> list[Span]:
    """In their order. Of two that overlap or touch, the longer stays. Raises ValueError if there are too many."""
    kept: list[Span] = []
    for start, end in sorted(set(spans), key=lambda span: (span[0] - span[1], span)):
        if all(end < other_start or other_end < start for other_start, other_end in kept):
            kept.append((start, end))
        if len(kept) > _MOST_SPANS:
            raise ValueError("it has too many values")
    return sorted(kept)
