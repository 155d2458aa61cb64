"""A long write as many short transactions, between which the other writers get their turn."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Self

_TURN_SECONDS = 0.1
# Several times as long as a folder's waiting writer sleeps between its tries.
_PAUSE_SECONDS = 0.015


class LongWrite:
    """Inside it, a write transaction is always open. A failure undoes the current turn alone."""

    def __init__(self, begin: Callable[[], AbstractContextManager[object]]) -> None:
        self._begin = begin
        self._open = ExitStack()
        self._ends_at = 0.0

    def __enter__(self) -> Self:
        self._open.enter_context(self._begin())
        self._ends_at = time.monotonic() + _TURN_SECONDS
        return self

    def __exit__(self, *failure: Any) -> None:
        self._open.__exit__(*failure)

    def offer(self) -> bool:
        """Call it wherever the store is sound. Returns whether the turn was over, so that others may have written."""
        is_over = time.monotonic() >= self._ends_at
        if is_over:
            self.pause(_PAUSE_SECONDS)
        return is_over

    def pause(self, seconds: float) -> None:
        self._open.close()
        time.sleep(seconds)
        self.__enter__()
