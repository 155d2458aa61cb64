"""Certified entries for a framework's retriever."""

from typing import Any

from kvmemory import InputError, Memory, StoreError, inputs
from kvmemory.recall import find_examples, find_replay
from kvmemory.replay import pass_on
from kvmemory.request import Request
from kvmemory.results import Example
from kvmemory.settings import Settings
from kvmemory.stamps import Freshness
from kvmemory.tools.schemas import Tool

from .shell import current_lease


def retrieve(
    memory: Memory, settings: Settings, task: str, system: str | None, tools: list[Tool], most: int
) -> list[tuple[Example, dict[str, Any]]]:
    """The best first, each with its metadata. The entry for this very task has the route `replay`."""
    inputs.whole("The number of entries to retrieve", most, 1, 10_000)
    if current_lease() is not None:
        return []
    store, namespace = memory._store, settings.namespace or memory._namespace
    try:
        request = Request.of(namespace, task, system, [each.schema for each in tools], settings.depends_on)
    except InputError:
        if isinstance(task, str) and not task.strip():
            return []
        raise
    try:
        freshness = Freshness(store, namespace, request.stamps, tools=tools)
        exact, _ = find_replay(store, request, freshness)
        examples, _ = find_examples(store, request, freshness, most)
        freshness.publish()
    except StoreError as error:
        store.warn_once(error)
        return []
    if exact:
        pass_on(exact)
    found = [(Example(exact.id, exact.task, exact.solution, 1.0), "replay")] if exact else []
    found += [(each, "text") for each in examples if not exact or each.id != exact.id]
    return [(each, _metadata(each, route)) for each, route in found[:most]]


def _metadata(example: Example, route: str) -> dict[str, Any]:
    facts = {"entry_id": example.id, "route": route, "verdict": "pass", "score": example.score}
    return facts | {"task": example.task, "solution": example.solution}
