"""A family whose answer has failed a check answers only calls with a verifier, and proposes no write.

The mark is a label on the entries of its wording, so it goes with them.
"""

from ..domain.causes import Cause, Why
from ..store.labels import label
from .plan import Plan
from .shelf import Shelf
from .wording import certified_wording
from .worked import Opening, Worked

_MOST_MARKED = 256


def why_retired(shelf: Shelf, plan: Plan, opening: Opening) -> Cause | None:
    ids = {worked.entry.id for worked in plan.all}
    if ids & _marked(shelf, _retired(plan.lead)):
        return Why.FAMILY_RETIRED(Why.RECORDED(text="an answer failed its check"), family=plan.id)
    if ids & _marked(shelf, _failed(opening)):
        return Why.FAMILY_FAILED_INSTANCE(family=plan.id)
    for wording in {certified_wording(worked.entry) for worked in plan.all if worked.is_program}:
        if wording and (lifted := shelf.store.families.get(wording)) and lifted.retired:
            return Why.FAMILY_RETIRED(Why.RECORDED(text=lifted.retired), family=lifted.id)
    return None


def note_outcome(shelf: Shelf, opening: Opening, *, passed: bool) -> bool:
    """A fail retires the families of the task's wording, and a pass brings them back. False if there is none."""
    labels = shelf.store.labels
    with shelf.store.writing():
        leads = leads_for(shelf, opening)
        for lead in leads:
            marks = _retired(lead), _failed(opening)
            if not passed:
                labels.add(lead.entry.id, marks)
                continue
            family = {lead.entry.id, *(row.id for row in shelf.alike(lead))}
            for mark in marks:
                for entry_id in family & _marked(shelf, mark):
                    labels.remove(entry_id, mark)
    return bool(leads)


def has_failed(shelf: Shelf, opening: Opening) -> bool:
    return bool(_marked(shelf, _failed(opening)))


def leads_for(shelf: Shelf, opening: Opening) -> list[Worked]:
    found = filter(None, map(shelf.worked, shelf.worded(opening)))
    return [worked for worked in found if worked.can_lead and worked.phrasing.splits(opening.task)]


def _marked(shelf: Shelf, mark: int) -> set[str]:
    return {row.id for row in shelf.store.labels.newest(mark, _MOST_MARKED)}


def _retired(worked: Worked) -> int:
    return label("retired", worked.outline)


def _failed(opening: Opening) -> int:
    return label("failed", opening.context, opening.task)
