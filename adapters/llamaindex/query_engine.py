"""A query engine that retrieves first, and replays only if it gets the same nodes."""

from collections.abc import AsyncIterator, Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from llama_index.core.base.response.schema import RESPONSE_TYPE, AsyncStreamingResponse, Response, StreamingResponse
from llama_index.core.llms import LLM
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import ImageNode, MetadataMode, NodeWithScore, QueryBundle, QueryType
from pydantic import Field

from kvmemory import Why
from kvmemory.loop import Choices, Conversation, Settings, Steps, Wait, Work, inputs, repaired

from ..fields import SolverFields
from ..marks import KEY
from . import conversion
from .retrievers import KVMemoryRetriever
from .wrapped_llm import WrappedLLM, only_blocks, settings_of


class KVMemoryQueryEngine(SolverFields, CustomQueryEngine):
    """Retrieves on every query, and replays only if it gets nodes with the same texts in the same order.

    The verifier sees the query as its task. Without `retriever`, or if `KVMemoryRetriever` finds no passage, the query
    is the whole task. Another retriever's empty result still goes to the model. Without `llm`, it runs the memory's own
    model. With `streaming`, the metadata and `source_nodes` are filled in as the stream is read.

    An entry is withheld, as an example too, once any query retrieves one of its nodes with another text, or its own
    query retrieves others. To make a change known sooner, call `set_version("node/<id>", ...)`.
    """

    retriever: BaseRetriever | None = Field(default=None, exclude=True)
    node_postprocessors: list[BaseNodePostprocessor] = Field(default_factory=list, exclude=True)
    llm: LLM | None = Field(default=None, exclude=True, repr=False)
    system: str | None = None
    streaming: bool = False

    def query(self, str_or_query_bundle: QueryType, **choices: Unpack[Choices]) -> RESPONSE_TYPE:
        with self.callback_manager.as_trace("query"):
            response, work = self._begin(str_or_query_bundle, choices, StreamingResponse)
            if not isinstance(response, StreamingResponse):
                return work.finish()
            response.response_gen = _texts(work.stream())
            return response

    async def aquery(self, str_or_query_bundle: QueryType, **choices: Unpack[Choices]) -> RESPONSE_TYPE:
        with self.callback_manager.as_trace("query"):
            response, work = self._begin(str_or_query_bundle, choices, AsyncStreamingResponse)
            if not isinstance(response, AsyncStreamingResponse):
                return await work.finish_async()
            response.response_gen = _texts_async(work.stream_async())
            return response

    def custom_query(self, query_str: str) -> RESPONSE_TYPE:
        return self.query(query_str)

    async def acustom_query(self, query_str: str) -> RESPONSE_TYPE:
        return await self.aquery(query_str)

    def _begin(self, query: QueryType, choices: Choices, streamed: Any) -> tuple[Any, Work[Response]]:
        """A response, and the work that fills it in."""
        bundle = query if isinstance(query, QueryBundle) else QueryBundle(query)
        inputs.text("The query", repaired(bundle.query_str))
        response = streamed(None, metadata={}) if self.streaming else Response(None, metadata={})
        return response, Work(self._work(bundle, self._chosen(choices), response))

    def _work(self, bundle: QueryBundle, settings: Settings, response: Any) -> Steps[Any]:
        nodes = yield from self._sources(bundle, settings)
        response.source_nodes = nodes or []
        for node in response.source_nodes:
            if node.metadata.get("route") == "passage":
                settings = settings.but({"depends_on": node.metadata.get("stamp")})
        conversation = self._conversation(bundle.query_str, nodes)
        model = None
        if self.llm is not None:
            messages = [conversion.native(message) for message in conversation.messages]
            model = WrappedLLM(self.llm, conversation, messages, (), {}).model
        run = self.memory.runtime.begin(conversation, settings, model, live=self.streaming)
        result = yield from run.step(conversation.turns)
        response.metadata[KEY] = result.metadata()
        if isinstance(response, Response):
            response.response = result.shown
        return response

    def _conversation(self, question: str, nodes: list[NodeWithScore] | None) -> Conversation:
        texts = None if nodes is None else {node.node_id: node.get_content(MetadataMode.LLM) for node in nodes}
        system = self.system or (self.llm.system_prompt if self.llm else None)
        has_image = any(isinstance(node.node, ImageNode) for node in nodes or ())
        return replace(
            Conversation.of_retrieval(question, texts, system),
            model_settings=settings_of(self.llm, {}),
            unkeyed=Why.IMAGE_NODE() if has_image else None,
        )

    def _sources(self, bundle: QueryBundle, settings: Settings) -> Steps[list[NodeWithScore] | None]:
        """None if the query is the whole task."""
        if self.retriever is None:
            return None
        if isinstance(self.retriever, KVMemoryRetriever):  # The loop itself finds the entries.
            passages = self.retriever.passages(bundle, settings.namespace)
            return (passages and self._postprocessed(passages, bundle)) or None
        blocks = only_blocks(self.retriever, "_aretrieve", BaseRetriever)
        nodes: list[NodeWithScore] = yield Wait(
            partial(self._nodes, self.retriever, bundle),
            None if blocks else partial(self._nodes_async, self.retriever, bundle),
        )
        return nodes

    def _nodes(self, retriever: BaseRetriever, bundle: QueryBundle) -> list[NodeWithScore]:
        with self.memory.runtime.as_outermost():
            return self._postprocessed(retriever.retrieve(bundle), bundle)

    async def _nodes_async(self, retriever: BaseRetriever, bundle: QueryBundle) -> list[NodeWithScore]:
        with self.memory.runtime.as_outermost():
            nodes = await retriever.aretrieve(bundle)
            for postprocessor in self.node_postprocessors:
                nodes = await postprocessor.apostprocess_nodes(nodes, query_bundle=bundle)
        return nodes

    def _postprocessed(self, nodes: list[NodeWithScore], bundle: QueryBundle) -> list[NodeWithScore]:
        for postprocessor in self.node_postprocessors:
            nodes = postprocessor.postprocess_nodes(nodes, query_bundle=bundle)
        return nodes


def _texts(events: Iterator[Any]) -> Generator[str, None, None]:
    return (event for event in events if isinstance(event, str))


def _texts_async(events: AsyncIterator[Any]) -> Any:
    return (event async for event in events if isinstance(event, str))
