"""Certified entries and passages as LangChain's documents."""

from functools import partial
from typing import Any

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig

from kvmemory.loop import to_thread

from ..arguments import own_choices
from ..fields import RetrieverFields
from . import conversion
from .config import configured


class KVMemoryRetriever(RetrieverFields, BaseRetriever):
    """Up to `k` fresh entries and passages for a task, the best first. It neither verifies nor deposits.

    An entry's metadata has `entry_id`, `task`, `solution`, `score`, `verdict` and `route`, which is `replay` for the
    very same task and else `text`. A passage's has `name`, `line`, `heading`, `columns`, `stamp`, `score` and the route
    `passage`.
    """

    k: int = 3

    def invoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return super().invoke(input, config, layers=configured(config), **kwargs)

    async def ainvoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return await super().ainvoke(input, config, layers=configured(config), **kwargs)

    def _get_relevant_documents(self, query: str, *, run_manager: Any, **kwargs: Any) -> list[Document]:
        settings = self._chosen(*kwargs.get("layers", ()), own_choices(kwargs))
        tools = [conversion.tool_of(tool) for tool in self.tools or ()]
        found = self.memory.runtime.retrieve(query, settings, kwargs.get("k", self.k), system=self.system, tools=tools)
        return [Document(hit.text, id=hit.id, metadata=hit.metadata) for hit in found]

    async def _aget_relevant_documents(self, query: str, *, run_manager: Any, **kwargs: Any) -> list[Document]:
        return await to_thread(partial(self._get_relevant_documents, query, run_manager=run_manager, **kwargs))
