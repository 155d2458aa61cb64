"""All that decides an ordinary replay, in one round trip."""

import json

from ...keys import VERIFIER_KEY
from ..entries import COLUMNS, Glance, entry_of
from .database import FleetDatabase

_MOST_VERIFIERS = 64


class Glances:
    def __init__(self, database: FleetDatabase) -> None:
        self._database, schema = database, database.schema
        digest = f"{schema}.digest_of"
        current = f"{schema}.versions WHERE is_current = 1 AND {digest}(namespace) = {digest}(:namespace)"
        self._query = f"""
            SELECT {database.heading}, (
                SELECT json_object_agg(key, version) FROM (
                    SELECT key, version FROM {current} AND key ^@ '{VERIFIER_KEY}' LIMIT {_MOST_VERIFIERS}
                ) AS verifiers
            ), newest.*
            FROM {schema}.kvmemory_store LEFT JOIN (
                SELECT (
                    SELECT json_agg(ARRAY[key, version, (
                        SELECT version FROM {current} AND {digest}(key) = {digest}(stamps.key)
                    )]) FROM {schema}.stamps WHERE entry_id = id
                ), (SELECT body FROM {schema}.texts WHERE texts.number = text), {COLUMNS}
                FROM {schema}.entries WHERE key = :key ORDER BY certified_at DESC, number DESC LIMIT 1
            ) AS newest ON true
        """

    def take(self, namespace: str, key: str) -> Glance | None:
        if (row := self._database.alone(self._query, {"namespace": namespace, "key": key})) is None:
            return None
        verifiers, stamps = json.loads(row[0]) if row[0] else {}, json.loads(row[1]) if row[1] else ()
        newest = entry_of(row[3:], row[2], {name: version for name, version, _ in stamps}) if row[3] else None
        versions = verifiers | {name: current for name, _, current in stamps}
        return Glance(newest, versions, len(verifiers) < _MOST_VERIFIERS, self._database.clock())
