"""Answers a task from the store, if an entry has this very task and still passes."""

from ..domain.entry import Entry
from ..domain.request import Request
from ..domain.settings import Policy, Settings
from ..domain.stamp_keys import TOOL_KEY
from ..domain.verdict import Identity, Verdict
from ..domain.verifier import check
from ..stamps.freshness import Freshness
from ..store import Store
from ..store.sql import ReadOnly
from ..tools.declarations import Reading, inside_tool, tell
from ..tools.scopes import nested
from .deposit import discredit, renew
from .recall import find_replay

# Stored answers that one call gives to its verifier.
_MOST_CHECKED = 3


def replay(
    store: Store, request: Request, settings: Settings, policy: Policy, freshness: Freshness
) -> tuple[tuple[Entry, Verdict] | None, str]:
    """The entry with its verdict, and the reason."""
    verifier, identity = settings.verifier, freshness.verifier
    failed: list[str] = []
    refusal = ""
    while len(failed) < _MOST_CHECKED:
        entry, reason = find_replay(store, request, freshness, failed)
        if entry is None:
            return None, refusal or reason
        if verifier is None or identity is None or (entry.verifier.vouches_for(identity) and not entry.withheld):
            return (entry, Verdict("pass", f"certified earlier by {entry.verifier}", output=entry.output)), reason
        began_at = store.now() if entry.withheld else 0.0
        with nested(settings, request.namespace):
            verdict = check(verifier, request.task, entry.solution)
        if policy.is_scored or (verdict and not entry.withheld):
            return (entry, verdict), reason
        if verdict and verdict.form_only and entry.verifier.kind != identity.kind:
            return None, f"{reason}, and a check of its form alone does not bring it back"
        if verdict:
            restored = _restore(store, entry, identity, verdict, freshness, began_at)
            if restored is None:
                return None, reason
            return (restored, verdict), f"entry {entry.id} has this exact task, and is certified again by {identity}"
        if verdict.status != "fail":
            return None, f"entry {entry.id} is passed over: checked again, its verdict is {verdict}"
        discredit(store, request, entry.solution, identity)
        refusal = refusal or f"entry {entry.id} is now withheld: checked again, its verdict is {verdict}"
        failed.append(entry.solution)
        freshness.glance = None
    return None, refusal


def _restore(
    store: Store, entry: Entry, verifier: Identity, verdict: Verdict, freshness: Freshness, began_at: float
) -> Entry | None:
    """Records a withheld entry's pass. None if it was forgotten, replaced or outdated while it was being checked."""
    try:
        with store.writing():
            freshness.publish()
            stored = store.entries.get(entry.namespace, entry.id)
            if not stored or (stored.is_replaced and not entry.is_replaced):
                return None
            stale = renew(store, stored, verifier, verdict, began_at)
            return None if stale else store.entries.get(entry.namespace, entry.id)
    except ReadOnly:
        return entry


def pass_on(store: Store, entry: Entry) -> None:
    """A tool that was served this entry has read whatever the entry rests on."""
    if inside_tool():
        stamps = {key: each for key, each in entry.stamps.items() if not key.startswith(TOOL_KEY)}
        tell(Reading(stamps, entry.expires_at and entry.expires_at - store.skew(), ttl=entry.lifetime))
