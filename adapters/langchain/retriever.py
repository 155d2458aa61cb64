"""Certified entries and passages as LangChain's documents."""

from functools import partial
from typing import Any

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig

from kvmemory.util.work import to_thread

from ..fields import Recalling, own_choices
from ..retrieving import retrieve
from . import converting


class KVMemoryRetriever(Recalling, BaseRetriever):
    """Up to `k` fresh entries and passages for a task, the best first. It neither verifies nor deposits."""

    k: int = 3

    def invoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return super().invoke(input, config, layers=converting.configured(config), **kwargs)

    async def ainvoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return await super().ainvoke(input, config, layers=converting.configured(config), **kwargs)

    def _get_relevant_documents(self, query: str, *, run_manager: Any, **kwargs: Any) -> list[Document]:
        settings = self._chosen(*kwargs.get("layers", ()), own_choices(kwargs))
        tools = [converting.tool_of(each) for each in self.tools or ()]
        found = retrieve(self.memory, settings, query, self.system, tools, kwargs.get("k", self.k))
        return [Document(each.text, id=each.id, metadata=each.metadata) for each in found]

    async def _aget_relevant_documents(self, query: str, *, run_manager: Any, **kwargs: Any) -> list[Document]:
        return await to_thread(partial(self._get_relevant_documents, query, run_manager=run_manager, **kwargs))
