"""Words by which a task may set a condition that its steps do not show."""

import re
from collections.abc import Iterable
from enum import IntEnum

from ..text.similarity import stem
from .syntax import FUNCTION_WORDS, words

_OF_DATES = re.compile(r"\b(?:overdue|upcoming|future|past|next|remaining)\b", re.I)
_RANKS = re.compile(
    r"\b(?:best|worst|top|bottom|least|most(?! recent)|(?!latest|newest|oldest|earliest)\w{3,}(?<!u)(?<!er)est)\b", re.I
)
_OF_ANYTHING = re.compile(
    r"\b(?:if|unless|when|whenever|provided|providing|only|except|whether|until|while|assuming|otherwise|in case"
    r"|as long as|not|no|never|without|than|over|under|above|below|exceed\w*|still|already|yet|enough|once|because"
    r"|late|expired|inactive|stale|old|idle|empty|duplicate\w*|open|pending|outstanding|un\w+ed|unread|unpaid"
    r"|before|after|morning|afternoon|evening|night|weekend|long|short|large|small|big|cheap|expensive|low|high"
    r"|more|less|fewer|covers?|(?:cheap|high|low|larg|small|bigg|bett|fast|slow|earli|lat|old|new|long|short)er)\b|n['\u2019]t\b",
    re.I,
)
_RULE = re.compile(r"\b(?:if|unless|only|except|when|never|not|than|under|over|above|below|up to|limit)\b", re.I)
_OF_HOURS = re.compile(r"\b(?:morning|afternoon|evening|night|lunch|noon|early|late|before|after)\b", re.I)


class Condition(IntEnum):
    NONE = 0
    # It can only be about dates and states, as "overdue" is.
    OF_DATES = 1
    ANY = 2

    @classmethod
    def of(cls, text: str) -> "Condition":
        """A wording in another language than English may have one that is not seen, and so counts as having one."""
        found = words(text)
        is_english = all(map(str.isascii, found)) and (len(found) < 4 or not FUNCTION_WORDS.isdisjoint(found))
        if _OF_ANYTHING.search(text) or ranks(text) or not is_english:
            return cls.ANY
        return cls.OF_DATES if _OF_DATES.search(text) else cls.NONE


def speaks_of_hours(text: str) -> bool:
    return _OF_HOURS.search(text) is not None


def ranks(text: str) -> bool:
    """Whether it asks for an extreme of something other than time, such as the longest."""
    return _RANKS.search(text) is not None


def has_rule_for(system: str, tools: Iterable[str]) -> bool:
    """Whether a sentence of the system prompt has a word of a rule, and the first word of one of the tools' names."""
    verbs = {stem(word) for tool in tools for word in words(re.sub("(?<=[a-z])(?=[A-Z])", " ", tool))[:1]}
    sentences = re.split(r"[.!?]\s|\n", system) if verbs else []
    return any(_RULE.search(sentence) and not verbs.isdisjoint(map(stem, words(sentence))) for sentence in sentences)
