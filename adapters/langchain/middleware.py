"""The memory of an agent from `create_agent`.

An answer is verified, and asked for again, within the model's node: LangGraph streams and checkpoints whatever leaves
a node, rejected or not. It is deposited at the agent's very end, when no other hook can redact it any more.
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import Annotated, Any, NotRequired, Unpack

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse, ToolCallRequest
from langchain.agents.middleware.types import ExtendedModelResponse, OmitFromInput, PrivateStateAttr
from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command
from pydantic_core import to_json

from kvmemory import Memory, Result, Why
from kvmemory.loop import (
    Choices,
    Json,
    Outcome,
    Run,
    Settings,
    Steps,
    Work,
    error_text,
    fingerprint,
    inputs,
    repaired,
    to_thread,
)

from ..arguments import runtime_of
from ..marks import KEY
from . import conversion
from .config import configured
from .edits import storable
from .model_node import Handler, ModelNode, said_in
from .outcomes import outcomes_in, with_outcome
from .state import MetadataChannel, Progress, resumed, saved, shared_history

_EPISODE = "kvmemory_episode"
_UNKEPT = "kvmemory_unkept"


class _State(AgentState[Any]):
    # The metadata of the latest answer, with its receipt.
    kvmemory: NotRequired[Annotated[dict[str, Any] | None, MetadataChannel, OmitFromInput]]
    # A `Progress`.
    kvmemory_episode: NotRequired[Annotated[Any, PrivateStateAttr]]
    # Whether the thread has had a result that must not be kept. It outlasts a summary of the messages.
    kvmemory_unkept: NotRequired[Annotated[bool, PrivateStateAttr]]


class KVMemoryMiddleware(AgentMiddleware[_State, Any]):
    """Replays, supplies an example, verifies, retries with the feedback and deposits, for any chat model.

    List it last, so that it sees the prompt and the tools as the model will. It proposes no tool calls if middleware
    after it wraps the model's call. A call's choices go under `kvmemory` in `configurable`, or in a field of that name
    in the runtime context. Tools may be declared as ready-made objects, as in `read_only(tool)`.

    The metadata is in the state's `kvmemory`, and without its receipt in each reply's `response_metadata`. A
    follow-up's receipt repeats the conversation, so it is in the state that a call returns but in no checkpoint.

    Hooks run on a replay too, so what they add or escape is not stored. What they take out, or mask as `[hidden]`,
    `<email>`, `***` or `REDACTED`, is not stored either: the masked text is verified and stored.

    With a `response_format`, the JSON is verified, and a replay fills `structured_response`. A union of formats runs
    without the memory. The result of a `return_direct` tool is verified and stored, but not retried. An error that only
    reports an unfinished reply makes the attempt undecided, and is raised if no attempt follows.

    With `catch_tool_errors`, a tool that raises becomes an error message for the model. Turn it off to leave that to
    `ToolRetryMiddleware`. Mind that `ModelRetryMiddleware` retries any error by default, `UnverifiedError` too.
    """

    state_schema = _State
    _ends_last = True
    _wraps_last = True

    def __init__(self, memory: Memory, *, catch_tool_errors: bool = True, **choices: Unpack[Choices]) -> None:
        super().__init__()
        self._runtime = runtime_of(memory)
        self._settings = Settings().but(choices)
        self._catches = inputs.flag("catch_tool_errors", catch_tool_errors)

    def __getattribute__(self, name: str) -> Any:
        if name == "after_agent":
            self._move_to_end()
        return super().__getattribute__(name)

    def before_agent(self, state: _State, runtime: object) -> dict[str, Any]:
        return {KEY: None, _EPISODE: None}

    async def abefore_agent(self, state: _State, runtime: object) -> dict[str, Any]:
        return self.before_agent(state, runtime)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ExtendedModelResponse[Any]:
        return Work(self._step(request, handler, is_async=False)).finish()

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ExtendedModelResponse[Any]:
        return await Work(self._step(request, handler, is_async=True)).finish_async()

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        with self._runtime.tool_call(self._chosen(request.state)) as outcome:
            try:
                answer = handler(request)
            except Exception as error:
                answer = self._observation(request, error)
        return with_outcome(request, answer, outcome)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        with self._runtime.tool_call(self._chosen(request.state)) as outcome:
            try:
                answer = await handler(request)
            except Exception as error:
                answer = self._observation(request, error)
        return with_outcome(request, answer, outcome)

    def after_agent(self, state: _State, runtime: object) -> dict[str, Any] | None:
        progress = _progress(state)
        if "run" in progress:
            update = self._deposit(state, progress)
        elif "said" in progress:
            messages = state["messages"]  # After a replay. A hook's edit may have dropped the metadata.
            update = _marking(_said(messages, progress) or messages[-1], state.get("kvmemory") or {})
        else:  # Other middleware ended this turn before it began.
            update = {KEY: None}
        return {_EPISODE: None, **update}

    async def aafter_agent(self, state: _State, runtime: object) -> dict[str, Any] | None:
        return await to_thread(self.after_agent, state, runtime)

    def _move_to_end(self) -> None:
        """Makes our `after_agent` the last to run, wherever we are listed.

        The first in the list ends last, but only the last sees the model's prompt, and LangChain has no way to ask for
        both. `create_agent` fetches each hook just before it chains them, so its list of them is reordered then.
        """
        frame, building = inspect.currentframe(), inspect.unwrap(create_agent).__code__
        while frame and frame.f_code is not building:
            frame = frame.f_back
        if frame:
            hooked = frame.f_locals.get("middleware_w_after_agent")
            self._ends_last = isinstance(hooked, list)
            if isinstance(hooked, list):
                hooked.sort(key=lambda middleware: middleware is not self)
            inner = dropwhile(lambda middleware: middleware is not self, frame.f_locals.get("middleware", ()))
            self._wraps_last = not any(map(_wraps_model, list(inner)[1:]))

    def _deposit(self, state: _State, progress: Progress) -> dict[str, Any]:
        messages, structured = state["messages"], state.get("structured_response")
        conversation = conversion.conversation(messages)
        run = resumed(self._runtime, progress, messages, conversation, self._chosen(state))
        run.observe(conversation.turns, outcomes_in(messages, progress["formats"], run.awaited))
        if not self._ends_last:
            run.bar(Why.HOOKS_FOLLOW())
        if progress["structured"] not in ("", _hashed(structured)):
            run.bar(Why.STRUCTURE_CHANGED())
        said = None if progress["calls"] else _said(messages, progress)
        if said is not None:
            _follow_edits(run, progress["text"], said.text, conversation.turns)
        elif not progress["calls"]:
            run.conclude(messages[-1].text, conversation.turns, Why.ANSWER_REPLACED())
        elif structured is not None:
            run.conclude(to_json(structured).decode(), conversation.turns)
        else:
            flaw = None if _is_direct(messages[-1]) else Why.EPISODE_ENDED()
            run.conclude(messages[-1].text, conversation.turns, flaw)
        metadata = run.settle().metadata(keep=run.keep)
        return {**_update(run, metadata), **_marking(said or messages[-1], metadata)}

    def _step(self, request: ModelRequest[Any], handler: Handler, is_async: bool) -> Steps[ExtendedModelResponse[Any]]:
        settings = self._chosen(request.state)
        node = ModelNode(request, handler, is_async=is_async, is_quiet=settings.verifier is not None)
        if request.tools and not self._wraps_last:
            node.conversation = replace(node.conversation, unplanned=Why.INNER_MIDDLEWARE())
        before, messages = _progress(request.state), request.state["messages"]
        if "run" in before:
            run = resumed(self._runtime, before, messages, node.conversation, settings, node.model)
            history = before["history"]
        else:
            run = self._runtime.begin(node.conversation, settings, node.model)
            history = shared_history(node.conversation, messages)
        if request.state.get(_UNKEPT):
            run.bar(Why.NOT_KEPT())

        outcomes = outcomes_in(request.messages, node.formats, run.awaited)
        result, response = yield from _answer(run, node, outcomes)
        if settings.on_unverified == "raise" and result.verdict is not None and not result.verdict:
            run.settle()

        said, metadata = said_in(response), result.metadata(keep=run.keep)
        response.result = [_marked(said, metadata) if message is said else message for message in response.result]
        progress = Progress(
            said=said.id,
            text=repaired(str(said.text)),
            structured=_hashed(response.structured_response),
            calls=bool(result.tool_calls),
            formats=node.formats,
            choices=dict(self._runtime.inherited(settings)),
        )
        if run.replies or result.tool_calls:
            progress |= saved(run, history, messages)
        return ExtendedModelResponse(response, Command(update={**_update(run, metadata), _EPISODE: progress}))

    def _chosen(self, state: Mapping[str, Any]) -> Settings:
        return self._runtime.settings(self._settings, *configured()).but(_progress(state).get("choices"))

    def _observation(self, request: ToolCallRequest, error: Exception) -> ToolMessage:
        if isinstance(error, GraphBubbleUp) or not self._catches:
            raise error
        call = request.tool_call
        return ToolMessage(error_text(error), tool_call_id=call["id"], name=call["name"], status="error")


def _answer(run: Run, node: ModelNode, outcomes: Mapping[str, Outcome]) -> Steps[tuple[Result, ModelResponse[Any]]]:
    while True:
        result = yield from run.step(node.conversation.turns, outcomes, settle=False)
        node.raise_unparsed(run.replies)
        try:
            response = node.response(result, run.replies)
            break
        except ValueError:
            run.decline(Why.ENTRY_UNFIT(entry=result.entry_id))
    if node.was_changed:
        run.bar(Why.PROMPT_CHANGED())
        result = result if result.tool_calls else run.unsettled()
    return result, response


def _follow_edits(run: Run, written: str, shown: str, turns: Sequence[Json]) -> None:
    """If other middleware has edited what the model wrote, it is the text to be stored that must pass."""
    kept = storable(written, repaired(shown))
    if kept is None:
        run.bar(Why.ANSWER_REWRITTEN())
        run.conclude(shown, turns)
    elif kept != written:
        run.conclude(kept, turns)


def _wraps_model(middleware: object) -> bool:
    hooks = "wrap_model_call", "awrap_model_call"
    return any(getattr(type(middleware), hook) is not getattr(AgentMiddleware, hook) for hook in hooks)


def _is_direct(message: BaseMessage) -> bool:
    """Whether it is the result of a tool that ends the agent."""
    return isinstance(message, ToolMessage) and message.status != "error" and KEY in message.response_metadata


def _progress(state: Mapping[str, Any]) -> Progress:
    return state.get(_EPISODE) or Progress()


def _said(messages: Sequence[BaseMessage], progress: Progress) -> BaseMessage | None:
    return next((message for message in messages if message.id == progress["said"]), None)


def _update(run: Run, metadata: dict[str, Any]) -> dict[str, Any]:
    return {KEY: metadata} if run.keep else {KEY: metadata, _UNKEPT: True}


def _marking(message: BaseMessage, metadata: dict[str, Any]) -> dict[str, Any]:
    """The update that gives the last message its metadata. Each write of the messages checkpoints them all again."""
    marked, before = _marked(message, metadata), message.response_metadata.get(KEY, {})
    if any(before.get(name) != metadata.get(name) for name in ("route", "verdict", "entry_id", "answer_id", "keep")):
        return {"messages": [marked]}
    message.response_metadata[KEY] = marked.response_metadata[KEY]
    return {}


def _marked(message: BaseMessage, metadata: dict[str, Any]) -> BaseMessage:
    """Without the receipt, which holds the whole conversation, and so would make a thread grow as its square."""
    metadata = {name: value for name, value in metadata.items() if name != "receipt"}
    known = message.response_metadata.get(KEY, {}) if isinstance(message, ToolMessage) else {}
    return message.model_copy(update={"response_metadata": {**message.response_metadata, KEY: known | metadata}})


def _hashed(structured: object) -> str:
    return "" if structured is None else fingerprint(structured)
