"""Takes a person's decision to whatever its id names."""

from dataclasses import replace

from ..domain.answer_ids import AnswerId
from ..domain.errors import InputError
from ..domain.family import Family
from ..domain.review import Decided
from ..domain.settings import PENDING_TTL, Policy
from ..store import Store
from . import telemetry
from .approving import approve_answer, approve_family
from .rejecting import reject_answer, reject_family
from .resources import Resources
from .review_targets import Reviewable, find_answer, find_target, spelling_of


def policy_in(resources: Resources, namespace: str) -> Policy:
    """A reviewer's process needs as many approvers as the memories that answer there, whatever its own number."""
    store, policy = resources.store, resources.policy
    approvers = store.counters.approvers(namespace, store.now() - PENDING_TTL)
    return replace(policy, approvers=max(approvers, policy.approvers))


def approve(resources: Resources, namespace: str, given: Reviewable, by: str, *, overrules: bool) -> Decided:
    store, approvers, spelled = resources.store, policy_in(resources, namespace).approvers, spelling_of(given)
    target = find_target(store, namespace, spelled)
    if isinstance(target, Family):
        if spelled.partition("-")[2] not in ("", target.seal):
            raise InputError(f"The family {target.id} has changed since it was shown. Look at it again first.")
        decided = approve_family(store, namespace, target, by, approvers, overrules=overrules)
    else:
        decided = approve_answer(store, target, by, approvers, overrules=overrules)
    telemetry.count_decision(decided.status)
    return decided


def reject(resources: Resources, namespace: str, given: Reviewable, by: str, correction: str | None) -> Decided:
    store, policy = resources.store, policy_in(resources, namespace)
    target = find_target(store, namespace, spelling_of(given))
    if not isinstance(target, Family):
        decided = reject_answer(store, namespace, target, by, correction, policy)
    elif correction is None:
        decided = reject_family(store, namespace, target, by, policy)
    else:
        raise InputError("A correction answers one task, so a family takes none. Correct one of its answers.")
    telemetry.count_decision(decided.status)
    return decided


def forget(store: Store, namespace: str, answer_id: AnswerId) -> list[str]:
    """The answer, and the entry that has it. A family that gave it stays."""
    target = find_answer(store, namespace, answer_id)
    row = store.answers.row(namespace, answer_id.kept) if answer_id.kept else None  # It may have expired.
    erased = store.eraser.forget(namespace, target.entry.id) if target.entry else []
    if row:
        store.eraser.forget_answers(row)
    return erased or [target.id] * bool(row)
