"""kvmemory for LlamaIndex: an LLM for agents, a query engine, a retriever and a memory block."""

from ..arguments import needs_extra

try:
    import llama_index.core  # noqa: F401
except ImportError as error:
    raise needs_extra("LlamaIndex", error) from error

from .llm import KVMemoryLLM
from .query_engine import KVMemoryQueryEngine
from .retrievers import KVMemoryBlock, KVMemoryRetriever

__all__ = ["KVMemoryBlock", "KVMemoryLLM", "KVMemoryQueryEngine", "KVMemoryRetriever"]
