"""The choices that a call brings in LangChain's config or runtime context."""

import re
from collections import deque
from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.runtime import get_runtime

from kvmemory.loop import Inherited, is_nested, watch_tools

from ..lent_choices import lent
from ..marks import KEY

_TOOL_CALL = "lc_tool_call_id"

# Choices that recent calls brought from outside any tool.
_outermost: deque[object] = deque(maxlen=1024)


def configured(config: RunnableConfig | None = None) -> list[Mapping[str, Any]]:
    """A call's own choices, from its runtime context and its `configurable`. LangChain hands both on into tools."""
    config = ensure_config(config)
    is_inner = is_nested() or _TOOL_CALL in config.get("metadata", {})
    found = []
    for choices in _given(config):
        is_known = any(earlier is choices for earlier in list(_outermost))
        if not is_known and not is_inner:
            _outermost.append(choices)
        found.append(Inherited(choices) if is_known and is_inner else choices)
    return found


def is_side_job(config: RunnableConfig | None) -> bool:
    """Whether a model is called by some middleware, such as one that summarises, and not for the agent's own step."""
    config = ensure_config(config)
    node = config.get("configurable", {}).get("checkpoint_ns", "").rpartition("|")[2]
    return "lc_source" in config.get("metadata", {}) or bool(re.search(r"\.(?:before|after)_(?:agent|model):", node))


def _given(config: RunnableConfig) -> list[Mapping[str, Any]]:
    try:
        context = getattr(get_runtime(), "context", None)
    except (RuntimeError, KeyError):  # Not in a graph.
        context = None
    in_context = context.get(KEY) if isinstance(context, Mapping) else getattr(context, KEY, None)
    return list(filter(None, [in_context, config.get("configurable", {}).get(KEY)]))


def _running_call() -> object:
    return ensure_config().get("metadata", {}).get(_TOOL_CALL)


watch_tools(_running_call, lambda: [*_given(ensure_config()), *lent(_running_call())])
