"""Every way into the loop behind one function, so that one test can try them all."""

import asyncio
import json
from dataclasses import dataclass, field

from support import STOP, Scripted

from kvmemory.text.tool_calls import split_calls

# "own" runs the memory's model. The others are a framework's model, which reads the same script.
AGENTS = ["agent", "middleware", "middleware-own", "langchain-own", "llamaindex", "llamaindex-own"]
WAYS = [*AGENTS, "query", "query-own"]
GRAFTING = ["agent", "middleware-own", "langchain-own", "llamaindex-own", "query-own"]
MODES = ["sync", "async", "stream", "astream"]


def call(name, /, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


class Script(Scripted):
    """Its replies go through the engine a few tokens a pass, as real ones do. `asked` holds every prompt as text."""

    def __init__(self, engine, *replies):
        super().__init__(engine, *replies)
        self.asked, self.fed = [], []

    def score(self, token_ids, state, last):
        self.fed += enumerate(token_ids, len(state))
        return super().score(token_ids, state, last)

    def next(self, prompt):
        self.asked.append(prompt)
        reply = self.replies.pop(0)
        return reply(prompt) if callable(reply) else reply

    def generate(self, logits, state, max_new_tokens, *, seed=None, guess=True, guide=None):
        self.prompts.append(list(state.tokens))
        reply = self.next(self.chat.decode(state.tokens))
        tokens = [*self.chat._tokenizer.encode(reply).ids, STOP][:max_new_tokens]
        for start in range(0, len(tokens), 7):
            if start:
                self.score(tokens[start - 7 : start], state, 1)
            yield tokens[start : start + 7]


@dataclass
class Answered:
    text: str
    facts: dict
    # What a stream showed as the answer.
    streamed: str = ""
    raw: object = field(default=None, repr=False)

    def __getattr__(self, name):
        return self.facts[name]


def langchain_model(script):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, AIMessageChunk
    from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

    class Model(BaseChatModel):
        _llm_type = "script"

        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, stop=None, run_manager=None, **options):
            prompt = "\n".join(f"{each.text} {getattr(each, 'tool_calls', '') or ''}" for each in messages)
            text, calls = split_calls(script.next(prompt), {})
            valid = [{"id": "1", "name": each.name, "args": each.arguments} for each in calls if not each.error]
            broken = [
                {"id": "1", "name": each.name, "args": each.arguments, "error": ""} for each in calls if each.error
            ]
            for number, each in enumerate(valid):
                each["id"] = f"{len(script.asked)}-{number}"
            usage = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}
            message = AIMessage(text, tool_calls=valid, invalid_tool_calls=broken, usage_metadata=usage)
            return ChatResult(generations=[ChatGeneration(message=message)])

        def _stream(self, messages, stop=None, run_manager=None, **options):
            message = self._generate(messages).generations[0].message
            yield from (ChatGenerationChunk(message=AIMessageChunk(each)) for each in message.text)
            calls = [{**each, "args": json.dumps(each["args"]), "index": None} for each in message.tool_calls]
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=calls))

    return Model()


def llamaindex_model(script):
    from llama_index.core.base.llms.types import ChatMessage, ChatResponse, LLMMetadata, TextBlock, ToolCallBlock
    from llama_index.core.llms.function_calling import FunctionCallingLLM

    class Model(FunctionCallingLLM):
        complete = acomplete = stream_chat = astream_chat = stream_complete = astream_complete = lambda self: None

        @property
        def metadata(self):
            return LLMMetadata(is_function_calling_model=True)

        def _prepare_chat_with_tools(self, tools, chat_history=None, **options):
            return {"messages": chat_history}

        def get_tool_calls_from_response(self, response, **options):
            return []

        def chat(self, messages, **options):
            blocks = (getattr(block, "text", block) for each in messages for block in each.blocks)
            text, calls = split_calls(script.next("\n".join(map(str, blocks))), {})
            # Like some providers, it numbers the calls of each reply from the start.
            made = [
                ToolCallBlock(tool_call_id=str(number), tool_name=each.name, tool_kwargs=each.arguments)
                for number, each in enumerate(calls)
            ]
            return ChatResponse(message=ChatMessage(role="assistant", blocks=[TextBlock(text=text), *made]))

        async def achat(self, messages, **options):
            return await asyncio.to_thread(self.chat, messages)

    return Model()


def ask(way, memory, task, *, mode="sync", **rest):
    return asyncio.run(ask_async(way, memory, task, mode=mode, **rest))


async def ask_async(way, memory, task, *, mode="async", tools=(), system=None, **choices):
    """`choices` are given per call."""
    kind, _, own = way.partition("-")
    script = None if own or kind == "agent" else memory._model._model
    run = {
        "agent": _agent,
        "middleware": _langchain,
        "langchain": _langchain,
        "llamaindex": _llamaindex,
        "query": _query,
    }
    return await run[kind](kind, memory, script, task, mode, list(tools), system, choices)


async def _agent(kind, memory, script, task, mode, tools, system, choices):
    from kvmemory.adapters.agent import Agent

    agent, pieces = Agent(memory, tools=tools, system=system), []
    if mode == "sync":
        result = agent.run(task, **choices)
    elif mode == "async":
        result = await agent.arun(task, **choices)
    elif mode == "stream":
        *pieces, result = agent.stream(task, **choices)
    else:
        *pieces, result = [each async for each in agent.astream(task, **choices)]
    return Answered(result.text, result.metadata(), "".join(each for each in pieces if isinstance(each, str)), result)


async def _langchain(kind, memory, script, task, mode, tools, system, choices):
    from kvmemory.adapters.langchain import ChatKVMemory, KVMemoryMiddleware
    from langchain.agents import create_agent
    from langchain.agents.middleware import wrap_tool_call
    from langchain_core.messages import AIMessage, ToolMessage

    @wrap_tool_call
    def catch(request, handler):
        try:
            return handler(request)
        except Exception as error:
            return ToolMessage(f"Error: {error}", tool_call_id=request.tool_call["id"], status="error")

    model = langchain_model(script) if script else ChatKVMemory(memory=memory)
    middleware = [KVMemoryMiddleware(memory)] if kind == "middleware" else [catch] * (mode == "sync")
    agent = create_agent(model, tools, system_prompt=system, middleware=middleware)
    given = {"messages": [{"role": "user", "content": task}]}, {"configurable": {"kvmemory": choices}}
    modes = ["messages", "values"]
    if mode == "sync":
        events = [("values", agent.invoke(*given))]
    elif mode == "async":
        events = [("values", await agent.ainvoke(*given))]
    elif mode == "stream":
        events = list(agent.stream(*given, stream_mode=modes))
    else:
        events = [each async for each in agent.astream(*given, stream_mode=modes)]
    state = next(value for name, value in reversed(events) if name == "values")
    shown = [value[0].text for name, value in events if name == "messages" and isinstance(value[0], AIMessage)]
    last = state["messages"][-1]
    return Answered(
        last.text, {**state.get("kvmemory", {}), **last.response_metadata["kvmemory"]}, "".join(shown), state
    )


async def _llamaindex(kind, memory, script, task, mode, tools, system, choices):
    from kvmemory.adapters import per_call
    from kvmemory.adapters.llamaindex import KVMemoryLLM
    from llama_index.core.agent.workflow import AgentStream, FunctionAgent
    from llama_index.core.memory import ChatMemoryBuffer

    llm = KVMemoryLLM(memory=memory, llm=script and llamaindex_model(script))
    agent = FunctionAgent(tools=tools, llm=llm, system_prompt=system, streaming="stream" in mode)
    with per_call(**choices):
        handler = agent.run(task, memory=ChatMemoryBuffer.from_defaults(tokenizer_fn=str.split))
    shown = [each.delta async for each in handler.stream_events() if isinstance(each, AgentStream)]
    output = await handler
    return Answered(output.response.content or "", output.raw["kvmemory"], "".join(shown), output)


async def _query(kind, memory, script, task, mode, tools, system, choices):
    from kvmemory.adapters.llamaindex import KVMemoryQueryEngine

    llm = script and llamaindex_model(script)
    engine = KVMemoryQueryEngine(memory=memory, llm=llm, system=system, streaming="stream" in mode)
    response = await engine.aquery(task, **choices) if mode[0] == "a" else engine.query(task, **choices)
    if mode == "astream":
        text = "".join([each async for each in response.async_response_gen()])
    else:
        text = "".join(response.response_gen) if mode == "stream" else response.response
    return Answered(text, response.metadata["kvmemory"], text, response)
