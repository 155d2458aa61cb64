"""The versions of stamps as one call sees them, and the publishing of those that it names."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from ..domain import inputs
from ..domain.errors import InputError, StoreError
from ..domain.stamp_keys import ENTRY_KEY, TOOL_KEY
from ..domain.verdict import Identity
from ..store import Store
from ..store.entries import Glance
from ..store.sql import ReadOnly
from ..store.versions import OPEN, RETIRED, Latest
from ..tools.tool import Tool
from .document_files import has_changed
from .lookups import is_looked_up, look_up


class CallVersions:
    """A version that the call or its verifier names counts at once, unless it is retired. Only `publish` writes it.

    So a call that ends in an error before that leaves the store unchanged. A `live` version, a tool's schema, and what
    a tool looks up are not claims but observations, so they count even if they were retired.
    """

    def __init__(
        self,
        store: Store,
        namespace: str,
        *,
        named: Mapping[str, str] | None = None,
        live: Mapping[str, str] | None = None,
        tools: Collection[Tool] = (),
        verifier: Identity | None = None,
        reported: Mapping[str, str] | None = None,
        began_at: float | None = None,
        read_after: float = 0.0,
        glance: Glance | None = None,
    ) -> None:
        """`reported` is what tools have read since `read_after`. Only publishing makes that count.

        What the `glance` has seen is not read again until `look_again`.
        """
        self.store = store
        self.namespace = namespace
        self.verifier = verifier
        self.glance = glance
        self._live = {key: version for tool in tools for key, version in tool.stamp.items()}
        self._live.update(live or {})
        declarations = filter(None, (tool.declaration for tool in tools))
        self._lookups = dict.fromkeys(declaration.current for declaration in declarations if declaration.current)
        self._asked_in_vain: set[str] = set()
        self._looked_up: dict[str, str] = {}
        self._reported = reported or {}
        self._read_after = read_after
        # Keys whose version is known from the source, and so wins over the others that are in use.
        self._settling = {*self._reported, *(verifier.built_in_keys if verifier else ())}
        self._own: dict[str, str] = {}
        self._unpublished: dict[str, str] = {}
        self.is_verifier_retired = False
        if named or verifier or reported:
            with store.reading():
                self._take_claims(named or {}, verifier.stamps if verifier else {})
        self._began_at = began_at or (self.now() if self._unpublished else None)

    def current(self, key: str) -> str | None:
        """None if it has no version, or several and this call names none. Raises whatever looking it up raises."""
        if is_looked_up(key):
            if key not in self._looked_up:
                self._looked_up[key] = look_up(key)
            return self._looked_up[key]
        if document := self.store.documents.stamped(self.namespace, key):  # Whatever a caller has published.
            return None if has_changed(document) else document.version
        self._ask_tools(key)
        if version := self._live.get(key):
            return version
        own = self._own.get(key)
        if own and self._may_name(key, own):  # It may have been retired since the call began.
            return own
        latest = self.latest(key)
        return latest.current if latest else None

    def current_or_none(self, key: str) -> str | None:
        try:
            return self.current(key)
        except StoreError:
            raise
        except Exception:
            return None

    def named(self, key: str) -> str | None:
        return self._own.get(key)

    def latest(self, key: str) -> Latest | None:
        if self.glance and self.glance.has(key):
            return self.glance.versions.get(key)
        return self.store.versions.latest(self.namespace, key)

    def now(self) -> float:
        return self.glance.now if self.glance else self.store.now()

    def look_again(self) -> None:
        """From now on, every version is read afresh."""
        self.glance = None

    def publish(self) -> None:
        changed = self._changed_live() if self._live else {}
        if not self._unpublished and not changed:
            return
        store, namespace = self.store, self.namespace
        began_at = self._began_at or self.now()
        # For a worker that may only read, they go on counting in this call alone.
        with suppress(ReadOnly), store.writing(namespace):
            if not store.erasures.since(began_at, namespace):
                for key, version in self._unpublished.items():
                    since = max(began_at, self._read_after) if key in self._reported else began_at
                    store.versions.name(namespace, key, version, since, is_live=key in self._settling)
                for key, version in changed.items():
                    store.versions.publish(namespace, key, version)
            self._unpublished = {}
            self.look_again()

    def _take_claims(self, named: Mapping[str, str], declared: Mapping[str, str]) -> None:
        claimed = {key: version for key, version in declared.items() if version and self.latest(key)}
        claimed |= named
        self._own = {key: version for key, version in claimed.items() if self._may_name(key, version)}
        self.is_verifier_retired = any(key in claimed and key not in self._own for key in declared)
        read = {key: version for key, version in self._reported.items() if not is_looked_up(key)}
        self._unpublished = {key: version for key, version in (self._own | read).items() if self._is_news(key, version)}

    def _changed_live(self) -> dict[str, str]:
        with self.store.reading():
            return {
                key: version for key, version in self._live.items() if self.latest(key) and self._is_news(key, version)
            }

    def _may_name(self, key: str, version: str) -> bool:
        if is_looked_up(key):
            return False
        latest = self.latest(key)
        if latest and latest.version == version:
            return True
        return self.store.versions.standing(self.namespace, key, version) != RETIRED

    def _is_news(self, key: str, version: str) -> bool:
        latest = self.latest(key)
        if not latest or latest.version != version:
            return True
        return latest.standing == OPEN and (key in self._settling or key in self._live)

    def _ask_tools(self, key: str) -> None:
        if key in self._live or key in self._asked_in_vain or key.startswith((TOOL_KEY, ENTRY_KEY)):
            return
        for lookup in self._lookups:
            found = lookup(key)
            if found is not None:
                self._live[key] = inputs.name("The version", str(found) if type(found) is int else found)
                return
        self._asked_in_vain.add(key)


def set_version(store: Store, namespace: str, key: str, version: str, *, shared: str) -> None:
    """A tenant's tool that changes what the `shared` namespace's entries rest on must retire those too."""
    if is_looked_up(key) or store.documents.stamped(namespace, key):
        raise InputError(f"The version of {key} is looked up on every read, so it cannot be set.")
    with store.writing(namespace, shared):
        store.versions.publish(namespace, key, version)
        if namespace != shared and store.versions.latest(shared, key):
            store.versions.publish(shared, key, version)
