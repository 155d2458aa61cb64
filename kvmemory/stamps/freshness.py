"""Decides whether an entry may be served: whether its stamps, its lifetime and what it derives from all hold."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..domain.causes import Cause, Why
from ..domain.entry import Entry
from ..domain.errors import StoreError
from ..domain.verdict import Identity
from ..store import Store
from ..store.versions import OPEN
from .versions import CallVersions

logger = logging.getLogger("kvmemory")

# By an entry's id: None if it is fresh, else the entry that withholds it, which may be itself, and the cause.
Findings = dict[str, tuple[str, Cause] | None]


class Freshness:
    def __init__(self, versions: CallVersions, *, for_anyone: bool = False) -> None:
        """`for_anyone` counts every version that is in use, and so shows what some caller may be served."""
        self.versions = versions
        self._store = versions.store
        self._namespace = versions.namespace
        self._for_anyone = for_anyone

    @classmethod
    def of(
        cls,
        store: Store,
        namespace: str,
        named: Mapping[str, str] | None = None,
        *,
        verifier: Identity | None = None,
        for_anyone: bool = False,
    ) -> "Freshness":
        """For work that has no tools."""
        return cls(CallVersions(store, namespace, named=named, verifier=verifier), for_anyone=for_anyone)

    def why_withheld(self, entry: Entry, findings: Findings | None = None) -> Cause | None:
        """Calls within one transaction may share `findings`, so that what they derive from is looked at once."""
        if not entry.parents:
            return self._own_cause(entry)
        found = self._first_withheld(entry, {} if findings is None else findings)
        if found is None:
            return None
        culprit, cause = found
        if culprit == entry.id or cause.code is Why.PARENT_MISSING:
            return cause
        return Why.PARENT_WITHHELD(cause, entry=culprit)

    def awaits_verifier(self, entry: Entry) -> bool:
        """Whether all that it lacks is a pass by this call's verifier: it failed a check, or its own is outdated."""
        if self.versions.verifier is None or self.versions.is_verifier_retired:
            return False
        passed = replace(entry, verifier_stamps={}, withheld=replace(entry.mark, failed_by=None).stored)
        return not self.why_withheld(passed)

    def why_stale(self, stamps: Mapping[str, str], expires_at: float | None) -> Cause | None:
        if expires_at is not None and expires_at <= self.versions.now():
            return Why.EXPIRED()
        for key, version in stamps.items():
            try:
                current = self.versions.current(key)
            except StoreError:
                raise
            except Exception as error:  # The user's function or file: without it, nothing is known to be fresh.
                logger.warning("The version of %s could not be looked up: %r", key, error)
                return Why.LOOKUP_FAILED(key=key, error=repr(error))
            if cause := self._mismatch(key, version, current):
                return cause
        return None

    def _first_withheld(self, entry: Entry, findings: Findings) -> tuple[str, Cause] | None:
        """Among the entry and all that it derives from. It walks without recursion, as a chain can be long."""
        trail: list[tuple[str, Iterator[str]]] = [("", iter([entry.id]))]
        seen: set[str] = set()
        found = None
        while trail and not found:
            entry_id = next(trail[-1][1], None)
            if entry_id is None:
                trail.pop()
            elif entry_id in findings:
                found = findings[entry_id]
            elif entry_id not in seen:
                seen.add(entry_id)
                ancestor = entry if entry_id == entry.id else self._store.entries.get(self._namespace, entry_id)
                trail.append((entry_id, iter(ancestor.parents if ancestor else ())))
                cause = self._own_cause(ancestor) if ancestor else Why.PARENT_MISSING(entry=entry_id)
                found = (entry_id, cause) if cause else None
        if found:
            findings |= {entry_id: found for entry_id, _ in trail[1:]}
        else:
            findings |= dict.fromkeys(seen)
        return found

    def _own_cause(self, entry: Entry) -> Cause | None:
        if cause := entry.mark.cause or self.why_stale(entry.stamps, entry.expires_at):
            return cause
        for key, version in entry.verifier_stamps.items():
            latest = self.versions.latest(key)
            cause = self._mismatch(key, version, self.versions.named(key) or latest.current) if latest else None
            if cause:
                return cause
        return None if entry.intact else Why.DAMAGED()

    def _mismatch(self, key: str, version: str, current: str | None) -> Cause | None:
        if version == current:
            return None
        if current is None:
            if document := self._store.documents.stamped(self._namespace, key):
                return Why.DOCUMENT_CHANGED(name=document.name)
            if latest := self.versions.latest(key):
                current = latest.version
                if self._store.versions.standing(self._namespace, key, version) == OPEN:
                    return None if self._for_anyone else Why.UNSETTLED_STAMP(key=key, version=version)
        return Why.STALE_STAMP(key=key, version=version, current=current)
