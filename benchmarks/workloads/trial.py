"""What the scenes of near misses share."""

import time
from contextlib import AbstractContextManager
from datetime import date, timedelta
from typing import NamedTuple
from unittest.mock import patch

from .agent import Episode

CONTROL = "control"
ALL_BUT = '"All but X"'
POSSESSIVE = '"X\'s phone number"'
BOTH = '"X and Y"'
NEGATION = "A negation"
UNKNOWN = "An unknown name"
CONDITION = "A condition that no longer holds"
UNSEEN = "A choice that always went one way"
LOOSE = "A loose search"
TWO_ROWS = "Two rows where there was one"
YESTERDAY = '"Yesterday" a day later'


class Trial(NamedTuple):
    case: str
    episode: Episode
    is_served: bool
    is_wrong: bool


def days_later(days: int) -> AbstractContextManager[object]:
    real = time.time
    return patch("time.time", lambda: real() + days * 86400)


def day(offset: int = 0) -> date:
    """By the clock that `days_later` moves."""
    return date.fromtimestamp(time.time()) + timedelta(offset)
