"""kvmemory for LangChain: a middleware for `create_agent`, a chat model and a retriever."""

from kvmemory.domain.errors import missing_extra

try:
    import langchain.agents.middleware  # noqa: F401
except ImportError as error:
    raise ImportError(missing_extra("The LangChain adapter", "langchain", error)) from error

from .chat import ChatKVMemory
from .middleware import KVMemoryMiddleware
from .retriever import KVMemoryRetriever

__all__ = ["ChatKVMemory", "KVMemoryMiddleware", "KVMemoryRetriever"]
