"""A query engine that retrieves first, and replays only if it gets the same nodes."""

from collections.abc import AsyncIterator, Generator, Iterator
from dataclasses import replace
from typing import Any, Unpack

from llama_index.core.base.response.schema import RESPONSE_TYPE, AsyncStreamingResponse, Response, StreamingResponse
from llama_index.core.llms import LLM
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import ImageNode, MetadataMode, NodeWithScore, QueryBundle, QueryType
from pydantic import Field

from kvmemory.domain import inputs
from kvmemory.domain.results import shown
from kvmemory.domain.settings import Choices, Settings
from kvmemory.text.normalising import normalise, repaired
from kvmemory.util import work as driving
from kvmemory.util.digest import digest

from ..fields import Solving
from ..shell import KEY, Conversation, Lease, begin, leased, metadata
from . import converting
from .recalling import KVMemoryRetriever
from .speaking import as_asked_of, blocks, speaker


class KVMemoryQueryEngine(Solving, CustomQueryEngine):
    """Without `retriever` the query is the whole task. Without `llm`, it runs the memory's own model."""

    retriever: BaseRetriever | None = Field(default=None, exclude=True)
    node_postprocessors: list[BaseNodePostprocessor] = Field(default_factory=list, exclude=True)
    llm: LLM | None = Field(default=None, exclude=True, repr=False)
    system: str | None = None
    streaming: bool = False

    def query(self, str_or_query_bundle: QueryType, **choices: Unpack[Choices]) -> RESPONSE_TYPE:
        with self.callback_manager.as_trace("query"):
            response, work = self._begin(str_or_query_bundle, choices, StreamingResponse)
            if not isinstance(response, StreamingResponse):
                return driving.finish(work)
            response.response_gen = _texts(driving.stream(work))
            return response

    async def aquery(self, str_or_query_bundle: QueryType, **choices: Unpack[Choices]) -> RESPONSE_TYPE:
        with self.callback_manager.as_trace("query"):
            response, work = self._begin(str_or_query_bundle, choices, AsyncStreamingResponse)
            if not isinstance(response, AsyncStreamingResponse):
                return await driving.finish_async(work)
            response.response_gen = _texts_async(driving.stream_async(work))
            return response

    def custom_query(self, query_str: str) -> RESPONSE_TYPE:
        return self.query(query_str)

    async def acustom_query(self, query_str: str) -> RESPONSE_TYPE:
        return await self.aquery(query_str)

    def _begin(self, query: QueryType, choices: Choices, streamed: Any) -> tuple[Any, Generator[Any, Any, Response]]:
        """A response, and the work that fills it in."""
        bundle = query if isinstance(query, QueryBundle) else QueryBundle(query)
        inputs.text("The query", repaired(bundle.query_str))
        response = streamed(None, metadata={}) if self.streaming else Response(None, metadata={})
        return response, self._work(bundle, self._chosen(choices), response)

    def _work(self, bundle: QueryBundle, settings: Settings, response: Any) -> Generator[Any, Any, Any]:
        question = asked = repaired(bundle.query_str)
        stamps: dict[str, str] = {}
        is_ours = isinstance(self.retriever, KVMemoryRetriever)
        if isinstance(self.retriever, KVMemoryRetriever):  # The loop itself finds the entries.
            passages = self.retriever._passages(bundle, settings)
            for each in self.node_postprocessors if passages else ():
                passages = each.postprocess_nodes(passages, query_bundle=bundle)
            response.source_nodes = passages
        elif self.retriever is not None:
            response.source_nodes = yield driving.Wait(lambda: self._nodes(bundle), lambda: self._nodes_async(bundle))
        if response.source_nodes or (self.retriever is not None and not is_ours):
            texts = repaired({each.node_id: each.get_content(MetadataMode.LLM) for each in response.source_nodes})
            # The texts are in the key, so other nodes never replay. The stamps also retire the entry as an example.
            asked = "\n\n".join(["Context:", *(texts.values() or ["(nothing was found)"]), f"Question: {question}"])
            stamps = {f"node/{node_id}": digest(text)[:16] for node_id, text in texts.items()}
            stamps[f"retrieval/{digest(normalise(question))[:16]}"] = digest(list(texts.values()))[:16]
            for passage in (each.metadata for each in response.source_nodes if each.metadata.get("route") == "passage"):
                settings = settings.but({"depends_on": passage.get("stamp")})
        prompt = self.system or (self.llm.system_prompt if self.llm else None)
        system = [{"role": "system", "content": repaired(prompt)}] if prompt else []
        has_image = any(isinstance(each.node, ImageNode) for each in response.source_nodes)
        conversation = Conversation(
            [*system, {"role": "user", "content": asked}], unkeyed="a node is an image" * has_image
        )
        journal = begin(self.memory, settings, as_asked_of(self.llm, conversation, {}))
        journal.request, journal.live = replace(journal.request, question=question if stamps else None), stamps
        natives = [converting.native(each) for each in conversation.messages]
        speaks = speaker(self.llm, conversation.turns, natives, (), {}) if self.llm else None
        run = self.memory._run(settings, journal, (), speaker=speaks, live=self.streaming)
        result = yield from run.step(conversation.turns)
        response.metadata[KEY] = metadata(result)
        if isinstance(response, Response):
            response.response = shown(result)
        return response

    def _nodes(self, bundle: QueryBundle) -> list[NodeWithScore]:
        assert self.retriever is not None
        with leased(Lease(None)):
            nodes = self.retriever.retrieve(bundle)
            for each in self.node_postprocessors:
                nodes = each.postprocess_nodes(nodes, query_bundle=bundle)
        return nodes

    async def _nodes_async(self, bundle: QueryBundle) -> list[NodeWithScore]:
        assert self.retriever is not None
        if blocks(self.retriever, "_aretrieve", BaseRetriever):
            return await driving.to_thread(self._nodes, bundle)
        with leased(Lease(None)):
            nodes = await self.retriever.aretrieve(bundle)
            for each in self.node_postprocessors:
                nodes = await each.apostprocess_nodes(nodes, query_bundle=bundle)
        return nodes


def _texts(events: Iterator[Any]) -> Generator[str, None, None]:
    return (each for each in events if isinstance(each, str))


def _texts_async(events: AsyncIterator[Any]) -> Any:
    return (each async for each in events if isinstance(each, str))
