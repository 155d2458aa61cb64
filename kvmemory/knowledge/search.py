"""Finds entries and families for a person, by words or by an id. The indexes hold only hashes, so it reads the text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..domain.answer_ids import AnswerId
from ..domain.entry import Entry
from ..domain.family import Family
from ..store import Store
from .entries import find_entries
from .review_targets import find_answer

# One search reads no more entries than this.
MOST_READ = 20_000
_READ_AT_ONCE = 500


@dataclass(frozen=True, kw_only=True)
class Found:
    entries: list[Entry]
    # Where the next search starts, if older entries are left.
    more: int | None = None
    # For an answer's id: the family that gave it.
    family_id: str | None = None


def search_entries(store: Store, namespace: str, query: str, start: int, most: int) -> Found:
    """Those whose task, tool calls and solution have all its words, from the `start`th newest on. Withheld ones too."""
    query = query.strip()
    if answer_id := AnswerId.read(query):
        target = find_answer(store, namespace, answer_id)
        entries = [target.entry, *(entry for entry, family_id in target.stand_ins if not family_id)]
        entry_ids = list(dict.fromkeys(entry.id for entry in entries if entry))
        family_ids = [*(family_id for _, family_id in target.stand_ins), *(family.id for family in target.families)]
        return Found(entries=find_entries(store, namespace, entry_ids), family_id=next(filter(None, family_ids), None))
    if named := find_entries(store, namespace, [query]):
        return Found(entries=named)
    entry_ids, more = _scan(store, namespace, query.casefold().split(), start, most)
    return Found(entries=find_entries(store, namespace, entry_ids), more=more)


def search_families(families: Iterable[Family], query: str) -> list[Family]:
    """Those whose ids, wordings and plans have all its words."""
    words, found = query.casefold().split(), []
    for family in families:
        texts = [text for wording in family.wordings for text in (wording.task, *wording.steps)]
        if _has_all([*family.ids, *texts], words):
            found.append(family)
    return found


def _scan(store: Store, namespace: str, words: Sequence[str], start: int, most: int) -> tuple[list[str], int | None]:
    found: list[str] = []
    place, at_once = start, _READ_AT_ONCE if words else most + 1
    while batch := store.entries.searchable(namespace, place, at_once):
        for entry_id, texts in batch:
            is_match = _has_all(texts, words)
            if place >= start + MOST_READ or (is_match and len(found) == most):
                return found, place
            if is_match:
                found.append(entry_id)
            place += 1
    return found, None


def _has_all(texts: Iterable[str], words: Sequence[str]) -> bool:
    whole = "\n".join(texts).casefold()
    return all(word in whole for word in words)
