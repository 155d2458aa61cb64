"""kvmemory for LangChain (`.langchain`), LlamaIndex (`.llamaindex`) and on its own (`.agent`).

They use only the names of `kvmemory` and `kvmemory.loop`, as an adapter of your own would.
"""

from kvmemory.loop import per_call

__all__ = ["per_call"]
