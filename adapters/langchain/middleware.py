"""The memory of an agent from `create_agent`.

An answer is verified, and asked for again, within the model's node: LangGraph streams and checkpoints whatever leaves
a node, rejected or not. It is deposited at the agent's end, after any `after_model` hook has redacted it.
"""

from collections.abc import Awaitable, Callable, Generator, Sequence
from contextlib import AbstractContextManager
from typing import Annotated, Any, NotRequired, Unpack

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ToolCallRequest
from langchain.agents.middleware.types import ExtendedModelResponse, OmitFromInput, PrivateStateAttr
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import Runtime
from langgraph.types import Command
from pydantic_core import to_json

from kvmemory import Memory, driving, inputs, records
from kvmemory.acting import failure
from kvmemory.journal import Journal
from kvmemory.results import Result
from kvmemory.scopes import chosen, nested
from kvmemory.settings import Choices, Settings
from kvmemory.tools.declaring import NOT_KEPT, Reading, listening
from kvmemory.tools.work import Outcome

from ..shell import KEY, begin, metadata, require_memory, tool_choice
from . import converting
from .handling import Handler, Handling, said_in

_EPISODE = "kvmemory_episode"
_CHANGED = "middleware further in changed the prompt, so list KVMemoryMiddleware last"


class _State(AgentState[Any]):
    # The metadata of the latest answer, with its receipt.
    kvmemory: NotRequired[Annotated[dict[str, Any] | None, OmitFromInput]]
    kvmemory_episode: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]


class KVMemoryMiddleware(AgentMiddleware[_State, Any]):
    """Replays, supplies an example, verifies, retries with the feedback and deposits, for any chat model.

    List it last, so that it sees the prompt as the model will. With `catch_tool_errors`, a tool that raises is an
    observation for the model.
    """

    state_schema = _State

    def __init__(self, memory: Memory, *, catch_tool_errors: bool = True, **choices: Unpack[Choices]) -> None:
        super().__init__()
        self._memory, self._settings = require_memory(memory), Settings().but(choices)
        self._catches = inputs.flag("catch_tool_errors", catch_tool_errors)

    def before_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        return {KEY: None, _EPISODE: None}

    async def abefore_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        return self.before_agent(state, runtime)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ExtendedModelResponse[Any]:
        return driving.finish(self._step(request, handler, is_async=False))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ExtendedModelResponse[Any]:
        return await driving.finish_async(self._step(request, handler, is_async=True))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        with self._nested(), listening() as reading:
            try:
                answer = handler(request)
            except Exception as error:
                answer = self._observation(request, error)
        return _with_outcome(request, answer, reading)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        with self._nested(), listening() as reading:
            try:
                answer = await handler(request)
            except Exception as error:
                answer = self._observation(request, error)
        return _with_outcome(request, answer, reading)

    def after_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any] | None:
        if not (episode := state.get("kvmemory_episode")):
            # After a replay, or if other middleware ended this turn before it began.
            return None if KEY in state["messages"][-1].response_metadata else {KEY: None}
        journal, messages = records.load(Journal, episode["journal"]), state["messages"]
        turns = converting.conversation(messages, (), {}).turns
        run = self._memory._run(self._chosen(), journal, ())
        run.observe(turns, _outcomes(messages, episode["formats"], journal))
        last = next((each for each in messages if each.id == episode["said"]), None)
        if episode["calls"]:
            last = messages[-1]
            if (structured := state.get("structured_response")) is not None:
                run.conclude(to_json(structured).decode(), turns)
            else:
                is_direct = isinstance(last, ToolMessage) and last.status != "error" and KEY in last.response_metadata
                run.conclude(last.text, turns, "" if is_direct else "other middleware ended the episode")
        elif last is None or any(isinstance(each, AIMessage) for each in messages[messages.index(last) + 1 :]):
            last = messages[-1]
            run.conclude(last.text, turns, "other middleware replaced the answer")
        elif last.text != episode["text"]:
            run.conclude(last.text, turns)
        result = run.settle()
        return {KEY: metadata(result), _EPISODE: None, "messages": [_marked(last, result)]}

    async def aafter_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await driving.to_thread(self.after_agent, state, runtime)

    def _step(
        self, request: ModelRequest[Any], handler: Handler, is_async: bool
    ) -> Generator[Any, Any, ExtendedModelResponse[Any]]:
        settings, handling = self._chosen(), Handling(request, handler, is_async)
        conversation, handling.is_quiet = handling.conversation, settings.verifier is not None
        episode: Any = request.state.get(_EPISODE)
        journal = records.load(Journal, episode["journal"]) if episode else begin(self._memory, settings, conversation)
        if not episode and _holds_unkept(request.messages):
            journal.barred = NOT_KEPT
        if handling.provided:
            journal.unsafe = f"the provider runs its tool {handling.provided} unseen"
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
            journal.barred = _CHANGED
            result = result if result.tool_calls else run.unsettled()
        if settings.on_unverified == "raise" and result.verdict is not None and not result.verdict:
            run.settle()
        said = said_in(response)
        response.result = [_marked(each, result) if each is said else each for each in response.result]
        episode = {
            "journal": records.dump(journal),
            "said": said.id,
            "text": str(said.text),
            "calls": bool(result.tool_calls),
            "formats": handling.formats,
        }
        update = {KEY: metadata(result), _EPISODE: episode if run.replies else None}
        return ExtendedModelResponse(response, Command(update=update))

    def _chosen(self) -> Settings:
        return chosen(self._settings, self._memory._namespace, *converting.configured())

    def _nested(self) -> AbstractContextManager[None]:
        settings = self._chosen()
        return nested(settings, settings.namespace or self._memory._namespace)

    def _observation(self, request: ToolCallRequest, error: Exception) -> ToolMessage:
        if isinstance(error, GraphBubbleUp) or not self._catches:
            raise error
        call = request.tool_call
        return ToolMessage(failure(error), tool_call_id=call["id"], name=call["name"], status="error")


def _marked(message: BaseMessage, result: Result) -> BaseMessage:
    """Without the receipt, which holds the whole conversation, and so would make a thread grow as its square."""
    facts = {name: value for name, value in metadata(result).items() if name != "receipt"}
    known = message.response_metadata.get(KEY, {}) if isinstance(message, ToolMessage) else {}
    return message.model_copy(update={"response_metadata": {**message.response_metadata, KEY: known | facts}})


def _with_outcome(request: ToolCallRequest, answer: Any, reading: Reading) -> Any:
    """The outcome travels on the tool's message, and so survives a checkpoint."""
    said = next((each for each in reversed(request.state["messages"]) if isinstance(each, AIMessage)), AIMessage(""))
    made = request.tool_call["name"], request.tool_call["args"]
    if made not in [(each["name"], each["args"]) for each in said.tool_calls]:
        reading.barred = reading.barred or "a tool call was edited"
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


def _holds_unkept(messages: Sequence[BaseMessage]) -> bool:
    outcomes = (each.response_metadata.get(KEY, {}).get("outcome") for each in messages)
    return any(each and each["reading"]["barred"] == NOT_KEPT for each in outcomes)
