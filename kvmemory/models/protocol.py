"""What the loop asks of a model and what comes back, whichever model that is."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from ..domain.bills import UNNAMED, Bill
from ..domain.causes import Cause, Why
from ..domain.entry import Entry
from ..domain.messages import PROVIDER_FIELDS, Json, last_turn_at, tool_call
from ..domain.request import Request
from ..domain.results import Example, Route, Usage
from ..text.normalising import repaired
from ..text.tool_calls import Call
from ..tools.schemas import definition
from ..util.work import Steps
from . import providers
from .planned_calls import has_planned, told_as_text

_ASIDE = "Before my next message, here is an example from another conversation. It is no part of ours."


@dataclass(frozen=True, kw_only=True)
class Correction:
    """A reply that was turned down, and what the model is told about it."""

    reply: str
    feedback: str
    # The id of the tool call whose result it followed, or None if it followed the task.
    after: str | None = None
    # Whether it is about a broken tool call, and so is shown on every attempt.
    mends: bool = False

    def place_in(self, messages: Sequence[Json]) -> int:
        """Before the first tool call that has followed it, or else at the end."""
        place = len(messages)
        for index, message in enumerate(messages):
            is_it = message["role"] == "user" if self.after is None else message.get("tool_call_id") == self.after
            if is_it:
                place = index + 1
        while place < len(messages) and not messages[place].get("tool_calls"):
            place += 1
        return place


@dataclass(frozen=True, kw_only=True)
class Ask:
    """One call of a model."""

    # Gives the namespace, the system prompt, the tools and the form of the answer.
    request: Request
    messages: Sequence[Json]
    example: Example | None = None
    correction: Correction | None = None
    max_new_tokens: int
    # None asks for the likeliest reply.
    seed: int | None = None
    # "auto", "none", "required", or a tool's name.
    tool_choice: str = "auto"
    # Whether the text may be shown as it comes, since nothing can turn it down.
    is_live: bool = False
    # The id of the part of a document that the system prompt holds, which takes the place of an example.
    part: str | None = None
    # What the reply is likely to be. A local model checks it first, which changes nothing but how soon the reply comes.
    draft: str = ""
    # Whether calls that the memory proposed are told as text, and not shown as the model's own.
    tells_planned_calls: bool = False

    def conversation(self, corrected: bool = True) -> list[Json]:
        """The messages, with the correction at the place where it was made."""
        messages = list(self.messages)
        if self.correction and corrected:
            place = self.correction.place_in(messages)
            messages[place:place] = [
                {"role": "assistant", "content": repaired(self.correction.reply)},
                {"role": "user", "content": repaired(self.correction.feedback)},
            ]
        return told_as_text(messages) if self.tells_planned_calls else messages

    def as_text(self) -> list[Json]:
        """All that follows the system prompt, for a model whose state is out of reach.

        The example stands just before the task, so that a provider's cache still has the turns before that.
        """
        start = last_turn_at(self.messages)
        return replace(self, messages=[*self.messages[:start], *self.shown, *self.messages[start:]]).conversation()

    @property
    def shown(self) -> list[Json]:
        """The example's turns in `as_text`. A follow-up must not be taken to follow up on them."""
        turns = list(self.example.turns if self.example else ())
        if turns and last_turn_at(self.messages):
            turns[0] = {**turns[0], "content": f"{_ASIDE}\n\n{turns[0]['content']}"}
        return turns

    @property
    def has_additions(self) -> bool:
        """Whether the memory has added anything to the caller's prompt."""
        return bool(self.example or self.correction or self.shows_planned_calls)

    @property
    def shows_planned_calls(self) -> bool:
        return not self.tells_planned_calls and has_planned(self.messages)

    def plainer(self) -> "Ask":
        """With the memory's calls as text, or else without the example, or else without the correction."""
        if self.shows_planned_calls:
            return replace(self, tells_planned_calls=True)
        return replace(self, example=None) if self.example else replace(self, correction=None)

    @property
    def must_call(self) -> bool:
        return requires_call(self.tool_choice)

    @property
    def callable_tools(self) -> list[Json]:
        if self.tool_choice == "none":
            return []
        known = map(definition, self.request.tools)
        return [tool for tool in known if self.tool_choice in ("auto", "required", tool.get("name"))]

    @property
    def callable_schemas(self) -> dict[str, Any]:
        """The parameters of those tools, by name."""
        return {str(tool.get("name")): tool.get("parameters") for tool in self.callable_tools}


@dataclass(frozen=True, kw_only=True)
class Origin:
    """How a reply's prompt came to be."""

    route: Route = "cold"
    causes: tuple[Cause, ...] = ()
    logits_sha256: str | None = None


@dataclass(frozen=True, kw_only=True)
class Reply:
    # Without its tool calls.
    text: str
    calls: Sequence[Call] = ()
    # Why it is not a whole reply.
    flaw: Cause | None = None
    # The example that the model really saw.
    example: Example | None = None
    origin: Origin = field(default_factory=Origin)
    usage: Usage = field(default_factory=Usage)
    prompt_tokens: int = 0
    # The name under which it is priced.
    model: str = UNNAMED
    # A framework's own form of this reply.
    native: Any = None
    # For each call, what the provider wants back with it.
    provider_fields: Sequence[Json] = ()
    # Why it may have changed the world or read live data, though it shows no call.
    unsafe: Cause | None = None
    # What the model raised in place of an unfinished reply.
    error: Exception | None = None
    # Those of the prompt's tokens that are the example's.
    example_tokens: int = 0
    # What computing the grafted tokens would have taken.
    grafted_seconds: float = 0.0

    @classmethod
    def of(
        cls,
        ask: Ask,
        text: str,
        calls: Sequence[Call] = (),
        *,
        facts: object = (),
        blocks: Sequence[object] = (),
        flaw: Cause | None = None,
        prompt_tokens: int = 0,
        cached_tokens: int = 0,
        generated_tokens: int = 0,
        native: Any = None,
        model: str = "",
    ) -> "Reply":
        """From a model that was sent `ask.as_text()`.

        `facts` is the provider's response, or a list of its metadata. `blocks` are its content, as dicts or objects.
        They show whether the reply is finished, and whether the provider ran a tool of its own. `model` names the
        model where the facts do not.
        """
        flaw = providers.unfinished(facts) or providers.refusal_among(blocks) or flaw
        if not (flaw or calls or text.strip()):
            flaw = Why.EMPTY_REPLY()
        example_tokens = 0
        if ask.example:
            # The provider counts only the whole prompt, so the example is given its share of the characters.
            shown = _length(ask.shown)
            others = _length([ask.request.system, ask.request.tools, ask.conversation()])
            example_tokens = round(prompt_tokens * shown / (shown + others))
        return cls(
            text=text,
            calls=calls,
            flaw=flaw,
            example=ask.example,
            origin=Origin(route="text" if ask.example or ask.part else "cold", causes=example_causes(ask.example)),
            usage=Usage(prefilled_tokens=prompt_tokens - cached_tokens, generated_tokens=generated_tokens),
            prompt_tokens=prompt_tokens,
            model=providers.model_name(facts, {"model": model}) or UNNAMED,
            native=native,
            unsafe=providers.unseen(providers.provider_tool(facts, blocks)),
            example_tokens=example_tokens,
        )

    @property
    def bare_usage(self) -> Usage:
        """What it would have taken with no example, and with no stored state."""
        usage = self.usage
        prefilled = min(usage.prefilled_tokens + usage.grafted_tokens, max(self.prompt_tokens - self.example_tokens, 0))
        spared = max(prefilled - usage.prefilled_tokens, 0) / max(usage.grafted_tokens, 1)
        seconds = usage.seconds + spared * self.grafted_seconds
        return Usage(prefilled_tokens=prefilled, generated_tokens=usage.generated_tokens, seconds=seconds)

    @property
    def bill(self) -> Bill:
        return self._bill(self.usage, self.prompt_tokens)

    @property
    def bare_bill(self) -> Bill:
        return self._bill(self.bare_usage, self.prompt_tokens - self.example_tokens)

    def _bill(self, usage: Usage, prompt_tokens: int) -> Bill:
        cached = max(prompt_tokens - usage.prefilled_tokens, 0)
        return Bill(model=self.model, input=usage.prefilled_tokens, cached=cached, output=usage.generated_tokens)

    @property
    def tool_calls(self) -> list[Json]:
        calls = [tool_call(call.id, call.name, call.arguments) for call in self.calls]
        for call, own_fields in zip(calls, self.provider_fields, strict=False):
            if own_fields:
                call[PROVIDER_FIELDS] = own_fields
        return list(calls)

    @property
    def broken_call(self) -> Call | None:
        return next((call for call in self.calls if call.error), None)

    @property
    def finish_reason(self) -> str:
        """In OpenAI's words, for one that is not a step."""
        code = self.flaw.code if self.flaw else None
        if code in (Why.TOKEN_LIMIT, Why.CONTEXT_LIMIT, Why.CUT_OFF):
            return "length"
        return "error" if code in (Why.BROKEN_OFF, Why.PROMPT_TOO_LONG) else "stop"


class Speaker(Protocol):
    """A model that can be asked."""

    def speak(self, ask: Ask) -> Steps[Reply]:
        """Yields text as it comes, or what it waits for."""


class Session(Speaker, Protocol):
    """The memory's own model, for the length of one episode."""

    def __len__(self) -> int:
        """The tokens whose state it holds."""

    def require_room(self, request: Request) -> None: ...

    def keep_state(self, request: Request, entry: Entry) -> tuple[Usage, Cause | None]:
        """Builds and stores an entry's state. Returns the work that took, and why the entry has none."""


def example_causes(example: Example | None) -> tuple[Cause, ...]:
    return (Why.EXAMPLE(entry=example.id, score=example.score),) if example else ()


def with_new_ids(calls: Iterable[Call]) -> list[Call]:
    return [replace(call, id=f"call_{secrets.token_hex(12)}") for call in calls]


def requires_call(tool_choice: str) -> bool:
    return tool_choice not in ("auto", "none")


def _length(value: object) -> int:
    """The characters of the text in a JSON value."""
    if isinstance(value, Mapping):
        return sum(_length(inner) for name, inner in value.items() if name not in ("role", "id", "tool_call_id"))
    return sum(map(_length, value)) if isinstance(value, list | tuple) else len(str(value or ""))
