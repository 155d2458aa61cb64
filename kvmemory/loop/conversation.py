"""A framework's call, in the core's terms."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ..domain import inputs
from ..domain.causes import Cause, Why, require_cause
from ..domain.errors import InputError
from ..domain.messages import Json, last_turn_at, split_work, without_system
from ..domain.request import Request, Task, with_own_ids
from ..domain.settings import Settings
from ..models.model_settings import ModelSettings
from ..models.protocol import Ask
from ..models.providers import unseen
from ..text.normalising import normalise, repaired
from ..tools.schemas import tidy
from ..tools.tool import Tool, tools_of
from ..util.digest import digest
from .episode import Episode
from .steps import Barred, Bypassed, Unplanned, Unsafe

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Conversation:
    """All that can decide an answer must be here, since the task's key is made from it."""

    # In OpenAI's form, with the system prompt first. Each content is text.
    messages: Sequence[Json]
    tools: Sequence[Tool] = ()
    # "auto", "none", "required" or a tool's name, or a provider's spelling of one of them.
    tool_choice: Any = "auto"
    # The call's stop words, and the JSON schema that the answer must have.
    stop: str | Sequence[str] | None = None
    schema: Json | None = None
    # What is set on the caller's own model.
    model_settings: ModelSettings = field(default_factory=ModelSettings)
    # Why `messages` leave out something that can decide the answer, such as an image. The memory then takes no part.
    unkeyed: Cause | None = None
    # Why no attempt may be made twice and no answer replayed.
    unsafe: Cause | None = None
    # Why nothing may be stored.
    barred: Cause | None = None
    # Why the memory may propose no tool call.
    unplanned: Cause | None = None
    # How many of the messages are the task. Without it, those before the last user message's first tool call.
    opening: int | None = None
    # For an agent that reads its tool calls out of a reply's text: tells such a reply from an answer.
    is_action: Callable[[str], bool] | None = None
    # These two are set by `of_retrieval`.
    question: str | None = None
    live_stamps: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in "unkeyed", "unsafe", "barred", "unplanned":
            if getattr(self, name) is not None:
                require_cause(name, getattr(self, name))
        object.__setattr__(self, "messages", [_readable(message) for message in self.messages])
        object.__setattr__(self, "tools", tools_of(self.tools))
        object.__setattr__(self, "tool_choice", _tool_choice(self.tool_choice, self.tools))
        object.__setattr__(self, "stop", _stop_words(self.stop))

    @classmethod
    def of_task(cls, task: Task, system: str | None = None, tools: Sequence[Tool] = ()) -> "Conversation":
        """From a task as `Memory.solve` takes it. One that cannot be keyed is refused."""
        task = repaired(task)
        request = Request.of("default", task, repaired(system), None, None)
        messages = [*_system(request.system), *with_own_ids(request, task)]
        return cls(messages=messages, tools=tools, opening=len(messages))

    @classmethod
    def of_retrieval(cls, question: str, texts: Mapping[str, str] | None, system: str | None = None) -> "Conversation":
        """A question after the texts that were retrieved for it, by their ids. None if nothing was looked for.

        The texts are in the key, so other texts never replay. Their stamps also retire the entry as an example.
        """
        question = repaired(question)
        if texts is None:
            return cls(messages=[*_system(system), {"role": "user", "content": question}])
        texts = repaired(texts)
        asked = "\n\n".join(["Context:", *(texts.values() or ["(nothing was found)"]), f"Question: {question}"])
        stamps = {f"node/{text_id}": digest(text)[:16] for text_id, text in texts.items()}
        stamps[f"retrieval/{digest(normalise(question))[:16]}"] = digest(list(texts.values()))[:16]
        messages = [*_system(system), {"role": "user", "content": asked}]
        return cls(messages=messages, question=question, live_stamps=stamps)

    @property
    def turns(self) -> Sequence[Json]:
        """The messages without the system prompt."""
        return without_system(self.messages)

    @property
    def history(self) -> Sequence[Json]:
        """The turns before the last user message."""
        return self.turns[: last_turn_at(self.turns)]

    @property
    def provided(self) -> str:
        """A tool that the provider runs out of sight, such as a web search, or ""."""
        kinds = (tool.provider_kind for tool in self.tools)
        return next(filter(None, kinds), self.model_settings.provided)

    @property
    def form(self) -> Json:
        """What shapes the answer. The call has the last word over what is set on the model."""
        form = dict(self.model_settings.form)
        if self.stop:
            form["stop"] = self.stop
        if self.schema is not None:
            try:
                form["schema"] = tidy(self.schema)
            except (TypeError, AttributeError) as error:
                raise InputError(f"response_format cannot be used ({error}). Give a JSON schema.") from None
        return form

    def in_native_form(self, ask: Ask, natives: Sequence[T], convert: Callable[[Json], T]) -> list[T]:
        """What to send the model, in the framework's own form. `natives` end with the turns in that form.

        A native message is kept wherever the loop left its turn alone, since it can hold more than text.
        """
        turns = self.turns
        start = len(natives) - len(turns)
        own = {id(turn): native for turn, native in zip(turns, natives[start:], strict=True)}
        return [*natives[:start], *(own.get(id(turn)) or convert(turn) for turn in ask.as_text())]

    def episode(self, namespace: str, settings: Settings) -> Episode:
        """What cannot be keyed exactly is not refused: it goes through the loop without the memory."""
        task = split_work(self.messages)[0] if self.opening is None else self.messages[: self.opening]
        schemas = tuple(tool.schema for tool in self.tools)
        unkeyed = self.unkeyed
        try:
            request = Request.of(namespace, task, None, schemas, settings.depends_on, settings.system_key)
        except InputError as error:
            unkeyed = unkeyed or Why.INVALID_TASK(error=str(error).partition(". ")[0])
            count = len(self.messages) - len(self.turns)
            system = "\n\n".join(message["content"] for message in self.messages[:count])
            request = Request(namespace=namespace, system=system or None, tools=schemas, messages=tuple(task[count:]))
        episode = Episode(request=replace(request, form=self.form, question=self.question), live=dict(self.live_stamps))
        self.note_in(episode)
        if unkeyed:
            episode.note(Bypassed, Why.UNKEYED(unkeyed))
            episode.note(Barred, Why.UNKEYED(unkeyed))
        return episode

    def note_in(self, episode: Episode) -> None:
        """What is seen at any step holds for the whole episode."""
        episode.note(Unsafe, self.unsafe or unseen(self.provided))
        episode.note(Barred, self.barred)
        episode.note(Unplanned, self.unplanned or self.unkeyed)


def turns_of(messages: Sequence[Json]) -> Sequence[Json]:
    """As the loop reads them."""
    return without_system([_readable(message) for message in messages])


def _readable(message: Json) -> Json:
    """The very same object if it is so already, which is how `in_native_form` knows it again."""
    if not isinstance(message, Mapping) or "role" not in message or not isinstance(message.get("content"), str | None):
        raise InputError(f"A message is {reprlib.repr(message)}. Give a dict with a role, and text as its content.")
    readable = {name: repaired(value) for name, value in message.items() if value is not None}
    readable.setdefault("content", "")
    return message if readable == message else readable


def _system(prompt: str | None) -> list[Json]:
    return [{"role": "system", "content": prompt}] if prompt else []


def _stop_words(given: object) -> list[str]:
    words = [given] if isinstance(given, str) else given
    if not isinstance(words, list | tuple | None):
        raise InputError(f"stop is {reprlib.repr(given)}. Give a list of strings.")
    return sorted({word for word in words or () if inputs.text("A stop word", word, blank=True)})


def _tool_choice(given: object, tools: Sequence[Tool]) -> str:
    if isinstance(given, Mapping):
        given = given.get("function", given).get("name") or given.get("type")
    if given in (None, False, "auto", "none"):
        return "none" if given == "none" else "auto"
    if tools and given in (True, "any", "required"):
        return "required"
    if given not in [tool.name for tool in tools]:
        raise InputError(f"tool_choice is {reprlib.repr(given)}, but no such tool is bound. Name one that is.")
    return str(given)
