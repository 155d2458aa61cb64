"""What a worker process can be asked."""

import sys
import time
from contextlib import suppress
from typing import Any

from .algebra import Algebra
from .comparison import Comparison, Context
from .errors import Undecided
from .grammar import parse
from .properties import flaw

_MEMORY_BYTES = 2**30

if sys.platform == "linux":
    import resource

    with suppress(ValueError):  # It is lower already.
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))


def answer(question: str, arguments: list[Any]) -> tuple[object, str, float]:
    """The result, or why there is none, and the time that it took."""
    began, result, doubt = time.monotonic(), None, ""
    try:
        result = _same(*arguments) if question == "same" else flaw(*arguments)
    except Undecided as error:
        doubt = str(error)
    return result, doubt, time.monotonic() - began


def _same(key: str, text: str, letters: str, settings: list[Any]) -> bool:
    context = Context(*settings)
    return Comparison(Algebra(context), context).same(parse(key), parse(text, letters))
