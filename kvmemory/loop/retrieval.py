"""Certified entries and passages of documents, for a framework's retriever. A broken store has neither."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..documents.search import find_passages
from ..domain.document import Passage
from ..domain.entry import Entry
from ..domain.errors import StoreError
from ..domain.request import Request
from ..domain.results import Example
from ..knowledge.recall import recall
from ..knowledge.replay import pass_on
from ..store import Store
from ..tools.reports import Reading, tell
from ..tools.tool import Tool


@dataclass(frozen=True, kw_only=True)
class Found:
    """An entry or a passage, as a retriever's document."""

    id: str
    text: str
    score: float
    metadata: dict[str, Any]


def retrieve_entries(store: Store, request: Request, tools: Sequence[Tool], most: int) -> list[Found]:
    """The entry for this very task has the route `replay`. Without `tools`, the examples may have any."""
    try:
        known = recall(store, request, tools, most, any_tools=not tools, fills_up=True)
        if known.entry:
            pass_on(store, known.entry)
    except StoreError as error:
        store.warn_once(error)
        return []
    found = {example.id: _of_entry(example, "text", example.score) for example in known.examples}
    if known.entry is None:
        return list(found.values())
    found.pop(known.entry.id, None)
    return [_of_entry(known.entry, "replay", 1.0), *found.values()]


def retrieve_passages(
    store: Store, namespace: str, question: str, most: int, stamps: Mapping[str, str] | None
) -> list[Found]:
    try:
        passages = find_passages(store, namespace, question, most, stamps)
    except StoreError as error:
        store.warn_once(error)
        return []
    for passage in passages:
        tell(Reading(stamps=dict(passage.stamp)))  # A tool that retrieves a passage has read its document.
    return [_of_passage(passage) for passage in passages]


def _of_entry(entry: Entry | Example, route: str, score: float) -> Found:
    metadata = {
        "entry_id": entry.id,
        "route": route,
        "verdict": "pass",
        "score": score,
        "task": entry.task,
        "solution": entry.solution,
    }
    return Found(id=entry.id, text=f"{entry.task}\n\n{entry.solution}", score=score, metadata=metadata)


def _of_passage(passage: Passage) -> Found:
    metadata = {
        "entry_id": None,
        "route": "passage",
        "verdict": None,
        "score": passage.score,
        "stamp": passage.stamp,
        "name": passage.name,
        "line": passage.line,
        "heading": passage.heading,
        "columns": passage.columns,
    }
    return Found(id=passage.id, text=passage.text, score=passage.score, metadata=metadata)
