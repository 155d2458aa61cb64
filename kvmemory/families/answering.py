"""The family route, and what a deposit does for it."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from ..entry import Entry
from ..errors import KVMemoryError, StoreError
from ..request import Request
from ..results import sentence
from ..scopes import nested
from ..settings import Policy, Settings
from ..stamps import Freshness
from ..store import Store
from ..store.sql import ReadOnly
from ..tools.declaring import earliest
from ..verdict import Identity, Verdict, Verifier, check
from .family import Lifted
from .guards import Guards
from .keeping import Keeper, Standing
from .lifting import LEAST_INSTANCES
from .running import limits_of, printed, program_limits, run
from .wording import Instance, certified_instance, instance_of

logger = logging.getLogger("kvmemory")

# These judge a final answer, so they are given what the program printed.
_OF_ANSWERS = {"answer-key", "math-check", "schema", "all-of", "any-of"}


@dataclass(frozen=True)
class Computed:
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
        keeper = Keeper(store, entry.namespace, instance.wording, Freshness(store, entry.namespace))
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
    keeper = Keeper(store, request.namespace, instance.wording, freshness)
    try:
        if (now := keeper.standing()).unseen and store.families.has_instances(instance.wording, LEAST_INSTANCES):
            with suppress(ReadOnly):
                keeper.update(now, limits_of(settings.verifier))
            now = keeper.standing()
        if (lifted := now.lifted) is None:
            return None, ""
        if cause := _obstacle(now, lifted, request, instance):
            return None, f"family {lifted.id} {cause}"
        computed, cause = _run(now, lifted, request, settings, instance)
    except StoreError:
        raise
    except KVMemoryError as error:
        return None, f"no family could be run ({error})"
    if computed is None:
        return None, f"family {lifted.id} is passed over: {cause}"
    if (verdict := computed.verdict) is None or verdict or policy.is_scored:
        named = f"from the entries {', '.join(lifted.evidence)}"
        return computed, sentence(
            f"family {lifted.id} has this wording, {named}", "it is unchecked" * (verdict is None)
        )
    if verdict.status == "fail":
        with suppress(ReadOnly):
            store.families.retire(instance.wording, lifted.id, f"an answer failed its check by {freshness.verifier}")
        return None, f"family {lifted.id} is now retired: the verdict on its answer is {verdict}"
    return None, f"family {lifted.id} is passed over: the verdict on its answer is {verdict}"


def _obstacle(now: Standing, lifted: Lifted, request: Request, instance: Instance) -> str:
    if lifted.retired:
        return f"is retired: {lifted.retired}"
    if now.withheld:
        return f"is withheld: {now.withheld}"
    if now.unseen:
        return f"is still to be checked against entry {now.unseen[0].entry.id}"
    if missing := sorted(request.stamps.items() - now.stamps.items()):
        return f"was not certified under {missing[0][0]}={missing[0][1]}"
    refusal = Guards([each.numbers for each in now.evidence]).refusal(instance.numbers)
    return refusal and f"does not admit these numbers: {refusal}"


def _run(
    now: Standing, lifted: Lifted, request: Request, settings: Settings, instance: Instance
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
    computed = Computed(text, "", verdict, [each.entry for each in now.evidence], now.stamps)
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
    return set(re.findall(r"[^(), ]+", str(Identity.of(verifier).kind))) <= _OF_ANSWERS
