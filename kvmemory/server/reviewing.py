"""The routes with which a person, or a program, decides on answers and families."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from ..domain.review import Decided
from .config import Name, Record
from .responses import json_response
from .service import Caller, requires

router = APIRouter(prefix="/kvmemory", tags=["review"])
Reviewer = Annotated[Caller, requires("review")]


class Approval(Record):
    by: Name | None = None
    overrule: bool = False


class Rejection(Record):
    by: Name | None = None
    correction: str | None = None


@router.get("/pending")
def pending(caller: Reviewer, limit: Annotated[int, Query(ge=1, le=10_000)] = 50) -> Response:
    """Lists what waits for review: disagreements, and then what would save most. Needs the right `review`."""
    return json_response(caller.memory.pending(limit))


@router.post("/answers/{id}/approve")
def approve(id: str, caller: Reviewer, body: Approval | None = None) -> Response:
    """Approves an answer, an entry or a family. A refused approval is a 409. Needs the right `review`.

    The approver is the key, and `by` counts only if that has the right `speak_for_others`.
    """
    body = body or Approval()
    by = caller.key.speaker(body.by)
    return _decided(caller.memory.approve(caller.lasting(id), by=by, overrule=body.overrule), by)


@router.post("/answers/{id}/reject")
def reject(id: str, caller: Reviewer, body: Rejection | None = None) -> Response:
    """Withholds whatever gave an answer, and puts any `correction` in its place. Needs the right `review`."""
    body = body or Rejection()
    by = caller.key.speaker(body.by)
    return _decided(caller.memory.reject(caller.lasting(id), by=by, correction=body.correction), by)


def _decided(decided: Decided, by: str) -> Response:
    return json_response({**vars(decided), "reason": decided.reason, "by": by}, 200 if decided else 409)
