"""A LlamaIndex agent with a tool and a memory.

python examples/llamaindex_agent.py [MODEL]
"""

import asyncio
import sys

from kvmemory.adapters import per_call
from kvmemory.adapters.llamaindex import KVMemoryLLM
from kvmemory.verifiers import AnswerKey
from llama_index.core.agent.workflow import FunctionAgent

from kvmemory import Memory, pure

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"


@pure
def multiply(a: int, b: int) -> int:
    """Multiplies two numbers."""
    return a * b


async def main(memory: Memory) -> None:
    # A small model needs one worked episode. A hosted one, given as KVMemoryLLM(llm=...), finds its own.
    call = {"id": "1", "function": {"name": "multiply", "arguments": {"a": 17, "b": 23}}}
    worked = [
        {"role": "user", "content": "What is 17 times 23?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "391"},
    ]
    memory.deposit(worked, "It is 391.", verifier=AnswerKey("391"), tools=[multiply])

    agent = FunctionAgent(llm=KVMemoryLLM(memory=memory), tools=[multiply])
    for _ in range(2):
        with per_call(verifier=AnswerKey("7006652")):
            output = await agent.run("What is 1234 times 5678?")
        print(output.raw["kvmemory"]["route"], output.raw["kvmemory"]["verdict"], output)


with Memory("agent-memory", model=MODEL, namespace="llamaindex-agent") as memory:
    asyncio.run(main(memory))
