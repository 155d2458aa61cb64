"""The rest of an agent's middleware and its model, as a model for the loop."""

import json
from collections.abc import Callable, Iterator, Sequence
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

from kvmemory import Result, Why
from kvmemory.loop import Ask, Call, CallerModel, Conversation, Json, ModelSettings, Reply

from . import conversion

Handler = Callable[[ModelRequest[Any]], Any]


class ModelNode:
    """One model request of an agent. It is sent on once for each attempt."""

    def __init__(self, request: ModelRequest[Any], handler: Handler, *, is_async: bool, is_quiet: bool) -> None:
        """With `is_quiet`, attempts are kept out of the stream of messages, since they may still be rejected."""
        self._request = request
        self._handler = handler
        self._is_quiet = is_quiet
        self._specs = _specs(request.response_format)
        self._opening = [request.system_message] if request.system_message else []
        self.model = CallerModel(self._call, self._call_async if is_async else None)
        self.formats = [spec.name for spec in self._specs]
        self.conversation = self._conversation()
        # Whether middleware further in changed what was asked, so that the key does not say it.
        self.was_changed = False

    def raise_unparsed(self, replies: Sequence[Reply]) -> None:
        """As LangChain does, if even the last attempt is not in the response format."""
        last = replies[-1].native if replies else None
        if isinstance(last, _Unparsed) and last.error:
            raise last.error

    def response(self, result: Result, replies: Sequence[Reply]) -> ModelResponse[Any]:
        """Raises ValueError for a replay that does not fit the response format."""
        if not replies:
            return self._replayed(result)
        # An attempt that ended in an error has no message.
        response: ModelResponse[Any] = replies[-1].native or ModelResponse([AIMessage("")])
        said = said_in(response)
        used = [said_in(reply.native).usage_metadata for reply in replies if reply.native]
        # A copy: a model may hand out one message object again and again.
        changes = {"id": said.id or str(uuid4()), "usage_metadata": reduce(add_usage, used) if any(used) else None}
        messages = [said.model_copy(update=changes) if message is said else message for message in response.result]
        return ModelResponse(messages, response.structured_response)

    def _conversation(self) -> Conversation:
        request = self._request
        conversation = conversion.conversation(
            [*self._opening, *request.messages],
            tools=[conversion.tool_of(tool) for tool in request.tools],
            schema=self._specs[0].json_schema if self._specs else None,
            model_settings=ModelSettings.of(request.model, request.model_settings),
        )
        if len(self._specs) > 1:
            conversation = replace(conversation, unkeyed=Why.UNION_FORMAT())
        if request.tool_choice and not conversation.provided:  # Else it may name the provider's tool.
            conversation = replace(conversation, tool_choice=request.tool_choice)
        return conversation

    def _replayed(self, result: Result) -> ModelResponse[Any]:
        usage = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
        calls, _ = conversion.calls(result.tool_calls)
        message = AIMessage(result.shown, id=str(uuid4()), tool_calls=calls, usage_metadata=usage)
        if calls or not self._specs:
            return ModelResponse([message])
        binding = OutputToolBinding.from_schema_spec(self._specs[0])
        return ModelResponse([message], binding.parse(json.loads(result.text)))

    def _call(self, ask: Ask) -> Reply:
        with self._attempt(ask) as attempt:
            attempt.response = self._handler(attempt.request)
        return self._reply(ask, attempt)

    async def _call_async(self, ask: Ask) -> Reply:
        with self._attempt(ask) as attempt:
            attempt.response = await self._handler(attempt.request)
        return self._reply(ask, attempt)

    @contextmanager
    def _attempt(self, ask: Ask) -> Iterator["_Attempt"]:
        messages = self.conversation.in_native_form(ask, self._request.messages, conversion.native)
        attempt = _Attempt(self._request.override(messages=messages))
        # Through the config and not on a copy of the model, which may have state of its own.
        config = merge_configs(ensure_config(), {"callbacks": [attempt], "tags": [TAG_NOSTREAM] * self._is_quiet})
        token = var_child_runnable_config.set(config)
        try:
            yield attempt
        except StructuredOutputValidationError as error:
            if error.ai_message.tool_calls:  # The agent was told not to handle it.
                raise
            attempt.response = _Unparsed([error.ai_message], error=error)
        finally:
            var_child_runnable_config.reset(token)
        self.was_changed |= attempt.asked not in (None, _asked([*self._opening, *messages]))
        self.was_changed |= bool(attempt.settings.form) and not self.conversation.form

    def _reply(self, ask: Ask, attempt: "_Attempt") -> Reply:
        response = attempt.response
        said = said_in(response)
        text, asked = str(said.text), list(said.tool_calls)
        if response.structured_response is not None and len(asked) == 1:
            text = json.dumps(asked.pop()["args"], ensure_ascii=False)
        calls = [Call.of(call["name"], call["args"], call["id"] or "none") for call in asked]
        if not calls:  # Beside a sound call, LangChain answers a broken one itself. Alone, it would end the agent.
            calls = [_broken(call) for call in said.invalid_tool_calls]
        is_unformatted = self._specs and not calls and response.structured_response is None
        counts: Any = said.usage_metadata or {}
        reply = Reply.of(
            ask,
            text,
            calls,
            facts=[said.response_metadata, said.additional_kwargs],
            blocks=[] if isinstance(said.content, str) else said.content,
            flaw=Why.WRONG_FORMAT() if is_unformatted else None,
            prompt_tokens=counts.get("input_tokens", 0),
            cached_tokens=counts.get("input_token_details", {}).get("cache_read") or 0,
            generated_tokens=counts.get("output_tokens", 0),
            native=response,
            model=attempt.settings.name or self.conversation.model_settings.name,
        )
        provided = attempt.settings.provided
        return replace(reply, unsafe=Why.PROVIDER_TOOL(tool=provided)) if provided else reply


def said_in(response: ModelResponse[Any]) -> AIMessage:
    return conversion.last_reply(response.result)


@dataclass
class _Unparsed(ModelResponse[Any]):
    error: Exception | None = None


class _Attempt(BaseCallbackHandler):
    """Sees what the model is really called with, perhaps by middleware further in."""

    run_inline = True

    def __init__(self, request: ModelRequest[Any]) -> None:
        self.request = request
        self.response: ModelResponse[Any] = ModelResponse([])
        self.asked: list[str] | None = None
        self.settings = ModelSettings()

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        self.asked = _asked(messages[0])
        self.settings = ModelSettings.of(kwargs.get("invocation_params"))


def _broken(call: Json) -> Call:
    return Call(call.get("name") or "", call.get("args") or "", "its arguments are not JSON", call.get("id") or "none")


def _asked(messages: Sequence[BaseMessage]) -> list[str]:
    return [message.text.strip() for message in messages if message.type in ("system", "human")]


def _specs(response_format: Any) -> list[Any]:
    if response_format is None:
        return []
    if isinstance(response_format, ProviderStrategy):
        return [response_format.schema_spec]
    if isinstance(response_format, ToolStrategy):
        return response_format.schema_specs
    is_strategy = not isinstance(response_format, type | dict) and hasattr(response_format, "schema")
    return ToolStrategy(response_format.schema if is_strategy else response_format).schema_specs
