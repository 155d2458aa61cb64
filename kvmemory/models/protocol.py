"""What the loop asks of a model and what comes back, whichever model that is."""

import json
import secrets
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..domain.messages import PROVIDER_FIELDS, Json
from ..domain.request import Request
from ..domain.results import Example, Route, Usage
from ..text.normalising import repaired
from ..text.tool_calls import Call
from ..tools.schemas import definition


@dataclass(frozen=True)
class Correction:
    """A reply that was turned down, and what the model is told about it."""

    reply: str
    feedback: str
    # The id of the tool call whose result it followed, or None if it followed the task.
    after: str | None = None
    # Whether it is about a broken tool call, and so is shown on every attempt.
    mends: bool = False


@dataclass(frozen=True)
class Ask:
    # Gives the namespace, the system prompt, the tools and the form of the answer.
    request: Request
    messages: Sequence[Json]
    example: Example | None = None
    correction: Correction | None = None
    max_new_tokens: int = 512
    # None asks for the likeliest reply.
    seed: int | None = None
    # "auto", "none", "required", or a tool's name.
    tool_choice: str = "auto"
    # Whether the text may be shown as it comes, since nothing can turn it down.
    is_live: bool = False
    # The id of the part of a document that the system prompt holds, which takes the place of an example.
    part: str | None = None

    def conversation(self, corrected: bool = True) -> list[Json]:
        """The messages, with the correction at the place where it was made."""
        messages, correction = list(self.messages), self.correction
        if correction and corrected:
            backwards = reversed(list(enumerate(messages, 1)))
            if correction.after is None:
                place = next((at for at, each in backwards if each["role"] == "user"), len(messages))
            else:
                place = next((at for at, each in backwards if each.get("tool_call_id") == correction.after), None) or 0
            place = place or len(messages)
            while place < len(messages) and not messages[place].get("tool_calls"):
                place += 1
            messages[place:place] = [
                {"role": "assistant", "content": repaired(correction.reply)},
                {"role": "user", "content": repaired(correction.feedback)},
            ]
        return messages

    def as_text(self) -> list[Json]:
        """All but the system prompt, for a model whose state is out of reach."""
        return [*(self.example.turns if self.example else ()), *self.conversation()]

    def plainer(self) -> "Ask | None":
        """Without the example, or else without the correction. None if the memory has added neither."""
        if self.example:
            return replace(self, example=None)
        return replace(self, correction=None) if self.correction else None

    @property
    def must_call(self) -> bool:
        return requires_call(self.tool_choice)

    @property
    def callable_tools(self) -> list[Json]:
        known = [definition(each) for each in self.request.tools] if self.tool_choice != "none" else []
        return [each for each in known if self.tool_choice in ("auto", "required", each.get("name"))]


@dataclass(frozen=True)
class Reply:
    # Without its tool calls.
    text: str
    calls: Sequence[Call] = ()
    # Why it is not a whole reply, or "".
    flaw: str = ""
    # The example that the model really saw.
    example: Example | None = None
    route: Route = "cold"
    # How the prompt came to be.
    reason: str = ""
    logits_sha256: str | None = None
    usage: Usage = field(default_factory=Usage)
    prompt_tokens: int = 0
    # The calls' ids. They are new ones unless the model gave its own.
    call_ids: Sequence[str] = ()
    # A framework's own form of this reply.
    native: Any = None
    # For each call, what the provider wants back with it.
    provider_fields: Sequence[Json] = ()
    # Why it may have changed the world or read live data, though it shows no call, or "".
    unsafe: str = ""
    # What the model raised in place of an unfinished reply.
    error: Exception | None = None
    # Those of the prompt's tokens that are the example's.
    example_tokens: int = 0
    # What computing the grafted tokens would have taken.
    grafted_seconds: float = 0.0

    @classmethod
    def by_text(cls, ask: Ask, text: str, calls: Sequence[Call] = (), flaw: str = "", **rest: Any) -> "Reply":
        """From a model that was sent `ask.as_text()`."""
        flaw = flaw or ("" if calls or text.strip() else "the reply is empty")
        example, route = ask.example, "text" if ask.example or ask.part else "cold"
        reply = cls(text, calls, flaw, example, route, example_reason(example), **rest)  # type: ignore[arg-type]
        if example is None:
            return reply
        # The provider counts only the whole prompt, so the example is given its share of the characters.
        shown, others = _length(example.turns), _length([ask.request.system, ask.request.tools, ask.conversation()])
        return replace(reply, example_tokens=round(reply.prompt_tokens * shown / (shown + others)))

    @property
    def bare_usage(self) -> Usage:
        """What it would have taken with no example, and with no stored state."""
        usage = self.usage
        prefilled = min(usage.prefilled_tokens + usage.grafted_tokens, max(self.prompt_tokens - self.example_tokens, 0))
        spared = max(prefilled - usage.prefilled_tokens, 0) / max(usage.grafted_tokens, 1)
        return Usage(0, prefilled, usage.generated_tokens, seconds=usage.seconds + spared * self.grafted_seconds)

    @property
    def tool_calls(self) -> list[Json]:
        calls: list[dict[str, Any]] = [
            {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call_id, call in zip(self.call_ids, self.calls, strict=True)
        ]
        for call, fields in zip(calls, self.provider_fields, strict=False):
            if fields:
                call[PROVIDER_FIELDS] = fields
        return list(calls)

    @property
    def mending(self) -> tuple[str, str] | None:
        """For a reply with a broken call: how it reads, and what to tell the model."""
        if not (broken := next((call for call in self.calls if call.error), None)):
            return None
        written = broken.arguments if isinstance(broken.arguments, str) else json.dumps(broken.arguments)
        return f"{self.text}\n{broken.name} {written}".strip(), observation(broken)


def _length(value: object) -> int:
    """The characters of the text in a JSON value."""
    if isinstance(value, Mapping):
        return sum(_length(inner) for name, inner in value.items() if name not in ("role", "id", "tool_call_id"))
    return sum(map(_length, value)) if isinstance(value, list | tuple) else len(str(value or ""))


def observation(broken: Call) -> str:
    return f"Error: that tool call was not made, because {broken.error}. Write it again."


def example_reason(example: Example | None) -> str:
    return f"entry {example.id} is the example (score {example.score:.2f})" if example else ""


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


# Yields text as it comes, or what it waits for (see driving.py), and returns the reply.
Speaker = Callable[[Ask], Generator[Any, Any, Reply]]


def requires_call(tool_choice: str) -> bool:
    return tool_choice not in ("auto", "none")
