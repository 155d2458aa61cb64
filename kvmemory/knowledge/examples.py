"""Finds the solutions of similar tasks, to show to a model. Only reads.

Among tasks that differ only in their numbers, supplied solutions come first, and then the newest. Of one task's
entries, only the eight that were certified last are examples, so that old answers slow no search.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ..domain.causes import Cause, Why
from ..domain.entry import Entry
from ..domain.request import Request
from ..domain.results import Example
from ..stamps.freshness import Findings, Freshness
from ..store import Store
from ..store.entries import Outline
from ..text import similarity
from ..text.sensitive import secret_in
from .harmful_examples import Candidate, does_harm

MOST_EXAMPLES = 3

_SHAPES_SCORED = 32
# A search passes over this many stale entries at most: of one shape and source, and in all.
_OF_A_SHAPE = 1_000
_PASSED_OVER = 2_500


@dataclass(frozen=True, kw_only=True)
class Examples:
    # The best first.
    found: list[Example]
    # Those that would be among them, had they not done worse than none.
    rested: list[Candidate]
    # Why none was found.
    lack: Cause | None


def find_examples(store: Store, request: Request, freshness: Freshness, most: int = MOST_EXAMPLES) -> Examples:
    search = _Search(store, request, freshness, most)
    with store.reading():
        search.run()
    best = sorted(search.found, key=lambda example: -example.score)[:most]
    return Examples(found=best, rested=search.rested, lack=None if best else search.lack())


def fresh_example(store: Store, namespace: str, candidate: Candidate, freshness: Freshness | None) -> Example | None:
    """One that was found earlier, if it may still be shown. Without `freshness`, its stamps are not looked at."""
    with store.reading():
        entry = store.entries.get(namespace, candidate.id)
        if entry is None:
            return None
        is_unusable = freshness.why_withheld(entry) if freshness else entry.mark.failed_by is not None
        return None if is_unusable else _example(entry, candidate.score)


def can_be_example(entry: Entry) -> bool:
    """A follow-up, such as "Yes, please", shows nothing without the turns before it."""
    is_follow_up = sum(message["role"] == "user" for message in entry.messages) != 1
    return not is_follow_up and not secret_in(entry.turns)


class _Search:
    def __init__(self, store: Store, request: Request, freshness: Freshness, most: int) -> None:
        self._store = store
        self._request = request
        self._freshness = freshness
        self._most = most
        self._findings: Findings = {}
        self._passed_over = 0
        self._best_below = 0.0
        self.found: list[Example] = []
        self.rested: list[Candidate] = []

    def run(self) -> None:
        wanted = similarity.shape(self._request.task)
        scored = 0
        for number, shape in _candidates(self._store, self._request.scope, wanted):
            score = similarity.score(wanted, shape)
            counts = True
            if score < similarity.THRESHOLD:
                self._best_below = max(self._best_below, score)
            elif sum(example.score >= score for example in self.found) < self._most:
                counts = self._take(number, score)  # Stale entries must not crowd out a fresh one.
            scored += counts
            is_perfect = shape == wanted and len(self.found) == self._most
            if is_perfect or scored >= max(_SHAPES_SCORED, self._most) or self._passed_over >= _PASSED_OVER:
                return

    def lack(self) -> Cause:
        if self.rested:
            return Why.EXAMPLE_HARMFUL(entry=self.rested[0].id)
        if self._passed_over:
            return Why.EXAMPLES_UNUSABLE()
        if self._best_below:
            return Why.NOT_SIMILAR_ENOUGH(score=self._best_below, threshold=similarity.THRESHOLD)
        return Why.NO_SIMILAR_ENTRY()

    def _take(self, shape: int, score: float) -> bool:
        """Whether that shape had a usable entry."""
        taken = 0
        for outline in self._store.entries.with_shape(shape, max(_OF_A_SHAPE, self._most)):
            entry = self._usable(outline)
            if entry and entry.failures and does_harm(self._store, entry.id, score):
                self.rested.append(Candidate(entry.id, score))
                entry = None
            if entry:
                self.found.append(_example(entry, score))
                taken += 1
            else:
                self._passed_over += 1
            if taken == self._most or self._passed_over >= _PASSED_OVER:
                break
        return taken > 0

    def _usable(self, outline: Outline) -> Entry | None:
        agrees = all(outline.stamps.get(key, version) == version for key, version in self._request.stamps.items())
        if not agrees or outline.withheld or outline.earlier:
            return None
        if self._freshness.why_stale(outline.stamps, outline.expires_at):
            return None
        entry = self._store.entries.get(self._request.namespace, outline.id)
        if entry and can_be_example(entry) and not self._freshness.why_withheld(entry, self._findings):
            return entry
        return None


def _example(entry: Entry, score: float) -> Example:
    return Example(id=entry.id, task=entry.task, solution=entry.solution, score=score, turns=entry.turns)


def _candidates(store: Store, scope: str, shape: str) -> Iterator[tuple[int, str]]:
    """The same shape first, which needs no search, then the others as the index ranks them."""
    if (same := store.shapes.number(scope, shape)) is not None:
        yield same, shape
    found = store.shapes.search(scope, similarity.keywords(shape), len(set(shape.split())))
    yield from ((number, other) for number, other in found if number != same)
