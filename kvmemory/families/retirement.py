"""A family whose answer has failed a check answers only calls with a verifier, and proposes no write.

The mark is a label on the entries of its wording and on the newest of any other, so it goes with them.
"""

from ..domain.causes import Cause, Why
from ..domain.entry import Entry
from ..store import Store
from ..store.labels import label
from .plan import Plan
from .shelf import Shelf, may_fill
from .wording import certified_wording
from .worked import Opening, Worked

_RETIRED = label("retired")


def why_retired(shelf: Shelf, plan: Plan, opening: Opening) -> Cause | None:
    ids, labels = [worked.entry.id for worked in plan.all], shelf.store.labels
    if labels.among(_RETIRED, ids):
        return Why.FAMILY_RETIRED(Why.RECORDED(text="an answer failed its check"), family=plan.id)
    if labels.among(_failed(opening), ids):
        return Why.FAMILY_FAILED_INSTANCE(family=plan.id)
    for wording in {certified_wording(worked.entry) for worked in plan.all if worked.is_program}:
        if wording and (lifted := shelf.store.families.get(wording)) and lifted.retired:
            return Why.FAMILY_RETIRED(Why.RECORDED(text=lifted.retired), family=lifted.id)
    return None


def note_outcome(shelf: Shelf, opening: Opening, *, passed: bool) -> bool:
    """A fail retires the families of the task's wording, and a pass brings them back. False if there is none."""
    leads = _leads_for(shelf, opening)
    labels, marks = shelf.store.labels, (_RETIRED, _failed(opening))
    for lead in leads:
        if not passed:
            with shelf.store.writing(shelf.namespace):
                for entry_id in {lead.entry.id, *(row.id for row in shelf.likest(lead))}:
                    labels.add(entry_id, marks)
        for mark in marks if passed else ():
            for entry_id in labels.among(mark, [lead.entry.id, *(row.id for row in shelf.alike(lead))]):
                with shelf.store.writing(shelf.namespace):
                    labels.remove(entry_id, mark)
    return bool(leads)


def bears_retirement(store: Store, entry: Entry) -> bool:
    """For an archive."""
    return bool(store.labels.among(_RETIRED, [entry.id]))


def retire(store: Store, entry: Entry) -> None:
    store.labels.add(entry.id, [_RETIRED])


def has_failed(shelf: Shelf, opening: Opening) -> bool:
    return bool(shelf.store.labels.newest(_failed(opening), 1))


def _leads_for(shelf: Shelf, opening: Opening) -> list[Worked]:
    found = filter(None, map(shelf.worked, shelf.worded(opening)))
    leads = [lead for lead in found if lead.can_lead and lead.phrasing.splits(opening.task)]
    return [
        lead for lead in leads if any(may_fill(lead, split) for split in lead.phrasing.splits(opening.task))
    ] or leads


def _failed(opening: Opening) -> int:
    return label("failed", opening.context, opening.task)
