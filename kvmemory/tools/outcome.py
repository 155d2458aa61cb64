"""What whoever made a tool call knows of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..domain.causes import Cause, Why
from ..domain.messages import Json
from ..domain.settings import Settings
from ..util import records
from .reports import Reading, listening
from .scopes import nested


@dataclass(frozen=True, kw_only=True)
class Outcome:
    # Whether its result is an error. One that raised while it was listened to counts as failed anyway.
    failed: bool = False
    # False if it was refused before the tool began.
    ran: bool = True
    # None if nobody listened.
    reading: Reading | None = None

    @classmethod
    def stood_in(cls, cause: Cause, *, failed: bool) -> "Outcome":
        """Of a call that something else answered in the tool's place."""
        return cls(failed=failed, reading=Reading(unrepeatable=cause) if failed else Reading(barred=cause))

    @classmethod
    def remote(cls, *, failed: bool) -> "Outcome":
        """Of a call that another program has made, where a tool has no way to report anything."""
        return cls(failed=failed, reading=Reading())

    @classmethod
    def read(cls, values: Json) -> "Outcome":
        """From what `as_json` gave. Nothing is stored after one that cannot be read, such as an older release's."""
        try:
            return records.load(cls, values)
        except ValueError:
            was_barred = bool((values.get("reading") or {}).get("barred"))
            return cls(reading=Reading(barred=Why.NOT_KEPT() if was_barred else Why.CALL_LOST()))

    def as_json(self) -> Json:
        return records.dump(self)

    def bar(self, cause: Cause) -> None:
        """Nothing that comes of this call is stored."""
        assert self.reading, "nobody listened to this call"
        self.reading.bar(cause)

    @property
    def keep(self) -> bool:
        return self.reading is None or self.reading.keep


@contextmanager
def listening_to_tool(namespace: str, settings: Settings) -> Iterator[Outcome]:
    """Around a tool of an episode with these settings."""
    with nested(namespace, settings), listening() as reading:
        yield Outcome(reading=reading)
