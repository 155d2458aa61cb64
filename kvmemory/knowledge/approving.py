"""A person's approval of an answer, an entry or a family, and the revoking of all that one person has approved."""

from collections.abc import Sequence
from dataclasses import replace

from ..domain.causes import Cause, Why, present
from ..domain.entry import REVIEW, Entry
from ..domain.family import Family
from ..domain.marks import REJECTED, REVOKED, Mark
from ..domain.receipt import Receipt
from ..domain.review import Decided, KeptAnswer, Revoked
from ..domain.sameness import instance_name, subject_of, task_name
from ..domain.verdict import Verdict
from ..families.approval import Rulings, mark_rejected
from ..families.listing import list_families
from ..stamps.freshness import Freshness
from ..store import Store
from ..store.answers import OPEN
from ..store.decisions import Decision
from .deposit import store_entry
from .entries import approvals_of
from .example_payoff import note_payoff
from .later_checks import renew
from .review_targets import Target, entries_giving, nothing_kept

_CHECKED = "a person approved it"


class _Refusal(Exception):
    """Undoes the transaction."""

    def __init__(self, cause: Cause) -> None:
        self.cause = cause


def approve_answer(store: Store, target: Target, by: str, approvers: int, *, overrules: bool) -> Decided:
    answer = target.answer
    if answer is None:
        raise nothing_kept(target.id)
    try:
        with store.writing(answer.request.namespace):
            return _approve(store, target, answer, by, approvers, overrules)
    except _Refusal as refusal:
        return Decided(status="refused", causes=(Why.NOT_APPROVED(refusal.cause),))


def approve_family(
    store: Store, namespace: str, family: Family, by: str, approvers: int, *, overrules: bool
) -> Decided:
    wordings = [wording for wording in family.wordings if not wording.reason]
    with store.writing(namespace):
        is_rejected = any(Rulings(store, namespace, one, family.entry_ids).is_rejected for one in family.ids)
        if is_rejected and not overrules:
            return Decided(status="refused", causes=(Why.NOT_APPROVED(Why.MAY_OVERRULE(Why.REJECTED())),))
        for family_id in family.ids:
            terms = tuple(wording.terms for wording in wordings if wording.terms.family == family_id)
            approval = Decision(
                namespace=namespace,
                subject=family_id,
                kind="approved",
                decided_at=store.now(),
                by=by,
                approvers=approvers,
                overrules=is_rejected,
                terms=terms,
            )
            store.decisions.put(approval)
        decisions = store.decisions.about(namespace, family.id)
        needed = max(decision.approvers for decision in decisions)
        counted = _counted(decisions, 0, must_overrule=is_rejected)
        if is_rejected and counted >= needed:
            for family_id in family.ids:
                store.decisions.set_overruled(namespace, family_id, True)
            mark_rejected(store, family.entry_ids, False)
        elif not is_rejected:
            rulings = {one: Rulings(store, namespace, one, family.entry_ids) for one in family.ids}
            counted = min((len(rulings[one.terms.family].covering(one.terms)) for one in wordings), default=counted)
    if counted < needed:
        return Decided(status="waiting", causes=(Why.APPROVERS_NEEDED(count=counted, needed=needed),))
    approved = Why.FAMILY_APPROVED(family=family.id, wordings=[repr(wording.task) for wording in wordings])
    hindrance = Why.STILL_WITHHELD(Why.RECORDED(text=family.reason)) if family.reason and not is_rejected else None
    return Decided(status="approved", causes=present(approved, hindrance))


def revoke(store: Store, namespace: str, by: str) -> Revoked:
    """What has enough other approvers stays, and so does what a verifier has certified."""
    entries, families = [], []
    with store.writing(namespace):
        taken = store.decisions.take_approvals(namespace, by)
        for approval in taken:
            decisions = store.decisions.about(namespace, approval.subject)
            has_fallen = approval.overrules and _counted(decisions, 0, must_overrule=True) < approval.approvers
            is_rejected = has_fallen and store.decisions.set_overruled(namespace, approval.subject, False)
            entry = store.entries.get(namespace, approval.entry_id)
            if not approval.instance:
                families.append(approval.subject)
                for family in list_families(store, namespace) if is_rejected else ():
                    mark_rejected(store, family.entry_ids if approval.subject in family.ids else ())
            elif entry and subject_of(entry) == approval.subject and not entry.mark.other:
                has_too_few = len(approvals_of(store, entry)) < approval.approvers
                if is_rejected or (entry.verifier == REVIEW and has_too_few):
                    mark = Mark(other=REJECTED if is_rejected else REVOKED, replaced_by=entry.mark.replaced_by)
                    store.entries.mark(entry.id, mark)
                    store.answers.set_state(approval.instance, "closed" if is_rejected else "pending")
                    store.answers.reopen(entry.key)
                    entries.append(entry.id)
    return Revoked(approvals=len(taken), entries=entries, families=families)


def note_review(store: Store, target: Target, *, passed: bool) -> None:
    """The first word on a pending answer is the verdict on its example."""
    kept, row = target.kept, target.row
    if kept and kept.trial and row and row.state in OPEN:
        trace = kept.receipt.trace
        note_payoff(store, row.namespace, kept.trial, passed=passed, calls=len(trace.calls) if trace else 0)


def _approve(
    store: Store, target: Target, answer: Receipt | Entry, by: str, approvers: int, overrules: bool
) -> Decided:
    kept, request = target.kept, answer.request
    subject, instance = subject_of(answer), instance_name(answer)
    decisions = store.decisions.about(request.namespace, subject)
    obstacle = _obstacle(store, target, answer, decisions)
    if obstacle and not overrules:
        raise _Refusal(Why.MAY_OVERRULE(obstacle))
    needed = max([approvers, kept.approvers if kept else 1, *(decision.approvers for decision in decisions)])
    approval = Decision(
        namespace=request.namespace,
        subject=subject,
        instance=instance,
        key=task_name(request),
        entry_id=target.entry.id if target.entry else "",
        kind="approved",
        decided_at=store.now(),
        by=by,
        approvers=needed,
        overrules=overrules,
    )
    store.decisions.put(approval)
    decisions = [
        one
        for one in store.decisions.about(request.namespace, subject)
        if one.instance == instance or one.kind != "approved"
    ]
    since = target.row.opened_at if target.row else 0
    if (counted := _counted(decisions, since, must_overrule=bool(obstacle))) < needed:
        return Decided(status="waiting", causes=(Why.APPROVERS_NEEDED(count=counted, needed=needed),))

    if obstacle:
        store.decisions.set_overruled(request.namespace, subject, True)
    outranks = _counted(decisions, since, must_overrule=True) >= needed
    entry, causes = _let_in(store, kept, outranks) if kept else _uphold(store, target, outranks)
    store.decisions.link(instance, entry.id)
    store.answers.set_state(instance, "approved")
    note_review(store, target, passed=True)
    return Decided(status="approved", entry_id=entry.id, causes=(Why.APPROVED(), *causes))


def _obstacle(store: Store, target: Target, answer: Receipt | Entry, decisions: Sequence[Decision]) -> Cause | None:
    """What has been found against this answer."""
    if any(decision.kind == "rejected" for decision in decisions):
        return Why.REJECTED()
    for entry in entries_giving(store, answer):
        if entry.mark.failed_by is not None:
            return Why.FAILED_CHECK(verifier=entry.mark.failed_by)
    verdict = target.kept.verdict if target.kept else None
    return verdict.as_cause(Why.NOT_PASSED) if verdict is not None and verdict.status == "fail" else None


def _counted(decisions: Sequence[Decision], since: float, *, must_overrule: bool) -> int:
    """The different people who have approved since then, and since the last rejection."""
    since = max([since, *(decision.decided_at for decision in decisions if decision.kind != "approved")])
    approvals = [decision for decision in decisions if decision.kind == "approved" and decision.decided_at >= since]
    return len({approval.person for approval in approvals if approval.overrules or not must_overrule})


def _let_in(store: Store, kept: KeptAnswer, outranks: bool) -> tuple[Entry, tuple[Cause, ...]]:
    receipt = replace(kept.receipt, family_id=None)
    verdict = Verdict("pass", _CHECKED, output=receipt.output or None)
    stored = store_entry(store, receipt, REVIEW, verdict, is_late=True, outranks=outranks or kept.is_correction)
    if isinstance(stored, Cause):
        raise _Refusal(Why.MAY_OVERRULE(stored) if stored.code in (Why.CORRECTED, Why.CORRECTION_STANDS) else stored)
    return stored.entry, stored.causes


def _uphold(store: Store, target: Target, outranks: bool) -> tuple[Entry, tuple[Cause, ...]]:
    """An entry that is there already. Its stamps and its lifetime stay as they are."""
    entry = target.entry and store.entries.get(target.entry.namespace, target.entry.id)
    if entry is None or not entry.intact:
        raise _Refusal(Why.DAMAGED() if entry else Why.FORGOTTEN_MEANWHILE())
    if entry.mark.replaced_by and not outranks:
        raise _Refusal(Why.MAY_OVERRULE(Why.REPLACED(entry=entry.mark.replaced_by)))
    if entry.withheld:
        stale = renew(store, entry, REVIEW, Verdict("pass", _CHECKED), entry.certified_at)
    else:
        stale = Freshness.of(store, entry.namespace, for_anyone=True).why_withheld(entry)
    return entry, present(stale and Why.STILL_WITHHELD(stale))
