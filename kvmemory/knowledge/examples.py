"""Finds the solutions of similar tasks, to show to a model. Only reads.

No two have the same method, unless a retriever has places to fill. Among tasks that differ only in their values,
supplied solutions come first, and then the newest. Of one task's entries, only the eight that were certified last are
examples, so that old answers slow no search.
"""

from dataclasses import dataclass

from ..domain.causes import Cause, Why
from ..domain.entry import Entry
from ..domain.messages import calls_in
from ..domain.methods import method_of
from ..domain.request import Request
from ..domain.results import Example
from ..families.varying_text import shows_varying
from ..stamps.freshness import Findings, Freshness
from ..store import Store
from ..store.entries import Outline
from ..text.sensitive import secret_in
from .harmful_examples import Candidate, does_harm
from .ranking import Ranked, Ranking
from .stale_examples import calls_only

MOST_EXAMPLES = 3

# A search passes over this many stale entries at most: of one shape and source, and in all.
_OF_A_SHAPE = 1_000
_PASSED_OVER = 2_500
# Of so many of those, it reads whether their calls still hold.
_STALE_READ = 200
# It passes over this many entries whose methods it has already: of one shape, and in all.
_REPEATS_OF_A_SHAPE = 8
_REPEATS = 200
# Beside a far better example, another is not worth its tokens.
_SHARE_OF_BEST = 0.4


@dataclass(frozen=True, kw_only=True)
class Examples:
    # The best first.
    found: list[Example]
    # Those that would be among them, had they not done worse than none.
    rested: list[Candidate]
    # Why none was found.
    lack: Cause | None


def find_examples(
    store: Store,
    request: Request,
    freshness: Freshness,
    most: int = MOST_EXAMPLES,
    *,
    any_tools: bool = False,
    fills_up: bool = False,
    may_embed: bool = True,
) -> Examples:
    """With `any_tools`, an entry's tools and response format need not be the request's.

    With `fills_up`, places that no other method takes go to repeats of one.
    """
    scopes = store.shapes.scopes(request, any_tools=any_tools)
    ranking = Ranking(store, scopes, request.task, may_embed=may_embed)
    search = _Search(store, request, freshness, most, ranking, most_spare=most if fills_up else 0)
    with store.reading():
        search.run()
    best = sorted([*search.found, *search.spare][:most], key=lambda example: -example.score)
    return Examples(found=best, rested=search.rested, lack=None if best else search.lack())


def fresh_example(store: Store, namespace: str, candidate: Candidate, freshness: Freshness | None) -> Example | None:
    """One that was found earlier, if it may still be shown. Without `freshness`, its stamps are not looked at."""
    with store.reading():
        entry = store.entries.get(namespace, candidate.id)
        if entry is None or (freshness is None and (entry.mark.failed_by is not None or entry.mark.other)):
            return None
        if not candidate.calls_only and not (freshness and freshness.why_withheld(entry)):
            return _whole(entry, candidate.score)
        return None if freshness and freshness.why_withheld(entry.lasting) else calls_only(entry, candidate.score)


def can_be_example(entry: Entry) -> bool:
    """A follow-up, such as "Yes, please", shows nothing without the turns before it."""
    is_follow_up = sum(message["role"] == "user" for message in entry.messages) != 1
    has_rejected_calls = entry.is_correction and calls_in(entry.turns)
    return not is_follow_up and not has_rejected_calls and not secret_in(entry.turns)


class _Search:
    def __init__(
        self, store: Store, request: Request, freshness: Freshness, most: int, ranking: Ranking, most_spare: int
    ) -> None:
        self._store = store
        self._request = request
        self._freshness = freshness
        self._most = most
        self._most_spare = most_spare
        self._ranking = ranking
        self._findings: Findings = {}
        self._methods: set[str] = set()
        self._passed_over = 0
        self._stale_read = 0
        self._repeats = 0
        self._best_below = 0.0
        self.found: list[Example] = []
        self.spare: list[Example] = []
        self.rested: list[Candidate] = []

    def run(self) -> None:
        for page in self._ranking.pages():
            passed_over = self._passed_over
            is_all_similar = self._take_page(page)
            # Stale entries must not crowd out a fresh one, and a retriever may want more than a page has.
            wants_more = self._passed_over > passed_over or (is_all_similar and self._most > MOST_EXAMPLES)
            if self._is_over() or not wants_more:
                return

    def lack(self) -> Cause:
        if self.rested:
            return Why.EXAMPLE_HARMFUL(entry=self.rested[0].id)
        if self._passed_over:
            return Why.EXAMPLES_UNUSABLE()
        if self._best_below:
            return Why.NOT_SIMILAR_ENOUGH(score=self._best_below, threshold=self._ranking.threshold)
        return Why.NO_SIMILAR_ENTRY()

    def _is_over(self) -> bool:
        return len(self.found) == self._most or self._passed_over >= _PASSED_OVER or self._repeats >= _REPEATS

    def _take_page(self, page: list[Ranked]) -> bool:
        """Whether it got to the end."""
        for ranked in page:
            least = _SHARE_OF_BEST * self.found[0].score if self.found else 0.0
            if ranked.score < max(self._ranking.threshold, least) or self._is_over():
                self._best_below = max(self._best_below, ranked.score)
                return False
            self._take(ranked)
        return True

    def _take(self, ranked: Ranked) -> None:
        repeats_before = self._repeats
        for outline in self._store.entries.with_shape(ranked.shape, max(_OF_A_SHAPE, self._most)):
            entry = self._worth_reading(outline)
            example = self._shown(entry, ranked.score) if entry else None
            if entry is None or example is None:
                self._passed_over += 1
            elif (method := method_of(entry)) in self._methods and len(self.spare) == self._most_spare:
                self._repeats += 1
            elif entry.failures and does_harm(self._store, entry.id, ranked.score):
                self.rested.append(Candidate.of(example))
                self._passed_over += 1
            elif method in self._methods:
                self.spare.append(example)
            else:
                self._methods.add(method)
                self.found.append(example)
            if self._repeats - repeats_before == _REPEATS_OF_A_SHAPE or self._is_over():
                return

    def _worth_reading(self, outline: Outline) -> Entry | None:
        if outline.withheld or outline.earlier:
            return None
        if not self._agrees(outline) or self._freshness.why_stale(outline.stamps, outline.expires_at):
            self._stale_read += 1
            if self._stale_read > _STALE_READ:
                return None
        return self._store.entries.get(self._request.namespace, outline.id)

    def _shown(self, entry: Entry, score: float) -> Example | None:
        if not can_be_example(entry) or shows_varying(self._request, entry):
            return None
        if self._agrees(entry) and not self._freshness.why_withheld(entry, self._findings):
            return _whole(entry, score)
        lasting = entry.lasting
        # The findings are about whole entries, so this one is judged without them.
        if lasting is entry or not self._agrees(lasting) or self._freshness.why_withheld(lasting):
            return None
        example = calls_only(entry, score)
        return example if example and not secret_in(example.turns) else None

    def _agrees(self, entry: Entry | Outline) -> bool:
        return all(entry.stamps.get(key, version) == version for key, version in self._request.stamps.items())


def _whole(entry: Entry, score: float) -> Example:
    return Example(id=entry.id, task=entry.task, solution=entry.solution, score=score, turns=entry.turns)
