"""Any LlamaIndex LLM as a model for the loop."""

from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ChatResponse
from llama_index.core.llms import LLM, CustomLLM
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.structured_llm import StructuredLLM

from kvmemory import InputError
from kvmemory.loop import Ask, Call, CallerModel, Conversation, ModelSettings, Reply

from ..fields import SolverFields
from . import conversion


class WrappedLLM:
    def __init__(
        self,
        llm: LLM,
        conversation: Conversation,
        messages: Sequence[ChatMessage],
        tools: Sequence[Any],
        options: Mapping[str, Any],
    ) -> None:
        """`messages` and `tools` are the conversation's, as LlamaIndex has them."""
        if tools and not isinstance(llm, FunctionCallingLLM):
            raise InputError(f"{type(llm).__name__} cannot call tools. Give a FunctionCallingLLM.")
        if not isinstance(llm, SolverFields):  # Ours reads its marks.
            messages = [conversion.marked(message, {}) for message in messages]
        self._llm: Any = llm
        self._conversation = conversation
        self._messages = messages
        self._tools = tools
        self._options = options
        self.model = CallerModel(self._call, None if only_blocks(llm, "achat", CustomLLM) else self._call_async)

    def _call(self, ask: Ask) -> Reply:
        sent = self._conversation.in_native_form(ask, self._messages, conversion.native)
        if self._tools:
            return self._reply(ask, self._llm.chat_with_tools(self._tools, chat_history=sent, **self._options))
        return self._reply(ask, self._llm.chat(sent, **self._options))

    async def _call_async(self, ask: Ask) -> Reply:
        sent = self._conversation.in_native_form(ask, self._messages, conversion.native)
        if self._tools:
            return self._reply(ask, await self._llm.achat_with_tools(self._tools, chat_history=sent, **self._options))
        return self._reply(ask, await self._llm.achat(sent, **self._options))

    def _reply(self, ask: Ask, response: ChatResponse) -> Reply:
        calls = conversion.calls_in(response.message, self._llm)
        # A structured LLM's `raw` is the answer itself, whose fields may have any name.
        raw = None if isinstance(self._llm, StructuredLLM) else response.raw
        usage = _field(raw, "usage") or response.additional_kwargs
        prompt_tokens = _count(usage, "prompt_tokens", "input_tokens")
        return Reply.of(
            ask,
            response.message.content or "",
            [Call.of(name, arguments, call_id) for call_id, name, arguments in calls],
            facts=[raw, response.additional_kwargs, response.message.additional_kwargs],
            prompt_tokens=prompt_tokens,
            cached_tokens=min(_count(_field(usage, "prompt_tokens_details"), "cached_tokens"), prompt_tokens),
            generated_tokens=_count(usage, "completion_tokens", "output_tokens"),
            model=self._conversation.model_settings.name,
            native=response,
        )


def settings_of(llm: LLM | None, options: Mapping[str, Any]) -> ModelSettings:
    """What is set on a wrapped LLM. A conversation has the call's own response format and stop words itself."""
    if llm is None:
        return ModelSettings()
    return ModelSettings.of(llm, {name: options[name] for name in options.keys() - {"response_format", "stop"}})


def only_blocks(component: object, method: str, stock: type) -> bool:
    """Whether its async method is the stock class's, which only calls the synchronous one."""
    return next(owner for owner in type(component).__mro__ if method in vars(owner)) is stock


def _count(usage: object, *names: str) -> int:
    counts = (_field(usage, name) for name in names)
    return next((count for count in counts if isinstance(count, int)), 0)


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
