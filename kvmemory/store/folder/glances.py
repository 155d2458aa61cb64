"""All that decides an ordinary replay, in one transaction that reads each row once."""

from ..entries import Entries, Glance
from ..sql import now
from ..versions import Versions
from .database import FolderDatabase


class FolderGlances:
    def __init__(self, database: FolderDatabase, entries: Entries, versions: Versions) -> None:
        self._database = database
        self._entries = entries
        self._versions = versions

    def take(self, namespace: str, key: str) -> Glance | None:
        if self._database.is_in_transaction:
            return None
        with self._database.reading():
            newest = self._entries.newest(key)
            stamp_keys = [*newest.stamps, *newest.verifier_stamps] if newest else []
            versions = {stamp_key: self._versions.latest(namespace, stamp_key) for stamp_key in stamp_keys}
        return Glance(newest, versions, has_all_verifiers=False, now=now(self._database))
