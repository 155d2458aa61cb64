"""Ranks the stored shapes for a task: by the stems that they share with it, and by embeddings where there are any.

Values that certified solutions took from their tasks are masked first, so that a name does not decide.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from ..models import embeddings
from ..store import Store
from ..store.vectors import Cosines
from ..text import similarity

# Below these scores no example is given. A right one helps at any score and a wrong one does about as well as none, but
# each costs tokens. benchmarks/routing.py measures both sides.
THRESHOLD_OF_STEMS = 0.2
THRESHOLD_WITH_EMBEDDINGS = 0.25

# How many candidates the index of words gives at a time, for a short task and a long one, and how many embeddings add.
_BY_WORDS = 96
_BY_WORDS_IF_LONG = 32
_BY_MEANING = 24
# A rewording has as many numbers and values as its original. Each that is missing or extra costs its stems this
# much, for up to two.
_PER_VALUE = 0.05
# A score of 1 is kept for tasks that differ only in their values.
_NEARLY_ONE = 0.99


@dataclass(frozen=True)
class Ranked:
    score: float
    shape: int


class Ranking:
    """Making one may load the model and embed, which is best done outside a transaction."""

    def __init__(self, store: Store, scopes: Sequence[str], task: str, *, may_embed: bool) -> None:
        with store.reading():
            self._scopes = [_InScope(store, scope, task) for scope in scopes]
        is_worth_it = may_embed and any(scope.has_others for scope in self._scopes) and embeddings.can_read(task)
        embedder = embeddings.embedder() if is_worth_it else None
        self.threshold = THRESHOLD_WITH_EMBEDDINGS if embedder else THRESHOLD_OF_STEMS
        if embedder:
            for scope in self._scopes:
                scope.compare(embedder)

    def pages(self) -> Iterator[list[Ranked]]:
        """Each has its best first. The later ones are for a search that could not use the first."""
        while page := [ranked for scope in self._scopes for ranked in scope.next_page()]:
            yield sorted(page, key=lambda ranked: (-ranked.score, -ranked.shape))


class _InScope:
    def __init__(self, store: Store, scope: str, task: str) -> None:
        self._store = store
        self._scope = scope
        self._wanted, *others = store.shapes.readings(scope, task)
        numbers = {store.shapes.number(scope, shape): shape for shape in (self._wanted, *others)}
        self._same = {number: shape for number, shape in numbers.items() if number is not None}
        self._by_words = store.shapes.search(scope, similarity.keywords(self._wanted), len(set(self._wanted.split())))
        self._size = _BY_WORDS if similarity.is_short(self._wanted) else _BY_WORDS_IF_LONG
        self._cosines: Cosines | None = None
        self._seen = set(self._same)
        # The shapes of the next page, by their numbers.
        self._waiting = self._same | self._read_on()
        if len(self._waiting) < self._size:  # The index has words, and so misses those that share only stems.
            self._add(store.shapes.newest(scope, self._size))
        self.has_others = len(self._waiting) > len(self._same)

    def compare(self, embedder: embeddings.MiniLM) -> None:
        likely = sorted(self._waiting, key=lambda number: -self._score(number, self._waiting[number]))
        self._cosines = self._store.vectors.compare(embedder, self._scope, self._wanted, likely)
        self._add(self._cosines.nearest(_BY_MEANING))

    def next_page(self) -> list[Ranked]:
        waiting, self._waiting = self._waiting or self._read_on(), {}
        self._seen.update(waiting)
        return [Ranked(self._score(number, shape), number) for number, shape in waiting.items()]

    def _read_on(self) -> dict[int, str]:
        return dict(islice((found for found in self._by_words if found[0] not in self._seen), self._size))

    def _add(self, numbers: list[int]) -> None:
        new = [number for number in numbers if number not in self._waiting]
        self._waiting.update(self._store.shapes.terms(self._scope, new))

    def _score(self, number: int, shape: str) -> float:
        if number in self._same:
            return 1.0
        score = similarity.score(self._wanted, shape)
        score -= _PER_VALUE * min(similarity.difference_in_values(self._wanted, shape), 2)
        cosine = self._cosines.of(number) if self._cosines else None
        if cosine is not None:
            score = (score + cosine) / 2
        return min(max(score, 0.0), _NEARLY_ONE)
