"""Decides whether an entry is fresh, and publishes the versions that a call names."""

import logging
import time
from collections.abc import Mapping, Sequence

from . import inputs
from .entry import Entry
from .store import Store
from .store.entries import ENTRY_KEY
from .tools.schemas import TOOL_KEY, Tool

logger = logging.getLogger("kvmemory")


class Freshness:
    """The versions as one call sees them.

    A version that the call names for the first time counts at once, but is written only by `publish`. A call that
    ends in an error before that leaves the store unchanged. A `live` version, a tool's schema, and what a tool looks up
    are not claims but observations, so they count even if the key has had them before.
    """

    def __init__(
        self,
        store: Store,
        namespace: str,
        named: Mapping[str, str] | None = None,
        live: Mapping[str, str] | None = None,
        tools: Sequence[Tool] = (),
    ) -> None:
        self._store, self._namespace, self._began = store, namespace, time.time()
        named = named or {}
        self._live = {key: each for tool in tools if not tool.is_bare for key, each in tool.stamp.items()} | {
            **(live or {})
        }
        self._lookups = {
            tool.declaration.current: None for tool in tools if tool.declaration and tool.declaration.current
        }
        self._looked_up: set[str] = set()
        with store.reading():
            self._new = {key: each for key, each in named.items() if not store.versions.known(namespace, key, each)}
            self._before = {key: store.versions.current(namespace, key) for key in self._new}

    def publish(self) -> None:
        with self._store.reading():
            current = self._store.versions.current
            changed = {
                key: each for key, each in self._live.items() if current(self._namespace, key) not in (None, each)
            }
        if not self._new and not changed:
            return
        with self._store.writing():
            for key, version in self._new.items():
                self._store.versions.publish_unless_overtaken(
                    self._namespace, key, version, self._began, self._before[key]
                )
            for key, version in changed.items():
                self._store.versions.publish(self._namespace, key, version)
        self._new = {}

    def why_withheld(self, entry: Entry) -> str | None:
        waiting, seen = [entry], {entry.id}
        while waiting:
            each = waiting.pop()
            if cause := self._own_cause(each):
                return cause if each is entry else f"it derives from entry {each.id}, which is withheld: {cause}"
            for parent_id in (key.removeprefix(ENTRY_KEY) for key in each.stamps if key.startswith(ENTRY_KEY)):
                if parent_id not in seen:
                    if (parent := self._store.entries.get(self._namespace, parent_id)) is None:
                        return f"it derives from entry {parent_id}, which does not exist"
                    seen.add(parent_id)
                    waiting.append(parent)
        return None

    def _own_cause(self, entry: Entry) -> str | None:
        if cause := entry.withheld or self.why_stale(entry.stamps, entry.expires_at):
            return cause
        return None if entry.intact else "its text no longer has the hash that was certified"

    def why_stale(self, stamps: Mapping[str, str], expires_at: float | None) -> str | None:
        if expires_at is not None and expires_at <= time.time():
            return "its ttl ran out"
        for key, version in stamps.items():
            try:
                self._look_up(key)
            except Exception as error:  # The user's function: without its answer, nothing is known to be fresh.
                logger.warning("The version of %s could not be looked up: %r", key, error)
                return f"the version of its stamp {key} could not be looked up ({error!r})"
            current = self._live.get(key) or self._new.get(key) or self._store.versions.current(self._namespace, key)
            if version != current:
                return f"its stamp {key} is {version!r}, but the current version is {current!r}, so it is stale"
        return None

    def _look_up(self, key: str) -> None:
        if key in self._live or key in self._looked_up or key.startswith((TOOL_KEY, ENTRY_KEY)):
            return
        for lookup in self._lookups:
            if (found := lookup(key)) is not None:
                self._live[key] = inputs.name("The version", str(found) if type(found) is int else found)
                return
        self._looked_up.add(key)
