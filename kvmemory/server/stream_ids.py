"""A live stream's headers go out before its answer exists, so the id in them stands for one that comes later."""

from ..domain.answer_ids import AnswerId

_MOST_REMEMBERED = 20_000


class StreamIds:
    def __init__(self) -> None:
        self._lasting: dict[tuple[str, str], str] = {}

    @staticmethod
    def new() -> str:
        return str(AnswerId())

    def note(self, namespace: str, early: str, lasting: str) -> None:
        self._lasting[namespace, early] = lasting
        if len(self._lasting) > _MOST_REMEMBERED:
            del self._lasting[next(iter(self._lasting))]

    def lasting(self, namespace: str, given: str) -> str:
        """Any other id is itself."""
        return self._lasting.get((namespace, given), given)
