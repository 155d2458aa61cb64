"""Answers a task from the store, if an entry has this very task and still passes."""

from .entry import Entry
from .recall import find_replay
from .request import Request
from .scopes import nested
from .settings import Settings
from .stamps import Freshness
from .store import Store
from .tools.declaring import Reading, tell
from .tools.schemas import TOOL_KEY
from .verdict import Identity, Verdict, check


def replay(
    store: Store, request: Request, settings: Settings, freshness: Freshness
) -> tuple[tuple[Entry, Verdict] | None, str]:
    """The entry with its verdict, and the reason."""
    entry, reason = find_replay(store, request, freshness)
    if entry is None:
        return None, reason
    verifier = settings.verifier
    if verifier is None or entry.verifier.vouches_for(identity := Identity.of(verifier)):
        return (entry, Verdict("pass", f"certified earlier by {entry.verifier}", output=entry.output)), reason
    with nested(settings, request.namespace):
        verdict = check(verifier, request.task, entry.solution)
    if verdict:
        return (entry, verdict), reason
    if verdict.status == "fail":
        store.entries.withhold_solution(entry, f"it failed a later check by {identity}")
    fate = "is now withheld" if verdict.status == "fail" else "is passed over"
    return None, f"entry {entry.id} {fate}: checked again, its verdict is {verdict}"


def pass_on(entry: Entry) -> None:
    """A tool that was served this entry has read whatever the entry rests on."""
    tell(Reading({key: each for key, each in entry.stamps.items() if not key.startswith(TOOL_KEY)}, entry.expires_at))
