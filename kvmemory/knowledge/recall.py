"""All that the memory has for a task, for a caller that runs no episode. It asks no model and runs no verifier."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..domain.causes import Cause, Why, present
from ..domain.entry import Entry
from ..domain.request import Request
from ..domain.results import Example
from ..stamps.freshness import Freshness
from ..stamps.lookups import retaken
from ..stamps.versions import CallVersions
from ..store import Store
from ..tools.tool import Tool
from .examples import MOST_EXAMPLES, find_examples
from .replay import find_replay


@dataclass(frozen=True, kw_only=True)
class Known:
    # The entry for this very task.
    entry: Entry | None
    examples: list[Example]
    causes: tuple[Cause, ...]


NOTHING = Known(entry=None, examples=[], causes=(Why.IN_SHADOW(),))


def recall(
    store: Store,
    request: Request,
    tools: Sequence[Tool],
    most: int = MOST_EXAMPLES,
    *,
    any_tools: bool = False,
    fills_up: bool = False,
) -> Known:
    request = replace(request, stamps=retaken(request.stamps))
    versions = CallVersions(store, request.namespace, named=request.stamps, tools=tools)
    freshness = Freshness(versions)
    versions.publish()
    match = find_replay(store, request, freshness)
    # Whoever only replays needs no embedding model.
    examples = find_examples(
        store, request, freshness, most, any_tools=any_tools, fills_up=fills_up, may_embed=match.entry is None
    )
    versions.publish()  # The tools may have looked up more.
    return Known(entry=match.entry, examples=examples.found, causes=present(match.cause, examples.lack))
