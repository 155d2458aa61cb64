"""Describes the families of a namespace. Runs nothing."""

from ..domain.family import Evidence, Family
from ..domain.template import slot_name
from ..stamps.freshness import Freshness
from ..store import Store
from .guards import Guards
from .keeper import Keeper
from .lifting import Case
from .wording import certified_instance


def list_families(store: Store, namespace: str) -> list[Family]:
    found, freshness = [], Freshness.of(store, namespace)
    for wording in store.families.wordings(namespace):
        now = Keeper(store, namespace, wording, freshness).standing()
        entries = [case.entry for case in now.evidence]
        if now.lifted is None or not entries or (first := certified_instance(entries[0])) is None:
            continue
        guards = Guards([case.numbers for case in now.evidence])
        names = [slot_name(at) if at in guards.varied else number.text for at, number in enumerate(first.numbers)]
        found.append(
            Family(
                id=now.lifted.id,
                task="".join(piece + name for piece, name in zip(first.pieces, [*names, ""], strict=True)),
                program=str(now.lifted.templates[0]),
                system=entries[0].system,
                guards=list(guards.described()),
                evidence=[_evidence(case, guards) for case in now.evidence],
                stamps=now.stamps,
                status="retired" if now.lifted.retired else "withheld" if now.withheld else "fresh",
                reason=now.lifted.retired or str(now.withheld or ""),
            )
        )
    return found


def _evidence(case: Case, guards: Guards) -> Evidence:
    entry = case.entry
    return Evidence(
        entry.id, entry.task, [case.numbers[position].text for position in guards.varied], entry.output or ""
    )
