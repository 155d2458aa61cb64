"""A LangChain agent with a tool and a memory.

python examples/langchain_agent.py [MODEL]
"""

import sys

from kvmemory.adapters.langchain import ChatKVMemory, KVMemoryMiddleware
from kvmemory.verifiers import AnswerKey
from langchain.agents import create_agent

from kvmemory import Memory, pure

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"


@pure
def multiply(a: int, b: int) -> int:
    """Multiplies two numbers."""
    return a * b


with Memory("agent-memory", model=MODEL, namespace="langchain") as memory:
    # A small model needs one worked episode. A larger one in place of ChatKVMemory finds its own.
    call = {"id": "1", "function": {"name": "multiply", "arguments": {"a": 17, "b": 23}}}
    worked = [
        {"role": "user", "content": "What is 17 times 23?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "391"},
    ]
    memory.deposit(worked, "It is 391.", verifier=AnswerKey("391"), tools=[multiply])

    agent = create_agent(ChatKVMemory(memory=memory), [multiply], middleware=[KVMemoryMiddleware(memory)])
    for _ in range(2):
        config = {"configurable": {"kvmemory": {"verifier": AnswerKey("7006652")}}}
        state = agent.invoke({"messages": [("user", "What is 1234 times 5678?")]}, config)
        print(state["kvmemory"]["route"], state["kvmemory"]["verdict"], state["messages"][-1].text)
