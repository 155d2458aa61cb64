"""A LangChain agent whose model follows a script, and the count of what that model was asked.

Nothing is counted from the memory's metadata. A token is four characters of the messages and the tools' schemas.
"""

import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kvmemory.adapters.langchain import KVMemoryMiddleware
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

from kvmemory import Memory

from .script import Call, Script


class Step(NamedTuple):
    call: Call
    result: str
    by_model: bool


@dataclass
class Episode:
    script: Script
    steps: list[Step] = field(default_factory=list)
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    # The ids of the tool calls that the model wrote.
    chosen: set[str] = field(default_factory=set)
    answer: str = ""
    # What the memory says of the episode. Only `--explain` and the count of certified tasks read it.
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def proposed(self) -> list[Call]:
        """The calls that ran although the model did not write them."""
        return [step.call for step in self.steps if not step.by_model]

    def next_calls(self, prompt: str) -> list[Call]:
        """The rest of the script's first unfinished turn. A step is done only if the prompt shows its result."""
        done = {step.call for step in self.steps if step.result in prompt}
        for turn in self.script.turns:
            missing = [call for call in turn if call not in done]
            if missing:
                return missing
        return []


class ScriptedModel(BaseChatModel):
    episode: Any = None

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **_: object) -> Any:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages: list[BaseMessage], stop: object = None, **options: Any) -> ChatResult:
        episode = self.episode
        calls = episode.next_calls("\n".join(message.text for message in messages))
        written = [{"id": uuid.uuid4().hex[:12], "name": call.tool, "args": call.arguments} for call in calls]
        reply = AIMessage("" if calls else episode.script.answer, tool_calls=written)
        episode.chosen.update(call["id"] for call in written)
        episode.model_calls += 1
        episode.input_tokens += count_tokens_approximately(messages) + len(json.dumps(options.get("tools", []))) // 4
        episode.output_tokens += count_tokens_approximately([reply])
        return ChatResult(generations=[ChatGeneration(message=reply)])


class _Recorder(AgentMiddleware):
    def __init__(self, model: ScriptedModel) -> None:
        self._model = model

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., ToolMessage]) -> ToolMessage:
        message = handler(request)
        episode, made = self._model.episode, request.tool_call
        episode.steps.append(Step(Call(made["name"], made["args"]), message.text, made["id"] in episode.chosen))
        return message


class ScriptedAgent:
    """Without a memory it is the bare agent."""

    def __init__(self, memory: Memory | None, system: str, tools: Sequence[Callable[..., object]] = ()) -> None:
        self._model = ScriptedModel()
        middleware = [_Recorder(self._model), *([] if memory is None else [KVMemoryMiddleware(memory)])]
        self._graph = create_agent(self._model, list(tools), system_prompt=system, middleware=middleware)

    @property
    def episode(self) -> Episode:
        """The one that is running, for a verifier to look at."""
        return self._model.episode

    def run(self, script: Script, **choices: object) -> Episode:
        episode = self._model.episode = Episode(script)
        config = {"configurable": {"kvmemory": choices}, "recursion_limit": 100}
        state = self._graph.invoke({"messages": [("user", script.task)]}, config)
        episode.answer = state["messages"][-1].text
        episode.metadata = state.get("kvmemory") or {}
        return episode
