"""kvmemory for LangChain (`.langchain`), LlamaIndex (`.llamaindex`) and on its own (`.agent`)."""

from kvmemory.tools.scopes import per_call

__all__ = ["per_call"]
