"""A chat model on the memory's own model."""

import json
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.language_models.model_profile import ModelProfile
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.output_parsers import JsonOutputParser, PydanticOutputParser
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, RunnableMap, RunnablePassthrough
from langchain_core.utils.function_calling import convert_to_json_schema
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import AliasChoices, Field

from kvmemory import InputError
from kvmemory.loop import Inherited, Settings, Steps, Turn, Work

from ..arguments import own_choices, schema_in
from ..fields import SolverFields
from ..lent_choices import lend
from ..marks import KEY, is_follow_up, provider_marks
from . import conversion
from .config import configured, is_side_job


class ChatKVMemory(SolverFields, BaseChatModel):
    """Replays, grafts an example, verifies and deposits. Under another adapter it only grafts and generates.

    It takes the choices, `stop`, and `max_tokens` as another name for `max_new_tokens`. It has no temperature, since
    the attempts decide when to sample, and it refuses a provider's own tools. With a required tool or a response
    format, the whole reply is held to the schema, and one that is cut off is asked for again even with no verifier.

    `usage_metadata` sums a call's attempts, and is zero for a replay. `cache_read` counts the tokens that were grafted
    or kept from the step before. A follow-up's receipt is in the reply that you get, and is left out when that is
    serialised.
    """

    max_new_tokens: int = Field(
        default=Settings.max_new_tokens, validation_alias=AliasChoices("max_new_tokens", "max_tokens")
    )
    stop: list[str] | None = None
    # LangChain's cache knows nothing of verdicts, stamps or namespaces.
    cache: Any = Field(default=False, exclude=True)
    profile: ModelProfile | None = Field(
        default_factory=lambda: ModelProfile(tool_calling=True, tool_choice=True, structured_output=True), exclude=True
    )

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        known = [conversion.tool_of(tool) for tool in tools]
        schemas = [tool.schema for tool in known]
        return self.bind(tools=schemas, tool_choice=tool_choice, declared_tools=known, **kwargs)

    def with_structured_output(
        self, schema: Any = None, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """Whatever the `method`, the reply is JSON that is held to the schema, so it can be verified and replayed."""
        method = kwargs.pop("method", "json_schema")
        kwargs.pop("strict", None)
        json_schema = {"type": "object"} if schema is None else convert_to_json_schema(schema)
        model = self.bind(
            response_format={"type": "json_schema", "json_schema": {"schema": json_schema}},
            ls_structured_output_format={"kwargs": {"method": method}, "schema": schema},
            **kwargs,
        )
        is_model = isinstance(schema, type) and is_basemodel_subclass(schema)
        parser = PydanticOutputParser(pydantic_object=schema) if is_model else JsonOutputParser()
        # As a function, so that it gets the whole message: the parsers would complete half an object without a word.
        parse: Runnable[Any, Any] = RunnableLambda(lambda message: parser.parse(_whole(message)))
        if not include_raw:
            return model | parse
        parsed = RunnablePassthrough.assign(parsed=itemgetter("raw") | parse, parsing_error=lambda _: None)
        unparsed = RunnablePassthrough.assign(parsed=lambda _: None)
        return RunnableMap(raw=model) | parsed.with_fallbacks([unparsed], exception_key="parsing_error")

    # LangChain does not pass a call's config on to `_generate`, so these four carry its choices there.

    def invoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return super().invoke(input, config, **_with_choices(config, kwargs))

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        return await super().ainvoke(input, config, **_with_choices(config, kwargs))

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        return super().stream(input, config, **_with_choices(config, kwargs))

    def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        return super().astream(input, config, **_with_choices(config, kwargs))

    @property
    def _llm_type(self) -> str:
        return "kvmemory"

    @property
    def _identifying_params(self) -> Mapping[str, Any]:
        return {"model_name": self.memory.runtime.model_name, "max_new_tokens": self.max_new_tokens}

    def _get_invocation_params(self, stop: list[str] | None = None, **kwargs: Any) -> dict[str, Any]:
        """What a tracer is shown, and so no verifier: that can hold an answer key."""
        hidden = ("configured_choices", "side_job", "declared_tools", "verifier", "extract")
        return super()._get_invocation_params(
            stop, **{name: value for name, value in kwargs.items() if name not in hidden}
        )

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> Any:
        known = {"ls_model_name": self.memory.runtime.model_name, "ls_max_tokens": self.max_new_tokens}
        named = {"ls_model_name": kwargs["model"]} if kwargs.get("model") else {}
        return {**super()._get_ls_params(stop, **kwargs), "ls_provider": "kvmemory", **known, **named}

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return self._result(Work(self._turn(messages, stop, kwargs, live=False)).finish())

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return self._result(await Work(self._turn(messages, stop, kwargs, live=False)).finish_async())

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        for event in Work(self._turn(messages, stop, kwargs, live=True)).stream():
            yield self._chunk(event)

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        async for event in Work(self._turn(messages, stop, kwargs, live=True)).stream_async():
            yield self._chunk(event)

    def _turn(
        self, messages: list[BaseMessage], stop: list[str] | None, options: dict[str, Any], live: bool
    ) -> Steps[Turn]:
        runtime = self.memory.runtime
        if options.get("model") not in (None, runtime.model_name):
            raise InputError(f"A call cannot name the model {options['model']!r}. Open a Memory with that model.")
        settings = self._settings_for(options)
        tools = [conversion.tool_of(tool) for tool in options.get("declared_tools") or options.get("tools") or ()]
        for tool in tools:
            if tool.provider_kind:
                raise InputError(
                    f"The memory's model cannot run a provider's tool such as {tool.provider_kind}. "
                    "Use KVMemoryMiddleware with that provider's model."
                )
        conversation = conversion.conversation(
            messages,
            tools=tools,
            tool_choice=options.get("tool_choice"),
            stop=self.stop if stop is None else stop,
            schema=schema_in(options.get("response_format"), convert_to_json_schema),
        )
        results = [message for message in messages if isinstance(message, ToolMessage)]
        failed = {result.tool_call_id for result in results if result.status == "error"}
        turn = yield from runtime.turn(conversation, settings, failed=failed, live=live)
        if not runtime.is_inner:
            for call in turn.result.tool_calls:
                lend(call["id"], runtime.inherited(settings))
        return turn

    def _settings_for(self, options: dict[str, Any]) -> Settings:
        options = options if "side_job" in options else _with_choices(None, options)
        settings = self._chosen(*options["configured_choices"])
        if options["side_job"]:
            settings = self._settings().but(Inherited(vars(settings)))
        return settings.but({"max_new_tokens": options.get("max_tokens")}).but(own_choices(options))

    def _result(self, turn: Turn) -> ChatResult:
        valid, invalid = conversion.calls(turn.result.tool_calls)
        message = AIMessage(turn.result.shown, tool_calls=valid, invalid_tool_calls=invalid, **self._facts(turn))
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _chunk(self, event: str | Turn) -> ChatGenerationChunk:
        if isinstance(event, str):
            return ChatGenerationChunk(message=AIMessageChunk(content=event))
        valid, invalid = conversion.calls(event.result.tool_calls)
        chunks: list[Any] = []
        for call in *valid, *invalid:
            arguments = repr(call["args"]) if "error" in call else json.dumps(call["args"])
            chunks.append({"id": call["id"], "name": call["name"], "args": arguments, "index": len(chunks)})
        last = AIMessageChunk(content="", tool_call_chunks=chunks, chunk_position="last", **self._facts(event))
        return ChatGenerationChunk(message=last)

    def _facts(self, turn: Turn) -> dict[str, Any]:
        result = turn.result
        ending = turn.replies[-1].finish_reason if turn.replies else "stop"
        marks = provider_marks(result.tool_calls)
        return {
            "additional_kwargs": {KEY: marks} if marks else {},
            "usage_metadata": {
                "input_tokens": turn.prompt_tokens,
                "output_tokens": turn.generated_tokens,
                "total_tokens": turn.prompt_tokens + turn.generated_tokens,
                "input_token_details": {"cache_read": turn.cached_tokens},
            },
            "response_metadata": {
                "model_name": self.memory.runtime.model_name,
                "finish_reason": "tool_calls" if result.tool_calls else ending,
                KEY: _LazyReceipt.of(result.metadata(keep=turn.keep)),
            },
        }


class _LazyReceipt(dict[str, Any]):
    """Metadata that gives its receipt when asked for it by name, and is serialised without it.

    A follow-up's receipt repeats the conversation, and a thread that kept each would grow as its square.
    """

    receipt: Any = None

    @classmethod
    def of(cls, facts: dict[str, Any]) -> dict[str, Any]:
        if not is_follow_up(facts):
            return facts
        aside = cls(facts)
        aside.receipt = aside.pop("receipt")
        return aside

    def __missing__(self, key: str) -> Any:
        if key != "receipt":
            raise KeyError(key)
        return self.receipt

    def get(self, key: str, default: Any = None) -> Any:
        return self.receipt if key == "receipt" else super().get(key, default)


def _with_choices(config: RunnableConfig | None, options: dict[str, Any]) -> dict[str, Any]:
    return {"configured_choices": configured(config), "side_job": is_side_job(config), **options}


def _whole(message: AIMessage) -> str:
    if message.response_metadata.get("finish_reason") == "length":
        raise OutputParserException("The JSON was cut off. Raise max_new_tokens.", llm_output=message.text)
    return message.text
