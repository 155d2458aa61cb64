"""The one layout of a prompt: [system + tools] [an example] [the conversation]."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..domain.entry import Entry
from ..domain.messages import Json, checked_messages
from ..domain.request import Request
from ..domain.results import Example

if TYPE_CHECKING:
    from ..engine.chat import Chat


class Prompts:
    def __init__(self, chat: "Chat", request: Request) -> None:
        self._chat, self._request = chat, request
        self._prefixes: dict[tuple[str, bool], list[int]] = {}

    def prefix(self, example: Entry | Example) -> list[int]:
        """The tokens whose state is stored for an entry."""
        shown = example.id, isinstance(example, Example) and example.calls_only
        if shown not in self._prefixes:
            self._prefixes[shown] = self._encode(example.turns, reply=False)
        return self._prefixes[shown]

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
        return self._encode([*(example.turns if example else ()), *messages], reply)

    def opening(self) -> list[int]:
        """The tokens before the first user message, wherever the template puts the system prompt."""
        one, other = (self._encode([{"role": "user", "content": letter}], reply=True) for letter in "aZ")
        return one[: reusable(one, other)]

    def solution_length(self, example: Example) -> int:
        return len(self.prefix(example)) - len(self._encode(example.turns[:1], reply=True))

    def _encode(self, messages: Sequence[Json], reply: bool) -> list[int]:
        opening = [{"role": "system", "content": self._request.system}] if self._request.system else []
        return self._chat.encode([*opening, *checked_messages(messages)], self._request.tools, reply=reply)


def reusable(known: list[int], prompt: list[int]) -> int:
    """How many of the known tokens begin the prompt. The prompt's last one is always left, to give the logits."""
    pairs = zip(known, prompt[:-1], strict=False)
    return next((index for index, (a, b) in enumerate(pairs) if a != b), min(len(known), len(prompt) - 1))
