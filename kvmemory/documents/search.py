"""Finds the parts that a question is about. Only reads.

Rare words count most, and more so close together, or in a heading or the document's name. English words are stemmed,
and case and accents are ignored. Words such as "the" and "who" count only in capitals, or in a question that has no
others, and then only in headings.
"""

from collections.abc import Mapping
from itertools import pairwise

from ..domain.document import Document, Part, Passage
from ..stamps.document_files import has_changed
from ..store import Store
from ..store.documents import scope_of
from ..store.part_terms import OFTEN, TITLED
from ..text.terms import terms_of

_MOST_TERMS = 48
_QUESTION_CHARACTERS = 10_000
_CANDIDATES = 8
# A fact is stated within about this many terms.
_WINDOW = 12
# What a part earns of a term's weight. Together they make 1.
_SHARES = {"": 0.45, OFTEN: 0.08, TITLED: 0.17}
_CLOSE_SHARE, _ORDERED_SHARE = 0.25, 0.05


def find_passages(
    store: Store, namespace: str, question: str, most: int = 3, stamps: Mapping[str, str] | None = None
) -> list[Passage]:
    """The best first. A document that disagrees with `stamps`, or whose file has changed, is left out."""
    scope, index, found = scope_of(namespace), store.documents.index, []
    with store.reading():
        if not store.documents.any(namespace):
            return []
        question = question[-_QUESTION_CHARACTERS:]
        asked = terms_of(question) or terms_of(question, with_common=True)
        weights = dict([*index.weights(scope, set(asked)).items()][:_MOST_TERMS])
        if not weights:
            return []
        marked = index.weights(scope, (term + mark for term in weights for mark in (OFTEN, TITLED)))
        searched = {
            term + mark: weight * share
            for term, weight in weights.items()
            for mark, share in _SHARES.items()
            if not mark or term + mark in marked
        }
        # A term that no part has shows that the question is about something else.
        total = sum(weights.values()) + max(weights.values()) * min(len({*asked} - weights.keys()), _MOST_TERMS)
        for number in index.heaviest(scope, searched, most, max(_CANDIDATES, 4 * most)):
            if stored := store.documents.part(namespace, number):
                document, part, terms = stored
                agrees = all((stamps or {}).get(key, version) == version for key, version in document.stamp.items())
                if agrees and not has_changed(document):
                    found.append(_passage(document, part, _score(asked, weights, terms) / total))
    return sorted(found, key=lambda each: -each.score)[:most]


def _score(asked: list[str], weights: Mapping[str, float], terms: list[str]) -> float:
    """Up to the sum of the weights: for having the terms, marked, close together, and in the question's order."""
    present, hits = set(terms), [(at, term) for at, term in enumerate(terms) if term in weights]
    had = sum(weights[term] * share for term in weights for mark, share in _SHARES.items() if term + mark in present)
    close = 0.0
    for index, (start, _) in enumerate(hits):
        window = dict.fromkeys(term for at, term in hits[index : index + _WINDOW] if at - start < _WINDOW)
        close = max(close, sum(weights[term] for term in window))
    pairs = {(a, b) for (at, a), (to, b) in pairwise(hits) if to == at + 1} & set(pairwise(asked))
    ordered = sum(weights[term] for term in sorted({term for pair in pairs for term in pair}))
    return had + _CLOSE_SHARE * close + _ORDERED_SHARE * ordered


def _passage(document: Document, part: Part, score: float) -> Passage:
    return Passage(
        document.name,
        part.text.strip(),
        min(score, 1.0),
        part.line,
        part.heading,
        part.columns,
        part.id,
        document.stamp,
    )
