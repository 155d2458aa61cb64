"""Keeps a wording's family true to its certified entries. Programs run outside the store's lock."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..domain.causes import Cause, Why
from ..domain.entry import Entry
from ..domain.family import StoredFamily
from ..sandbox import Limits
from ..stamps.freshness import Findings, Freshness
from ..store import Store
from ..store.entries import Outline
from ..text import code_blocks
from .guards import Guards
from .lifting import LEAST_INSTANCES, Case, NoFamily, lift, reproduces
from .wording import certified_instance

MAX_INSTANCES = 1_000
# Each is read for every answer. Beyond these, an entry is checked, but joins only if it widens the guards.
_ENOUGH_EVIDENCE = 50
# A wording that has more entries, and no family, is tried again only each time that they have grown by a quarter.
_ALWAYS_TRIED = 16
_REFUTED = "a later entry has another output than it gives"


@dataclass(frozen=True)
class Standing:
    """A wording's family and entries at one moment."""

    lifted: StoredFamily | None
    evidence: list[Case]
    # Why the evidence is withheld.
    withheld: Cause | None
    # Fresh entries that the family has not been checked against.
    unseen: list[Case]

    @property
    def guards(self) -> Guards:
        return Guards([case.numbers for case in self.evidence])

    @property
    def stamps(self) -> dict[str, str]:
        return {key: version for case in self.evidence for key, version in case.entry.stamps.items()}


class Keeper:
    def __init__(
        self, store: Store, namespace: str, wording: str, freshness: Freshness, *, is_checked: bool = False
    ) -> None:
        """Where the answer `is_checked` anew, entries count that lack only a new pass, as nobody has their keys now."""
        self._store, self._namespace, self._wording, self._freshness = store, namespace, wording, freshness
        self._is_checked = is_checked

    def standing(self) -> Standing:
        store = self._store
        with store.reading():
            lifted = store.families.get(self._wording)
            evidence: list[Case] = []
            withheld = None
            findings: Findings = {}
            for entry_id in lifted.evidence if lifted else ():
                case = self._case(entry_id)
                cause = self._why_withheld(case.entry, findings) if case else Why.DAMAGED()
                if cause and not withheld:
                    withheld = Why.EVIDENCE_WITHHELD(cause, entry=entry_id)
                if case:
                    evidence.append(case)
            unseen = store.entries.instances(self._wording, MAX_INSTANCES, only_unseen=True)
            return Standing(lifted, evidence, withheld, self._fresh(self._unstale(unseen)))

    def update(self, now: Standing, limits: Limits) -> Cause | None:
        """Checks the family against the unseen entries, and looks for a new one if need be. Says what came of it."""
        # What is known of a family, its retirement too, lapses with its entries.
        lifted = None if now.withheld else now.lifted
        if lifted and not lifted.is_refuted and reproduces(lifted.templates, now.unseen, limits):
            for case in now.unseen:
                lifted = lifted.after_passing(case.numbers) if lifted.has_failed(case.numbers) else lifted
            evidence = lifted.evidence if lifted.retired else _evidence(now.evidence, now.unseen)
            is_kept = self._commit(now, replace(lifted, evidence=evidence), now.unseen, is_new=False)
            return Why.FAMILY_CONFIRMED(family=lifted.id) if is_kept and not lifted.retired else None
        with self._store.reading():
            outlines = self._unstale(self._store.entries.instances(self._wording, MAX_INSTANCES))
            was_in_vain = lifted.is_refuted if lifted else not self._store.families.has_had_one(self._wording)
            if was_in_vain and len(outlines) > max(_ALWAYS_TRIED, 5 * len(now.unseen)):
                return None
            cases = self._fresh(outlines)
        is_enough = len({tuple(number.value for number in case.numbers) for case in cases}) >= LEAST_INSTANCES
        return self._find(now, lifted, cases, limits) if is_enough else None

    def _find(self, now: Standing, refuted: StoredFamily | None, cases: Sequence[Case], limits: Limits) -> Cause | None:
        """A refuted family that nothing replaces is kept as retired, since the entry that refuted it may expire."""
        try:
            source, templates = lift(cases, limits)
            if refuted and refuted.retired and templates[0] == refuted.templates[0]:
                raise NoFamily(Why.PROGRAM_RETIRED())
        except NoFamily as failure:
            if refuted:
                refuted = replace(refuted, retired=refuted.retired or _REFUTED, is_refuted=True)
            self._commit(now, refuted, cases, is_new=not refuted)
            return Why.NO_FAMILY(failure.cause)
        is_fenced = any(block.label != "whole" for block in code_blocks.blocks(source.entry.solution) or ())
        found = StoredFamily(tuple(templates), _evidence([source], cases[::-1]), is_fenced)
        return Why.FAMILY_FOUND(family=found.id) if self._commit(now, found, cases, is_new=True) else None

    def _commit(self, now: Standing, lifted: StoredFamily | None, seen: Sequence[Case], is_new: bool) -> bool:
        """False if another process came first. What is then still unseen is left for the next call."""
        families = self._store.families
        with self._store.writing(self._namespace):
            if families.get(self._wording) != now.lifted or not all(families.is_current(case.entry) for case in seen):
                return False
            if is_new:
                families.drop(self._wording)
            families.mark_seen([case.entry.id for case in seen])
            if lifted:
                families.put(self._namespace, self._wording, lifted)
        return True

    def _unstale(self, outlines: Iterable[Outline]) -> list[Outline]:
        why_stale = self._freshness.why_stale
        return [
            outline
            for outline in outlines
            if not outline.withheld and not why_stale(outline.stamps, outline.expires_at)
        ]

    def _fresh(self, unstale: Iterable[Outline]) -> list[Case]:
        findings: Findings = {}
        cases = filter(None, (self._case(outline.id) for outline in unstale))
        return [case for case in cases if not self._why_withheld(case.entry, findings)]

    def _why_withheld(self, entry: Entry, findings: Findings) -> Cause | None:
        cause = self._freshness.why_withheld(entry, findings)
        is_excused = cause and self._is_checked and self._freshness.awaits_verifier(entry)
        return None if is_excused else cause

    def _case(self, entry_id: str) -> Case | None:
        entry = self._store.entries.get(self._namespace, entry_id)
        instance = certified_instance(entry) if entry else None
        return Case(entry, instance.numbers) if entry and instance and instance.wording == self._wording else None


def adopt(store: Store, namespace: str, lifted: StoredFamily) -> None:
    """From an archive, on the sender's word. A family that is here stays, but a retirement carries over."""
    entries = (store.entries.get(namespace, entry_id) for entry_id in lifted.evidence)
    instances = [certified_instance(entry) if entry else None for entry in entries]
    first = instances[0] if instances else None
    if first is None or any(instance is None or instance.wording != first.wording for instance in instances):
        return
    positions = {position for template in lifted.templates for position in template.positions}
    if not positions or not positions <= set(range(len(first.numbers))):
        return
    if store.families.get(first.wording) is None:
        store.families.drop(first.wording)
        store.families.put(namespace, first.wording, lifted)
        store.families.mark_seen(lifted.evidence)
    else:
        retire_alike(store, namespace, first.wording, lifted)


def retire_alike(store: Store, namespace: str, wording: str, other: StoredFamily) -> None:
    """The wording's family, if another store has retired the same program."""
    own = store.families.get(wording)
    if own and other.retired and own.templates == other.templates:
        failed, is_refuted = tuple(dict.fromkeys(own.failed + other.failed)), own.is_refuted or other.is_refuted
        store.families.put(
            namespace, wording, replace(own, retired=other.retired, failed=failed, is_refuted=is_refuted)
        )


def _evidence(known: Sequence[Case], new: Sequence[Case]) -> tuple[str, ...]:
    chosen, guards = {case.entry.id: case.numbers for case in known}, None
    for case in new:
        if len(chosen) >= _ENOUGH_EVIDENCE:
            guards = guards or Guards(list(chosen.values()))
            if not guards.refusal(case.numbers):
                continue
        chosen[case.entry.id], guards = case.numbers, None
    return tuple(chosen)
