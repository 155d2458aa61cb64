"""An LLM with the memory in it, for `FunctionAgent` and for anything else that takes one."""

from collections.abc import Generator, Sequence
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    ChatResponseAsyncGen,
    ChatResponseGen,
    CompletionResponse,
    CompletionResponseAsyncGen,
    CompletionResponseGen,
    LLMMetadata,
)
from llama_index.core.llms import LLM
from llama_index.core.llms.callbacks import llm_chat_callback
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection
from pydantic import Field

from kvmemory.domain.results import shown
from kvmemory.domain.settings import NAMES
from kvmemory.text.tool_calls import Call, call_of
from kvmemory.util import work as driving

from ..fields import Solving, own_choices
from ..shell import KEY, current_lease, fields_by_id, metadata, response_format, stop_words, tool_choice
from ..stepwise import Step, take_step
from . import converting, reacting
from .spans import as_one_run, lend_to_tools
from .speaking import as_asked_of, speaker

# Said of a model that has not been loaded yet, since a replay must not load it.
_CONTEXT_WINDOW = 8192


class KVMemoryLLM(Solving, FunctionCallingLLM):
    """Replays, supplies an example, verifies, retries and deposits. Without `llm`, it runs the memory's own model."""

    llm: LLM | None = Field(default=None, exclude=True, repr=False)
    context_window: int | None = None

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.system_prompt is None and self.llm is not None:
            self.system_prompt = self.llm.system_prompt

    def __getstate__(self) -> dict[str, Any]:
        """From a copy: LlamaIndex removes what it cannot pickle from the object itself."""
        return super(KVMemoryLLM, self.model_copy()).__getstate__()

    @classmethod
    def class_name(cls) -> str:
        return "KVMemoryLLM"

    @property
    def metadata(self) -> LLMMetadata:
        if self.llm is not None:
            return self.llm.metadata.model_copy(update={"is_chat_model": True})
        return LLMMetadata(
            context_window=self.context_window or self.memory._model.context_length or _CONTEXT_WINDOW,
            num_output=self.max_new_tokens,
            is_chat_model=True,
            is_function_calling_model=True,
            model_name=self.memory._model.name,
        )

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return _response(driving.finish(self._step(messages, kwargs, live=False)))

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return _response(await driving.finish_async(self._step(messages, kwargs, live=False)))

    @llm_chat_callback()
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        growing = _Growing()
        return (growing(event) for event in driving.stream(self._step(messages, kwargs, live=True)))

    @llm_chat_callback()
    async def astream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseAsyncGen:
        growing = _Growing()
        return (growing(event) async for event in driving.stream_async(self._step(messages, kwargs, live=True)))

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return _completion(self.chat([ChatMessage(prompt)], **kwargs))

    async def acomplete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return _completion(await self.achat([ChatMessage(prompt)], **kwargs))

    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponseGen:
        return (_completion(each) for each in self.stream_chat([ChatMessage(prompt)], **kwargs))

    async def astream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponseAsyncGen:
        return (_completion(each) async for each in await self.astream_chat([ChatMessage(prompt)], **kwargs))

    # LlamaIndex would ask for these as a tool call, which is a step. As JSON they are an answer, and so are verified.

    def structured_predict(
        self, output_cls: Any, prompt: Any, llm_kwargs: dict[str, Any] | None = None, **prompt_args: Any
    ) -> Any:
        response = self.chat(self._get_messages(prompt, **prompt_args), output_cls=output_cls, **llm_kwargs or {})
        return output_cls.model_validate_json(response.message.content or "")

    async def astructured_predict(
        self, output_cls: Any, prompt: Any, llm_kwargs: dict[str, Any] | None = None, **prompt_args: Any
    ) -> Any:
        response = await self.achat(
            self._get_messages(prompt, **prompt_args), output_cls=output_cls, **llm_kwargs or {}
        )
        return output_cls.model_validate_json(response.message.content or "")

    def stream_structured_predict(self, *args: Any, **kwargs: Any) -> Any:
        yield self.structured_predict(*args, **kwargs)

    async def astream_structured_predict(self, *args: Any, **kwargs: Any) -> Any:
        async def whole() -> Any:
            yield await self.astructured_predict(*args, **kwargs)

        return whole()

    def predict_and_call(self, *args: Any, **kwargs: Any) -> Any:
        with as_one_run():
            return super().predict_and_call(*args, **kwargs)

    async def apredict_and_call(self, *args: Any, **kwargs: Any) -> Any:
        with as_one_run():
            return await super().apredict_and_call(*args, **kwargs)

    def get_tool_calls_from_response(
        self, response: ChatResponse, error_on_no_tool_call: bool = True, **kwargs: Any
    ) -> list[ToolSelection]:
        made = converting.calls_in(response.message, self.llm)
        # A wrapped LLM's arguments reach the tool as they are.
        found = [
            (call_id, Call(name, arguments) if name and isinstance(arguments, dict) else call_of(name, arguments))
            for call_id, name, arguments in made
        ]
        if not found and error_on_no_tool_call:
            raise ValueError("Expected at least one tool call, but the model made none.")
        sound = [(each, call.name, call.arguments) for each, call in found if isinstance(call.arguments, dict)]
        return [ToolSelection(tool_id=each, tool_name=name, tool_kwargs=arguments) for each, name, arguments in sound]

    def _prepare_chat_with_tools(
        self,
        tools: Sequence[Any],
        user_msg: str | ChatMessage | None = None,
        chat_history: list[ChatMessage] | None = None,
        verbose: bool = False,
        allow_parallel_tool_calls: bool = False,
        tool_required: bool = False,
        **kwargs: Any,
    ) -> dict[str, Any]:
        asked = [ChatMessage(user_msg)] if isinstance(user_msg, str) else [user_msg] if user_msg else []
        options = {"allow_parallel_tool_calls": allow_parallel_tool_calls, "tool_required": tool_required}
        return {"messages": [*(chat_history or ()), *asked], **({"tools": tools, **options} if tools else {}), **kwargs}

    def _step(self, given: Sequence[ChatMessage], kwargs: dict[str, Any], live: bool) -> Generator[Any, Any, Step]:
        # Not a generator itself: a stream may be read after the `per_call` that it was asked in has ended.
        settings = self._chosen(own_choices(kwargs))
        options = {name: value for name, value in kwargs.items() if name not in (*NAMES, "tools", "output_cls")}
        messages = [each for each in given if not isinstance(each, converting.ExampleMessage)]
        tools, output_cls = [converting.tool_of(each) for each in kwargs.get("tools") or ()], kwargs.get("output_cls")
        form = stop_words(kwargs.get("stop")) | response_format(output_cls or kwargs.get("response_format"), _schema)
        conversation = converting.conversation(messages, tools, form, self.llm)
        is_action = reacting.is_action if reacting.is_reacting(conversation) else None
        conversation = as_asked_of(self.llm, reacting.as_episode(conversation) if is_action else conversation, options)
        choice = tool_choice(kwargs.get("tool_choice") or kwargs.get("tool_required"), tools)
        llm = self.llm.as_structured_llm(output_cls) if self.llm and output_cls else self.llm
        speaks = speaker(llm, conversation.turns, messages, kwargs.get("tools") or (), options) if llm else None
        if current_lease() is None:  # Else an adapter further out has the episode.
            lend_to_tools(self.memory, settings)
        return take_step(
            self.memory, settings, conversation, speaker=speaks, tool_choice=choice, live=live, is_action=is_action
        )


def _schema(given: Any) -> Any:
    return given if isinstance(given, dict) else given.model_json_schema()


class _Growing:
    """LlamaIndex's stream holds the whole text so far, and the new part beside it."""

    text = ""

    def __call__(self, event: str | driving.Done[Step]) -> ChatResponse:
        if not isinstance(event, str):
            return _response(event.value)
        self.text += event
        return ChatResponse(message=ChatMessage(self.text, role="assistant"), delta=event)


def _response(step: Step) -> ChatResponse:
    result, (prompt, _, generated) = step.result, step.tokens
    own: ChatResponse | None = step.replies[-1].native if step.replies else None
    said = {"role": "assistant", "content": shown(result), "tool_calls": result.tool_calls}
    usage = {"prompt_tokens": prompt, "completion_tokens": generated, "total_tokens": prompt + generated}
    is_usable = own is not None and (result.tool_calls or not step.replies[-1].calls)
    facts, marks = metadata(result, step.keep), fields_by_id(result.tool_calls) | ({} if step.keep else {"keep": False})
    message = own.message if own and is_usable else converting.native(said)
    return ChatResponse(
        message=converting.marked(message, {**message.additional_kwargs.get(KEY, {}), **marks}),
        # An agent hands on `raw` alone.
        raw={KEY: facts, "usage": usage, "llm": own.raw if own else None},
        delta="",
        additional_kwargs={**(own.additional_kwargs if own else {}), KEY: facts, **usage},
    )


def _completion(response: ChatResponse) -> CompletionResponse:
    text, facts = response.message.content or "", response.additional_kwargs
    return CompletionResponse(text=text, additional_kwargs=facts, raw=response.raw, delta=response.delta)
