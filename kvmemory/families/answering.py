"""The family route, and what a deposit does for it."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace

from ..domain.entry import Entry
from ..domain.errors import KVMemoryError, StoreError
from ..domain.family import StoredFamily
from ..domain.receipt import Receipt
from ..domain.request import Request
from ..domain.results import sentence
from ..domain.settings import Policy, Settings
from ..domain.verdict import Identity, Verdict, Verifier
from ..domain.verifier import check
from ..sandbox import program_limits
from ..stamps.freshness import Freshness
from ..store import Store
from ..store.sql import ReadOnly
from ..tools.declarations import earliest
from ..tools.scopes import nested
from .guards import Guards
from .keeper import Keeper, Standing
from .lifting import LEAST_INSTANCES
from .programs import limits_of, printed, run
from .wording import Instance, certified_instance, instance_of

logger = logging.getLogger("kvmemory")

# These judge a final answer, so they are given what the program printed.
_OF_ANSWERS = {"answer-key", "math-check", "schema", "all-of", "any-of"}


@dataclass(frozen=True)
class Computed:
    family_id: str
    text: str
    output: str
    verdict: Verdict | None
    evidence: list[Entry]
    stamps: dict[str, str]

    @property
    def expires_at(self) -> float | None:
        return earliest(*(each.expires_at for each in self.evidence))


def consider(store: Store, entry: Entry, verifier: Verifier) -> str:
    """After a deposit. The entry is safe by now, and whatever is left undone here is done on the next use."""
    if (instance := certified_instance(entry)) is None:
        return ""
    try:
        freshness = Freshness(store, entry.namespace, entry.stamps, verifier=Identity.of(verifier))
        keeper = Keeper(store, entry.namespace, instance.wording, freshness)
        return keeper.update(now, limits_of(verifier)) if (now := keeper.standing()).unseen else ""
    except KVMemoryError as error:
        logger.warning("No family was looked for. %s", error)
        return ""


def compute(
    store: Store, request: Request, settings: Settings, policy: Policy, freshness: Freshness
) -> tuple[Computed | None, str]:
    """The family's answer, if it has one that stands, and the reason."""
    if policy.families == "off" or (instance := instance_of(request)) is None:
        return None, ""
    if settings.verifier is None and policy.families != "always":
        lifted = store.families.get(instance.wording)
        return None, f"family {lifted.id} answers only a call with a verifier" if lifted and not lifted.retired else ""
    has_verifier = settings.verifier is not None
    keeper = Keeper(store, request.namespace, instance.wording, freshness, is_checked=has_verifier)
    try:
        if (now := keeper.standing()).unseen and store.families.has_instances(instance.wording, LEAST_INSTANCES):
            with suppress(ReadOnly):
                keeper.update(now, limits_of(settings.verifier))
            now = keeper.standing()
        if (lifted := now.lifted) is None:
            return None, ""
        if cause := _obstacle(now, lifted, request, instance, has_verifier):
            return None, f"family {lifted.id} {cause}"
        computed, cause = _run(now, lifted, request, settings, instance)
    except StoreError:
        raise
    except KVMemoryError as error:
        return None, f"no family could be run ({error})"
    if computed is None:
        return None, f"family {lifted.id} is passed over: {cause}"
    verdict = computed.verdict
    if verdict is not None and verdict.form_only:
        # That cannot tell a right number from a wrong one, so the answer counts as unchecked.
        unchecked = Keeper(store, request.namespace, instance.wording, freshness).standing()
        if (
            not verdict
            or policy.families != "always"
            or _obstacle(unchecked, lifted, request, instance, has_verifier=False)
        ):
            return None, f"family {lifted.id} is passed over: the call's verifier checks only the form of its answer"
    elif verdict is not None and freshness.verifier and not policy.is_scored:
        if verdict.status == "fail" or (verdict and (lifted.retired or lifted.failed)):
            with suppress(ReadOnly):
                note_verdict(store, request, lifted.id, verdict, freshness.verifier)
        if not verdict:
            fate = "is now retired" if verdict.status == "fail" else "is passed over"
            return None, f"family {lifted.id} {fate}: the verdict on its answer is {verdict}"
    doubt = "it is unchecked" if verdict is None else "only its form is checked" if verdict.form_only else ""
    return computed, sentence(
        f"family {lifted.id} has this wording, from the entries {', '.join(lifted.evidence)}", doubt
    )


def note_verdict(store: Store, request: Request, family_id: str, verdict: Verdict, verifier: Identity) -> bool:
    """A fail retires the family, and a pass brings it back. False if it is gone or has been replaced."""
    if (instance := instance_of(request)) is None:
        return False
    with store.writing():
        lifted = store.families.get(instance.wording)
        if lifted is None or lifted.id != family_id:
            return False
        if verdict:
            lifted = lifted.after_passing(instance.numbers)
        else:
            lifted = lifted.after_failing(instance.numbers, f"an answer failed its check by {verifier}")
        store.families.put(request.namespace, instance.wording, lifted)
    return True


def as_judged(receipt: Receipt, verifier: Verifier) -> str:
    """The text of an answer that this verifier is given, and so certifies."""
    return receipt.output.rstrip("\n") if receipt.family_id and _judges_answers(verifier) else receipt.solution


def why_not_kept(store: Store, receipt: Receipt, verdict: Verdict) -> str:
    """Why a family's answer that has passed a later check is not to become an entry, or ""."""
    if verdict.form_only:
        return "it is a family's answer, and only its form was checked"
    instance = instance_of(receipt.request)
    return "" if instance and store.families.get(instance.wording) else "the family that gave it has been erased"


def _obstacle(now: Standing, lifted: StoredFamily, request: Request, instance: Instance, has_verifier: bool) -> str:
    if lifted.is_refuted or (lifted.retired and not has_verifier):
        return f"is retired: {lifted.retired}"
    if lifted.has_failed(instance.numbers) and not has_verifier:
        return "has failed a check on these numbers"
    if now.withheld:
        return f"is withheld: {now.withheld}"
    if own := [case.entry.id for case in now.evidence if case.entry.withheld and case.numbers == instance.numbers]:
        return f"has these very numbers from entry {own[0]}, which is withheld"
    if now.unseen:
        return f"is still to be checked against entry {now.unseen[0].entry.id}"
    if missing := sorted(request.stamps.items() - now.stamps.items()):
        return f"was not certified under {missing[0][0]}={missing[0][1]}"
    refusal = Guards([each.numbers for each in now.evidence]).refusal(instance.numbers)
    return refusal and f"does not admit these numbers: {refusal}"


def _run(
    now: Standing, lifted: StoredFamily, request: Request, settings: Settings, instance: Instance
) -> tuple[Computed | None, str]:
    """A verifier that runs the program itself spares a second run."""
    verifier, text, limits = settings.verifier, lifted.solution(instance.numbers), limits_of(settings.verifier)
    own, *others = (each.filled(instance.numbers) for each in lifted.templates)
    outputs, verdict = [printed(run(each, limits)) for each in others], None
    if len(set(outputs)) > 1:
        return None, "its instances leave open how these numbers are used"
    if verifier is not None and not _judges_answers(verifier):
        with nested(settings, request.namespace):
            verdict = check(verifier, request.task, text)
    computed = Computed(lifted.id, text, "", verdict, [each.entry for each in now.evidence], now.stamps)
    if verdict is not None and not verdict:
        return replace(computed, output=verdict.output or ""), ""
    output = verdict.output if verdict and program_limits(verifier) else None
    if (output := output or printed(run(own, limits))) is None:
        return None, "its program printed no answer for these numbers"
    if outputs and outputs[0] != output:
        return None, "its instances leave open how these numbers are used"
    if verifier is not None and verdict is None:
        verdict = replace(check(verifier, request.task, output), output=output)
    return replace(computed, output=output, verdict=verdict), ""


def _judges_answers(verifier: Verifier) -> bool:
    identity = Identity.of(verifier)
    return all(part.kind in _OF_ANSWERS for part in identity.parts or [identity])
