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
THRESHOLD_OF_STEMS = 0.15
THRESHOLD_WITH_EMBEDDINGS = 0.25

# How many candidates the index of words gives at a time, and how many the embeddings add.
_BY_WORDS = 48
_BY_MEANING = 24
# A score of 1 is kept for tasks that differ only in their values.
_NEARLY_ONE = 0.99


@dataclass(frozen=True)
class Ranked:
    score: float
    shape: int


class Ranking:
    """Making one may load the model and embed, which is best done outside a transaction."""

    def __init__(self, store: Store, scopes: Sequence[str], task: str, *, may_embed: bool) -> None:
        plain = similarity.shape(task)
        with store.reading():
            self._scopes = [_InScope(store, scope, plain) for scope in scopes]
            is_worth_it = may_embed and any(scope.has_others for scope in self._scopes) and embeddings.can_read(plain)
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
    def __init__(self, store: Store, scope: str, plain: str) -> None:
        self._store = store
        self._scope = scope
        self._wanted, *others = store.shapes.readings(scope, plain)
        numbers = (store.shapes.number(scope, shape) for shape in (self._wanted, *others))
        self._same = {number for number in numbers if number is not None}
        self.has_others = store.shapes.has_more_than(scope, len(self._same))
        self._by_words = store.shapes.search(scope, similarity.keywords(self._wanted), len(set(self._wanted.split())))
        self._cosines: Cosines | None = None
        self._seen: set[int] = set()
        # The shapes of the next page, with the scores of their stems.
        self._waiting = dict.fromkeys(self._same, 1.0) | self._read_on()

    def compare(self, embedder: embeddings.MiniLM) -> None:
        likely = sorted(self._waiting, key=lambda number: -self._waiting[number])
        self._cosines = self._store.vectors.compare(embedder, self._scope, self._wanted, likely)
        nearest = [number for number in self._cosines.nearest(_BY_MEANING) if number not in self._waiting]
        with self._store.reading():
            for number, shape in self._store.shapes.terms(self._scope, nearest):
                self._waiting[number] = similarity.score(self._wanted, shape)

    def next_page(self) -> list[Ranked]:
        waiting, self._waiting = self._waiting or self._read_on(), {}
        self._seen.update(waiting)
        return [Ranked(self._score(number, by_stems), number) for number, by_stems in waiting.items()]

    def _read_on(self) -> dict[int, float]:
        unseen = (found for found in self._by_words if found[0] not in self._seen and found[0] not in self._same)
        return {number: similarity.score(self._wanted, shape) for number, shape in islice(unseen, _BY_WORDS)}

    def _score(self, number: int, by_stems: float) -> float:
        if number in self._same:
            return 1.0
        cosine = self._cosines.of(number) if self._cosines else None
        return min(by_stems if cosine is None else (by_stems + max(cosine, 0.0)) / 2, _NEARLY_ONE)
