"""Certified entries and passages of documents, for a framework's retriever."""

from dataclasses import dataclass, replace
from typing import Any

from kvmemory import InputError, Memory, StoreError
from kvmemory.documents.search import find_passages
from kvmemory.domain import inputs
from kvmemory.domain.document import Passage
from kvmemory.domain.request import Request
from kvmemory.domain.results import Example
from kvmemory.domain.settings import Settings
from kvmemory.knowledge.recall import find_examples, find_replay
from kvmemory.knowledge.replay import pass_on
from kvmemory.stamps.freshness import Freshness
from kvmemory.stamps.lookups import retaken
from kvmemory.text.normalising import repaired
from kvmemory.tools.declarations import Reading, tell
from kvmemory.tools.schemas import Tool

from .shell import current_lease


@dataclass(frozen=True)
class Found:
    id: str
    text: str
    score: float
    metadata: dict[str, Any]


def retrieve(
    memory: Memory,
    settings: Settings,
    task: str,
    system: str | None,
    tools: list[Tool],
    most: int,
    *,
    with_passages: bool = True,
) -> list[Found]:
    """The best first. The entry for this very task has the route `replay`."""
    inputs.whole("The number of entries to retrieve", most, 1, 10_000)
    task = repaired(task)
    if current_lease() is not None:  # An adapter further out finds the entries.
        return passages_for(memory, settings, task, most) if with_passages else []
    store, namespace = memory._store, settings.namespace or memory._namespace
    try:
        request = Request.of(namespace, task, system, [each.schema for each in tools], settings.depends_on)
    except InputError:
        if isinstance(task, str) and not task.strip():
            return []
        raise
    request = replace(request, stamps=retaken(request.stamps))
    try:
        freshness = Freshness(store, namespace, request.stamps, tools=tools)
        exact, _ = find_replay(store, request, freshness)
        examples, _ = find_examples(store, request, freshness, most)
        freshness.publish()
        if exact:
            pass_on(store, exact)
    except StoreError as error:
        store.warn_once(error)
        return []
    found = [_entry(Example(exact.id, exact.task, exact.solution, 1.0), "replay")] if exact else []
    found += [_entry(each, "text") for each in examples if not exact or each.id != exact.id]
    found += passages_for(memory, settings, request.task, most) if with_passages else []
    return sorted(found, key=lambda each: -each.score)[:most]


def passages_for(memory: Memory, settings: Settings, question: str, most: int) -> list[Found]:
    try:
        namespace = settings.namespace or memory._namespace
        passages = find_passages(memory._store, namespace, repaired(question), most, settings.depends_on)
    except StoreError as error:
        memory._store.warn_once(error)
        return []
    for each in passages:
        tell(Reading(dict(each.stamp)))  # A tool that retrieves a passage has read its document.
    return [*map(_passage, passages)]


def _entry(example: Example, route: str) -> Found:
    facts = {"entry_id": example.id, "route": route, "verdict": "pass", "score": example.score}
    facts |= {"task": example.task, "solution": example.solution}
    return Found(example.id, f"{example.task}\n\n{example.solution}", example.score, facts)


def _passage(passage: Passage) -> Found:
    facts = {"entry_id": None, "route": "passage", "verdict": None, "score": passage.score, "stamp": passage.stamp}
    facts |= {"name": passage.name, "line": passage.line, "heading": passage.heading, "columns": passage.columns}
    return Found(passage.id, passage.text, passage.score, facts)
