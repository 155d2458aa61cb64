"""Ties together the calls of `solve` that are the steps of one episode, by the ids of their tool calls."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from ..domain.messages import Json
from ..domain.request import Request
from ..util.forks import renew_in_children
from .episode import Journal

_MOST = 1024


class Paused:
    """An episode keeps its example, and what has been erased since its first step stays so."""

    def __init__(self) -> None:
        self._journals: dict[tuple[str, str], Journal] = {}
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self._lock = threading.Lock()

    def keep(self, journal: Journal) -> None:
        nothing = Request("", None, (), (), {})
        step = replace(journal.last, text="")
        kept = Journal(nothing, examples=journal.examples, answer=step, began_at=journal.began_at)
        with self._lock:
            self._journals[journal.request.scope, journal.issued[0].id] = kept
            if len(self._journals) > _MOST:
                del self._journals[next(iter(self._journals))]

    def journal_for(self, request: Request, messages: Sequence[Json]) -> Journal:
        calls = next((message["tool_calls"] for message in reversed(messages) if "tool_calls" in message), None)
        before = (
            self._journals.get((request.scope, calls[0]["id"])) if calls and messages[-1]["role"] == "tool" else None
        )
        if before is None:
            return Journal(request)
        return Journal(request, examples=before.examples, answer=before.answer, began_at=before.began_at)
