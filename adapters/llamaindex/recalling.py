"""Certified entries as nodes, and as an example in an agent's memory. Neither verifies nor deposits."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, MessageRole, TextBlock
from llama_index.core.memory import BaseMemoryBlock
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

from kvmemory import Memory
from kvmemory.domain.settings import Settings
from kvmemory.tools.scopes import chosen
from kvmemory.util.work import to_thread

from ..fields import Recalling, own_choices
from ..retrieving import Found, passages_for, retrieve
from ..shell import require_memory
from . import converting


class KVMemoryRetriever(BaseRetriever):
    """Up to `similarity_top_k` passages, and fresh entries with this system prompt and these tools."""

    def __init__(
        self,
        memory: Memory,
        *,
        similarity_top_k: int = 3,
        system: str | None = None,
        tools: Sequence[Any] | None = None,
        namespace: str | None = None,
        depends_on: Mapping[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.similarity_top_k = similarity_top_k
        self._memory, self._system = require_memory(memory), system
        self._tools = [converting.tool_of(each) for each in tools or ()]
        self._settings = Settings(namespace=namespace, depends_on=depends_on)

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        settings, task = chosen(self._settings, self._memory._namespace), query_bundle.query_str
        return [*map(_node, retrieve(self._memory, settings, task, self._system, self._tools, self.similarity_top_k))]

    def _passages(self, query_bundle: QueryBundle, asker: Settings) -> list[NodeWithScore]:
        """For our query engine, whose call may name the namespace."""
        settings = chosen(self._settings, self._memory._namespace, {"namespace": asker.namespace})
        return [*map(_node, passages_for(self._memory, settings, query_bundle.query_str, self.similarity_top_k))]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await to_thread(self._retrieve, query_bundle)


def _node(found: Found) -> NodeWithScore:
    hidden: dict[str, Any] = {f"excluded_{reader}_metadata_keys": [*found.metadata] for reader in ("llm", "embed")}
    return NodeWithScore(
        node=TextNode(id_=found.id, text=found.text, metadata=found.metadata, **hidden), score=found.score
    )


class KVMemoryBlock(Recalling, BaseMemoryBlock[list[ChatMessage]]):
    """Puts the best example for the latest user message before the conversation, as a user and an assistant turn."""

    name: str = "kvmemory"
    # What overflows from a chat's history is not certified.
    accept_short_term_memory: bool = False

    async def _aget(self, messages: list[ChatMessage] | None = None, **block_kwargs: Any) -> list[ChatMessage]:
        task = next((each.content for each in reversed(messages or []) if each.role == "user"), None) or ""
        settings = self._chosen(own_choices(block_kwargs))
        tools = [converting.tool_of(each) for each in self.tools or ()]
        examples = partial(retrieve, with_passages=False)
        return [
            converting.ExampleMessage(blocks=[TextBlock(text=text)], role=MessageRole(role))
            for example in await to_thread(examples, self.memory, settings, task, self.system, tools, 1)
            for role, text in (("user", example.metadata["task"]), ("assistant", example.metadata["solution"]))
        ]

    async def _aput(self, messages: list[ChatMessage]) -> None:
        """Stores nothing: only a verifier's pass does."""
