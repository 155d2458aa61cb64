"""An LLM with the memory in it, for `FunctionAgent` and for anything else that takes one."""

from collections.abc import Sequence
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

from kvmemory.loop import Call, Turn, Work

from ..arguments import CHOICES, own_choices, schema_in
from ..fields import SolverFields
from ..marks import KEY, provider_marks
from . import conversion, react
from .spans import as_one_run, lend_to_tools
from .wrapped_llm import WrappedLLM, settings_of

# Said of a model that has not been loaded yet, since a replay must not load it.
_CONTEXT_WINDOW = 8192


class KVMemoryLLM(SolverFields, FunctionCallingLLM):
    """Replays, supplies an example, verifies, retries and deposits. Without `llm`, it runs the memory's own model.

    The replies of `llm` are passed on whole. The metadata is in a response's `raw` and `additional_kwargs`, and a stock
    query engine drops it. `structured_predict` is verified and replayed as JSON. Unless you set `context_window`, it is
    the model's once that is loaded, and 8,192 before.

    To tell when a tool is running, and to hand it the namespace, it adds a span handler to LlamaIndex's dispatcher.
    """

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
            context_window=self.context_window or self.memory.runtime.context_length or _CONTEXT_WINDOW,
            num_output=self.max_new_tokens,
            is_chat_model=True,
            is_function_calling_model=True,
            model_name=self.memory.runtime.model_name,
        )

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return _response(self._turn(messages, kwargs, live=False).finish())

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return _response(await self._turn(messages, kwargs, live=False).finish_async())

    @llm_chat_callback()
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        growing = _Growing()
        return (growing(event) for event in self._turn(messages, kwargs, live=True).stream())

    @llm_chat_callback()
    async def astream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseAsyncGen:
        growing = _Growing()
        return (growing(event) async for event in self._turn(messages, kwargs, live=True).stream_async())

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return _completion(self.chat([ChatMessage(prompt)], **kwargs))

    async def acomplete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return _completion(await self.achat([ChatMessage(prompt)], **kwargs))

    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponseGen:
        return (_completion(response) for response in self.stream_chat([ChatMessage(prompt)], **kwargs))

    async def astream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponseAsyncGen:
        return (_completion(response) async for response in await self.astream_chat([ChatMessage(prompt)], **kwargs))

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
        made = conversion.calls_in(response.message, self.llm)
        if not made and error_on_no_tool_call:
            raise ValueError("Expected at least one tool call, but the model made none.")
        selections = []
        for call_id, name, arguments in made:
            # A wrapped LLM's arguments reach the tool as they are.
            call = Call(name, arguments) if name and isinstance(arguments, dict) else Call.of(name, arguments)
            if isinstance(call.arguments, dict):
                selections.append(ToolSelection(tool_id=call_id, tool_name=call.name, tool_kwargs=call.arguments))
        return selections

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

    def _turn(self, given: Sequence[ChatMessage], kwargs: dict[str, Any], live: bool) -> Work[Turn]:
        # Not a generator: a stream may be read after the `per_call` that it was asked in has ended.
        runtime, settings = self.memory.runtime, self._chosen(own_choices(kwargs))
        options = {name: value for name, value in kwargs.items() if name not in (*CHOICES, "tools", "output_cls")}
        messages = [message for message in given if not isinstance(message, conversion.ExampleMessage)]
        tools, output_cls = kwargs.get("tools") or (), kwargs.get("output_cls")
        conversation = conversion.conversation(
            messages,
            self.llm,
            tools=[conversion.tool_of(tool) for tool in tools],
            tool_choice=kwargs.get("tool_choice") or kwargs.get("tool_required"),
            stop=kwargs.get("stop"),
            schema=schema_in(output_cls or kwargs.get("response_format"), _schema),
            model_settings=settings_of(self.llm, options),
        )
        if react.is_reacting(conversation):
            conversation = react.as_episode(conversation)
        model = None
        if self.llm is not None:
            llm = self.llm.as_structured_llm(output_cls) if output_cls else self.llm
            model = WrappedLLM(llm, conversation, messages, tools, options).model
        if not runtime.is_inner:
            lend_to_tools(runtime.inherited(settings))
        return runtime.turn(conversation, settings, model, live=live)


def _schema(given: Any) -> Any:
    return given if isinstance(given, dict) else given.model_json_schema()


class _Growing:
    """LlamaIndex's stream holds the whole text so far, and the new part beside it."""

    text = ""

    def __call__(self, event: str | Turn) -> ChatResponse:
        if not isinstance(event, str):
            return _response(event)
        self.text += event
        return ChatResponse(message=ChatMessage(self.text, role="assistant"), delta=event)


def _response(turn: Turn) -> ChatResponse:
    result = turn.result
    own: ChatResponse | None = turn.replies[-1].native if turn.replies else None
    if own is not None and (result.tool_calls or not turn.replies[-1].calls):
        message = own.message
    else:
        message = conversion.native({"role": "assistant", "content": result.shown, "tool_calls": result.tool_calls})
    marks = {**message.additional_kwargs.get(KEY, {}), **provider_marks(result.tool_calls)}
    if not turn.keep:
        marks["keep"] = False
    metadata = result.metadata(keep=turn.keep)
    usage = {
        "prompt_tokens": turn.prompt_tokens,
        "completion_tokens": turn.generated_tokens,
        "total_tokens": turn.prompt_tokens + turn.generated_tokens,
    }
    return ChatResponse(
        message=conversion.marked(message, marks),
        # An agent hands on `raw` alone.
        raw={KEY: metadata, "usage": usage, "llm": own.raw if own else None},
        delta="",
        additional_kwargs={**(own.additional_kwargs if own else {}), KEY: metadata, **usage},
    )


def _completion(response: ChatResponse) -> CompletionResponse:
    text, facts = response.message.content or "", response.additional_kwargs
    return CompletionResponse(text=text, additional_kwargs=facts, raw=response.raw, delta=response.delta)
