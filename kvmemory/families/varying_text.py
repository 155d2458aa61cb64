"""Under one `system_key` the prompts differ. What may have come from such a difference holds only under its prompt."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from ..domain.causes import Cause, Why
from ..domain.entry import Entry
from ..domain.request import Request
from ..domain.trace import Trace
from ..text import masking
from .clock import is_relative

# Scripts that are written without spaces count by the character.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
# A number is one word with its sign and its currency.
_WORD = re.compile(rf"[-+\u2212$\u00a2-\u00a5\u20a0-\u20bf]{{0,3}}\d+(?:[.,]\d+)*|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+")
_OF_THE_CLOCK = re.compile(r"(?<![a-z])(?:date|day|time|hour|minute|month|year|today|now|clock)(?![a-z])", re.I)
_COUNTS_DAYS = re.compile(r"\bhow old\b|\bhow (?:long|many)\b.{0,100}?\b(?:until|till|since|ago|left|before)\b", re.I)
_ASKS_NOW = re.compile(r"\b(?:now|currently|at the moment)\b", re.I)


class _Change(NamedTuple):
    """What an earlier prompt has and this one lacks."""

    words: frozenset[str]
    # The words of its dates and times. A small number is in many answers by chance.
    clock_words: frozenset[str]
    is_other_day: bool
    is_other_time: bool


def why_varying(request: Request, entries: Iterable[Entry], written: str, given: str = "") -> Cause | None:
    """Why something that all of the entries wrote may not be served to this request.

    A date or a time in `given`, the task and its tools' results, is not taken to have come from the clock.
    """
    change = _shared_change(request, entries)
    if change is None:
        return None
    words = set(_words(written))
    days, times = (own - known for own, known in zip(masking.moments(written), masking.moments(given), strict=True))
    is_varying = (
        words & change.words
        or (words & change.clock_words and _OF_THE_CLOCK.search(f"{request.task} {written}"))
        or (change.is_other_day and days)
        or (change.is_other_time and times)
    )
    return Why.VARYING_TEXT() if is_varying else None


def why_answer_varies(request: Request, entry: Entry) -> Cause | None:
    """Its solution may also have been reckoned from the prompt's clock, without showing that."""
    if (change := _shared_change(request, [entry])) is None:
        return None
    task = request.task
    if change.is_other_day and (is_relative(task) or _COUNTS_DAYS.search(task)):
        return Why.VARYING_TEXT()
    if (change.is_other_day or change.is_other_time) and _ASKS_NOW.search(task):
        return Why.VARYING_TEXT()
    return why_varying(request, [entry], entry.solution, _given(entry)) or why_calls_vary(request, entry)


def why_calls_vary(request: Request, entry: Entry) -> Cause | None:
    if request.system_key is None:
        return None
    trace = Trace.read(entry.trace)
    calls = [call.arguments for call in trace.calls] if trace else [step.get("tool_calls") for step in entry.steps]
    return why_varying(request, [entry], " ".join(_texts(calls)), entry.task)


def shows_varying(request: Request, entry: Entry) -> bool:
    """Whether it would show a model words of another prompt, such as a user's name. Dates do no such harm."""
    change = _shared_change(request, [entry])
    return change is not None and not change.words.isdisjoint(_words(" ".join(_texts(entry.turns[1:]))))


def _given(entry: Entry) -> str:
    return "\n".join(turn["content"] for turn in (*entry.messages, *entry.steps) if turn["role"] != "assistant")


def _texts(value: object) -> Iterable[str]:
    if isinstance(value, dict):
        value = [*value.items()]
    if isinstance(value, list | tuple):
        return [text for inner in value for text in _texts(inner)]
    return [] if value is None else [str(value)]


def _shared_change(request: Request, entries: Iterable[Entry]) -> _Change | None:
    """What one of them wrote without having it in its prompt has not come from there."""
    if request.system_key is None:
        return None
    prompts = {entry.system for entry in entries}
    if request.system in prompts:
        return None
    changes = [_change(prompt or "", request.system or "") for prompt in prompts]
    return _Change(
        frozenset.intersection(*(change.words for change in changes)),
        frozenset.intersection(*(change.clock_words for change in changes)),
        all(change.is_other_day for change in changes),
        all(change.is_other_time for change in changes),
    )


def _change(before: str, now: str) -> _Change:
    words = _lost(masking.undated(before), masking.undated(now))
    (days, times), (new_days, new_times) = masking.moments(before), masking.moments(now)
    return _Change(words, _lost(before, now) - words, days != new_days, times != new_times)


def _lost(before: str, now: str) -> frozenset[str]:
    """Words that are gone, or stand between other neighbours, as two names do that have changed places.

    For a number one new neighbour is enough, since that may be its unit.
    """
    old, new = (["", *_WORD.findall(text.casefold()), ""] for text in (before, now))
    pairs = Counter(pairwise(old)) - Counter(pairwise(new))
    lost = list(Counter(old) - Counter(new))
    for left, word, right in zip(old, old[1:], old[2:], strict=False):
        if bool(pairs[left, word]) + bool(pairs[word, right]) >= (1 if word[-1].isdigit() else 2):
            lost.append(word)
    return frozenset(_words(" ".join(lost)))


def _words(text: str) -> list[str]:
    """A number is given as its digits, however they were grouped, and as its whole part, which a rounding keeps."""
    words = []
    for word in _WORD.findall(text.casefold()):
        spellings = [re.sub(r"\D", "", one) for one in (word, re.sub(r"[.,]\d{1,2}$", "", word))]
        words += [digits.lstrip("0") or "0" for digits in spellings] if word[-1].isdigit() else [word]
    return words
