"""Answers a task from the store, if an entry has this very task and still passes."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from ..domain.causes import Cause, Why
from ..domain.entry import REVIEW, Entry
from ..domain.request import Request
from ..domain.settings import Policy, Settings
from ..domain.stamp_keys import TOOL_KEY
from ..domain.verdict import Identity, Verdict
from ..families.varying_text import why_answer_varies
from ..stamps.freshness import Freshness
from ..stamps.versions import CallVersions
from ..store import Store
from ..store.sql import ReadOnly
from ..tools.reports import Reading, inside_tool, tell
from ..tools.scopes import check_nested
from .entries import approvals_of
from .later_checks import discredit, renew

# Stored answers that one call gives to its verifier.
_MOST_CHECKED = 3


@dataclass(frozen=True, kw_only=True)
class Match:
    entry: Entry | None = None
    # Why it is served, or why it is withheld, or why there is none.
    cause: Cause
    # Whether the entry is withheld until the call's verifier passes it.
    awaits_verifier: bool = False


@dataclass(frozen=True, kw_only=True)
class Replay:
    entry: Entry
    verdict: Verdict


def find_replay(store: Store, request: Request, freshness: Freshness, failed: Collection[str] = ()) -> Match:
    """The entry that answers this very task. Only reads.

    `failed` holds the solutions that this verifier has just failed. What they replaced may then be right after all.
    """
    versions = freshness.versions
    if glance := versions.glance:
        newest = glance.newest
        if newest is None:
            return Match(cause=Why.NO_ENTRY())
        # What it derives from must be read in one transaction with it.
        if not (newest.parents or _why_unfit(newest, request, versions) or freshness.why_withheld(newest)):
            return Match(entry=newest, cause=Why.EXACT_TASK(entry=newest.id))
        versions.look_again()
    first_refusal, awaiting = None, None
    with store.reading():
        for entry in store.entries.with_key(request.key, versions.current_or_none, request.stamps):
            if entry.solution in failed:
                continue
            unfit = _why_unfit(entry, request, versions)
            if withheld := freshness.why_withheld(entry):
                first_refusal = first_refusal or Why.ENTRY_WITHHELD(withheld, entry=entry.id)
                is_back = failed and entry.mark.replaced_by and entry.verifier == versions.verifier
                candidate = replace(entry, withheld=None) if is_back else entry
                if not awaiting and not unfit and freshness.awaits_verifier(candidate):
                    awaiting = entry
            elif unfit:
                first_refusal = first_refusal or unfit
            else:
                return Match(entry=entry, cause=Why.EXACT_TASK(entry=entry.id))
    return Match(entry=awaiting, cause=first_refusal or Why.NO_ENTRY(), awaits_verifier=awaiting is not None)


def replay(
    store: Store, request: Request, settings: Settings, policy: Policy, freshness: Freshness
) -> tuple[Replay | None, Cause]:
    """Checks the stored answer again, unless the call's verifier is the one that certified it."""
    verifier, identity = settings.verifier, freshness.versions.verifier
    failed: list[str] = []
    refusals: list[Cause] = []
    while len(failed) < _MOST_CHECKED:
        match = find_replay(store, request, freshness, failed)
        entry = match.entry
        if entry is None:
            refusals.append(match.cause)
            break
        if verifier is None or identity is None or (entry.verifier.vouches_for(identity) and not match.awaits_verifier):
            return Replay(entry=entry, verdict=earlier_pass(entry)), match.cause
        began_at = store.now() if match.awaits_verifier else 0.0
        verdict = check_nested(verifier, request, entry.solution, settings)
        if policy.is_scored or (verdict and not match.awaits_verifier):
            return Replay(entry=entry, verdict=verdict), match.cause
        if not match.awaits_verifier and stands_undecided(store, entry, verdict, policy):
            return Replay(entry=entry, verdict=earlier_pass(entry)), match.cause
        if verdict.status == "undecided":
            return None, verdict.as_cause(Why.ENTRY_UNDECIDED, entry=entry.id)
        if verdict:
            if verdict.form_only and entry.verifier.kind != identity.kind:
                return None, Why.FORM_CHECK_ONLY(match.cause)
            if restored := _restore(store, entry, identity, verdict, freshness, began_at):
                return Replay(entry=restored, verdict=verdict), Why.RESTORED(entry=entry.id, verifier=str(identity))
            return None, match.cause
        discredit(store, request, entry.solution, identity)
        refusals.append(verdict.as_cause(Why.ENTRY_FAILED, entry=entry.id))
        failed.append(entry.solution)
        freshness.versions.look_again()
    return None, refusals[0]


def stands_undecided(store: Store, entry: Entry, verdict: Verdict, policy: Policy) -> bool:
    """A check of form has found no fault, and a person has decided what a verifier cannot."""
    if verdict.status != "undecided":
        return False
    return verdict.form_only or entry.verifier == REVIEW or len(approvals_of(store, entry)) >= policy.approvers


def earlier_pass(entry: Entry) -> Verdict:
    return Verdict("pass", f"certified earlier by {entry.verifier}", output=entry.output)


def pass_on(store: Store, entry: Entry) -> None:
    """A tool that was served this entry has read whatever the entry rests on."""
    if inside_tool():
        stamps = {key: version for key, version in entry.stamps.items() if not key.startswith(TOOL_KEY)}
        expires_at = entry.expires_at and entry.expires_at - store.skew()
        tell(Reading(stamps=stamps, expires_at=expires_at, ttl=entry.lifetime))


def _why_unfit(entry: Entry, request: Request, versions: CallVersions) -> Cause | None:
    """Why it would not replay for this call even if it were fresh."""
    if entry.no_replay:
        return Why.ENTRY_IS_EXAMPLE(Why.RECORDED(text=entry.no_replay), entry=entry.id)
    for until in entry.trace.get("dated_until"), entry.trace.get("answer_until"):
        if isinstance(until, int | float) and versions.now() >= until:
            return Why.ENTRY_WITHHELD(Why.GUARD_CLOCK(), entry=entry.id)
    if varying := why_answer_varies(request, entry):
        return Why.ENTRY_WITHHELD(varying, entry=entry.id)
    if missing := request.stamps.items() - entry.stamps.items():
        key, version = min(missing)
        return Why.STAMP_MISSING(entry=entry.id, key=key, version=version)
    return None


def _restore(
    store: Store, entry: Entry, verifier: Identity, verdict: Verdict, freshness: Freshness, began_at: float
) -> Entry | None:
    """Records a withheld entry's pass. None if it was forgotten, replaced or outdated while it was being checked."""
    freshness.versions.look_again()
    try:
        with store.writing(entry.namespace):
            freshness.versions.publish()
            stored = store.entries.get(entry.namespace, entry.id)
            if not stored or (stored.mark.replaced_by and not entry.mark.replaced_by):
                return None
            stale = renew(store, stored, verifier, verdict, began_at)
            return None if stale else store.entries.get(entry.namespace, entry.id)
    except ReadOnly:
        return entry
