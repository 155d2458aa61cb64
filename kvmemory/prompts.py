"""The one layout of a prompt: [system + tools] [an example] [the conversation] [a failed reply and its feedback]."""

from typing import TYPE_CHECKING

from .entry import Entry
from .request import Json, Request
from .results import Example

if TYPE_CHECKING:
    from .engine.chat import Chat


class Prompts:
    def __init__(self, chat: "Chat", request: Request) -> None:
        self._chat, self._request = chat, request
        self._opening: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
        self._prefixes: dict[tuple[str, str], list[int]] = {}

    def prefix(self, example: Entry | Example) -> list[int]:
        """The tokens whose state is stored for an entry."""
        if (text := (example.task, example.solution)) not in self._prefixes:
            messages = [*self._opening, *_turns(example)]
            self._prefixes[text] = self._chat.encode(messages, self._request.tools, reply=False)
        return self._prefixes[text]

    def prompt(self, example: Entry | Example | None = None, correction: tuple[str, str] | None = None) -> list[int]:
        messages = [*self._opening, *(_turns(example) if example else ()), *self._request.messages]
        if correction:
            messages += [{"role": "assistant", "content": correction[0]}, {"role": "user", "content": correction[1]}]
        return self._chat.encode(messages, self._request.tools)

    def solution_length(self, example: Example) -> int:
        question = self._chat.encode([*self._opening, _turns(example)[0]], self._request.tools)
        return len(self.prefix(example)) - len(question)


def _turns(example: Entry | Example) -> list[Json]:
    return [{"role": "user", "content": example.task}, {"role": "assistant", "content": example.solution}]


def reusable(known: list[int], prompt: list[int]) -> int:
    """How many of the known tokens begin the prompt. The prompt's last one is always left, to give the logits."""
    pairs = zip(known, prompt[:-1], strict=False)
    return next((index for index, (a, b) in enumerate(pairs) if a != b), min(len(known), len(prompt) - 1))
