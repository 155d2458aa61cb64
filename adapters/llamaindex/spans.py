"""Tells whether LlamaIndex is running a tool here. Its instrumentation is the only place that shows it."""

from contextvars import ContextVar
from functools import cache
from typing import Any

from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.tools import BaseTool
from llama_index_instrumentation import get_dispatcher

from kvmemory.scopes import TOOL_PROBES

_open: ContextVar[tuple[str, ...]] = ContextVar("tool_spans", default=())


class _ToolSpans(NullSpanHandler):
    def span_enter(self, id_: str, bound_args: Any, instance: Any = None, *args: Any, **kwargs: Any) -> None:
        if isinstance(instance, BaseTool):
            _open.set((*_open.get(), id_))

    def span_exit(self, id_: str, *args: Any, **kwargs: Any) -> None:
        if id_ in _open.get():
            _open.set(tuple(each for each in _open.get() if each != id_))

    def span_drop(self, id_: str, *args: Any, **kwargs: Any) -> None:
        self.span_exit(id_)


@cache
def watch_tools() -> None:
    get_dispatcher().add_span_handler(_ToolSpans())
    TOOL_PROBES.append(_open.get)
