"""Takes out of a text what changes from one instance of a task to the next: values, and a system prompt's date.

A value is written as its shape (see `similarity.py`). What these functions produce is part of the stored format.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from .similarity import VALUE, is_telling, shape

# In terms.
_LONGEST_VALUE = 12
# Values are sought only this far into a task, in terms, and into a solution or an argument, in characters.
_TERMS_SEARCHED = 200
_CHARACTERS_SEARCHED = 20_000

_QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\n]|''){0,200}'|"(?:[^"\\\n]|\\.){0,200}")(?!\w)""")
_QUERY = re.compile(r"\s*(?:```\w*\s*)?(?:select|with|insert|update|delete)\b", re.IGNORECASE)
_COMPARED = re.compile(r"(?:[=<>]|\b(?:like|in\s*\())\s*\Z", re.IGNORECASE)
_SUBSCRIPT = re.compile(r"[\w\])]\[\Z")
_NUMBER_OR_NAME = re.compile(r"(?<![\w.])\d+(?:[.,]\d+)*|(?P<name>\b[A-Z][a-z]+\b)")
_NAME = re.compile(
    r"(?:(?<=[^\s.?!] )|(?<=\. )(?=[A-Z]\w* [A-Z]))[A-Z][\w-]*(?: (?:(?:and|of|in|the|to|for|&) ){0,2}[A-Z][\w-]*)*"
)

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_WEEKDAY = r"(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b"
_DAY = r"\d\d?(?:st|nd|rd|th)?\b"
_TIME = (
    r"(?:\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?:\s?[ap]\.?m\b)?|\d\d?\s?[ap]\.?m\b)"
    r"(?:z\b|\s?[+-]\d\d:?\d\d\b)?(?:\s(?-i:UTC|GMT|[A-Z]{1,2}[SDE]T)\b)?"
)
_DATE = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?(?:t{_TIME})?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|\d{{4}}年\d\d?月\d\d?日"
    rf"|{_DAY}[ -](?:of )?{_MONTH}(?:,?[ -]\d{{4}})?|{_MONTH} {{1,2}}(?:{_DAY}(?: {_TIME})?(?:,? \d{{4}})?|\d{{4}})"
)
_MOMENT = re.compile(
    rf"(?<![0-9a-z])(?:(?:{_WEEKDAY},? (?:the )?)?(?:{_DATE}|{_TIME})(?!\d)(?:,? \(?{_WEEKDAY}\)?)?"
    rf"|(?<=today is ){_WEEKDAY})",
    re.IGNORECASE,
)
_A_DAY = re.compile(rf"(?<![0-9a-z])(?:{_DATE}|(?:mon|tues|wednes|thurs|fri|satur|sun)day\b|(?!ma[ry]\b){_MONTH})")
_A_TIME = re.compile(rf"(?<![0-9:]){_TIME}")


def undated(text: str) -> str:
    """With one mark for each date or time, and the weekday beside it."""
    return _MOMENT.sub("\0", text)


def moments(text: str) -> tuple[set[str], set[str]]:
    """Its dates and weekdays, and its times of day."""
    lowered = text.lower()
    return set(_A_DAY.findall(_A_TIME.sub(" ", lowered))), set(_A_TIME.findall(lowered))


def is_query(text: str) -> bool:
    return _QUERY.match(text) is not None


def literals(text: str) -> Iterator[re.Match[str]]:
    """The strings in a program, a query or JSON, with their quotes. Keys and the names of columns are left out."""
    quotes_names = is_query(text)
    for match in _QUOTED.finditer(text):
        before = text[max(match.start() - 12, 0) : match.start()]
        is_key = _SUBSCRIPT.search(before) or (not quotes_names and text.startswith(":", match.end()))
        is_column = quotes_names and match[0].startswith('"') and not _COMPARED.search(before)
        if not is_key and not is_column:
            yield match


def values_taken(task_shape: str, texts: Iterable[str]) -> set[str]:
    """Those of the texts, and of the strings quoted in them, that are a part of the task."""
    values = set()
    for text in texts:
        quoted = [match[0] for match in literals(text[:_CHARACTERS_SEARCHED])]
        for candidate in [*quoted, text] if len(text) <= 200 else quoted:
            value = _value(candidate)
            if _could_be_value(value.split()) and _is_part(value, task_shape):
                values.add(value)
    # A search tool may be given the whole question, and then nothing would be left of it.
    return values if any(map(is_telling, masked(task_shape, values).split())) else set()


def phrases(task_shape: str) -> set[str]:
    """All that could be a value in the task."""
    terms = task_shape.split()[:_TERMS_SEARCHED]
    found = set()
    for start in range(len(terms)):
        for end in range(start + 1, min(start + _LONGEST_VALUE, len(terms)) + 1):
            if _could_be_value(terms[start:end]):
                found.add(" ".join(terms[start:end]))
    return found


def names(task: str) -> list[list[str]]:
    """The terms of each run of capitalised words, unless that is only the first word of a sentence."""
    found = (shape(match[0]).split() for match in _NAME.finditer(task[:_CHARACTERS_SEARCHED]))
    return list(islice(filter(_could_be_value, found), _TERMS_SEARCHED))


def masked(task_shape: str, values: Collection[str]) -> str:
    """With one term for each value. Of two that overlap, the longer counts."""
    padded = f" {task_shape} "
    for value in sorted(values, key=lambda value: (-len(value), value)):
        for _ in range(2):  # Neighbours share a space, so one pass misses every other.
            padded = padded.replace(f" {value} ", f" {VALUE} ")
    return padded.strip()


def without_values(text: str, task_shape: str) -> str:
    """A solution or an argument without its numbers, and without the strings and names that its task has."""
    text = text[:_CHARACTERS_SEARCHED]
    pieces = []
    end = 0
    for match in literals(text):
        value = _value(match[0])
        if _is_part(value, task_shape) or not any(map(str.isalpha, match[0])):
            pieces += [text[end : match.start()], "?"]
            end = match.end()

    def hidden(match: re.Match[str]) -> str:
        return match[0] if match["name"] and not _is_part(match[0].casefold(), task_shape) else "?"

    return " ".join(_NUMBER_OR_NAME.sub(hidden, "".join([*pieces, text[end:]])).split()).casefold()


def _value(text: str) -> str:
    return shape(text.strip("'\"%*"))


def _could_be_value(terms: list[str]) -> bool:
    return len(terms) <= _LONGEST_VALUE and any(map(is_telling, terms))


def _is_part(value: str, task_shape: str) -> bool:
    return f" {value} " in f" {task_shape} "
