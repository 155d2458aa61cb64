"""All that decides an ordinary replay, in one round trip."""

import json

from ...domain.stamp_keys import VERIFIER_KEY
from ..entries import COLUMNS, Glance, entry_of
from ..versions import Latest
from .database import FleetDatabase

_MOST_VERIFIERS = 64


class FleetGlances:
    def __init__(self, database: FleetDatabase) -> None:
        self._database, schema = database, database.schema
        digest = f"{schema}.digest_of"
        current = f"{schema}.versions WHERE is_current = 1 AND {digest}(namespace) = {digest}(:namespace)"
        self._query = f"""
            SELECT {database.heading}, (
                SELECT json_object_agg(key, json_build_array(version, standing)) FROM (
                    SELECT key, version, standing FROM {current} AND key ^@ '{VERIFIER_KEY}' LIMIT {_MOST_VERIFIERS}
                ) AS verifiers
            ), newest.*
            FROM {schema}.kvmemory_store LEFT JOIN (
                SELECT (
                    SELECT json_agg(json_build_array(key, version, (
                        SELECT json_build_array(version, standing)
                        FROM {current} AND {digest}(key) = {digest}(stamps.key)
                    ))) FROM {schema}.stamps WHERE entry_id = id
                ), (SELECT body FROM {schema}.texts WHERE texts.number = text), earlier, {COLUMNS}
                FROM {schema}.entries WHERE key = :key ORDER BY certified_at DESC, number DESC LIMIT 1
            ) AS newest ON true
        """

    def take(self, namespace: str, key: str) -> Glance | None:
        """None for an entry with earlier turns, which take more reads."""
        if (row := self._database.alone(self._query, {"namespace": namespace, "key": key})) is None or row[3]:
            return None
        verifiers, stamps = json.loads(row[0]) if row[0] else {}, json.loads(row[1]) if row[1] else ()
        newest = entry_of(row[4:], row[2], {name: version for name, version, _ in stamps}, None) if row[4] else None
        found = verifiers | {name: latest for name, _, latest in stamps}
        versions = {name: latest and Latest(*latest) for name, latest in found.items()}
        return Glance(newest, versions, len(verifiers) < _MOST_VERIFIERS, self._database.clock())
