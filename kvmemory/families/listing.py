"""Describes the families of a namespace. Runs nothing."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..databases import DatabaseError
from ..domain.causes import Why
from ..domain.entry import Approval, Entry
from ..domain.family import Evidence, Family, Wording
from ..domain.template import slot_name
from ..stamps.freshness import Freshness
from ..store import Store
from ..store.labels import Labelled
from .approval import Rulings
from .choosing import Usable, is_sound
from .description import guards_of, slots_of, steps_of, terms_of
from .guards import Guards
from .keeper import Keeper
from .lifting import Case
from .plan import Member, Plan
from .retirement import why_retired
from .shelf import Shelf
from .wording import certified_instance, certified_wording
from .worked import Worked


def list_families(store: Store, namespace: str, approvers: int = 1, *, resting_on: Entry | None = None) -> list[Family]:
    """Those that are worked out from their entries, and then the stored ones. A rewording joins its stored one.

    With `resting_on`, only those of which that entry is an instance. They are found without reading the rest.
    """
    shelf = Shelf(store, namespace)
    numeric = dict.fromkeys(store.families.wordings(namespace))
    instance = Worked.of(resting_on) if resting_on else None
    rows = _near(shelf, instance) if resting_on else store.labels.with_masks(namespace)
    own_wording = resting_on and certified_wording(resting_on)
    stored = _stored(store, namespace, [wording for wording in numeric if not resting_on or wording == own_wording])
    by_entry = {evidence.entry_id: family for family in stored for evidence in family.evidence}
    found: dict[str, Family] = {}
    for plan in _plans(shelf, rows):
        if certified_wording(plan.lead.entry) in numeric or not is_sound(store, plan):
            continue
        family = next((by_entry[worked.entry.id] for worked in plan.all if worked.entry.id in by_entry), None)
        reason = str(Why.GUARD_OTHER_STEPS(entry=plan.rival.entry.id)) if plan.rival else ""
        described = list(slots_of(plan)), list(steps_of(plan)), list(guards_of(plan))
        wording = Wording(plan.wording, *described, reason, terms_of(plan))
        family = family or found.setdefault(plan.id, _family(shelf, plan, wording))
        if all(known.task != wording.task for known in family.wordings):
            family.wordings.append(wording)
        listed = {evidence.entry_id for evidence in family.evidence}
        family.evidence.extend(
            _of_member(plan, member) for member in plan.members if member.worked.entry.id not in listed
        )
    families = list(found.values())
    if resting_on and instance:
        families = [
            family
            for family in families
            if resting_on.id in family.entry_ids
            or any(instance.likeness.startswith(wording.terms.likeness) for wording in family.wordings)
        ]
    return [_as_decided(store, namespace, family, approvers) for family in [*families, *stored]]


def _near(shelf: Shelf, worked: Worked | None) -> list[Labelled]:
    return [*shelf.worded(worked.opening), *shelf.alike(worked)] if worked else []


def _as_decided(store: Store, namespace: str, family: Family, approvers: int) -> Family:
    rulings = {family_id: Rulings(store, namespace, family_id, family.entry_ids) for family_id in family.ids}
    if any(ruled.is_rejected for ruled in rulings.values()):
        return replace(family, status="withheld", reason=str(Why.REJECTED()))
    wordings = []
    approvals: dict[str, Approval] = {}
    for wording in family.wordings:
        ruled = rulings[wording.terms.family]
        approvals |= {one.person: Approval(one.by, one.decided_at) for one in ruled.covering(wording.terms)}
        wordings.append(replace(wording, is_approved=not ruled.why_unapproved(wording.terms, approvers)))
    return replace(family, wordings=wordings, approvals=list(approvals.values()))


def _plans(shelf: Shelf, rows: Iterable[Labelled]) -> Iterator[Plan]:
    """The grown one of each wording."""
    usable = Usable(shelf, Freshness.of(shelf.store, shelf.namespace), {})
    covered: set[str] = set()
    for row in rows:
        for lead in usable.fresh([row] * (row.id not in covered)):
            if lead.can_lead and len(alike := usable.fresh(shelf.alike(lead))) > 1:
                try:
                    plan = Plan.of(lead, usable.fresh(shelf.worded(lead.opening)), alike, usable.resembles)
                except DatabaseError:
                    continue
                covered.update(worked.entry.id for worked in plan.own)
                yield from [plan] * plan.is_grown


def _family(shelf: Shelf, plan: Plan, wording: Wording) -> Family:
    retired = why_retired(shelf, plan, plan.lead.opening)
    return Family(
        id=plan.id,
        task=wording.task,
        program="\n".join(wording.steps),
        system=plan.lead.entry.system,
        guards=[*wording.slots, *wording.guards],
        evidence=[],
        stamps={key: version for worked in plan.all for key, version in worked.lasting.stamps.items()},
        status="retired" if retired else "fresh",
        reason=str(retired.because or retired) if retired else "",
    )


def _of_member(plan: Plan, member: Member) -> Evidence:
    entry = member.worked.entry
    said = [member.said(keys[0], slot) for slot, keys in plan.slots.items() if plan.fixed[slot] is None]
    return Evidence(entry.id, entry.task, said, entry.output or member.worked.last_message)


def _stored(store: Store, namespace: str, wordings: Iterable[str]) -> list[Family]:
    found, freshness = [], Freshness.of(store, namespace)
    for wording in wordings:
        now = Keeper(store, namespace, wording, freshness).standing()
        entries = [case.entry for case in now.evidence]
        if now.lifted is None or not entries or (first := certified_instance(entries[0])) is None:
            continue
        guards = now.guards
        names = [slot_name(at) if at in guards.varied else number.text for at, number in enumerate(first.numbers)]
        task = "".join(piece + name for piece, name in zip(first.pieces, [*names, ""], strict=True))
        program, described = str(now.lifted.templates[0]), list(guards.described())
        found.append(
            Family(
                id=now.lifted.id,
                task=task,
                program=program,
                system=entries[0].system,
                guards=described,
                evidence=[_evidence(case, guards) for case in now.evidence],
                stamps=now.stamps,
                status="retired" if now.lifted.retired else "withheld" if now.withheld else "fresh",
                reason=now.lifted.retired or str(now.withheld or ""),
                wordings=[Wording(task, [], [program], described, "", guards.terms(now.lifted.id))],
            )
        )
    return found


def _evidence(case: Case, guards: Guards) -> Evidence:
    entry = case.entry
    return Evidence(
        entry.id, entry.task, [case.numbers[position].text for position in guards.varied], entry.output or ""
    )
