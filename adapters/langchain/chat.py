"""A chat model on the memory's own model."""

import json
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping, Sequence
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
from kvmemory.domain.results import shown
from kvmemory.tools.scopes import Inherited
from kvmemory.util import work as driving

from ..fields import Solving, own_choices
from ..shell import KEY, current_lease, fields_by_id, is_follow_up, metadata, response_format, stop_words, tool_choice
from ..stepwise import Step, lend, take_step
from ..wrapped import provider_kind
from . import converting


class ChatKVMemory(Solving, BaseChatModel):
    """Replays, grafts an example, verifies and deposits. Under another adapter it only grafts and generates."""

    max_new_tokens: int = Field(default=512, validation_alias=AliasChoices("max_new_tokens", "max_tokens"))
    stop: list[str] | None = None
    # LangChain's cache knows nothing of verdicts, stamps or namespaces.
    cache: Any = Field(default=False, exclude=True)
    profile: ModelProfile | None = Field(
        default_factory=lambda: ModelProfile(tool_calling=True, tool_choice=True, structured_output=True), exclude=True
    )

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        known = [converting.tool_of(each) for each in tools]
        schemas = [each.schema for each in known]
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
        return {"model_name": self.memory._model.name, "max_new_tokens": self.max_new_tokens}

    def _get_invocation_params(self, stop: list[str] | None = None, **kwargs: Any) -> dict[str, Any]:
        """What a tracer is shown, and so no verifier: that can hold an answer key."""
        hidden = ("configured_choices", "side_job", "declared_tools", "verifier", "extract")
        return super()._get_invocation_params(stop, **{k: v for k, v in kwargs.items() if k not in hidden})

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> Any:
        known = {"ls_model_name": self.memory._model.name, "ls_max_tokens": self.max_new_tokens}
        named = {"ls_model_name": kwargs["model"]} if kwargs.get("model") else {}
        return {**super()._get_ls_params(stop, **kwargs), "ls_provider": "kvmemory", **known, **named}

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return self._result(driving.finish(self._step(messages, stop, kwargs, live=False)))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return self._result(await driving.finish_async(self._step(messages, stop, kwargs, live=False)))

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        for event in driving.stream(self._step(messages, stop, kwargs, live=True)):
            yield self._chunk(event)

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        async for event in driving.stream_async(self._step(messages, stop, kwargs, live=True)):
            yield self._chunk(event)

    def _step(
        self, messages: list[BaseMessage], stop: list[str] | None, options: dict[str, Any], live: bool
    ) -> Generator[Any, Any, Step]:
        if options.get("model") not in (None, self.memory._model.name):
            raise InputError(f"A call cannot name the model {options['model']!r}. Open a Memory with that model.")
        options = options if "side_job" in options else _with_choices(None, options)
        settings = self._chosen(*options["configured_choices"])
        if options.get("side_job"):
            settings = self._settings().but(Inherited(vars(settings)))
        settings = settings.but({"max_new_tokens": options.get("max_tokens")}).but(own_choices(options))
        tools = [converting.tool_of(each) for each in options.get("declared_tools") or options.get("tools") or ()]
        form = stop_words(stop, self.stop) | response_format(options.get("response_format"), convert_to_json_schema)
        if provided := next(filter(None, (provider_kind(tool.schema) for tool in tools)), ""):
            raise InputError(
                f"The memory's model cannot run a provider's tool such as {provided}. "
                "Use KVMemoryMiddleware with that provider's model."
            )
        step = yield from take_step(
            self.memory,
            settings,
            converting.conversation(messages, tools, form),
            failed={each.tool_call_id for each in messages if isinstance(each, ToolMessage) and each.status == "error"},
            tool_choice=tool_choice(options.get("tool_choice"), tools),
            live=live,
        )
        for call in step.result.tool_calls if current_lease() is None else ():
            lend(call["id"], self.memory, settings)
        return step

    def _result(self, step: Step) -> ChatResult:
        valid, invalid = converting.calls(step.result.tool_calls)
        message = AIMessage(shown(step.result), tool_calls=valid, invalid_tool_calls=invalid, **self._facts(step))
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _chunk(self, event: str | driving.Done[Step]) -> ChatGenerationChunk:
        if isinstance(event, str):
            return ChatGenerationChunk(message=AIMessageChunk(content=event))
        valid, invalid = converting.calls(event.value.result.tool_calls)
        spelled: list[tuple[Any, Callable[[Any], str]]] = [(each, json.dumps) for each in valid]
        calls: list[Any] = [
            {"id": call["id"], "name": call["name"], "args": spell(call["args"]), "index": index}
            for index, (call, spell) in enumerate([*spelled, *((each, repr) for each in invalid)])
        ]
        last = AIMessageChunk(content="", tool_call_chunks=calls, chunk_position="last", **self._facts(event.value))
        return ChatGenerationChunk(message=last)

    def _facts(self, step: Step) -> dict[str, Any]:
        prompt, spared, generated = step.tokens
        flaw = step.replies[-1].flaw if step.replies else ""
        unfinished = "length" if "cut off" in flaw else "error" if "broke off" in flaw else "stop"
        finish = "tool_calls" if step.result.tool_calls else unfinished
        usage = {"input_tokens": prompt, "output_tokens": generated, "total_tokens": prompt + generated}
        name, facts = self.memory._model.name, metadata(step.result, step.keep)
        fields = fields_by_id(step.result.tool_calls)
        return {
            "additional_kwargs": {KEY: fields} if fields else {},
            "usage_metadata": {**usage, "input_token_details": {"cache_read": spared}},
            "response_metadata": {"model_name": name, "finish_reason": finish, KEY: _Aside.of(facts)},
        }


class _Aside(dict[str, Any]):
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
    return {"configured_choices": converting.configured(config), "side_job": converting.is_side_job(config), **options}


def _whole(message: AIMessage) -> str:
    if message.response_metadata.get("finish_reason") == "length":
        raise OutputParserException("The JSON was cut off. Raise max_new_tokens.", llm_output=message.text)
    return message.text
