"""Decides whether an entry is fresh, and publishes the versions that a call names."""

import time
from collections.abc import Mapping

from .entry import Entry
from .store import Store
from .store.entries import ENTRY_KEY


class Freshness:
    """The versions as one call sees them.

    A version that the call names for the first time counts at once, but is written only by `publish`. A call that
    ends in an error before that leaves the store unchanged.
    """

    def __init__(self, store: Store, namespace: str, named: Mapping[str, str] | None = None) -> None:
        self._store, self._namespace, self._began = store, namespace, time.time()
        named = named or {}
        with store.reading():
            self._new = {key: each for key, each in named.items() if not store.versions.known(namespace, key, each)}
            self._before = {key: store.versions.current(namespace, key) for key in self._new}

    def publish(self) -> None:
        if not self._new:
            return
        with self._store.writing():
            for key, version in self._new.items():
                self._store.versions.publish_unless_overtaken(
                    self._namespace, key, version, self._began, self._before[key]
                )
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
        if entry.withheld:
            return entry.withheld
        if entry.expires_at is not None and entry.expires_at <= time.time():
            return "its ttl ran out"
        for key, version in entry.stamps.items():
            current = self._new.get(key) or self._store.versions.current(self._namespace, key)
            if version != current:
                return f"its stamp {key} is {version!r}, but the current version is {current!r}, so it is stale"
        return None if entry.intact else "its text no longer has the hash that was certified"
