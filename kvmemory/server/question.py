"""Makes the loop's `Conversation` of a request.

The key is made by exclusion: a field counts unless its protocol knows that it cannot change an answer, or the config
file lists it. So a field that a provider adds tomorrow is keyed today.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace

from ..domain import inputs
from ..domain.errors import InputError
from ..domain.messages import Json, split_work
from ..domain.request import FIELDS
from ..loop import Conversation, ModelSettings, Outcome, Tool
from ..tools.declarations import pure, read_only
from ..util.digest import digest
from .bodies import Fields
from .config import Config
from .protocol import Function, Message, Protocol

# What carries a declaration, since the functions themselves are the client's.
_PURE, _READ_ONLY = pure(SimpleNamespace()), read_only(SimpleNamespace())


@dataclass(frozen=True, kw_only=True)
class Question:
    conversation: Conversation
    # The protocol's own form of each of its turns.
    natives: Sequence[Json]
    # By the ids of the calls whose results it holds.
    outcomes: Mapping[str, Outcome]
    # The longest reply, if the request names one.
    limit: int | None


def read_question(protocol: Protocol, body: Json, headers: Json, config: Config, *, keys_model: bool) -> Question:
    """Raises InputError if the memory can take no part in this request."""
    fields = Fields(body)
    fields.skip("stream", *config.requests.unkeyed_fields, *([] if keys_model else ["model"]))
    chat = protocol.read(fields)
    turns = [message.turn for message in chat.messages]
    if not turns or turns[-1]["role"] not in ("user", "tool"):
        raise InputError("The last message is neither the user's nor a tool's, so it is no task for the memory.")
    rest = {**fields.rest, **{name: headers[name] for name in protocol.keyed_headers if name in headers}}
    if rest and (provided := ModelSettings.of(rest).provided):
        raise InputError(f"{provided} has the provider run a tool, which the memory cannot see.")
    # What the steps of the task hold besides, such as signatures, must not move its key from one step to the next.
    for message in chat.messages[: len(split_work(turns)[0])]:
        rest |= message.rest
    try:
        conversation = Conversation(
            messages=[{"role": "system", "content": chat.system}, *turns] if chat.system else turns,
            tools=[_tool(function, config) for function in chat.functions],
            tool_choice=chat.tool_choice,
            stop=chat.stop,
            schema=chat.schema,
            # Only a hash is kept, since an unknown field can hold a credential.
            model_settings=ModelSettings(form={FIELDS: digest(rest)[:32]} if rest else {}),
        )
        conversation.form  # noqa: B018 (it checks the schema)
    except (TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"A schema or tool_choice cannot be read ({error}). Check their form.") from None
    limits = [inputs.whole(name, body[name], 1) for name in protocol.limits if body.get(name) is not None]
    return Question(
        conversation=conversation,
        natives=[message.native for message in chat.messages],
        outcomes=_outcomes(chat.messages),
        limit=limits[0] if limits else None,
    )


def _tool(function: Function, config: Config) -> Tool:
    name, tools = function.name, config.tools
    declared = [_PURE] if name in tools.pure else [_READ_ONLY] if name in tools.read_only else []
    return Tool.described(name, function.description, function.parameters, functions=(), declared=declared)


def _outcomes(messages: Sequence[Message]) -> dict[str, Outcome]:
    results = (message for message in messages if message.turn["role"] == "tool")
    return {result.turn["tool_call_id"]: Outcome.remote(failed=result.failed) for result in results}
