"""Files entries under labels, and finds those that a task's families are made of.

A wording is filed under its rarest word or pair of words, with a mask of all the others, so a search reads only the
wordings that may fit. An entry is also filed under each other wording that its task fits, since it may speak against
that one's plan. Families are not stored: they are worked out from these entries, and so go stale and are erased with
them. The labels are part of the stored format.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from weakref import WeakKeyDictionary

from xxhash import xxh3_64_intdigest

from ..domain.entry import Entry
from ..domain.stamp_keys import VERIFIER_KEY
from ..store import Store
from ..store.labels import MASK_BITS, Labelled, label
from ..text import sql
from ..text.code_blocks import json_in
from ..util.forks import renew_in_children
from .lifting import LEAST_INSTANCES
from .phrasing import MAX_TASK, Phrasing, features_of
from .slot_guards import could_be_name
from .syntax import kind_of
from .worked import Opening, Worked

# Of one wording and one solution.
_KEPT = 8
_MOST_WORDED = 128
_MOST_ALIKE = 12
_MOST_EARLIER = 32
_MOST_CHARACTERS = 20_000_000


class _Examined:
    """Entries that have been examined, by their id and the time of their certifying."""

    def __init__(self) -> None:
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self._lock = threading.Lock()
        self.clear()

    def clear(self) -> None:
        self.entries: dict[tuple[str, float], Worked | None] = {}
        self._characters = 0

    def add(self, entry: Entry, worked: Worked | None) -> None:
        results = [call.result or "" for call in worked.trace.calls] if worked else []
        texts = [entry.solution, entry.system or "", str(entry.tools), str(entry.messages), *results]
        with self._lock:
            self._characters += 5_000 + sum(map(len, texts))
            if self._characters > _MOST_CHARACTERS:
                self.clear()
            self.entries[entry.id, entry.certified_at] = worked


_examined: WeakKeyDictionary[Store, _Examined] = WeakKeyDictionary()


def drop_examined(store: Store) -> None:
    """So that no text of an erased entry stays in RAM."""
    _examined.pop(store, None)


class Shelf:
    def __init__(self, store: Store, namespace: str) -> None:
        self.store = store
        self.namespace = namespace
        if (examined := _examined.get(store)) is None:
            examined = _examined[store] = _Examined()
            store.after_erasures(examined.clear)
        self._examined = examined

    def worded(self, opening: Opening) -> list[Labelled]:
        """Those whose wording the task may have, the newest first. Too many count as none."""
        if len(opening.task) > MAX_TASK:
            return []
        hashes = _hashes(opening.context, features_of(opening.task))
        rows = self.store.labels.within(hashes, _mask(hashes), _MOST_WORDED + 1)
        return sorted(set(rows), key=lambda row: -row.certified_at) if len(rows) <= _MOST_WORDED else []

    def alike(self, worked: Worked) -> list[Labelled]:
        """Those with its constants, and then any with its outline."""
        hashes = label("likeness", worked.likeness), label("outline", worked.outline)
        return list(dict.fromkeys(row for one in hashes for row in self.store.labels.newest(one, _MOST_ALIKE)))

    def likest(self, worked: Worked) -> list[Labelled]:
        """Just enough for a family."""
        return self.store.labels.newest(label("likeness", worked.likeness), LEAST_INSTANCES)

    def with_calls(self, opening: Opening) -> list[Labelled]:
        """Those of this very task, the newest first."""
        rows = self.store.labels.newest(label("task", opening.context, opening.task), _KEPT)
        return sorted(rows, key=lambda row: -row.certified_at)

    def was_certified(self, context: str, place: str, value: str) -> bool:
        return any(not row.withheld for row in self.store.labels.newest(label("value", context, place, value), _KEPT))

    def worked(self, row: Labelled) -> Worked | None:
        try:
            return self._examined.entries[row.id, row.certified_at]
        except KeyError:
            entry = self.store.entries.get(self.namespace, row.id)
        worked = Worked.of(entry) if entry else None
        if entry:
            self._examined.add(entry, worked)
        return worked

    def file(self, entry: Entry) -> None:
        """Inside the transaction that stores it."""
        labels = self.store.labels
        if entry.trace.get("calls") and (opening := Opening.of(entry.request)):
            labels.add(entry.id, [label("task", opening.context, opening.task)])
        if not _may_matter(entry) or (worked := Worked.of(entry)) is None or worked.is_detour:
            return
        others = list(filter(None, map(self.worked, self.worded(worked.opening))))
        for phrasing in {other.phrasing: other for other in others if _may_be_instance(worked, other)}:
            self._file_under(phrasing, worked)
        if not worked.can_lead:
            return
        self._file_under(worked.phrasing, worked)
        if all(other.phrasing != worked.phrasing for other in others):
            for earlier in self._earlier(worked):
                self._file_under(worked.phrasing, earlier)
        sites = [worked.site(key) for key, why in worked.why.items() if why.said]
        values = [label("value", worked.opening.context, site.place, site.value) for site in sites]
        labels.add(entry.id, [label("outline", worked.outline), label("likeness", worked.likeness), *values])

    def _file_under(self, phrasing: Phrasing, worked: Worked) -> None:
        labels, context = self.store.labels, worked.opening.context
        hashes = _hashes(context, phrasing.features)
        mask, counts = _mask(hashes), labels.counts(hashes)
        group = label("wording", phrasing.pieces, worked.likeness)
        labels.remove_masked(worked.entry.id, mask)
        labels.add(worked.entry.id, [min(hashes, key=lambda one: counts.get(one, 0))], mask)
        labels.add(worked.entry.id, [group])
        for old in labels.newest(group, 2 * _KEPT)[_KEPT:]:
            labels.remove(old.id, group)
            labels.remove_masked(old.id, mask)

    def _earlier(self, worked: Worked) -> Iterator[Worked]:
        """Entries in a wording that is new. They had other steps, or they would have given it."""
        entry, store = worked.entry, self.store
        if not entry.trace.get("calls"):
            return
        for outline in store.entries.similar(entry.request, _MOST_EARLIER, _KEPT):
            other = self.worked(Labelled(outline.id, outline.certified_at, outline.withheld))
            if other and other.entry.id != entry.id and _may_be_instance(other, worked):
                yield other


def _may_matter(entry: Entry) -> bool:
    """Prose makes no family, but where there are tools it shows that a task may need no call."""
    is_program = f"{VERIFIER_KEY}program" in entry.verifier_stamps
    return bool(entry.tools or is_program or json_in(entry.solution) is not None or sql.query_in(entry.solution))


def _may_be_instance(worked: Worked, lead: Worked) -> bool:
    """As far as can be told without the user's database."""
    if worked.opening.context != lead.opening.context or not lead.can_lead:
        return False
    return any(may_fill(lead, split) for split in lead.phrasing.splits(worked.opening.task))


def may_fill(lead: Worked, split: Sequence[str]) -> bool:
    """False where a slot has only swallowed a part of the sentence."""
    return all(
        lead.phrasing.quote(slot) or kind_of(said) != "text" or could_be_name(said, [certified.lower()])
        for slot, (said, certified) in enumerate(zip(split, lead.said, strict=True))
    )


def _hashes(context: str, features: Iterable[str]) -> list[int]:
    return [xxh3_64_intdigest(f"{context}{feature}".encode()) >> 1 for feature in dict.fromkeys(features)]


def _mask(hashes: Iterable[int]) -> int:
    return sum({1 << one % MASK_BITS for one in hashes})
