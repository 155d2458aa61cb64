"""Answers a task from the store, if an entry has this very task and still passes."""

from .deposit import discredit, renew
from .entry import Entry
from .keys import TOOL_KEY
from .recall import find_replay
from .request import Request
from .scopes import nested
from .settings import Policy, Settings
from .stamps import Freshness
from .store import Store
from .store.sql import ReadOnly
from .tools.declaring import Reading, inside_tool, tell
from .verdict import Verdict, check


def replay(
    store: Store, request: Request, settings: Settings, policy: Policy, freshness: Freshness
) -> tuple[tuple[Entry, Verdict] | None, str]:
    """The entry with its verdict, and the reason."""
    entry, reason = find_replay(store, request, freshness)
    if entry is None:
        return None, reason
    verifier, identity = settings.verifier, freshness.verifier
    if verifier is None or identity is None or (entry.verifier.vouches_for(identity) and not entry.withheld):
        return (entry, Verdict("pass", f"certified earlier by {entry.verifier}", output=entry.output)), reason
    with nested(settings, request.namespace):
        verdict = check(verifier, request.task, entry.solution)
    if policy.is_scored:
        return (entry, verdict), reason
    if verdict and entry.withheld:
        try:
            with store.writing():
                freshness.publish()
                stored = store.entries.get(request.namespace, entry.id)
                if not stored or stored.withheld or renew(store, stored, identity, verdict):
                    return None, reason
                entry = store.entries.get(request.namespace, entry.id) or entry
        except ReadOnly:
            return None, reason
        reason = f"entry {entry.id} has this exact task, and is certified again by {identity}"
    if verdict:
        return (entry, verdict), reason
    if verdict.status == "fail":
        discredit(store, entry, identity)
    fate = "is now withheld" if verdict.status == "fail" else "is passed over"
    return None, f"entry {entry.id} {fate}: checked again, its verdict is {verdict}"


def pass_on(store: Store, entry: Entry) -> None:
    """A tool that was served this entry has read whatever the entry rests on."""
    if inside_tool():
        stamps = {key: each for key, each in entry.stamps.items() if not key.startswith(TOOL_KEY)}
        tell(Reading(stamps, entry.expires_at and entry.expires_at - store.skew()))
