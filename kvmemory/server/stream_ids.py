"""A live stream's headers go out before its answer exists, so the id in them stands for one that comes later."""

import re

from ..domain.answer_ids import new_nonce
from .refusal import Refusal

_MOST_REMEMBERED = 20_000
_SPELLING = re.compile("live-[0-9a-f]{12}")


class StreamIds:
    def __init__(self) -> None:
        self._lasting: dict[tuple[str, str], str] = {}

    @staticmethod
    def new() -> str:
        return f"live-{new_nonce()}"

    def note(self, namespace: str, early: str, lasting: str) -> None:
        self._lasting[namespace, early] = lasting
        if len(self._lasting) > _MOST_REMEMBERED:
            del self._lasting[next(iter(self._lasting))]

    def lasting(self, namespace: str, given: str) -> str:
        """Any other id is itself."""
        if not _SPELLING.fullmatch(given):
            return given
        if lasting := self._lasting.get((namespace, given)):
            return lasting
        raise Refusal(
            404,
            f"{given} is from the headers of a live stream, and this process has ended none with that id in "
            "this namespace. Give the answer_id in the field kvmemory at the stream's end, which every server knows.",
        )
