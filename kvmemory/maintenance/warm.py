"""Builds state, and the vectors that examples are found by, ahead of their use."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from ..domain.document import Part
from ..domain.entry import Entry
from ..domain.errors import InputError
from ..domain.request import Request
from ..knowledge.entries import find_entry
from ..knowledge.ledger import Ledger
from ..models import embeddings
from ..models.prompts import Prompts
from ..store import Store
from ..store.states import BudgetSpent
from ..util.progress import working

if TYPE_CHECKING:
    from ..engine.base import Engine


@dataclass(frozen=True)
class Warmed:
    """Counts of entries and parts."""

    built: int = 0
    already_stored: int = 0
    # Withheld, or too long or too short for the model to have state for them.
    skipped: int = 0
    # Those that were not reached. `reason` says why.
    left: int = 0
    tokens: int = 0
    seconds: float = 0.0
    reason: str = ""

    def __add__(self, other: "Warmed") -> "Warmed":
        *counts, _ = (mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True))
        return replace(Warmed(*counts), reason=self.reason or other.reason)


def warm(engine: "Engine", store: Store, namespace: str) -> Warmed:
    """Pinned entries first, then the newest, then the documents. Each is stored once built, so a new run resumes."""
    from ..models.graft import StoredStates
    from ..models.local import LocalSession

    if embedder := embeddings.embedder():
        store.vectors.store_all(embedder, namespace)
    if engine.inexact:
        return Warmed(reason=f"this model has no state to store, since {engine.inexact}")
    store.require_writable()
    states = StoredStates(store, engine, namespace, ahead=True)
    session = LocalSession(engine, states)
    ledger = Ledger(store, namespace)
    jobs = list(_jobs(store, namespace))
    built = stored = skipped = tokens = 0
    seconds, reason = 0.0, ""
    with working("Building state", len(jobs)) as advance:
        for job in jobs:
            owner = job()
            entry = owner if isinstance(owner, Entry) else None
            prompts = Prompts(engine.chat, _request(namespace, owner)) if owner else None
            prefix = _prefix(engine, prompts, entry) if prompts else []
            if not owner or not prompts or not prefix:
                skipped += 1
            elif states.claim(owner.id, prefix, prompts.opening_snapshot(engine, prefix)):
                stored += 1
            else:
                work = session.build_ahead(owner.id, prompts, entry)
                ledger.built_state(work)
                tokens, seconds = tokens + work.prefilled_tokens, seconds + work.seconds
                if isinstance(states.failure, BudgetSpent):
                    reason = str(states.failure)
                    break
                if states.failure:
                    raise states.failure
                built += 1
            advance(1)
    return Warmed(built, stored, skipped, len(jobs) - built - stored - skipped, tokens, seconds, reason)


def _jobs(store: Store, namespace: str) -> Iterator[Callable[[], Entry | Part | None]]:
    """Each is read when its turn comes, which may be hours later."""

    def entry(entry_id: str) -> Entry | None:
        found = find_entry(store, namespace, entry_id, for_anyone=True)
        return found if found and not found.withheld else None

    def part(number: int) -> Part | None:
        found = store.documents.part(namespace, number)
        return found[1] if found and found[2] else None

    yield from (partial(entry, entry_id) for entry_id in store.entries.ids(namespace, pinned_first=True))
    for document in store.documents.all(namespace):
        yield from (partial(part, number) for number in dict.fromkeys(store.documents.layout(namespace, document.name)))


def _request(namespace: str, owner: Entry | Part) -> Request:
    return owner.request if isinstance(owner, Entry) else Request.of(namespace, "?", owner.prompt, None, None)


def _prefix(engine: "Engine", prompts: Prompts, entry: Entry | None) -> list[int]:
    try:
        tokens = prompts.prefix(entry)
    except InputError:  # This model's template refuses it.
        return []
    return engine.storable(tokens) if len(tokens) <= engine.context_length else []
