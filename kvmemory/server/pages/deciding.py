"""Takes a reviewer's decision from a form, and sends the browser back to its page."""

from fastapi import Response

from ...domain.causes import Cause, Why
from ...domain.errors import InputError
from ...domain.review import Decided
from ...store.decisions import person
from ..refusal import Refusal
from .sessions import Notice
from .visit import OwnFields, Visit, Visitor, page_router

router = page_router()


@router.post("/decide")
def decide(visit: Visitor, fields: OwnFields, back: str | None = None) -> Response:
    given = fields.get("id", "")
    try:
        decided = _decided(visit, fields.get("decision"), given, fields.get("correction", ""))
    except InputError as error:  # Somebody else may have erased or changed it meanwhile.
        notice = Notice(title="That did not work", detail=str(error), is_refusal=True)
    else:
        is_undoable = fields["decision"] == "reject"  # A key is soon pressed by mistake.
        may_overrule = is_undoable or (not decided and any(map(_may_be_overruled, decided.causes)))
        notice = Notice(
            title=decided.status.capitalize(),
            detail=decided.reason,
            is_refusal=not decided,
            entry_id=decided.entry_id,
            may_overrule=given if may_overrule else None,
        )
    return visit.back_to(back, notice)


@router.post("/take-back")
def take_back(visit: Visitor, fields: OwnFields, back: str | None = None) -> Response:
    session, name = visit.session, fields.get("person", "")
    if person(name) != person(session.by):
        session.key.require("admin")
    revoked = visit.memory.revoke(name)
    detail = (
        f"approvals taken back: {revoked.approvals:,}; entries withheld: {len(revoked.entries):,}; "
        f"families that lost one: {len(revoked.families):,}"
    )
    notice = Notice(title=f"Took back the approvals of {name}", detail=detail)
    return visit.back_to(back, notice)


def _decided(visit: Visit, decision: str | None, given: str, correction: str) -> Decided:
    memory, by = visit.memory, visit.session.by
    if decision in ("approve", "overrule"):
        return memory.approve(given, by=by, overrule=decision == "overrule")
    if decision in ("reject", "correct"):
        return memory.reject(given, by=by, correction=correction if decision == "correct" else None)
    raise Refusal(400, "The form names no decision. Go back, reload the page, and send it again.")


def _may_be_overruled(cause: Cause | None) -> bool:
    return cause is not None and (cause.code is Why.MAY_OVERRULE or _may_be_overruled(cause.because))
