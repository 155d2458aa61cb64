"""The memory of an agent from `create_agent`.

An answer is verified, and asked for again, within the model's node: LangGraph streams and checkpoints whatever leaves
a node, rejected or not. It is deposited at the agent's very end, when no other hook can redact it any more.
"""

import inspect
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Annotated, Any, NotRequired, Unpack

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ToolCallRequest
from langchain.agents.middleware.types import ExtendedModelResponse, OmitFromInput, PrivateStateAttr
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import Runtime
from langgraph.types import Command
from pydantic_core import to_json

from kvmemory import Memory
from kvmemory.domain import inputs
from kvmemory.domain.settings import Choices, Settings
from kvmemory.loop.acting import failure
from kvmemory.loop.episode import Journal
from kvmemory.text.normalising import repaired
from kvmemory.tools.calls import Outcome
from kvmemory.tools.declarations import NOT_KEPT, Reading, listening
from kvmemory.tools.scopes import Inherited, chosen, nested
from kvmemory.util import records
from kvmemory.util import work as driving
from kvmemory.util.digest import digest

from ..shell import KEY, begin, metadata, require_memory, tool_choice
from ..wrapped import as_json
from . import converting
from .edits import storable
from .episodes import Episode, Facts, shared_history
from .handling import Handler, Handling, said_in

_EPISODE = "kvmemory_episode"
_UNKEPT = "kvmemory_unkept"
_CHANGED = "middleware further in changed the prompt or the answer's form, so list KVMemoryMiddleware last"
_NOT_LAST = "this version of LangChain may run other hooks after the deposit, so upgrade kvmemory"


class _State(AgentState[Any]):
    # The metadata of the latest answer, with its receipt.
    kvmemory: NotRequired[Annotated[dict[str, Any] | None, Facts, OmitFromInput]]
    kvmemory_episode: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]
    # Whether the thread has had a result that must not be kept. It outlasts a summary of the messages.
    kvmemory_unkept: NotRequired[Annotated[bool, PrivateStateAttr]]


class KVMemoryMiddleware(AgentMiddleware[_State, Any]):
    """Replays, supplies an example, verifies, retries with the feedback and deposits, for any chat model.

    List it last, so that it sees the prompt as the model will. With `catch_tool_errors`, a tool that raises is an
    observation for the model.
    """

    state_schema = _State
    _ends_last = True

    def __init__(self, memory: Memory, *, catch_tool_errors: bool = True, **choices: Unpack[Choices]) -> None:
        super().__init__()
        self._memory, self._settings = require_memory(memory), Settings().but(choices)
        self._catches = inputs.flag("catch_tool_errors", catch_tool_errors)

    def __getattribute__(self, name: str) -> Any:
        if name == "after_agent":
            self._move_to_end()
        return super().__getattribute__(name)

    def before_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        return {KEY: None, _EPISODE: None}

    async def abefore_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        return self.before_agent(state, runtime)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ExtendedModelResponse[Any]:
        return driving.finish(self._step(request, handler, is_async=False))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ExtendedModelResponse[Any]:
        return await driving.finish_async(self._step(request, handler, is_async=True))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        with self._nested(request), listening() as reading:
            try:
                answer = handler(request)
            except Exception as error:
                answer = self._observation(request, error)
        return _with_outcome(request, answer, reading)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        with self._nested(request), listening() as reading:
            try:
                answer = await handler(request)
            except Exception as error:
                answer = self._observation(request, error)
        return _with_outcome(request, answer, reading)

    def after_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any] | None:
        episode = records.load(Episode, state.get("kvmemory_episode") or {})
        if episode.journal is not None:
            update = self._deposit(state, episode)
        elif episode.said is not None:
            messages = state["messages"]  # After a replay. A hook's edit may have dropped the metadata.
            last = next((message for message in messages if message.id == episode.said), messages[-1])
            update = _marking(last, state.get("kvmemory") or {})
        else:  # Other middleware ended this turn before it began.
            update = {KEY: None}
        return {_EPISODE: None, **update}

    async def aafter_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await driving.to_thread(self.after_agent, state, runtime)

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

    def _deposit(self, state: _State, episode: Episode) -> dict[str, Any]:
        messages, structured = state["messages"], state.get("structured_response")
        journal, turns = episode.resumed(messages), converting.conversation(messages, (), {}).turns
        run = self._memory._run(self._chosen(state), journal, ())
        run.observe(turns, _outcomes(messages, episode.formats, journal))
        if not self._ends_last:
            journal.bar(_NOT_LAST)
        if episode.structured not in ("", _hashed(structured)):
            journal.bar("other middleware changed the structured response")
        last = next((each for each in messages if each.id == episode.said), None)
        if episode.calls:
            last = messages[-1]
            if structured is not None:
                run.conclude(to_json(structured).decode(), turns)
            else:
                is_direct = isinstance(last, ToolMessage) and last.status != "error" and KEY in last.response_metadata
                run.conclude(last.text, turns, "" if is_direct else "other middleware ended the episode")
        elif last is None:
            last = messages[-1]
            run.conclude(last.text, turns, "other middleware replaced the answer")
        elif (kept := storable(episode.text, repaired(last.text))) is None:
            journal.bar("other middleware rewrote the answer, and would rewrite a replay again")
            run.conclude(last.text, turns)
        elif kept != episode.text:
            run.conclude(kept, turns)
        facts = metadata(run.settle(), keep=not journal.is_unkept)
        return {KEY: facts, **_marking(last, facts), **({_UNKEPT: True} if journal.is_unkept else {})}

    def _step(
        self, request: ModelRequest[Any], handler: Handler, is_async: bool
    ) -> Generator[Any, Any, ExtendedModelResponse[Any]]:
        settings, handling = self._chosen(request.state), Handling(request, handler, is_async)
        conversation, handling.is_quiet = handling.conversation, settings.verifier is not None
        before, messages = records.load(Episode, request.state.get(_EPISODE) or {}), request.state["messages"]
        if before.journal is not None:
            journal, history = before.resumed(messages), before.history
            journal.unsafe = journal.unsafe or conversation.unsafe
        else:
            journal, history = begin(self._memory, settings, conversation), shared_history(conversation.turns, messages)
        if request.state.get(_UNKEPT):
            journal.bar(NOT_KEPT)
        choice = "auto" if handling.provided else tool_choice(request.tool_choice, conversation.tools)
        run = self._memory._run(settings, journal, conversation.tools, speaker=handling.speak, tool_choice=choice)
        outcomes = _outcomes(request.messages, handling.formats, journal)
        while True:
            result = yield from run.step(conversation.turns, outcomes, settle=False)
            handling.raise_unparsed(run.replies)
            try:
                response = handling.response(result, run.replies)
                break
            except ValueError:
                journal.recalled = f"entry {result.entry_id} does not fit the response format"
        if handling.was_changed:
            journal.bar(_CHANGED)
            result = result if result.tool_calls else run.unsettled()
        if settings.on_unverified == "raise" and result.verdict is not None and not result.verdict:
            run.settle()
        said, facts = said_in(response), metadata(result, keep=not journal.is_unkept)
        response.result = [_marked(each, facts) if each is said else each for each in response.result]
        episode = Episode(
            said=said.id,
            text=repaired(str(said.text)),
            structured=_hashed(response.structured_response),
            calls=bool(result.tool_calls),
            formats=handling.formats,
            choices=Inherited({**vars(settings), "namespace": journal.request.namespace}),
            history=history,
        )
        episode = episode.with_journal(journal, messages) if run.replies else episode
        update = {KEY: facts, _EPISODE: records.dump(episode), **({_UNKEPT: True} if journal.is_unkept else {})}
        return ExtendedModelResponse(response, Command(update=update))

    def _chosen(self, state: Mapping[str, Any]) -> Settings:
        settings = chosen(self._settings, self._memory._namespace, *converting.configured())
        return settings.but((state.get(_EPISODE) or {}).get("choices"))

    def _nested(self, request: ToolCallRequest) -> AbstractContextManager[None]:
        settings = self._chosen(request.state)
        return nested(settings, settings.namespace or self._memory._namespace)

    def _observation(self, request: ToolCallRequest, error: Exception) -> ToolMessage:
        if isinstance(error, GraphBubbleUp) or not self._catches:
            raise error
        call = request.tool_call
        return ToolMessage(failure(error), tool_call_id=call["id"], name=call["name"], status="error")


def _marking(message: BaseMessage, facts: dict[str, Any]) -> dict[str, Any]:
    """The update that gives the last message its metadata. Each write of the messages checkpoints them all again."""
    marked, before = _marked(message, facts), message.response_metadata.get(KEY, {})
    if any(before.get(name) != facts.get(name) for name in ("route", "verdict", "entry_id", "keep")):
        return {"messages": [marked]}
    message.response_metadata[KEY] = marked.response_metadata[KEY]
    return {}


def _marked(message: BaseMessage, facts: dict[str, Any]) -> BaseMessage:
    """Without the receipt, which holds the whole conversation, and so would make a thread grow as its square."""
    facts = {name: value for name, value in facts.items() if name != "receipt"}
    known = message.response_metadata.get(KEY, {}) if isinstance(message, ToolMessage) else {}
    return message.model_copy(update={"response_metadata": {**message.response_metadata, KEY: known | facts}})


def _hashed(structured: object) -> str:
    return "" if structured is None else digest(as_json(structured))[:16]


def _with_outcome(request: ToolCallRequest, answer: Any, reading: Reading) -> Any:
    """The outcome travels on the tool's message, and so survives a checkpoint."""
    said = next((each for each in reversed(request.state["messages"]) if isinstance(each, AIMessage)), AIMessage(""))
    made = request.tool_call["name"], request.tool_call["args"]
    if made not in [(each["name"], each["args"]) for each in said.tool_calls]:
        reading.bar("a tool call was edited")
    update = answer.update if isinstance(answer, Command) and isinstance(answer.update, dict) else {}
    for message in update.get("messages", [answer]):
        if isinstance(message, ToolMessage):
            outcome = Outcome(message.status == "error", reading, ran=request.tool is not None)
            message.response_metadata[KEY] = {"outcome": records.dump(outcome)}
    return answer


def _outcomes(messages: Sequence[BaseMessage], formats: Sequence[str], journal: Journal) -> dict[str, Outcome]:
    """Of the calls that the journal awaits, or at first of all."""
    outcomes: dict[str, Outcome] = {}
    awaited = {each.id for each in journal.issued}
    broken = {call["id"] for each in messages if isinstance(each, AIMessage) for call in each.invalid_tool_calls}
    for message in (each for each in reversed(messages) if isinstance(each, ToolMessage)):
        if (call_id := message.tool_call_id) in outcomes or (awaited and call_id not in awaited | broken):
            continue
        failed = message.status == "error"
        if known := message.response_metadata.get(KEY, {}).get("outcome"):
            outcomes[call_id] = records.load(Outcome, known)
        elif message.name in formats or call_id in broken:  # LangChain's own answer.
            outcomes[call_id] = Outcome(failed, ran=False)
        else:
            cause = "other middleware answered a tool call"
            outcomes[call_id] = Outcome(failed, Reading(unrepeatable=cause) if failed else Reading(barred=cause))
    return outcomes
