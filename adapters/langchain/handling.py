"""The rest of an agent's middleware and its model, as a speaker for the loop."""

import json
from collections.abc import Awaitable, Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any
from uuid import uuid4

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.structured_output import (
    OutputToolBinding,
    ProviderStrategy,
    StructuredOutputValidationError,
    ToolStrategy,
)
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import add_usage
from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langgraph.constants import TAG_NOSTREAM

from kvmemory.domain.results import Result, Usage, shown
from kvmemory.models import providers
from kvmemory.models.protocol import Ask, Reply
from kvmemory.text.normalising import repaired
from kvmemory.text.tool_calls import Call, call_of
from kvmemory.tools.schemas import tidy
from kvmemory.util.work import Wait

from ..shell import Lease, in_native_form, leased, with_lease
from ..wrapped import Wrapped, provider_kind
from . import converting

Handler = Callable[[ModelRequest[Any]], Any]


class Handling:
    """One model request of an agent. It is asked once for each attempt."""

    def __init__(self, request: ModelRequest[Any], handler: Handler, is_async: bool) -> None:
        self._request, self._handler, self._is_async = request, handler, is_async
        self._specs = _specs(request.response_format)
        self.formats = [each.name for each in self._specs]
        self._opening = [request.system_message] if request.system_message else []
        tools = [converting.tool_of(each) for each in request.tools]
        form = {"schema": tidy(self._specs[0].json_schema)} if self._specs else {}
        wrapped = Wrapped.of(request.model, request.model_settings)
        conversation = converting.conversation([*self._opening, *request.messages], tools, wrapped.around(form))
        # A provider runs its own tools, such as a web search, out of sight.
        self.provided = next(filter(None, (provider_kind(tool.schema) for tool in tools)), wrapped.provided)
        unkeyed = "its response format is a union" if len(self._specs) > 1 else conversation.unkeyed
        self.conversation = replace(conversation, unkeyed=unkeyed, unsafe=providers.unseen(self.provided))
        # Whether attempts are kept out of the stream of messages until they are verified.
        self.is_quiet = False
        # Whether middleware further in changed what was asked, so that the key does not say it.
        self.was_changed = False

    def speak(self, ask: Ask) -> Generator[Any, Any, Reply]:
        messages = in_native_form(ask, self.conversation.turns, self._request.messages, converting.native)
        request, lease, witness = self._request.override(messages=messages), Lease(ask), _Witness()

        def call() -> Any:
            with self._around(lease, witness):
                return self._handler(request)

        async def call_async() -> Any:
            with self._around(lease, witness):
                pending: Awaitable[Any] = self._handler(request)
                return await pending

        try:
            response = yield Wait(call, call_async if self._is_async else None)
        except StructuredOutputValidationError as error:
            if error.ai_message.tool_calls:  # The agent was told not to handle it.
                raise
            response = _Unparsed([error.ai_message], error=error)
        self.was_changed |= witness.asked not in (None, _asked([*self._opening, *messages]))
        self.was_changed |= bool(witness.wrapped.form) and not self.conversation.form
        return with_lease(self._reply(ask, response, witness.wrapped.provided), lease)

    def raise_unparsed(self, replies: Sequence[Reply]) -> None:
        """As LangChain does, if even the last attempt is not in the response format."""
        if replies and isinstance(last := replies[-1].native, _Unparsed) and last.error:
            raise last.error

    def response(self, result: Result, replies: Sequence[Reply]) -> ModelResponse[Any]:
        """Raises ValueError for a replay that does not fit the response format."""
        if not replies:
            usage = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
            replayed = AIMessage(shown(result), id=str(uuid4()), usage_metadata=usage)
            bindings = map(OutputToolBinding.from_schema_spec, self._specs)
            return ModelResponse([replayed], next((each.parse(json.loads(result.text)) for each in bindings), None))
        # An attempt that ended in an error has no message.
        response: ModelResponse[Any] = replies[-1].native or ModelResponse([AIMessage("")])
        said, used = said_in(response), [said_in(each.native).usage_metadata for each in replies if each.native]
        # A copy: a model may hand out one message object again and again.
        changes = {"id": said.id or str(uuid4()), "usage_metadata": reduce(add_usage, used) if any(used) else None}
        messages = [each.model_copy(update=changes) if each is said else each for each in response.result]
        return ModelResponse(messages, response.structured_response)

    @contextmanager
    def _around(self, lease: Lease, witness: BaseCallbackHandler) -> Iterator[None]:
        # Through the config and not on a copy of the model, which may have state of its own.
        config = merge_configs(ensure_config(), {"callbacks": [witness], "tags": [TAG_NOSTREAM] * self.is_quiet})
        token = var_child_runnable_config.set(config)
        try:
            with leased(lease):
                yield
        finally:
            var_child_runnable_config.reset(token)

    def _reply(self, ask: Ask, response: ModelResponse[Any], provided: str) -> Reply:
        said = said_in(response)
        text, asked, facts = str(said.text), list(said.tool_calls), said.response_metadata
        if response.structured_response is not None and len(asked) == 1:
            text = json.dumps(asked.pop()["args"], ensure_ascii=False)
        calls = [call_of(*repaired([each["name"], each["args"]])) for each in asked]
        ids = [each["id"] or "none" for each in asked]
        # Beside a sound call, LangChain answers a broken one itself. Alone, it would end the agent.
        for broken in [] if calls else said.invalid_tool_calls:
            calls.append(Call(broken.get("name") or "", broken.get("args") or "", "its arguments are not JSON"))
            ids.append(broken.get("id") or "none")
        flaw = providers.unfinished(facts, said.additional_kwargs)
        blocks = [] if isinstance(said.content, str) else said.content
        if any(providers.field(block, "type") == "refusal" for block in blocks):
            flaw = flaw or "the model broke off its reply (refusal)"
        provided = provided or providers.provider_tool(facts, said.additional_kwargs, blocks)
        if self._specs and not calls and response.structured_response is None:
            flaw = flaw or "the reply is not in the response format"
        counts: Any = said.usage_metadata or {}
        prompt, cached = counts.get("input_tokens", 0), counts.get("input_token_details", {}).get("cache_read") or 0
        usage = Usage(prefilled_tokens=prompt - cached, generated_tokens=counts.get("output_tokens", 0))
        reply = Reply.by_text(ask, text, calls, flaw, usage=usage, prompt_tokens=prompt, call_ids=ids)
        return replace(reply, native=response, unsafe=providers.unseen(provided))


def said_in(response: ModelResponse[Any]) -> AIMessage:
    return next((each for each in reversed(response.result) if isinstance(each, AIMessage)), AIMessage(""))


@dataclass
class _Unparsed(ModelResponse[Any]):
    error: Exception | None = None


class _Witness(BaseCallbackHandler):
    run_inline = True
    asked: list[str] | None = None
    # What the model was really called with, perhaps by middleware further in.
    wrapped = Wrapped.of()

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        self.asked = _asked(messages[0])
        self.wrapped = Wrapped.of(kwargs.get("invocation_params"))


def _asked(messages: Sequence[BaseMessage]) -> list[str]:
    return [each.text.strip() for each in messages if each.type in ("system", "human")]


def _specs(response_format: Any) -> list[Any]:
    if response_format is None:
        return []
    if isinstance(response_format, ProviderStrategy):
        return [response_format.schema_spec]
    if isinstance(response_format, ToolStrategy):
        return response_format.schema_specs
    is_strategy = not isinstance(response_format, type | dict) and hasattr(response_format, "schema")
    return ToolStrategy(response_format.schema if is_strategy else response_format).schema_specs
