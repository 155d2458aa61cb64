"""Describes the families of a namespace. Runs nothing."""

from collections.abc import Iterator

from ..databases import DatabaseError
from ..domain.causes import Why
from ..domain.family import Evidence, Family, Wording
from ..domain.template import slot_name
from ..stamps.freshness import Freshness
from ..store import Store
from .choosing import Usable, is_sound
from .description import guards_of, slots_of, steps_of
from .guards import Guards
from .keeper import Keeper
from .lifting import Case
from .plan import Member, Plan
from .retirement import why_retired
from .shelf import Shelf
from .wording import certified_instance, certified_wording


def list_families(store: Store, namespace: str) -> list[Family]:
    """Those that are worked out from their entries, and then the stored ones. A rewording joins its stored one."""
    stored = _stored(store, namespace)
    by_entry = {evidence.entry_id: family for family in stored for evidence in family.evidence}
    numeric = set(store.families.wordings(namespace))
    found: dict[str, Family] = {}
    shelf = Shelf(store, namespace)
    for plan in _plans(shelf):
        if certified_wording(plan.lead.entry) in numeric or not is_sound(store, plan):
            continue
        family = next((by_entry[worked.entry.id] for worked in plan.all if worked.entry.id in by_entry), None)
        reason = str(Why.GUARD_OTHER_STEPS(entry=plan.rival.entry.id)) if plan.rival else ""
        wording = Wording(plan.wording, list(slots_of(plan)), list(steps_of(plan)), list(guards_of(plan)), reason)
        family = family or found.setdefault(plan.id, _family(shelf, plan, wording))
        if all(known.task != wording.task for known in family.wordings):
            family.wordings.append(wording)
        listed = {evidence.entry_id for evidence in family.evidence}
        family.evidence.extend(
            _of_member(plan, member) for member in plan.members if member.worked.entry.id not in listed
        )
    return [*found.values(), *stored]


def _plans(shelf: Shelf) -> Iterator[Plan]:
    """The grown one of each wording."""
    usable = Usable(shelf, Freshness.of(shelf.store, shelf.namespace), {})
    covered: set[str] = set()
    for row in shelf.store.labels.with_masks(shelf.namespace):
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


def _stored(store: Store, namespace: str) -> list[Family]:
    found, freshness = [], Freshness.of(store, namespace)
    for wording in store.families.wordings(namespace):
        now = Keeper(store, namespace, wording, freshness).standing()
        entries = [case.entry for case in now.evidence]
        if now.lifted is None or not entries or (first := certified_instance(entries[0])) is None:
            continue
        guards = Guards([case.numbers for case in now.evidence])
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
                wordings=[Wording(task, [], [program], described)],
            )
        )
    return found


def _evidence(case: Case, guards: Guards) -> Evidence:
    entry = case.entry
    return Evidence(
        entry.id, entry.task, [case.numbers[position].text for position in guards.varied], entry.output or ""
    )
