"""What the solution prints, warns and logs is done again beside the tests, where they can capture it."""

from __future__ import annotations

import builtins
import io
import os
import sys
import warnings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Stream(io.TextIOWrapper):
    """Still writes to the real stream, where the limit on output is kept."""

    def __init__(self, number: int, effects: list[list[Any]]) -> None:
        super().__init__(os.fdopen(number, "wb", closefd=False), encoding="utf-8", errors="replace")
        self._kind, self._effects = "stdout" if number == 1 else "stderr", effects

    def write(self, text: str) -> int:
        written = super().write(text)
        self._effects.append([self._kind, text])
        return written


def record(effects: list[list[Any]], logs: bool) -> None:
    sys.stdout, sys.stderr = _Stream(1, effects), _Stream(2, effects)

    def warned(message: Any, category: type[Warning], *_: Any, **__: Any) -> None:
        builtin = next(each for each in category.__mro__ if each.__module__ == "builtins")
        effects.append(["warning", builtin.__name__, str(message)])

    warnings.simplefilter("always")
    warnings.showwarning = warned
    if logs:
        import logging

        class Logged(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                effects.append(["log", record.name, record.levelno, record.getMessage()])

        logging.basicConfig(level=logging.DEBUG, handlers=[Logged()])


def repeat(effects: list[list[Any]]) -> None:
    for kind, *details in effects:
        if kind == "warning":
            warnings.warn(str(details[1]), getattr(builtins, details[0]), stacklevel=1)
        elif kind == "log":
            __import__("logging").getLogger(details[0]).log(details[1], "%s", details[2])
        else:
            (sys.stdout if kind == "stdout" else sys.stderr).write(*details)
