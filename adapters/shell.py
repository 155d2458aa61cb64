"""What every adapter does around the loop: it begins an episode, stacks on another adapter, and shows the result."""

import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

from kvmemory import InputError, Memory
from kvmemory.domain import inputs
from kvmemory.domain.messages import PROVIDER_FIELDS, Json, split_work
from kvmemory.domain.request import Request
from kvmemory.domain.results import Result
from kvmemory.domain.settings import Settings
from kvmemory.loop.episode import Journal
from kvmemory.models.protocol import Ask, Reply
from kvmemory.tools.schemas import Tool, tidy

T = TypeVar("T")

# The name under which a framework's metadata holds ours.
KEY = "kvmemory"


@dataclass(frozen=True)
class Conversation:
    """A framework's call, in the core's terms."""

    # With the system prompt.
    messages: Sequence[Json]
    tools: Sequence[Tool] = ()
    form: Json = field(default_factory=dict)
    # Why `messages` leave out something that can decide the answer, or "".
    unkeyed: str = ""
    # Why no attempt may be made twice and no answer replayed, or "".
    unsafe: str = ""
    # Why nothing may be stored, or "".
    barred: str = ""
    # How many of the messages are the task, where no tool call shows that.
    opening: int | None = None

    @property
    def turns(self) -> Sequence[Json]:
        """Without the system prompt."""
        first = next((index for index, each in enumerate(self.messages) if each["role"] != "system"), None)
        return self.messages[first:]


def begin(memory: Memory, settings: Settings, conversation: Conversation) -> Journal:
    """What cannot be keyed exactly is not refused: it goes through the loop without the memory."""
    namespace, cause = settings.namespace or memory._namespace, conversation.unkeyed
    opening, schemas = (
        split_work(conversation.messages[: conversation.opening])[0],
        tuple(each.schema for each in conversation.tools),
    )
    try:
        request = Request.of(namespace, opening, None, schemas, settings.depends_on)
        request = replace(request, form=conversation.form)
    except InputError as error:
        cause = cause or str(error).partition(". ")[0]
        count = len(conversation.messages) - len(conversation.turns)
        system = "\n\n".join(each["content"] for each in conversation.messages[:count]) or None
        request = Request(namespace, system, schemas, tuple(opening[count:]), {}, conversation.form)
    cause = cause and f"the call cannot be keyed exactly ({cause})"
    return Journal(request, bypass=cause, unsafe=conversation.unsafe, barred=conversation.barred or cause)


def require_memory(memory: object) -> Memory:
    if not isinstance(memory, Memory):
        raise InputError(f"The memory is {reprlib.repr(memory)}. Give a kvmemory.Memory.")
    return memory


def stop_words(*given: object) -> dict[str, Any]:
    """As a part of a request's form, from the first that is not None."""
    words = next((each for each in given if each is not None), [])
    if not isinstance(words := [words] if isinstance(words, str) else words, list | tuple):
        raise InputError(f"stop is {reprlib.repr(words)}. Give a list of strings.")
    kept = sorted({each for each in words if inputs.text("A stop word", each, blank=True)})
    return {"stop": kept} if kept else {}


def response_format(given: Any, schema_of: Callable[[Any], Json]) -> dict[str, Any]:
    """As a part of a request's form, from OpenAI's spelling or from what `schema_of` reads."""
    kind = given.get("type") if isinstance(given, Mapping) else None
    if given is None or kind == "text":
        return {}
    if kind == "json_object":
        return {"schema": {"type": "object"}}
    try:
        return {"schema": tidy(given["json_schema"]["schema"] if kind == "json_schema" else schema_of(given))}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"response_format cannot be used ({error}). Give a JSON schema or a pydantic model.") from None


def tool_choice(given: object, tools: Sequence[Tool]) -> str:
    """From the ways in which frameworks and providers spell it."""
    if isinstance(given, Mapping):
        given = given.get("function", given).get("name") or given.get("type")
    if given in (None, False, "auto", "none"):
        return "none" if given == "none" else "auto"
    if tools and given in (True, "any", "required"):
        return "required"
    if given not in [each.name for each in tools]:
        raise InputError(f"tool_choice is {reprlib.repr(given)}, but no such tool is bound. Name one that is.")
    return str(given)


def in_native_form(ask: Ask, turns: Sequence[Json], natives: Sequence[T], convert: Callable[[Json], T]) -> list[T]:
    """The framework's own messages where the loop left them alone, since they can hold more than text."""
    own = {id(turn): native for turn, native in zip(turns, natives[len(natives) - len(turns) :], strict=True)}
    return [*natives[: len(natives) - len(turns)], *(own.get(id(each)) or convert(each) for each in ask.as_text())]


def metadata(result: Result, keep: bool = True) -> dict[str, Any]:
    """JSON values only, so that it can be checkpointed and traced."""
    facts: dict[str, Any] = {
        "route": result.route,
        "verdict": None if result.verdict is None else result.verdict.status,
        "entry_id": result.entry_id,
        "reason": result.reason,
        "output": result.output,
        "logits_sha256": result.logits_sha256,
        "usage": asdict(result.usage),
        "receipt": None if result.tool_calls else result.receipt or None,
    }
    if result.route == "family":
        facts |= {"program": result.text, "evidence": result.evidence}
    return facts if keep else {**facts, "keep": False}


def is_follow_up(facts: Json) -> bool:
    """Whether the receipt in this metadata repeats earlier turns."""
    messages = facts["receipt"]["request"]["messages"] if facts.get("receipt") else ()
    return sum(message["role"] == "user" for message in messages) > 1


def fields_by_id(tool_calls: Sequence[Json]) -> dict[str, Any]:
    """What the provider wants back with these calls, as a part of what a framework's message holds under KEY."""
    found = {call["id"]: call[PROVIDER_FIELDS] for call in tool_calls if PROVIDER_FIELDS in call}
    return {PROVIDER_FIELDS: found} if found else {}


def tool_call(call_id: str, name: str, arguments: Any, marks: Json) -> Json:
    """In the core's form. `marks` is what its message holds under KEY."""
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    fields = marks.get(PROVIDER_FIELDS, {}).get(call_id)
    return {**call, PROVIDER_FIELDS: fields} if fields else call


@dataclass
class Lease:
    """An adapter that is further out has recalled already. One inside only asks its model, and reports back."""

    ask: Ask | None
    reply: Reply | None = None


_lease: ContextVar[Lease | None] = ContextVar("lease", default=None)


def current_lease() -> Lease | None:
    return _lease.get()


@contextmanager
def leased(lease: Lease) -> Iterator[None]:
    token = _lease.set(lease)
    try:
        yield
    finally:
        _lease.reset(token)


def with_lease(reply: Reply, lease: Lease) -> Reply:
    """A framework model's reply, with what the engine knows if it was the one behind it."""
    if (inner := lease.reply) is None:
        return reply
    known = {name: getattr(inner, name) for name in ("example", "route", "reason", "logits_sha256", "usage")}
    known |= {"example_tokens": inner.example_tokens, "grafted_seconds": inner.grafted_seconds}
    flaw, unsafe = inner.flaw or reply.flaw, inner.unsafe or reply.unsafe
    return replace(reply, flaw=flaw, unsafe=unsafe, prompt_tokens=inner.prompt_tokens, **known)
