"""The one layout of a prompt: [system + tools] [an example] [the conversation]."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import TYPE_CHECKING

from ..domain.causes import Cause, Why, present
from ..domain.entry import Entry
from ..domain.messages import Json, checked_messages
from ..domain.request import Request
from ..domain.results import Example

if TYPE_CHECKING:
    from ..engine.base import Engine
    from ..engine.chat import Chat, Prefix

# The share of its example that a graft must cover to pass without a word.
_ENOUGH = 0.95
# A snapshot is large, and costs a pass. It is kept only where it saves at least this many tokens.
SNAPSHOT_WORTH = 64
# Hours from UTC. Between them, these zones have every date that is today somewhere.
_ZONE_HOURS = (-12, 0, 14)


@dataclass(frozen=True)
class Coverage:
    """An example's tokens in a prompt, and how many of them a graft gives."""

    tokens: int
    grafted: int

    @property
    def is_short(self) -> bool:
        return self.grafted < _ENOUGH * self.tokens


class Prompts:
    """Those of one request, at one moment."""

    def __init__(self, chat: "Chat", request: Request, moment: datetime | None = None) -> None:
        self._chat, self._request, self._moment = chat, request, moment or chat.now()
        self._prefixes: dict[tuple[str, bool], Prefix] = {}
        self._opening: list[int] | None = None

    @property
    def day(self) -> date | None:
        """The date that the template is told, if it reads one."""
        return self._moment.date() if self._chat.prints_date else None

    @property
    def is_current(self) -> bool:
        return self.day in (None, self._chat.now().date())

    def prefix(self, example: Entry | Example | None) -> list[int]:
        """The tokens whose state is stored for an entry or, without one, for a document in the system prompt."""
        return self._prefix(example).tokens if example else self.opening()

    def prefixes_elsewhere(self, example: Entry | Example | None) -> list[list[int]]:
        """The same in the time zones where it is another day. Workers there may share the store."""
        if self.day is None:
            return []
        universal = self._moment.astimezone(UTC).replace(tzinfo=None)
        moments = (universal + timedelta(hours=hours) for hours in _ZONE_HOURS)
        by_day = {moment.date(): moment for moment in moments if moment.date() != self.day}
        return [Prompts(self._chat, self._request, moment).prefix(example) for moment in by_day.values()]

    def why_missing(self, example: Entry | Example | None, cause: Cause) -> Cause:
        """Names the date, where the prefix that the store lacks has one."""
        if cause.code is not Why.STATE_MISSING or self.day is None:
            return cause
        earlier = Prompts(self._chat, self._request, self._moment - timedelta(days=1))
        return cause if earlier.prefix(example) == self.prefix(example) else Why.STATE_DATED(date=self.day.isoformat())

    def coverage(self, example: Entry | Example, prompt: list[int], bare: list[int], reach: int) -> Coverage:
        """For a graft of the first `reach` tokens of `prompt`, which without the example is `bare`."""
        tokens, prefix = max(len(prompt) - len(bare), 0), self._prefix(example)
        end = prefix.end
        if end is None or prompt[:end] != prefix.tokens[:end]:
            end = len(prompt) - reusable(bare[::-1], prompt[::-1])  # What follows the example is in both.
        return Coverage(tokens, min(max(tokens - (end - reach), 0), tokens))

    def opening_snapshot(self, engine: "Engine", tokens: list[int]) -> int:
        """After how many of these tokens a snapshot of the system prompt is kept, or 0."""
        if not engine.recurrent:
            return 0
        opening = engine.storable(self.opening())
        return len(opening) if len(opening) >= SNAPSHOT_WORTH and tokens[: len(opening)] == opening else 0

    def usable(self, engine: "Engine", example: Entry | Example | None, prompt: list[int]) -> int:
        """How many of the prompt's tokens a graft gives, where all of the state is stored."""
        prefix = engine.storable(self.prefix(example))
        shared = reusable(prefix, prompt)
        if engine.recurrent and shared < len(prefix):
            return self.opening_snapshot(engine, prefix[:shared])
        return shared - shared % engine.grain

    def limits(
        self, example: Entry | Example, prompt: list[int], bare: list[int], engine: "Engine"
    ) -> tuple[Cause, ...]:
        """What keeps a graft short even where all its state is stored."""
        moved = Why.TOOLS_AFTER_EXAMPLE() if self._prefix(example).tools_follow else None
        shared = reusable(self.prefix(example), prompt)
        stored = self.coverage(example, prompt, bare, self.usable(engine, example, prompt))
        if not stored.is_short:
            return present(moved)
        is_unshared = engine.grain == 1 or self.coverage(example, prompt, bare, shared).is_short
        because = Why.TEMPLATE_UNSHARED() if is_unshared else Why.STATE_COARSE(grain=engine.grain)
        return present(Why.GRAFT_SHORT(because, grafted=stored.grafted, tokens=stored.tokens), moved)

    def prompt(
        self, example: Entry | Example | None = None, messages: Sequence[Json] | None = None, *, reply: bool = True
    ) -> list[int]:
        """`messages` are the request's own unless given."""
        messages = list(self._request.messages if messages is None else messages)
        if (schema := self._request.form.get("schema")) is not None:
            # With the task and not the system prompt, so that it is close to the reply.
            task = max((index for index, message in enumerate(messages) if message["role"] == "user"), default=None)
            if task is not None:
                asked = f"\n\nAnswer in JSON with this schema: {json.dumps(schema, ensure_ascii=False)}"
                messages[task] = {**messages[task], "content": messages[task]["content"] + asked}
        if example is None:
            return self._encode(messages, reply)
        return self._encode([*example.turns, *messages], reply, known=self._prefix(example))

    def opening(self) -> list[int]:
        """The tokens before the first user message, wherever the template puts the system prompt."""
        if self._opening is None:
            one, other = (
                self._encode([{"role": "user", "content": letter}], True, datetime.combine(self._moment, hour))
                for letter, hour in (("a", time.min), ("Z", time.max))
            )
            self._opening = one[: reusable(one, other)]
        return self._opening

    def solution_length(self, example: Example) -> int:
        return len(self.prompt(example, [], reply=False)) - len(self._encode(example.turns[:1], reply=True))

    def _prefix(self, example: Entry | Example) -> "Prefix":
        shown = example.id, isinstance(example, Example) and example.calls_only
        if shown not in self._prefixes:
            messages = self._with_system(example.turns)
            self._prefixes[shown] = self._chat.prefix(messages, self._request.tools, self._moment.date())
        return self._prefixes[shown]

    def _encode(
        self, messages: Sequence[Json], reply: bool, moment: datetime | None = None, known: "Prefix | None" = None
    ) -> list[int]:
        whole = self._with_system(messages)
        return self._chat.encode(whole, self._request.tools, reply=reply, moment=moment or self._moment, known=known)

    def _with_system(self, messages: Sequence[Json]) -> list[Json]:
        opening = [{"role": "system", "content": self._request.system}] if self._request.system else []
        return [*opening, *checked_messages(messages)]


def reusable(known: list[int], prompt: list[int]) -> int:
    """How many of the known tokens begin the prompt. The prompt's last one is always left, to give the logits."""
    most = min(len(known), len(prompt) - 1)
    if known[:most] == prompt[:most]:
        return most
    return next((index for index in range(most) if known[index] != prompt[index]), most)
