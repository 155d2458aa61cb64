"""A solution that a model hands in by itself. Nothing that it says counts: a verifier or a person decides."""

from dataclasses import dataclass, replace
from typing import Literal

from ..domain.answer_ids import AnswerId
from ..domain.causes import Cause, Explained, Why
from ..domain.receipt import Receipt
from ..domain.request import Request
from ..domain.review import KeptAnswer
from ..domain.sameness import instance_name
from ..domain.verdict import Verdict, Verifier
from ..stamps.lookups import retaken
from ..tools.scopes import check_nested
from .commit import contradiction
from .deposit import deposit_with_state
from .pending import keep
from .recall import recall
from .resources import Resources


@dataclass(frozen=True, kw_only=True)
class Submitted(Explained):
    status: Literal["stored", "pending", "refused"]
    # For `approve` and `reject`. None if it was refused.
    answer_id: str | None = None


def submit(
    resources: Resources, request: Request, solution: str, verifier: Verifier | None, ttl: float | None
) -> Submitted:
    """Only a person lets it replace an answer that is served, so a lenient verifier cannot undo an approval."""
    store = resources.store
    request = replace(request, stamps=retaken(request.stamps))
    receipt = Receipt(
        request=request, solution=solution, source="model", began_at=store.now(), ttl=ttl, expires_at=store.expiry(ttl)
    )
    verdict = None if verifier is None else check_nested(verifier, request, solution)
    if verdict is not None:
        if verdict.status == "fail":
            return _refused(verdict.as_cause(Why.NOT_PASSED))
        if cause := contradiction(request.stamps, verdict):
            return _refused(cause)
    served = recall(store, request, ()).entry
    if served and served.solution == solution:
        already = Why.ALREADY_STORED(entry=served.id)
        return Submitted(status="stored", answer_id=str(AnswerId(entry=served.id)), causes=(already,))
    if served:
        return _for_review(resources, receipt, verdict, Why.SERVED_ALREADY())
    if verifier is None or verdict is None:
        return _for_review(resources, receipt, None, Why.NO_VERIFIER())
    if not verdict:
        return _for_review(resources, receipt, verdict, verdict.as_cause(Why.NOT_PASSED))
    deposit = deposit_with_state(resources, receipt, verifier, verdict, is_late=True)
    if deposit.entry_id is None:
        return Submitted(status="refused", causes=deposit.causes)
    return Submitted(status="stored", answer_id=str(AnswerId(entry=deposit.entry_id)), causes=deposit.causes)


def _for_review(resources: Resources, receipt: Receipt, verdict: Verdict | None, cause: Cause) -> Submitted:
    """With the stamps that its verifier found, such as those of a query's tables."""
    found = {} if verdict is None else verdict.depends_on or {}
    receipt = replace(receipt, request=replace(receipt.request, stamps={**found, **receipt.request.stamps}))
    answer = KeptAnswer(
        id=str(AnswerId(kept=instance_name(receipt))),
        receipt=receipt,
        text=receipt.solution,
        route="submission",
        reason=str(Why.NOT_DEPOSITED(cause)),
        verdict=verdict,
        approvers=resources.policy.approvers,
    )
    state = keep(resources.store, resources.policy, answer, "pending")
    if isinstance(state, Cause):
        return _refused(state)
    if state == "approved":
        return Submitted(status="stored", answer_id=answer.id, causes=(Why.APPROVED(),))
    return Submitted(status="pending", answer_id=answer.id, causes=(Why.NOT_DEPOSITED(cause), Why.PENDING()))


def _refused(cause: Cause) -> Submitted:
    return Submitted(status="refused", causes=(Why.NOT_DEPOSITED(cause),))
