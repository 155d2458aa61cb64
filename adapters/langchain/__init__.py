"""kvmemory for LangChain: a middleware for `create_agent`, a chat model and a retriever."""

from ..arguments import needs_extra

try:
    import langchain.agents.middleware  # noqa: F401
except ImportError as error:
    raise needs_extra("LangChain", error) from error

from .chat import ChatKVMemory
from .middleware import KVMemoryMiddleware
from .retriever import KVMemoryRetriever

__all__ = ["ChatKVMemory", "KVMemoryMiddleware", "KVMemoryRetriever"]
