"""Finds what the store has for a request: the same task, or similar ones. Only reads."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from . import similarity
from .entry import Entry
from .request import Request
from .results import Example
from .stamps import Freshness
from .store import Store

_SHAPES_SCORED = 32


def find_replay(store: Store, request: Request, freshness: Freshness) -> tuple[Entry | None, str]:
    """The entry that answers this very task, and the reason."""
    reason = ""
    with store.reading():
        for entry in store.entries.with_key(request.key):
            if cause := freshness.why_withheld(entry):
                reason = reason or f"entry {entry.id} is withheld: {cause}"
            elif entry.no_replay:
                reason = reason or f"entry {entry.id} is only an example, since {entry.no_replay}"
            elif missing := sorted(request.stamps.items() - entry.stamps.items()):
                reason = reason or f"entry {entry.id} was not certified under {missing[0][0]}={missing[0][1]}"
            else:
                return entry, f"entry {entry.id} has this exact task"
    return None, reason or "no entry has this exact task"


def find_examples(store: Store, request: Request, freshness: Freshness, most: int = 3) -> tuple[list[Example], str]:
    """The best examples first, and the reason if there is none."""
    wanted = similarity.shape(request.task)
    examples: list[Example] = []
    scored, below, unusable = 0, 0.0, False

    def usable(entry: Entry) -> bool:
        agrees = all(entry.stamps.get(key, version) == version for key, version in request.stamps.items())
        # A follow-up, such as "Yes, please", shows nothing without the turns before it.
        stands_alone = sum(message["role"] == "user" for message in entry.messages) == 1
        return agrees and stands_alone and not freshness.why_withheld(entry)

    with store.reading():
        for number, shape in _candidates(store, request.scope, wanted):
            if (score := similarity.score(wanted, shape)) < similarity.THRESHOLD:
                below = max(below, score)
            elif entries := list(islice(filter(usable, store.entries.with_shape(number)), most)):
                examples += [_example(entry, score) for entry in entries]
            else:
                unusable = True
                continue  # Stale entries, however many, must not crowd out a fresh one.
            scored += 1
            if scored >= max(_SHAPES_SCORED, most) or (shape == wanted and len(examples) == most):
                break
    if examples:
        return sorted(examples, key=lambda example: -example.score)[:most], ""
    if unusable:
        return [], "every similar entry is withheld, has other versions than this call, or is a follow-up"
    if below:
        return [], f"no example is similar enough (the best scores {below:.2f}, and {similarity.THRESHOLD} is needed)"
    return [], "no entry is similar (only those with the same system prompt and tools count)"


def find_entry(store: Store, namespace: str, entry_id: str) -> Entry | None:
    """The entry as it stands now, with `withheld` set if anything withholds it."""
    with store.reading():
        entry = store.entries.get(namespace, entry_id)
        return entry and replace(entry, withheld=Freshness(store, namespace).why_withheld(entry))


def fresh_example(store: Store, namespace: str, entry_id: str, score: float, freshness: Freshness) -> Example | None:
    with store.reading():
        entry = store.entries.get(namespace, entry_id)
        return _example(entry, score) if entry and not freshness.why_withheld(entry) else None


def find_repair(store: Store, request: Request, error_key: str, freshness: Freshness) -> str:
    """What to tell the model about an error that a certified episode has met before, or ""."""
    with store.reading():
        for repair in store.repairs.of_error(request.namespace, error_key):
            if not freshness.why_stale(repair.stamps, repair.expires_at):
                return (
                    f"This error has come before, when {repair.tool} was called with {repair.failed}. "
                    f"It then worked with {repair.fixed}."
                )
    return ""


def _example(entry: Entry, score: float) -> Example:
    return Example(entry.id, entry.task, entry.solution, score, entry.turns)


def _candidates(store: Store, scope: str, shape: str) -> Iterator[tuple[int, str]]:
    """The same shape first, which needs no search, then the others as the index ranks them."""
    if (same := store.shapes.number(scope, shape)) is not None:
        yield same, shape
    yield from (found for found in store.shapes.search(scope, similarity.keywords(shape)) if found[0] != same)
