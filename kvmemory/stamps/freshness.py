"""Decides whether an entry is fresh, and publishes the versions that a call names."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ..domain import inputs
from ..domain.entry import DAMAGED, Entry
from ..domain.errors import StoreError
from ..domain.stamp_keys import ENTRY_KEY, TOOL_KEY
from ..domain.verdict import Identity
from ..store import Store
from ..store.entries import Glance
from ..store.sql import ReadOnly
from ..store.versions import OPEN, RETIRED, Latest
from ..tools.schemas import Tool
from .document_files import has_changed
from .lookups import is_looked_up, look_up

logger = logging.getLogger("kvmemory")

_ONE_OF_SEVERAL = "one of several versions in use, so only calls that name it get it, until set_version picks one"

# By an entry's id: None if it is fresh, else the entry that withholds it, which may be itself, and the cause.
# The cause is empty if that entry does not exist.
Findings = dict[str, tuple[str, str] | None]


class Freshness:
    """The versions as one call sees them.

    A version that the call or its verifier names counts at once, unless it is retired, but is written only by
    `publish`. A call that ends in an error before that leaves the store unchanged. A `live` version, a tool's schema,
    and what a tool looks up are not claims but observations, so they count even if they were retired.
    """

    def __init__(
        self,
        store: Store,
        namespace: str,
        named: Mapping[str, str] | None = None,
        live: Mapping[str, str] | None = None,
        tools: Sequence[Tool] = (),
        verifier: Identity | None = None,
        glance: Glance | None = None,
        *,
        reported: Mapping[str, str] | None = None,
        began_at: float | None = None,
        read_after: float = 0.0,
        for_anyone: bool = False,
    ) -> None:
        """What the `glance` has seen is not read again, until that is set to None.

        `reported` is what tools have read since `read_after`. Only publishing makes that count. `for_anyone` counts
        every version that is in use, and so shows what some caller may be served.
        """
        self._store, self._namespace, self.verifier, self.glance = store, namespace, verifier, glance
        self._live = {key: each for tool in tools if not tool.is_bare for key, each in tool.stamp.items()} | {
            **(live or {})
        }
        self._lookups = {
            tool.declaration.current: None for tool in tools if tool.declaration and tool.declaration.current
        }
        self._looked_up: set[str] = set()
        self._local: dict[str, str] = {}
        self._for_anyone, self._reported, self._read_after = for_anyone, reported or {}, read_after
        self._settling = {*self._reported, *(verifier.built_in_keys if verifier else ())}
        with store.reading():
            declared = verifier.stamps if verifier else {}
            claimed = {key: version for key, version in declared.items() if version and self._latest(key)}
            claimed |= named or {}
            self._own = {key: version for key, version in claimed.items() if self._may_name(key, version)}
            self._is_verifier_retired = any(key in claimed and key not in self._own for key in declared)
            read = {key: version for key, version in self._reported.items() if not is_looked_up(key)}
            self._unpublished = {
                key: version for key, version in (self._own | read).items() if self._is_news(key, version)
            }
            self._began_at = began_at or (self._now() if self._unpublished else None)

    def publish(self) -> None:
        if not self._unpublished and not self._live:
            return
        with self._store.reading():
            changed = {key: each for key, each in self._live.items() if self._latest(key) and self._is_news(key, each)}
        if not self._unpublished and not changed:
            return
        store, namespace, began_at = self._store, self._namespace, self._began_at or self._now()
        # For a worker that may only read, they go on counting in this call alone.
        with suppress(ReadOnly), store.writing():
            if not store.erasures.since(began_at, namespace):
                for key, version in self._unpublished.items():
                    since = max(began_at, self._read_after) if key in self._reported else began_at
                    store.versions.name(namespace, key, version, since, is_live=key in self._settling)
                for key, version in changed.items():
                    store.versions.publish(namespace, key, version)
            self._unpublished, self.glance = {}, None

    def current(self, key: str) -> str | None:
        """None if it has no version, or several and this call names none. Raises whatever looking it up raises."""
        if is_looked_up(key):
            return self._local.get(key) or self._local.setdefault(key, look_up(key))
        if document := self._store.documents.stamped(self._namespace, key):  # Whatever a caller has published.
            return None if has_changed(document) else document.version
        self._ask_tools(key)
        if version := self._live.get(key):
            return version
        # The call's own may have been retired since it began.
        if (own := self._own.get(key)) and self._may_name(key, own):
            return own
        latest = self._latest(key)
        return latest.current if latest else None

    def current_or_none(self, key: str) -> str | None:
        try:
            return self.current(key)
        except StoreError:
            raise
        except Exception:
            return None

    def why_withheld(self, entry: Entry, findings: Findings | None = None) -> str | None:
        """Calls within one transaction may share `findings`, so that what they derive from is looked at once."""
        findings = {} if findings is None else findings
        trail: list[tuple[str, Iterator[str]]] = [("", iter([entry.id]))]
        seen: set[str] = set()
        found = None
        while trail and not found:
            if (entry_id := next(trail[-1][1], None)) is None:
                trail.pop()
            elif entry_id in findings:
                found = findings[entry_id]
            elif entry_id not in seen:
                seen.add(entry_id)
                each = entry if entry_id == entry.id else self._store.entries.get(self._namespace, entry_id)
                trail.append((entry_id, iter(each.parents if each else ())))
                if (cause := self._own_cause(each) if each else "") is not None:
                    found = entry_id, cause
        if not found:
            findings |= dict.fromkeys(seen)
            return None
        findings |= {entry_id: found for entry_id, _ in trail[1:]}
        if found[0] == entry.id:
            return found[1]
        return f"it derives from entry {found[0]}, which {f'is withheld: {found[1]}' if found[1] else 'does not exist'}"

    def awaits_verifier(self, entry: Entry) -> bool:
        """Whether all that it lacks is a pass by this call's verifier: it failed a check, or its own is outdated."""
        if self.verifier is None or self._is_verifier_retired:
            return False
        withheld = None if entry.has_failed and not entry.is_replaced else entry.withheld
        return not self.why_withheld(replace(entry, verifier_stamps={}, withheld=withheld))

    def why_stale(self, stamps: Mapping[str, str], expires_at: float | None) -> str | None:
        if expires_at is not None and expires_at <= self._now():
            return "its ttl ran out"
        for key, version in stamps.items():
            try:
                current = self.current(key)
            except StoreError:
                raise
            except Exception as error:  # The user's function or file: without it, nothing is known to be fresh.
                logger.warning("The version of %s could not be looked up: %r", key, error)
                return f"the version of its stamp {key} could not be looked up ({error!r})"
            if version != current and (cause := self._mismatch(key, version, current)):
                return cause
        return None

    def _mismatch(self, key: str, version: str, current: str | None) -> str | None:
        if current is None and (document := self._store.documents.stamped(self._namespace, key)):
            return f"the file of its document {document.name!r} has changed since that was added"
        if current is None and (latest := self._latest(key)):
            current = latest.version
            if self._store.versions.standing(self._namespace, key, version) == OPEN:
                return None if self._for_anyone else f"its stamp {key} is {version!r}, {_ONE_OF_SEVERAL}"
        return f"its stamp {key} is {version!r}, but the current version is {current!r}, so it is stale"

    def _own_cause(self, entry: Entry) -> str | None:
        if cause := entry.withheld or self.why_stale(entry.stamps, entry.expires_at):
            return cause
        for key, version in entry.verifier_stamps.items():
            if latest := self._latest(key):
                current = self._own.get(key) or latest.current
                if version != current and (cause := self._mismatch(key, version, current)):
                    return cause
        return None if entry.intact else DAMAGED

    def _latest(self, key: str) -> Latest | None:
        if self.glance and self.glance.has(key):
            return self.glance.versions.get(key)
        return self._store.versions.latest(self._namespace, key)

    def _may_name(self, key: str, version: str) -> bool:
        if is_looked_up(key):
            return False
        latest = self._latest(key)
        if latest and latest.version == version:
            return True
        return self._store.versions.standing(self._namespace, key, version) != RETIRED

    def _is_news(self, key: str, version: str) -> bool:
        latest = self._latest(key)
        can_settle = key in self._settling or key in self._live
        return not latest or latest.version != version or (can_settle and latest.standing == OPEN)

    def _now(self) -> float:
        return self.glance.now if self.glance else self._store.now()

    def _ask_tools(self, key: str) -> None:
        if key in self._live or key in self._looked_up or key.startswith((TOOL_KEY, ENTRY_KEY)):
            return
        for lookup in self._lookups:
            if (found := lookup(key)) is not None:
                self._live[key] = inputs.name("The version", str(found) if type(found) is int else found)
                return
        self._looked_up.add(key)
