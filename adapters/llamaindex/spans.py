"""Tells whether LlamaIndex is running a tool here, and for whom. Only its instrumentation shows that."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from typing import Any
from uuid import uuid4

from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.tools import BaseTool
from llama_index_instrumentation import get_dispatcher
from llama_index_instrumentation.dispatcher import active_instrument_tags, instrument_tags

from kvmemory.loop import Inherited, watch_tools

from ..lent_choices import lend, lent

# The steps of one run of a workflow share the first, and `as_one_run` sets the second.
_RUN_TAGS = "llamaindex.run_id", "kvmemory.run_id"

# Each tool's span, with the choices of the episode that called it.
_open: ContextVar[tuple[tuple[str, list[Mapping[str, Any]]], ...]] = ContextVar("tool_spans", default=())


class _ToolSpans(NullSpanHandler):
    def span_enter(self, id_: str, bound_args: Any, instance: Any = None, *args: Any, **kwargs: Any) -> None:
        if isinstance(instance, BaseTool):
            _open.set((*_open.get(), (id_, lent(_run()))))

    def span_exit(self, id_: str, *args: Any, **kwargs: Any) -> None:
        if id_ in _spans():
            _open.set(tuple(span for span in _open.get() if span[0] != id_))

    def span_drop(self, id_: str, *args: Any, **kwargs: Any) -> None:
        self.span_exit(id_)


def lend_to_tools(choices: Inherited) -> None:
    """For the tools that this run calls next. A call from inside one of them is not the run's own."""
    _watch_tools()
    if any(_run()[0]):
        lend(_run(), choices)


def as_one_run() -> AbstractContextManager[Any]:
    """Around a step and its tools, where no workflow runs them."""
    return instrument_tags({**active_instrument_tags.get(), _RUN_TAGS[1]: str(uuid4())})


def _run() -> tuple[tuple[object, ...], tuple[str, ...]]:
    return tuple(map(active_instrument_tags.get().get, _RUN_TAGS)), _spans()


def _spans() -> tuple[str, ...]:
    return tuple(span_id for span_id, _ in _open.get())


@cache
def _watch_tools() -> None:
    get_dispatcher().add_span_handler(_ToolSpans())
    watch_tools(_spans, lambda: [choices for _, found in _open.get() for choices in found])
