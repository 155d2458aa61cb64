"""Server-sent events, as both protocols stream them."""

import json
from dataclasses import dataclass
from typing import Any

from .responses import dumps


@dataclass(frozen=True)
class Event:
    # Without their ends. Comments and unknown fields are kept, so that an event can be passed on as it came.
    lines: tuple[bytes, ...]

    @classmethod
    def of(cls, value: object, name: str | None = None) -> "Event":
        return cls((f"event: {name}".encode(),) if name else ()).with_value(value)

    @property
    def data(self) -> bytes:
        return b"\n".join(line[5:].removeprefix(b" ") for line in self.lines if line.startswith(b"data:"))

    @property
    def value(self) -> Any:
        """Raises ValueError unless its data is JSON."""
        return json.loads(self.data)

    def with_value(self, value: object) -> "Event":
        others = (line for line in self.lines if not line.startswith(b"data:"))
        return Event((*others, b"data: " + dumps(value).encode()))

    def __bytes__(self) -> bytes:
        return b"\n".join(self.lines) + b"\n\n"


class EventReader:
    """Takes a stream in pieces that may end anywhere."""

    def __init__(self) -> None:
        self._unended = b""
        self._lines: list[bytes] = []

    def read(self, piece: bytes) -> list[Event]:
        """The events that this piece completes. An empty piece ends the stream, and any event that is still open."""
        lines = (self._unended + (piece or b"\n\n")).splitlines(keepends=True)
        # A carriage return at the very end may be the first half of a line's end.
        self._unended = b"" if lines[-1].endswith(b"\n") else lines.pop()
        events = []
        for line in lines:
            if line := line.rstrip(b"\r\n"):
                self._lines.append(line)
            elif self._lines:
                events.append(Event(tuple(self._lines)))
                self._lines = []
        return events
