"""What people have decided about a family: whether it may answer with no verifier, or may not answer at all.

A rejection is also a label on the family's entries, since its id changes when a constant becomes a slot.
"""

from collections.abc import Callable, Collection, Iterable, Sequence

from ..domain.causes import Cause, Why
from ..domain.family import Terms
from ..domain.request import Request
from ..domain.sameness import subject
from ..store import Store
from ..store.decisions import Decision
from ..store.labels import label

_REJECTED = label("rejected")


class Rulings:
    def __init__(self, store: Store, namespace: str, family_id: str, evidence: Collection[str]) -> None:
        self._store = store
        self._id = family_id
        with store.reading():
            self._decisions = store.decisions.about(namespace, family_id)
            is_marked = bool(store.labels.among(_REJECTED, evidence))
        self.is_rejected = is_marked or any(decision.kind == "rejected" for decision in self._decisions)

    def why_barred(self, request: Request, text: str | None) -> Cause | None:
        """Whatever a verifier says. Without the `text` of a whole answer, it might repeat any that was rejected."""
        if self.is_rejected:
            return Why.FAMILY_WITHHELD(Why.REJECTED(), family=self._id)
        rejected = self._store.decisions.rejections(request)
        if rejected and (text is None or subject(request, text) in rejected):
            return Why.FAMILY_REFUSES(Why.TASK_REJECTED(), family=self._id)
        return None

    def why_unapproved(self, terms: Terms | Callable[[], Terms], approvers: int) -> Cause | None:
        """Terms take time to work out, so they may be given as a function."""
        approvals = self._approvals
        needed = max([approvers, *(approval.approvers for approval in approvals)])
        if len({approval.person for approval in approvals}) < needed:
            return Why.FAMILY_NEEDS_VERIFIER(family=self._id)
        terms = terms() if callable(terms) else terms
        if len(self.covering(terms)) >= needed:
            return None
        is_seen = any(seen.wording == terms.wording for approval in approvals for seen in approval.terms)
        return (Why.WORDING_UNAPPROVED if terms.has_side_effects and not is_seen else Why.APPROVAL_LAPSED)(
            family=self._id
        )

    def covering(self, terms: Terms) -> list[Decision]:
        return [approval for approval in self._approvals if _covers(approval.terms, terms)]

    @property
    def _approvals(self) -> list[Decision]:
        return [] if self.is_rejected else [decision for decision in self._decisions if decision.kind == "approved"]


def mark_rejected(store: Store, entry_ids: Iterable[str], is_rejected: bool = True) -> None:
    for entry_id in entry_ids:
        if is_rejected:
            store.labels.add(entry_id, [_REJECTED])
        else:
            store.labels.remove(entry_id, _REJECTED)


def bears_rejection(store: Store, entry_id: str) -> bool:
    """For an archive."""
    return bool(store.labels.among(_REJECTED, [entry_id]))


def _covers(seen: Sequence[Terms], terms: Terms) -> bool:
    if terms.has_side_effects:
        seen = [one for one in seen if one.wording == terms.wording and {*one.conditions} <= {*terms.conditions}]
        seen = [one for one in seen if one.has_side_effects]
    return bool(seen) and {*terms.kinds} <= {kind for one in seen for kind in one.kinds}
