"""Finds what the store has for a request: the same task, or similar ones. Only reads."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from ..domain.entry import Entry
from ..domain.request import Request
from ..domain.results import Example
from ..stamps.freshness import Findings, Freshness
from ..store import Store
from ..store.entries import Outline
from ..text import similarity
from ..text.sensitive import secret_in
from .harm import does_harm

_SHAPES_SCORED = 32
# A search passes over this many stale entries at most: of one shape and source, and in all.
_OF_A_SHAPE = 1_000
_PASSED_OVER = 2_500
_NO_ENTRY = "no entry has this exact task"


def find_replay(
    store: Store, request: Request, freshness: Freshness, failed: Collection[str] = ()
) -> tuple[Entry | None, str]:
    """The entry that answers this very task, and the reason. Its `withheld` is set if it awaits the call's verifier.

    `failed` holds the solutions that this verifier has just failed. What they replaced may then be right after all.
    """
    reason, awaiting = "", None
    with store.reading():
        if glance := freshness.glance:
            if (entry := glance.newest) is None:
                return None, _NO_ENTRY
            if _fits(entry, request) and not freshness.why_withheld(entry):
                return entry, f"entry {entry.id} has this exact task"
            freshness.glance = None
        for entry in store.entries.with_key(request.key, freshness.current_or_none, request.stamps):
            if entry.solution in failed:
                continue
            if cause := freshness.why_withheld(entry):
                reason = reason or f"entry {entry.id} is withheld: {cause}"
                is_back = failed and entry.is_replaced and entry.verifier == freshness.verifier
                candidate = replace(entry, withheld=None) if is_back else entry
                if awaiting is None and _fits(entry, request) and freshness.awaits_verifier(candidate):
                    awaiting = replace(entry, withheld=cause)
            elif entry.no_replay:
                reason = reason or f"entry {entry.id} is only an example, since {entry.no_replay}"
            elif missing := sorted(request.stamps.items() - entry.stamps.items()):
                reason = reason or f"entry {entry.id} was not certified under {missing[0][0]}={missing[0][1]}"
            else:
                return entry, f"entry {entry.id} has this exact task"
    return awaiting, reason or _NO_ENTRY


def _fits(entry: Entry, request: Request) -> bool:
    """Whether it would replay for this call, if it were fresh."""
    return not entry.no_replay and request.stamps.items() <= entry.stamps.items()


def find_examples(
    store: Store, request: Request, freshness: Freshness, most: int = 3, rested: list[tuple[str, float]] | None = None
) -> tuple[list[Example], str]:
    """The best examples first, and the reason if there is none. `rested` gets those that do worse than none."""
    rested = [] if rested is None else rested
    wanted = similarity.shape(request.task)
    examples: list[Example] = []
    findings: Findings = {}
    scored, below, passed_over = 0, 0.0, 0

    def usable(outline: Outline) -> Entry | None:
        agrees = all(outline.stamps.get(key, version) == version for key, version in request.stamps.items())
        if not agrees or outline.withheld or outline.earlier or freshness.why_stale(outline.stamps, outline.expires_at):
            return None
        entry = store.entries.get(request.namespace, outline.id)
        return entry if entry and not why_no_example(entry) and not freshness.why_withheld(entry, findings) else None

    with store.reading():
        for number, shape in _candidates(store, request.scope, wanted):
            if (score := similarity.score(wanted, shape)) < similarity.THRESHOLD:
                below = max(below, score)
            elif sum(each.score >= score for each in examples) < most:
                had = len(examples)
                for outline in store.entries.with_shape(number, max(_OF_A_SHAPE, most)):
                    if (entry := usable(outline)) and entry.failures and does_harm(store, entry.id, score):
                        rested.append((entry.id, score))
                        entry = None
                    examples += [_example(entry, score)] if entry else []
                    passed_over += not entry
                    if len(examples) - had == most or passed_over >= _PASSED_OVER:
                        break
                scored -= len(examples) == had  # Stale entries must not crowd out a fresh one.
            scored += 1
            is_enough = scored >= max(_SHAPES_SCORED, most) or (shape == wanted and len(examples) == most)
            if is_enough or passed_over >= _PASSED_OVER:
                break
    if examples:
        return sorted(examples, key=lambda example: -example.score)[:most], ""
    if rested:
        return [], f"entry {rested[0][0]} is similar, but has done worse than no example"
    if passed_over:
        return (
            [],
            "every similar entry is withheld, has other versions than this call, is a follow-up or holds a secret",
        )
    if below:
        return [], f"no example is similar enough (the best scores {below:.2f}, and {similarity.THRESHOLD} is needed)"
    return [], "no entry is similar (only those with the same system prompt and tools count)"


def why_no_example(entry: Entry) -> str:
    """A follow-up, such as "Yes, please", shows nothing without the turns before it."""
    if sum(message["role"] == "user" for message in entry.messages) != 1:
        return "it is a follow-up"
    return (secret := secret_in(entry.turns)) and f"it holds {secret}"


def find_entry(store: Store, namespace: str, entry_id: str, *, for_anyone: bool = False) -> Entry | None:
    return next(iter(standing(store, namespace, [entry_id], for_anyone=for_anyone)), None)


def standing(store: Store, namespace: str, entry_ids: Sequence[str], *, for_anyone: bool = False) -> list[Entry]:
    """The entries as they stand now, with `withheld` set if anything withholds them. Unknown ids are left out."""
    findings: Findings = {}
    with store.reading():
        freshness = Freshness(store, namespace, for_anyone=for_anyone)
        entries = (store.entries.get(namespace, entry_id) for entry_id in entry_ids)
        return [replace(each, withheld=freshness.why_withheld(each, findings)) for each in entries if each]


def fresh_example(
    store: Store, namespace: str, entry_id: str, score: float, freshness: Freshness | None
) -> Example | None:
    """Without `freshness`, its stamps are not looked at."""
    with store.reading():
        entry = store.entries.get(namespace, entry_id)
        is_usable = entry and not (freshness.why_withheld(entry) if freshness else entry.has_failed)
        return _example(entry, score) if entry and is_usable else None


def find_repair(store: Store, request: Request, error_key: str, freshness: Freshness) -> str:
    """What to tell the model about an error that a certified episode has met before, or ""."""
    with store.reading():
        for entry_id, repair in store.repairs.of_error(request.namespace, error_key):
            # It rests on its episode's having passed, but only on the stamps of its own two calls.
            entry = store.entries.get(request.namespace, entry_id)
            if not entry or entry.has_failed or secret_in([repair.failed, repair.fixed]):
                continue
            own = replace(entry, withheld=None, stamps=repair.stamps, expires_at=repair.expires_at)
            if not freshness.why_withheld(own):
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
    found = store.shapes.search(scope, similarity.keywords(shape), len(set(shape.split())))
    yield from (each for each in found if each[0] != same)
