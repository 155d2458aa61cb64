"""Any LlamaIndex LLM as a speaker for the loop."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ChatResponse
from llama_index.core.llms import LLM, CustomLLM
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.structured_llm import StructuredLLM

from kvmemory import InputError
from kvmemory.domain.messages import Json
from kvmemory.domain.results import Usage
from kvmemory.models import providers
from kvmemory.models.protocol import Ask, Reply, Speaker
from kvmemory.models.providers import field
from kvmemory.text.normalising import repaired
from kvmemory.text.tool_calls import call_of
from kvmemory.util.work import Wait

from ..fields import Solving
from ..shell import Conversation, Lease, in_native_form, leased, with_lease
from ..wrapped import Wrapped
from . import converting


def speaker(
    llm: LLM, turns: Sequence[Json], messages: Sequence[ChatMessage], tools: Sequence[Any], options: Mapping[str, Any]
) -> Speaker:
    """`messages` are `turns` as LlamaIndex has them, after the system prompt."""
    if tools and not isinstance(llm, FunctionCallingLLM):
        raise InputError(f"{type(llm).__name__} cannot call tools. Give a FunctionCallingLLM.")
    target: Any = llm
    if not isinstance(llm, Solving):  # Ours reads them.
        messages = [converting.marked(message, {}) for message in messages]

    def speak(ask: Ask) -> Generator[Any, Any, Reply]:
        sent, lease = in_native_form(ask, turns, messages, converting.native), Lease(ask)

        def call() -> ChatResponse:
            with leased(lease):
                return (
                    target.chat_with_tools(tools, chat_history=sent, **options) if tools else llm.chat(sent, **options)
                )

        async def call_async() -> ChatResponse:
            with leased(lease):
                if tools:
                    response: ChatResponse = await target.achat_with_tools(tools, chat_history=sent, **options)
                    return response
                return await llm.achat(sent, **options)

        response = yield Wait(call, None if blocks(llm, "achat", CustomLLM) else call_async)
        return with_lease(_reply(ask, response, llm), lease)

    return speak


def as_asked_of(llm: LLM | None, conversation: Conversation, options: Mapping[str, Any]) -> Conversation:
    """With what is set on a wrapped LLM. The call's own response format and stop words are in the form already."""
    if llm is None:
        return conversation
    wrapped = Wrapped.of(llm, {name: options[name] for name in options.keys() - {"response_format", "stop"}})
    unsafe = conversation.unsafe or providers.unseen(wrapped.provided)
    return replace(conversation, form=wrapped.around(conversation.form), unsafe=unsafe)


def blocks(component: object, method: str, stock: type) -> bool:
    """Whether its async method is the stock class's, which only calls the synchronous one."""
    return next(each for each in type(component).__mro__ if method in vars(each)) is stock


def _reply(ask: Ask, response: ChatResponse, llm: LLM) -> Reply:
    calls = converting.calls_in(response.message, llm)
    # A structured LLM's `raw` is the answer itself, whose fields may have any name.
    raw = None if isinstance(llm, StructuredLLM) else response.raw
    facts = raw, response.additional_kwargs, response.message.additional_kwargs
    counts = field(raw, "usage") or response.additional_kwargs
    prompt, generated = (
        next((value for name in names if isinstance(value := field(counts, name), int)), 0)
        for names in (("prompt_tokens", "input_tokens"), ("completion_tokens", "output_tokens"))
    )
    return Reply.by_text(
        ask,
        response.message.content or "",
        [call_of(*repaired([name, arguments])) for _, name, arguments in calls],
        providers.unfinished(*facts),
        usage=Usage(prefilled_tokens=prompt, generated_tokens=generated),
        prompt_tokens=prompt,
        call_ids=[call_id for call_id, _, _ in calls],
        native=response,
        unsafe=providers.unseen(providers.provider_tool(*facts)),
    )
