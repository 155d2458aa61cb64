"""A person's rejection, which no verifier and no ordinary approval undoes, and the correction that may come with it."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from ..domain.answer_ids import AnswerId
from ..domain.causes import Why
from ..domain.entry import REVIEW, Entry
from ..domain.errors import InputError
from ..domain.family import Family
from ..domain.marks import REJECTED, Mark
from ..domain.receipt import Receipt
from ..domain.review import Decided, KeptAnswer
from ..domain.sameness import gist, instance_name, subject_of, task_name
from ..domain.settings import Policy
from ..families.approval import mark_rejected
from ..families.listing import list_families
from ..store import Store
from ..store.decisions import Decision
from .approving import approve_answer, note_review
from .commit import is_rejected
from .pending import keep
from .review_targets import Target, entries_giving, find_answer


def reject_answer(
    store: Store, namespace: str, target: Target, by: str, correction: str | None, policy: Policy
) -> Decided:
    answer = target.answer
    if answer and correction is not None and gist(correction) == gist(answer.solution):
        raise InputError("The correction is the answer that it corrects. Approve that, or leave the correction out.")
    receipt = _corrected(store, answer, correction) if answer and correction is not None else None
    answers = [*filter(None, [answer]), *(entry for entry, family_id in target.stand_ins if family_id is None)]
    rejected = {(task_name(one.request), subject_of(one)) for one in answers} | {*filter(None, [target.hashes])}
    if receipt and not _has_side_effect(receipt):  # It may change only the prose around a query, and so uphold that.
        rejected.discard((task_name(receipt.request), subject_of(receipt)))
    with store.writing(namespace):
        entries = {entry.id: entry for one in answers for entry in entries_giving(store, one)}
        through = [entry for entry, family_id in target.stand_ins if family_id]
        resting = (list_families(store, namespace, resting_on=entry) for entry in [*entries.values(), *through])
        families = {family.id: family for family in chain(target.families, *resting)}
        family_ids = {family_id for _, family_id in target.stand_ins if family_id}
        _note_families(store, namespace, families.values(), by, policy, family_ids)
        for task, subject in rejected:
            _note(store, namespace, subject, by, policy.approvers, task)
        for entry in entries.values():
            store.entries.mark(entry.id, Mark(other=REJECTED, replaced_by=entry.mark.replaced_by))
            store.answers.reopen(entry.key)
        for one in answers:
            _close(store, one)
        note_review(store, target, passed=False)
    effects = [Why.NOW_WITHHELD(entry=entry_id) for entry_id in entries]
    effects += [Why.FAMILY_NOW_WITHHELD(family=family_id) for family_id in families or family_ids]
    withheld = [*entries, *(families or family_ids)]
    decided = Decided(status="rejected", withheld=withheld, causes=(Why.REJECTED(), *effects))
    if correction is None:
        return decided
    if receipt is None:
        raise InputError(
            "The answer is rejected, but the correction is not stored, since its task was not kept. "
            "Deposit the correction, or use review=True."
        )
    corrected = _correct(store, namespace, receipt, target, by, policy)
    first, *rest = corrected.causes
    return replace(decided, entry_id=corrected.entry_id, causes=(*decided.causes, Why.CORRECTION(first), first, *rest))


def reject_family(store: Store, namespace: str, family: Family, by: str, policy: Policy) -> Decided:
    """Its entries go on replaying, since each was certified by itself."""
    with store.writing(namespace):
        _note_families(store, namespace, [family], by, policy)
    return Decided(status="rejected", withheld=[family.id], causes=(Why.FAMILY_NOW_WITHHELD(family=family.id),))


def adopt_decisions(store: Store, entry: Entry) -> Entry:
    """Of one that arrives in an archive. Returns it as it is to be stored, since a rejection here holds for it too."""
    for approval in entry.approvals:
        decision = Decision(
            namespace=entry.namespace,
            subject=subject_of(entry),
            instance=instance_name(entry),
            key=task_name(entry.request),
            entry_id=entry.id,
            kind="approved",
            decided_at=approval.at,
            by=approval.by,
            approvers=len(entry.approvals) if entry.verifier == REVIEW else 1,  # It may have needed them all.
        )
        store.decisions.put(decision)
    if is_rejected(store, entry):
        return replace(entry, withheld=Mark(other=REJECTED, replaced_by=entry.mark.replaced_by).stored)
    if entry.mark.other == REJECTED:
        _note(store, entry.namespace, subject_of(entry), "an archive", 1, task_name(entry.request))
    return entry


def _note_families(
    store: Store, namespace: str, families: Iterable[Family], by: str, policy: Policy, more_ids: Iterable[str] = ()
) -> None:
    family_ids = set(more_ids)
    for family in families:
        family_ids.update(family.ids)
        mark_rejected(store, family.entry_ids)
    for family_id in family_ids:
        _note(store, namespace, family_id, by, policy.approvers)


def _note(store: Store, namespace: str, subject: str, by: str, approvers: int, task: str = "") -> None:
    rejection = Decision(
        namespace=namespace,
        subject=subject,
        key=task,
        kind="rejected",
        decided_at=store.now(),
        by=by,
        approvers=approvers,
    )
    store.decisions.put(rejection)


def _close(store: Store, answer: Receipt | Entry) -> None:
    """It waits no longer, under any stamps."""
    subject = subject_of(answer)
    for name in store.answers.names(answer.request.key):
        if (kept := store.answers.get(name)) and subject_of(kept.receipt) == subject:
            store.answers.set_state(name, "closed")


def _has_side_effect(receipt: Receipt) -> bool:
    return receipt.trace is not None and receipt.trace.has_side_effect


def _corrected(store: Store, answer: Receipt | Entry, correction: str) -> Receipt:
    """With the same stamps and a new lifetime. The calls may have been wrong, so no plan comes of it."""
    if isinstance(answer, Entry):
        no_replay = Why.RECORDED(text=answer.no_replay) if answer.no_replay else None
        answer = replace(Receipt.of_entry(answer.request, answer, answer.certified_at), no_replay=no_replay)
    trace = answer.trace if answer.trace and answer.trace.calls else None
    if trace and trace.last_message is not None:  # The steps of extracted work hold the wrong solution.
        answer, trace = replace(answer, steps=()), None
    return replace(
        answer,
        solution=correction,
        source="supplied",
        expires_at=store.expiry(answer.ttl) if answer.ttl else answer.expires_at,
        trace=trace and replace(trace, was_retried=True, by_plan=False),
        repairs=(),
        served_by=None,
        family_id=None,
        output="",
        evidence=(),
        is_unaided=False,
    )


def _correct(store: Store, namespace: str, receipt: Receipt, target: Target, by: str, policy: Policy) -> Decided:
    """A correction is an answer with its author's approval, and needs as many as any other."""
    if _has_side_effect(receipt):
        return Decided(status="refused", causes=(Why.NOT_APPROVED(Why.CORRECTS_SIDE_EFFECT()),))
    answer_id = AnswerId(kept=instance_name(receipt))
    approvers = max(policy.approvers, target.kept.approvers if target.kept else 1)
    approvals = store.decisions.of_entry(target.entry.id) if target.entry else []
    kept = KeptAnswer(
        id=str(answer_id),
        receipt=receipt,
        text=receipt.solution,
        route="correction",
        reason=f"it corrects {target.id}",
        approvers=max([approvers, *(approval.approvers for approval in approvals)]),
        is_correction=True,
    )
    with store.writing(namespace):
        state = keep(store, policy, kept, "pending")
        if not isinstance(state, str):
            return Decided(status="refused", causes=(Why.NOT_APPROVED(state),))
        return approve_answer(store, find_answer(store, namespace, answer_id), by, kept.approvers, overrules=False)
