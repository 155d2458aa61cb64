"""The family route, and what a deposit does for it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ..domain.causes import Cause, Why, present
from ..domain.entry import Entry, earliest
from ..domain.errors import KVMemoryError, StoreError
from ..domain.family import StoredFamily
from ..domain.receipt import Receipt
from ..domain.request import Request
from ..domain.settings import Policy, Settings
from ..domain.verdict import Identity, Verdict, Verifier
from ..sandbox import program_limits
from ..stamps.freshness import Freshness
from ..store import Store
from ..store.sql import ReadOnly
from ..text import code_blocks
from ..tools.scopes import check_nested
from .approval import Rulings
from .choosing import Move
from .keeper import Keeper, Standing
from .lifting import LEAST_INSTANCES
from .programs import limits_of, printed, run
from .retirement import has_failed, note_outcome
from .shelf import Shelf
from .varying_text import why_varying
from .wording import Instance, certified_instance, instance_of
from .worked import Opening

logger = logging.getLogger("kvmemory")

# These judge a final answer, so they are given what the program printed.
_OF_ANSWERS = {"answer-key", "math-check", "schema", "all-of", "any-of"}


@dataclass(frozen=True, kw_only=True)
class FamilyAnswer:
    family_id: str
    text: str
    # What it printed, if it is a program.
    output: str | None = None
    verdict: Verdict | None = None
    evidence: list[Entry]
    stamps: dict[str, str]

    @property
    def expires_at(self) -> float | None:
        return earliest(*(entry.expires_at for entry in self.evidence))


def consider(store: Store, entry: Entry, verifier: Verifier) -> Cause | None:
    """After a deposit. The entry is safe by now, and whatever is left undone here is done on the next use."""
    instance, opening = certified_instance(entry), Opening.of(entry.request)
    try:
        shelf = Shelf(store, entry.namespace)
        if opening and has_failed(shelf, opening):  # The entry now bears the family out, or stands against it.
            note_outcome(shelf, opening, passed=True)
        if instance is None:
            return None
        freshness = Freshness.of(store, entry.namespace, entry.stamps, verifier=Identity.of(verifier))
        keeper = Keeper(store, entry.namespace, instance.wording, freshness)
        now = keeper.standing()
        return keeper.update(now, limits_of(verifier)) if now.unseen else None
    except KVMemoryError as error:
        logger.warning("No family was looked for. %s", error)
        return None


def answer_by_family(
    store: Store, request: Request, settings: Settings, policy: Policy, freshness: Freshness
) -> tuple[FamilyAnswer | None, tuple[Cause, ...]]:
    """The family's answer, if it has one that stands, and the causes."""
    instance = None if policy.families == "off" else instance_of(request)
    if instance is None:
        return None, ()
    has_verifier = settings.verifier is not None
    needs_approval = not has_verifier and policy.families != "always"
    if needs_approval:  # Most have none, and then nothing need be read or run.
        family = store.families.get(instance.wording)
        if family is None or not store.decisions.about(request.namespace, family.id):
            return None, (Why.FAMILY_NEEDS_VERIFIER(family=family.id),) if family and not family.retired else ()
    keeper = Keeper(store, request.namespace, instance.wording, freshness, is_checked=has_verifier)
    try:
        now = keeper.standing()
        if now.unseen and store.families.has_instances(instance.wording, LEAST_INSTANCES):
            with suppress(ReadOnly):
                keeper.update(now, limits_of(settings.verifier))
            now = keeper.standing()
        if (family := now.lifted) is None:
            return None, ()
        if obstacle := _obstacle(now, family, request, instance, has_verifier):
            return None, (obstacle,)
        evidence = [case.entry for case in now.evidence]
        text = family.solution(instance.numbers)
        rulings = Rulings(store, request.namespace, family.id, family.evidence)
        unapproved = rulings.why_unapproved(now.guards.terms(family.id), policy.approvers)
        varying = why_varying(request, evidence, str(family.templates[0]), request.task)
        obstacle = rulings.why_barred(request, text) or (varying and Why.FAMILY_REFUSES(varying, family=family.id))
        if obstacle := obstacle or (unapproved if needs_approval else None):
            return None, (obstacle,)
        filled = FamilyAnswer(family_id=family.id, text=text, evidence=evidence, stamps=now.stamps)
        answer = _run(filled, [template.filled(instance.numbers) for template in family.templates], request, settings)
    except StoreError:
        raise
    except KVMemoryError as error:
        return None, (Why.FAMILY_ERROR(error=str(error)),)
    if isinstance(answer, Cause):
        return None, (Why.FAMILY_PASSED_OVER(answer, family=family.id),)
    verdict, identity = answer.verdict, freshness.versions.verifier
    is_trusted = True
    if verdict is not None and (verdict.form_only or verdict.status == "undecided"):
        unchecked = Keeper(store, request.namespace, instance.wording, freshness).standing()
        is_trusted = not _obstacle(unchecked, family, request, instance, has_verifier=False)
    elif verdict is not None and identity and not policy.is_scored:
        with suppress(ReadOnly):
            if verdict.status == "fail" or (verdict and (family.retired or family.failed)):
                note_verdict(store, request, family.id, verdict, identity)
    is_served, cause = stands(verdict, policy, family.id, is_trusted=is_trusted, is_approved=not unapproved)
    found = Why.FAMILY_ANSWERED(family=family.id, entries=list(family.evidence))
    return (answer, present(found, cause)) if is_served else (None, present(cause))


def answer_by_plan(move: Move, request: Request, settings: Settings) -> FamilyAnswer | Cause:
    """A program, a query or JSON that takes no tool call, with its verdict."""
    text = move.next.text or ""
    stamps = {key: version for entry in move.evidence for key, version in entry.stamps.items()}
    answer = FamilyAnswer(family_id=move.plan.id, text=text, evidence=move.evidence, stamps=stamps)
    if move.plan.lead.is_program:
        return _run(answer, [code_blocks.program(text) or ""], request, settings)
    verifier = settings.verifier
    return answer if verifier is None else replace(answer, verdict=check_nested(verifier, request, text, settings))


def stands(
    verdict: Verdict | None, policy: Policy, family_id: str, *, is_trusted: bool, is_approved: bool
) -> tuple[bool, Cause | None]:
    """Whether a family's answer is served with this verdict, and what there is to say of that.

    A check of form cannot tell a right value from a wrong one, so it counts as none. `is_trusted` is whether the family
    may answer with none.
    """
    is_open = verdict is None or verdict.status == "undecided" or (verdict and verdict.form_only)
    if is_open and is_approved and is_trusted:
        return True, Why.APPROVED()
    if verdict is None:
        return True, Why.UNCHECKED()
    if verdict.form_only:
        if verdict.status != "fail" and policy.families == "always" and is_trusted:
            return True, Why.ONLY_FORM_CHECKED()
        return False, Why.FAMILY_PASSED_OVER(Why.FORM_VERIFIER(), family=family_id)
    if verdict or policy.is_scored:
        return True, None
    fate = Why.FAMILY_FAILED if verdict.status == "fail" else Why.FAMILY_PASSED_OVER
    return False, fate(verdict.as_cause(Why.ANSWER_VERDICT), family=family_id)


def draft_for(store: Store, request: Request) -> str:
    """The program of the task's wording with its numbers, whatever the guards say."""
    instance = instance_of(request)
    family = store.families.get(instance.wording) if instance else None
    return family.solution(instance.numbers) if instance and family else ""


def note_verdict(store: Store, request: Request, family_id: str, verdict: Verdict, verifier: Identity) -> bool:
    """A fail retires the family, and a pass brings it back. False if it is gone or has been replaced."""
    instance, opening = instance_of(request), Opening.of(request)
    with store.writing(request.namespace):
        lifted = store.families.get(instance.wording) if instance else None
        if instance is None or lifted is None:
            return bool(opening and note_outcome(Shelf(store, request.namespace), opening, passed=bool(verdict)))
        if lifted.id != family_id:
            return False
        if verdict:
            lifted = lifted.after_passing(instance.numbers)
        else:
            lifted = lifted.after_failing(instance.numbers, f"an answer failed its check by {verifier}")
        store.families.put(request.namespace, instance.wording, lifted)
    return True


def as_judged(receipt: Receipt, verifier: Verifier) -> str:
    """The text of an answer that this verifier is given, and so certifies."""
    return receipt.output.rstrip("\n") if receipt.output and _judges_answers(verifier) else receipt.solution


def why_not_kept(store: Store, receipt: Receipt, verdict: Verdict) -> Cause | None:
    """Why a family's answer that has passed a later check is not to become an entry."""
    if verdict.form_only:
        return Why.FAMILY_FORM_ONLY()
    instance = instance_of(receipt.request)
    if instance and store.families.get(instance.wording):
        return None
    return None if receipt.evidence and all(map(store.entries.key_of, receipt.evidence)) else Why.FAMILY_ERASED()


def _obstacle(
    now: Standing, family: StoredFamily, request: Request, instance: Instance, has_verifier: bool
) -> Cause | None:
    if family.is_refuted or (family.retired and not has_verifier):
        return Why.FAMILY_RETIRED(Why.RECORDED(text=family.retired), family=family.id)
    if family.has_failed(instance.numbers) and not has_verifier:
        return Why.FAMILY_FAILED_INSTANCE(family=family.id)
    if now.withheld:
        return Why.FAMILY_WITHHELD(now.withheld, family=family.id)
    for case in now.evidence:
        if case.entry.withheld and case.numbers == instance.numbers:
            return Why.INSTANCE_WITHHELD(family=family.id, entry=case.entry.id)
    if now.unseen:
        return Why.FAMILY_UNCHECKED(family=family.id, entry=now.unseen[0].entry.id)
    if missing := request.stamps.items() - now.stamps.items():
        key, version = min(missing)
        return Why.FAMILY_STAMP_MISSING(family=family.id, key=key, version=version)
    refusal = now.guards.refusal(instance.numbers)
    return Why.FAMILY_GUARD(refusal, family=family.id) if refusal else None


def _run(answer: FamilyAnswer, programs: Sequence[str], request: Request, settings: Settings) -> FamilyAnswer | Cause:
    """The first program is the answer's, and any others must print the same. A verifier that runs it spares a run."""
    verifier = settings.verifier
    limits = limits_of(verifier)
    own, *others = programs
    outputs = {printed(run(program, limits)) for program in others}
    if len(outputs) > 1:
        return Why.AMBIGUOUS_USE()
    verdict = None
    if verifier is not None and not _judges_answers(verifier):
        verdict = check_nested(verifier, request, answer.text, settings)
    if verdict is not None and not verdict:
        return replace(answer, output=verdict.output or "", verdict=verdict)
    output = verdict.output if verdict and program_limits(verifier) else None
    output = output or printed(run(own, limits))
    if output is None:
        return Why.NO_OUTPUT()
    if outputs - {output}:
        return Why.AMBIGUOUS_USE()
    if verifier is not None and verdict is None:
        verdict = replace(check_nested(verifier, request, output, settings), output=output)
    return replace(answer, output=output, verdict=verdict)


def _judges_answers(verifier: Verifier) -> bool:
    identity = Identity.of(verifier)
    return all(part.kind in _OF_ANSWERS for part in identity.parts or [identity])
