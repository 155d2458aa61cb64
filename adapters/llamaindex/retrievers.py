"""Certified entries as nodes, and as an example in an agent's memory. Neither verifies nor deposits."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, MessageRole, TextBlock
from llama_index.core.memory import BaseMemoryBlock
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

from kvmemory import Memory
from kvmemory.loop import Found, Settings, to_thread

from ..arguments import own_choices, runtime_of
from ..fields import RetrieverFields
from . import conversion


class KVMemoryRetriever(BaseRetriever):
    """Up to `similarity_top_k` passages, and fresh entries with this system prompt and these tools, if any.

    Scores run from 0 to 1. The metadata is that of LangChain's retriever, and is kept out of prompts.
    """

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
        self._runtime = runtime_of(memory)
        self._system = system
        self._tools = [conversion.tool_of(tool) for tool in tools or ()]
        self._settings = Settings(namespace=namespace, depends_on=depends_on)

    def passages(self, query_bundle: QueryBundle, namespace: str | None = None) -> list[NodeWithScore]:
        """Only the passages of documents, from this `namespace` if one is given."""
        settings = self._runtime.settings(self._settings, {"namespace": namespace})
        found = self._runtime.retrieve(query_bundle.query_str, settings, self.similarity_top_k, entries=False)
        return [*map(_node, found)]

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        settings = self._runtime.settings(self._settings)
        found = self._runtime.retrieve(
            query_bundle.query_str, settings, self.similarity_top_k, system=self._system, tools=self._tools
        )
        return [*map(_node, found)]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await to_thread(self._retrieve, query_bundle)


def _node(found: Found) -> NodeWithScore:
    hidden: dict[str, Any] = {f"excluded_{reader}_metadata_keys": [*found.metadata] for reader in ("llm", "embed")}
    return NodeWithScore(
        node=TextNode(id_=found.id, text=found.text, metadata=found.metadata, **hidden), score=found.score
    )


class KVMemoryBlock(RetrieverFields, BaseMemoryBlock[list[ChatMessage]]):
    """Puts the best example for the latest user message before the conversation, as a user and an assistant turn.

    It goes in `Memory.from_defaults(memory_blocks=[...])`. `KVMemoryLLM` drops its example and recalls for itself, so
    there is never a second.
    """

    name: str = "kvmemory"
    # What overflows from a chat's history is not certified.
    accept_short_term_memory: bool = False

    async def _aget(self, messages: list[ChatMessage] | None = None, **block_kwargs: Any) -> list[ChatMessage]:
        asked = (message.content for message in reversed(messages or []) if message.role == "user")
        settings = self._chosen(own_choices(block_kwargs))
        tools = [conversion.tool_of(tool) for tool in self.tools or ()]
        retrieve = partial(self.memory.runtime.retrieve, system=self.system, tools=tools, passages=False)
        return [
            conversion.ExampleMessage(blocks=[TextBlock(text=text)], role=MessageRole(role))
            for example in await to_thread(retrieve, next(asked, None) or "", settings, 1)
            for role, text in (("user", example.metadata["task"]), ("assistant", example.metadata["solution"]))
        ]

    async def _aput(self, messages: list[ChatMessage]) -> None:
        """Stores nothing: only a verifier's pass does."""
