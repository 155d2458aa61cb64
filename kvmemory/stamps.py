"""Decides whether an entry is fresh, and publishes the versions that a call names."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from . import inputs
from .entry import DAMAGED, Entry
from .errors import StoreError
from .keys import ENTRY_KEY, TOOL_KEY
from .lookups import is_looked_up, look_up
from .store import Store
from .store.entries import Glance
from .store.sql import ReadOnly
from .tools.schemas import Tool
from .verdict import Identity

logger = logging.getLogger("kvmemory")

# By an entry's id: None if it is fresh, else the entry that withholds it, which may be itself, and the cause.
# The cause is empty if that entry does not exist.
Findings = dict[str, tuple[str, str] | None]


class Freshness:
    """The versions as one call sees them.

    A version that the call or its verifier names for the first time counts at once, but is written only by `publish`.
    A call that ends in an error before that leaves the store unchanged. A `live` version, a tool's schema, and what a
    tool looks up are not claims but observations, so they count even if the key has had them before.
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
    ) -> None:
        """What the `glance` has seen is not read again, until that is set to None."""
        self._store, self._namespace, self.verifier, self.glance = store, namespace, verifier, glance
        self._live = {key: each for tool in tools if not tool.is_bare for key, each in tool.stamp.items()} | {
            **(live or {})
        }
        self._lookups = {
            tool.declaration.current: None for tool in tools if tool.declaration and tool.declaration.current
        }
        self._looked_up: set[str] = set()
        self._local: dict[str, str] = {}
        with store.reading():
            declared = verifier.stamps.items() if verifier else ()
            claimed = {key: each for key, each in declared if each and self._published(key)}
            claimed |= {key: each for key, each in (named or {}).items() if not is_looked_up(key)}
            self._new = {key: each for key, each in claimed.items() if not self._is_known(key, each)}
            self._before = {key: self._published(key) for key in self._new}
            self._began = self._now() if self._new else 0.0

    def publish(self) -> None:
        if not self._new and not self._live:
            return
        with self._store.reading():
            changed = {key: each for key, each in self._live.items() if self._published(key) not in (None, each)}
        if not self._new and not changed:
            return
        # For a worker that may only read, they go on counting in this call alone.
        with suppress(ReadOnly), self._store.writing():
            for key, version in self._new.items():
                self._store.versions.publish_unless_overtaken(
                    self._namespace, key, version, self._began, self._before[key]
                )
            for key, version in changed.items():
                self._store.versions.publish(self._namespace, key, version)
            self._new, self.glance = {}, None

    def current(self, key: str) -> str | None:
        """Raises whatever looking it up raises."""
        if is_looked_up(key):
            return self._local.get(key) or self._local.setdefault(key, look_up(key))
        if document := self._store.documents.stamped(self._namespace, key):  # Whatever a caller has published.
            return document.version
        self._ask_tools(key)
        return self._live.get(key) or self._new.get(key) or self._published(key)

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
        """Whether all that it lacks is a pass by this call's verifier, which is the current version of its own."""
        if self.verifier is None or self.verifier.kind != entry.verifier.kind:
            return False
        declared = {key: each for key, each in self.verifier.stamps.items() if each}
        return not self.why_withheld(replace(entry, verifier_stamps=declared))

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
            if version != current:
                return _stale(key, version, current)
        return None

    def _own_cause(self, entry: Entry) -> str | None:
        if cause := entry.withheld or self.why_stale(entry.stamps, entry.expires_at):
            return cause
        for key, version in entry.verifier_stamps.items():
            current = self._new.get(key) or self._published(key)
            if current not in (None, version):
                return _stale(key, version, current)
        return None if entry.intact else DAMAGED

    def _published(self, key: str) -> str | None:
        if self.glance and self.glance.has(key):
            return self.glance.versions.get(key)
        return self._store.versions.current(self._namespace, key)

    def _is_known(self, key: str, version: str) -> bool:
        is_seen = self.glance is not None and self.glance.versions.get(key) == version
        return is_seen or self._store.versions.known(self._namespace, key, version)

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


def _stale(key: str, version: str, current: str | None) -> str:
    return f"its stamp {key} is {version!r}, but the current version is {current!r}, so it is stale"
