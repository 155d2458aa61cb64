"""kvmemory for LlamaIndex: an LLM for agents, a query engine, a retriever and a memory block."""

from kvmemory.domain.errors import missing_extra

try:
    import llama_index.core  # noqa: F401
except ImportError as error:
    raise ImportError(missing_extra("The LlamaIndex adapter", "llamaindex", error)) from error

from .llm import KVMemoryLLM
from .query_engine import KVMemoryQueryEngine
from .recalling import KVMemoryBlock, KVMemoryRetriever

__all__ = ["KVMemoryBlock", "KVMemoryLLM", "KVMemoryQueryEngine", "KVMemoryRetriever"]
