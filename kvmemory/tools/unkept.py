"""Follows a result that must not be kept into the later steps and turns of its conversation.

Plain messages carry no mark, and where the caller runs the tools nobody listens to them. So this process notes the
calls whose results are awaited, and the store keeps `marks` of the messages that came of such a result.

Such a report is traced to its call by the functions on the stack. If that finds none, or a tool is known only by its
schema, every episode that may have made the report is left unstored.
"""

import inspect
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType

from ..domain.messages import Json
from ..util.digest import digest
from ..util.forks import renew_in_children

_MOST_AWAITED = 10_000


@dataclass
class _Awaited:
    # The tool's functions. Empty where only its schema is known.
    codes: frozenset[CodeType]
    # Some providers number their calls from the start, so two episodes of one task can await the same.
    episodes: int = 0
    is_unkept: bool = False
    # Whether nobody heard the report, as happens in another thread than the listener's.
    is_suspect: bool = False


class _Unkept:
    """`place` tells one store and namespace from another."""

    def __init__(self) -> None:
        self._awaited: dict[str, _Awaited] = {}
        self._reporters: set[CodeType] = set()
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self._lock = threading.Lock()

    def expect(self, place: str, asked: str, call_id: str, codes: frozenset[CodeType]) -> None:
        with self._lock:
            self._awaited.setdefault(digest(_turn(place, asked), call_id), _Awaited(codes)).episodes += 1
            if len(self._awaited) > _MOST_AWAITED:
                del self._awaited[next(iter(self._awaited))]

    def overhear(self, is_heard: bool) -> None:
        """For a report of keep=False. Unless an awaited tool is on the stack, any of them may have made it."""
        stack, frame = set(), inspect.currentframe()
        while frame:
            stack.add(frame.f_code)
            frame = frame.f_back
        with self._lock:
            is_known = any(call.codes & stack for call in self._awaited.values())
            for call in self._awaited.values():
                may_be_its = not is_known or not call.codes or bool(call.codes & stack)
                call.is_unkept |= may_be_its
                call.is_suspect |= may_be_its and not is_heard
            self._reporters |= stack

    def has_reported(self, codes: frozenset[CodeType]) -> bool:
        """Whether this tool has ever reported it here. That is all that is known of a call that was not awaited."""
        return not codes.isdisjoint(self._reporters)

    def arrived(self, place: str, messages: Sequence[Json], heard: Collection[str]) -> bool:
        """Whether an awaited result has come that must not be kept. For the calls in `heard`, a listener knows best."""
        if not self._awaited:
            return False
        results = {
            digest(turn, message["tool_call_id"]): message["tool_call_id"]
            for turn, message in _by_turn(place, messages)
            if "tool_call_id" in message
        }
        found = False
        with self._lock:
            for key in results.keys() & self._awaited.keys():
                call = self._awaited[key]
                found |= call.is_suspect or (call.is_unkept and results[key] not in heard)
                call.episodes -= 1
                if not call.episodes:
                    del self._awaited[key]
        return found


def marks(messages: Sequence[Json]) -> list[str]:
    """Of each reply and result, by the user's message before it and its length. A hash of its text could be guessed."""
    return [
        digest(turn, message["role"], length)
        for turn, message in _by_turn("", messages)
        if (length := len(message["content"].strip()))
    ]


def _by_turn(place: str, messages: Sequence[Json]) -> Iterator[tuple[str, Json]]:
    asked, turn = "", None
    for message in messages:
        if message["role"] == "user":
            asked, turn = message["content"], None
        else:
            turn = turn or _turn(place, asked)
            yield turn, message


def _turn(place: str, asked: str) -> str:
    return digest(place, asked.strip())


unkept = _Unkept()
