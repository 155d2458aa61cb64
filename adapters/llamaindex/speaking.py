"""Any LlamaIndex LLM as a speaker for the loop."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ChatResponse
from llama_index.core.llms import LLM, CustomLLM
from llama_index.core.llms.function_calling import FunctionCallingLLM

from kvmemory import InputError
from kvmemory.asking import Ask, Reply, Speaker
from kvmemory.driving import Wait
from kvmemory.engine.calls import call_of
from kvmemory.request import Json
from kvmemory.results import Usage

from ..shell import Lease, cut_off, in_native_form, leased, with_lease
from . import converting


def speaker(
    llm: LLM, turns: Sequence[Json], messages: Sequence[ChatMessage], tools: Sequence[Any], options: Mapping[str, Any]
) -> Speaker:
    """`messages` are `turns` as LlamaIndex has them, after the system prompt."""
    if tools and not isinstance(llm, FunctionCallingLLM):
        raise InputError(f"{type(llm).__name__} cannot call tools. Give a FunctionCallingLLM.")
    target: Any = llm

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


def blocks(component: object, method: str, stock: type) -> bool:
    """Whether its async method is the stock class's, which only calls the synchronous one."""
    return next(each for each in type(component).__mro__ if method in vars(each)) is stock


def _reply(ask: Ask, response: ChatResponse, llm: LLM) -> Reply:
    calls, raw = converting.calls_in(response.message, llm), response.raw
    choice = next(iter(_field(raw, "choices") or _field(raw, "candidates") or ()), raw)
    flaw = cut_off(*(_field(choice, name) for name in ("finish_reason", "stop_reason", "done_reason", "status")))
    counts = _field(raw, "usage") or response.additional_kwargs
    prompt, generated = (
        next((value for name in names if isinstance(value := _field(counts, name), int)), 0)
        for names in (("prompt_tokens", "input_tokens"), ("completion_tokens", "output_tokens"))
    )
    return Reply.by_text(
        ask,
        response.message.content or "",
        [call_of(name, arguments) for _, name, arguments in calls],
        flaw,
        usage=Usage(prefilled_tokens=prompt, generated_tokens=generated),
        prompt_tokens=prompt,
        call_ids=[call_id for call_id, _, _ in calls],
        native=response,
    )


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
